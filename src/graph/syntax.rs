//! The protocol's identifiers, parsed once at the edge.

use std::{fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Collection, Micros};

const MAX_DID_BYTES: usize = 2048;
const MAX_RKEY_BYTES: usize = 512;
const MAX_DOMAIN_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;
const TID_DIGITS: &[u8; 32] = b"234567abcdefghijklmnopqrstuvwxyz";

/// Text that is not the identifier it should be.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct SyntaxError {
    text: String,
    expected: &'static str,
}

impl SyntaxError {
    pub(super) fn new(text: &str, expected: &'static str) -> Self {
        let text = text.chars().take(100).collect();
        Self { text, expected }
    }
}

/// Declares a cheaply cloned string that always satisfies `$is_valid`.
macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident, $is_valid:path, $expected:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl FromStr for $name {
            type Err = SyntaxError;

            fn from_str(text: &str) -> Result<Self, SyntaxError> {
                match $is_valid(text) {
                    true => Ok(Self(text.into())),
                    false => Err(SyntaxError::new(text, $expected)),
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = SyntaxError;

            fn try_from(text: String) -> Result<Self, SyntaxError> {
                text.parse()
            }
        }

        impl From<$name> for Arc<str> {
            fn from(value: $name) -> Self {
                value.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }
    };
}

identifier!(
    /// An account's permanent name.
    Did, is_did, "a DID such as did:plc:…"
);
identifier!(
    /// A record's name within its author's collection. Often a TID, but authors may choose.
    Rkey, is_rkey, "a record key"
);
identifier!(
    /// `at://<did>/app.bsky.graph.list/<rkey>`. With a handle in place of the DID it would match
    /// no list, because URIs join as exact strings.
    ListUri, is_list_uri, "a list URI such as at://did:plc:…/app.bsky.graph.list/…"
);

impl ListUri {
    pub fn new(owner: &Did, rkey: &str) -> Self {
        Self(format!("at://{owner}/{}/{rkey}", Collection::List.nsid()).into())
    }

    pub fn owner(&self) -> Did {
        Did(self.owner_text().into())
    }

    pub fn owner_text(&self) -> &str {
        self["at://".len()..].split('/').next().unwrap_or_default()
    }

    pub fn rkey(&self) -> Rkey {
        Rkey(self.rsplit('/').next().unwrap_or_default().into())
    }
}

/// A repository revision: a TID, which rises with each commit. The default is the lowest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rev(pub u64);

impl Rev {
    pub const MAX: Self = Self(u64::MAX);

    /// The first revision of an instant.
    pub fn at(time: Micros) -> Self {
        Self((time.0.max(0) as u64) << 10)
    }

    /// When the author's server made this revision, by its own clock.
    pub fn time(self) -> Micros {
        Micros((self.0 >> 10) as i64)
    }

    /// Whether this is further after `time` than a relay lets a revision be.
    pub fn is_ahead_of(self, time: Micros) -> bool {
        self.time() > time.plus(std::time::Duration::from_secs(300))
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub fn from_tid(text: &str) -> Option<Self> {
        let digits = <&[u8; 13]>::try_from(text.as_bytes()).ok()?;
        // With no branch, since the digits are random.
        let (mut number, mut is_valid) = (0u64, digits[0] <= b'j');
        for &byte in digits {
            let (letter, figure) = (byte.wrapping_sub(b'a'), byte.wrapping_sub(b'2'));
            is_valid &= (letter < 26) | (figure < 6);
            number = number << 5
                | u64::from(letter.wrapping_add(6).max(6).min(if figure < 6 {
                    figure
                } else {
                    31
                }));
        }
        is_valid.then_some(Self(number))
    }

    pub fn tid(self) -> [u8; 13] {
        std::array::from_fn(|place| TID_DIGITS[(self.0 >> (60 - 5 * place)) as usize & 31])
    }
}

impl FromStr for Rev {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        Self::from_tid(text)
            .ok_or_else(|| SyntaxError::new(text, "a revision (a TID of 13 characters)"))
    }
}

impl fmt::Display for Rev {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(str::from_utf8(&self.tid()).map_err(|_| fmt::Error)?)
    }
}

/// A TID in JSON, whose readers often lose the low bits of a number; a number elsewhere.
impl Serialize for Rev {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_str(self),
            false => serializer.serialize_u64(self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Rev {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom),
            false => u64::deserialize(deserializer).map(Self),
        }
    }
}

