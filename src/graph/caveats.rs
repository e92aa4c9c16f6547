//! The reasons why an answer may be incomplete.

bitflags::bitflags! {
    /// Reasons why an answer may be incomplete. Each refuses the answer, unless it is allowed.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Caveats: u8 {
        /// Older records were never loaded whole.
        const NO_BACKFILL = 1;
        /// Only single servers were loaded, so outsiders' blocks and lists are missing.
        const ONE_HOST = 1 << 1;
        /// A part of the stream was missed.
        const GAP = 1 << 2;
        /// The stream is not known to be current.
        const BEHIND = 1 << 3;
        /// Mutes were asked for, and no source of them is current.
        const NO_MUTES = 1 << 4;
        /// A listing needs the whole network, and only the accounts that were asked about are held.
        const PARTIAL = 1 << 5;
        /// An account that the answer needs has not been fetched, or is in doubt.
        const NOT_KNOWN = 1 << 6;
    }
}

/// In the order of the bits: the API's name for each, and what it means.
const ALL: [(&str, &str); 7] = [
    ("noBackfill", "older records were never loaded whole"),
    ("oneHost", "only one server was loaded, so outsiders' blocks and lists are missing"),
    ("gap", "a part of the stream was missed"),
    ("behind", "the stream is down or behind, so the latest changes may be missing"),
    ("noMutes", "no source of mutes is current, so \"not muted\" means \"not known\""),
    (
        "partial",
        "this needs the whole network, and only the accounts that were asked about are held",
    ),
    ("notKnown", "some accounts are not known, so only what is held of them is reported"),
];

impl Caveats {
    /// The set caveats, as the HTTP API spells them.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.iter().map(|caveat| ALL[caveat.bits().trailing_zeros() as usize].0)
    }

    /// The caveat that the HTTP API spells so.
    pub fn named(name: &str) -> Option<Self> {
        ALL.iter().position(|known| known.0 == name).map(|bit| Self::from_bits_retain(1 << bit))
    }

    /// A later release's name is its own meaning.
    pub(crate) fn meaning(name: &str) -> &str {
        ALL.iter().find(|known| known.0 == name).map_or(name, |known| known.1)
    }
}
