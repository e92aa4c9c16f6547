//! Whether any labelled subject may begin with a prefix. Hashes lose order, so this is a range
//! filter, with a small ordered set for subjects that came after it was built.
//!
//! Both hold stems rather than subjects. Two posts of one account share some 50 bytes, which a trie
//! would spell out at ten bits each; a stem keeps only enough to tell accounts and collections
//! apart. The stem of a prefix is a prefix of the stem, which is all that a no relies on.

use std::{
    collections::BTreeSet,
    sync::{Arc, RwLock},
};

use serde::{Deserialize, Serialize};

use crate::filter::{
    self,
    range::{RangeFilter, Suffix},
};

/// A byte for the scheme and DID method, five for the account, one for the collection.
pub type Stem = [u8; 7];

/// The benchmark's pick: the only variant that helps prefixes, for eight bits a stem.
const SUFFIX: Suffix = Suffix::Real;

/// The stem of whatever begins with `text`, and how many of its bytes `text` settles.
pub fn stem(text: &str) -> (Stem, usize) {
    const PLC: &str = "did:plc:";
    let mut stem = Stem::default();
    let name = text.strip_prefix("at://").unwrap_or(text);
    if "at://".starts_with(text) || PLC.starts_with(name) && name != PLC {
        return (stem, 0);
    }
    let plc_id = name.strip_prefix(PLC);
    stem[0] = u8::from(name.len() < text.len()) << 1 | u8::from(plc_id.is_some());
    let (authority, path) =
        name.split_once('/').map_or((name, None), |(authority, path)| (authority, Some(path)));
    let (account, settled) = match plc_id {
        // Eight base-32 digits in order, so that part of an identifier still narrows the search.
        Some(id) => {
            let digits = id.bytes().take(8).map(|byte| {
                u64::from(if byte < b'a' { byte.wrapping_sub(b'2') } else { byte - b'a' + 6 } % 32)
            });
            (
                digits.zip(1..).fold(0, |bits, (digit, place)| bits | digit << (64 - 5 * place)),
                id.len().min(8) * 5 / 8,
            )
        }
        None => (filter::hash(authority.as_bytes(), 0), if path.is_some() { 5 } else { 0 }),
    };
    stem[1..6].copy_from_slice(&account.to_be_bytes()[..5]);
    match path.and_then(|path| path.split_once('/')) {
        Some((collection, _)) if settled == 5 => {
            stem[6] = filter::hash(collection.as_bytes(), 0) as u8;
            (stem, 7)
        }
        _ => (stem, 1 + settled),
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Prefixes {
    sealed: Arc<RangeFilter>,
    /// Shared by all views of a generation. It only grows, which an earlier view can bear.
    recent: Arc<RwLock<BTreeSet<Stem>>>,
}

impl Prefixes {
    pub fn new(mut stems: Vec<Stem>) -> Self {
        stems.sort_unstable();
        stems.dedup();
        Self { sealed: Arc::new(RangeFilter::new(stems, SUFFIX)), recent: Arc::default() }
    }

    pub fn insert(&self, stems: &[Stem]) {
        if !stems.is_empty() {
            self.recent.write().expect("never held across a panic").extend(stems);
        }
    }

    pub fn may_contain(&self, prefix: &str) -> bool {
        let (mut least, settled) = stem(prefix);
        least[settled..].fill(0);
        let prefix = &least[..settled];
        let recent = self.recent.read().expect("never held across a panic");
        recent.range(least..).next().is_some_and(|stem| stem.starts_with(prefix))
            || self.sealed.may_contain_prefix(prefix)
    }

    pub fn bytes(&self) -> usize {
        self.sealed.bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prefix_of_a_subject_finds_it_whether_sealed_or_recent() {
        for subject in [
            "did:plc:ewvi7nxzyoun6zhxrhs64oiz",
            "did:web:example.com",
            "did:plc:a",
            "at://did:plc:ewvi7nxzyoun6zhxrhs64oiz",
            "at://did:plc:ewvi7nxzyoun6zhxrhs64oiz/app.bsky.feed.post/3l3qo2vutsw2b",
            "at://did:plc:A%1/a.b.c/d",
            "at://did:web:example.com/app.bsky.feed.post",
            "at://did.example/app.bsky.feed.post/self",
        ] {
            let (sealed, recent) =
                (Prefixes::new(vec![stem(subject).0]), Prefixes::new(Vec::new()));
            assert!(!recent.may_contain(""));
            recent.insert(&[stem(subject).0]);
            for prefix in (0..=subject.len()).map(|length| &subject[..length]) {
                assert!(sealed.may_contain(prefix) && recent.may_contain(prefix), "{prefix}");
            }
            assert!(
                !sealed.may_contain("at://did:plc:zz") && !recent.may_contain("at://did:plc:zz")
            );
        }
    }
}