/// When a record was made, if its key is a TID of a date that the network has seen.
pub fn date_of_key(rkey: &str) -> Option<Micros> {
    const YEAR_2022: Micros = Micros(1_640_995_200_000_000);
    Rev::from_tid(rkey)
        .filter(|tid| tid.time() >= YEAR_2022 && !tid.is_ahead_of(Micros::now()))
        .map(Rev::time)
}

#[inline(always)]
pub fn is_did(text: &str) -> bool {
    is_plain_plc_did(text.as_bytes()) || is_any_did(text)
}

/// The shape of nearly every DID. A fixed length and no early exit let the compiler check all 32
/// bytes in two vector steps.
#[inline(always)]
fn is_plain_plc_did(bytes: &[u8]) -> bool {
    let Ok(bytes) = <&[u8; 32]>::try_from(bytes) else {
        return false;
    };
    let is_plain = |byte: u8| (byte.wrapping_sub(b'a') < 26) | (byte.wrapping_sub(b'0') < 11);
    bytes.starts_with(b"did:plc:")
        & bytes.iter().fold(true, |all, &byte| all & is_plain(byte))
        & (bytes[31] != b':')
}

fn is_any_did(text: &str) -> bool {
    let Some((method, id)) = text.strip_prefix("did:").and_then(|rest| rest.split_once(':')) else {
        return false;
    };
    text.len() <= MAX_DID_BYTES
        && !method.is_empty()
        && method.bytes().all(|byte| byte.is_ascii_lowercase())
        && is_made_of(id, b"._:%-")
        && !id.ends_with([':', '%'])
}

fn is_rkey(text: &str) -> bool {
    text.len() <= MAX_RKEY_BYTES && is_made_of(text, b"._:~-") && text != "." && text != ".."
}

fn is_list_uri(text: &str) -> bool {
    matches!(split_uri(text), Some((owner, Some(collection), Some(_)))
        if is_did(owner) && collection == Collection::List.nsid())
}

/// The account that a DID or an `at://` URI stands for. A handle stands for none.
#[inline(always)]
pub fn account_of(text: &str) -> Option<&str> {
    match text.len() {
        32 if is_plain_plc_did(text.as_bytes()) => Some(text),
        _ if is_plain_feed_uri(text.as_bytes()) => {
            text.get("at://".len()..).and_then(|rest| rest.get(..32))
        }
        _ if is_any_did(text) => Some(text),
        _ => author_of(text),
    }
}

/// The shape of nearly every post's or repost's URI, checked in a few vector steps.
#[inline(always)]
fn is_plain_feed_uri(bytes: &[u8]) -> bool {
    let parts = || {
        let (did, path) = bytes.strip_prefix(b"at://")?.split_first_chunk::<32>()?;
        let name = path.strip_prefix(b"/app.bsky.feed.")?;
        // The last sixteen bytes are `st/` and a key of thirteen.
        (name.len() == 18 && name.starts_with(b"post/")
            || name.len() == 20 && name.starts_with(b"repost/"))
        .then_some((did, name.last_chunk::<16>()?))
    };
    let is_plain = |byte: u8| (byte.wrapping_sub(b'a') < 26) | (byte.wrapping_sub(b'0') < 10);
    parts().is_some_and(|(did, end)| {
        is_plain_plc_did(did) & (end.iter().map(|&byte| u8::from(is_plain(byte))).sum::<u8>() == 15)
    })
}

fn author_of(uri: &str) -> Option<&str> {
    split_uri(uri).map(|(authority, ..)| authority).filter(|did| is_did(did))
}

/// The author, collection and key of a record.
pub fn split_record_uri(text: &str) -> Result<(Did, &str, Rkey), SyntaxError> {
    match split_uri(text) {
        Some((author, Some(collection), Some(rkey))) if is_did(author) => {
            Ok((Did(author.into()), collection, Rkey(rkey.into())))
        }
        _ => Err(SyntaxError::new(
            text,
            "a record's URI such as at://did:plc:…/app.bsky.graph.block/…",
        )),
    }
}

/// Whether a DID is of a method that atproto has. No other is an account.
pub fn is_resolvable(did: &str) -> bool {
    did.starts_with("did:plc:")
        || did.strip_prefix("did:web:").is_some_and(|host| !host.contains(':'))
}

