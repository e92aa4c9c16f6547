//! A refusal in words: what is missing, and the command that mends it.

use std::sync::atomic::Ordering::Relaxed;

use super::Coverage;
use crate::{
    graph::{Caveats, Note},
    source::{Health, Protocol, cursors::backfills},
};

const PUBLIC_ARCHIVE: &str = "https://jetstream.us-east.bsky.network";

impl Coverage {
    /// A sentence for each caveat.
    pub(super) fn in_words(&self, caveats: Caveats) -> String {
        let sentences = caveats.iter().zip(caveats.names()).map(|(caveat, name)| {
            format!("{name}: {}; {}.", Caveats::meaning(name), self.remedy(caveat))
        });
        Vec::from_iter(sentences).join(" ")
    }

    pub fn remedy(&self, caveat: Caveats) -> String {
        let target = &self.setup.target;
        let declare = format!("`blocksieve backfill --declare-complete {target}`");
        let load =
            || self.running_load().unwrap_or_else(|| format!("run `{}`", self.backfill_command()));
        match caveat {
            Caveats::NO_BACKFILL if self.running_load().is_none() => {
    format!("{}, or {declare} if the whole graph has come another way, or serve with `--on-demand`", load())
            }
            Caveats::PARTIAL => self.running_load().unwrap_or_else(|| "add `--backfill` to load the rest".into()),
            Caveats::GAP if self.setup.is_on_demand => "accounts are being fetched again".into(),
            Caveats::GAP if self.setup.heals_gaps && self.running_load().is_none() => "what was missed will be read from the archive".into(),
            Caveats::ONE_HOST if self.running_load().is_none() => format!(
                "run `blocksieve backfill --jetstream {PUBLIC_ARCHIVE} {target}`, or {declare} if that server is your whole network"
            ),
            Caveats::BEHIND if let Some(labeler) = self.lagging_authority() => self.trouble_of(labeler),
            Caveats::BEHIND => self.trouble(Note::is_of_stream).unwrap_or_else(|| {
                "no instance follows the stream that this store has had, so run `blocksieve serve --stream URL`".into()
            }),
            Caveats::NO_MUTES => self.trouble(|name| name.starts_with("bsync:")).unwrap_or_else(|| {
                "run `blocksieve serve` with `--bsync URL` or `--stream-mutes`, or send them to PUT /v1/mutes".into()
            }),
            _ => load(),
        }
    }

    fn backfill_command(&self) -> String {
        let from = match &self.setup.stream {
            Some(stream) if stream.protocol == Protocol::JetstreamV2 => {
                format!("--jetstream {}", stream.shown_service())
            }
            Some(stream) if stream.protocol == Protocol::Firehose => {
                format!("--pds {}", stream.shown_service())
            }
            _ => format!("--jetstream {PUBLIC_ARCHIVE}"),
        };
        format!("blocksieve backfill {from} {}", self.setup.target)
    }

    pub fn running_load(&self) -> Option<String> {
        if let Some(progress) = (self.setup.own_load)() {
            return Some(format!("a backfill is running ({progress})"));
        }
        if self.lacks_servers(&self.holdings.mirror.notes()) {
            return Some("the archive is loaded, and the accounts of the independent servers that `--relay` names are being fetched".into());
        }
        backfills(&self.holdings.mirror.notes()).find_map(|run| {
            let (host, (began, place)) = (&run.host, run.running.as_ref()?);
            Some(format!(
                "a backfill from {host} began at {began} and has reached {place}, and the same command resumes it if it has stopped"
            ))
        })
    }

    /// What is wrong with the first source whose note has such a name.
    pub(super) fn trouble(&self, is_wanted: fn(&str) -> bool) -> Option<String> {
        let source = self.sources.iter().find(|source| is_wanted(&source.note_name))?;
        Some(self.trouble_of(source))
    }

    fn trouble_of(&self, source: &Health) -> String {
        let (state, url) = (self.state_of(source), &source.url);
        let lag = state.lag_millis.map(|millis| format!("is {} s behind", millis / 1000));
        let lag = lag.unwrap_or_else(|| "has yet to show that it is current".into());
        match state.last_error {
            Some(cause) => format!("{url} is not connected ({cause}), and is being tried again"),
            None if Note::is_of_stream(&state.name) && !source.is_quiet.load(Relaxed) => format!(
                "{url} {lag} and is being read, but needs `--quiet-stream` if it may have nothing to send"
            ),
            None => format!("{url} {lag} and is being read"),
        }
    }
}