/// Whether it has the syntax of a DID, but cannot be one that the PLC directory gave out.
pub fn is_mistyped_plc(did: &str) -> bool {
    let is_digit = |byte: u8| (byte.wrapping_sub(b'a') < 26) | (byte.wrapping_sub(b'2') < 6);
    did.strip_prefix("did:plc:").is_some_and(|id| {
        id.len() != 24 || !id.bytes().fold(true, |all, byte| all & is_digit(byte))
    })
}

pub(super) fn is_label_subject(text: &str) -> bool {
    is_did(text) || split_uri(text).is_some()
}

/// Splits a valid AT-URI into authority, collection and record key.
fn split_uri(text: &str) -> Option<(&str, Option<&str>, Option<&str>)> {
    let mut parts = text.strip_prefix("at://")?.splitn(3, '/');
    let (authority, collection, rkey) = (parts.next()?, parts.next(), parts.next());
    let is_valid = (is_did(authority) || is_handle(authority))
        && collection.is_none_or(is_nsid)
        && rkey.is_none_or(is_rkey);
    is_valid.then_some((authority, collection, rkey))
}

pub fn is_handle(text: &str) -> bool {
    is_domain(text) && text.rsplit('.').next().is_some_and(starts_with_letter)
}

fn is_nsid(text: &str) -> bool {
    text.rsplit_once('.').is_some_and(|(domain, name)| {
        is_domain(domain)
            && starts_with_letter(domain)
            && name.len() <= MAX_LABEL_BYTES
            && starts_with_letter(name)
            && is_made_of(name, b"")
    })
}

fn is_domain(text: &str) -> bool {
    let is_label = |label: &str| {
        label.len() <= MAX_LABEL_BYTES
            && is_made_of(label, b"-")
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    text.len() <= MAX_DOMAIN_BYTES && text.contains('.') && text.split('.').all(is_label)
}

fn starts_with_letter(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
}

/// Whether `text` is one or more ASCII letters, digits and `punctuation`.
fn is_made_of(text: &str, punctuation: &[u8]) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_interop_vectors_when_they_are_present() {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/vectors");
        let folder = std::env::var_os("ATPROTO_SYNTAX_VECTORS").map_or(folder, Into::into);
        if !folder.exists() {
            return eprintln!("left out: no syntax vectors in {}", folder.display());
        }
        let check = |name: &str, accepts: fn(&str) -> bool| {
            for (verdict, expected) in [("valid", true), ("invalid", false)] {
                let file = folder.join(format!("{name}_syntax_{verdict}.txt"));
                let cases = std::fs::read_to_string(file).unwrap();
                for case in cases.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
                {
                    assert_eq!(accepts(case), expected, "{name} {case:?}");
                }
            }
        };
        check("did", is_did);
        check("recordkey", is_rkey);
        check("aturi", |text| split_uri(text).is_some());
        check("tid", |text| text.parse::<Rev>().is_ok());
    }

    #[test]
    fn the_vector_path_accepts_only_what_the_general_rule_does() {
        for place in 0..32 {
            for byte in 0..128 {
                let mut bytes = *b"did:plc:abcdefghijklmnopqrstuvwx";
                bytes[place] = byte;
                let text = str::from_utf8(&bytes).unwrap();
                assert_eq!(is_did(text), is_any_did(text), "{text:?}");
            }
        }
    }

    #[test]
    fn a_uri_stands_for_its_author_and_a_handle_for_nobody() {
        let did = "did:web:localhost%3A1234";
        assert_eq!(account_of(did), Some(did));
        assert_eq!(account_of(&format!("at://{did}/app.bsky.feed.post/self")), Some(did));
        for text in ["alice.test", "at://alice.test", "at://did:plc:a/", "did:plc:", ""] {
            assert_eq!(account_of(text), None, "{text:?}");
        }
    }

    #[test]
    fn a_revision_carries_its_time_and_prints_as_it_was_read() {
        let rev: Rev = "3l3qo2vutsw2b".parse().unwrap();
        assert_eq!(rev.time(), Micros(1_725_911_162_251_036));
        assert_eq!(rev.to_string(), "3l3qo2vutsw2b");
        assert_eq!(Rev(u64::MAX).to_string().parse(), Ok(Rev(u64::MAX)));
    }
}
