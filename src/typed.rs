//! What a person types or pastes to name an account or a list. The page, the commands and the routes
//! that people use all come here.

use icu_properties::{CodePointSetData, props::DefaultIgnorableCodePoint};
use percent_encoding::percent_decode_str;

use crate::graph::{Collection, Did, Rev, Rkey, is_handle, is_mistyped_plc};

const MAX_BYTES: usize = 4096;

#[derive(Debug, PartialEq)]
pub enum Name {
    Did(Did),
    /// In lower case.
    Handle(String),
}

#[derive(Debug, PartialEq)]
pub struct Typed {
    /// For a record, its author.
    pub account: Name,
    /// Set if it names one of that account's lists.
    pub list: Option<Rkey>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unclear {
    #[error(
        "{0:.100?} names no one account. Paste a handle, a DID, an at:// URI, or a bsky.app link to a profile, a post or a list"
    )]
    NoName(String),
    #[error("{0:.100} can be no account: a did:plc has 24 characters, from a to z and 2 to 7")]
    MistypedPlc(String),
    #[error(
        "{0:.100} can be no account: an account's DID is a did:plc, or a did:web with a host and no path"
    )]
    OtherDid(String),
}

impl std::str::FromStr for Typed {
    type Err = Unclear;

    fn from_str(typed: &str) -> Result<Self, Unclear> {
        let no_name = || Unclear::NoName(typed.into());
        // Bluesky's app copies a name between two direction marks.
        let invisible = CodePointSetData::new::<DefaultIgnorableCodePoint>();
        let visible: String =
            typed.chars().take(MAX_BYTES).filter(|&letter| !invisible.contains(letter)).collect();
        let text = visible.rsplit_once("](").map_or(&*visible, |(_, markdown_link)| markdown_link);
        let text = text.trim_start_matches(|letter: char| {
            letter.is_whitespace() || "@\"'`<([*“‘«„".contains(letter)
        });
        let is_closing =
            |letter: char| letter.is_whitespace() || ",;!?\"'`>)]*”’»“…".contains(letter);
        // Full stops go only if they follow a closing mark, since a list's key may end in one.
        let text = Some(text.trim_end().trim_end_matches(['.', ':']))
            .filter(|text| text.ends_with(is_closing))
            .unwrap_or(text);
        let text = text.trim_end_matches(is_closing);
        let has_two = |mark| text.matches(mark).count() > 1;
        if visible.matches("](").count() > 1
            || ["://", "/profile/", "did:"].into_iter().any(has_two)
            || text.contains(char::is_whitespace)
        {
            return Err(no_name());
        }
        let text = text.split(['?', '#']).next().unwrap_or_default();

        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let parts = Vec::from_iter(rest.trim_end_matches('/').split('/'));
        let (name, list) = match (&*scheme.to_ascii_lowercase(), &parts[..]) {
            ("at", [name, collection, rkey]) if *collection == Collection::List.nsid() => {
                (*name, Some(*rkey))
            }
            ("at", [name, ..]) | ("", [name]) => (*name, None),
            ("https" | "http" | "", [_, "profile", name, "lists", rkey, ..]) => {
                (*name, Some(*rkey))
            }
            ("https" | "http" | "", [_, "profile", name, ..]) => (*name, None),
            _ => return Err(no_name()),
        };
        // A did:web writes a port's colon as %3A, so one that begins plainly is taken as it is written.
        let name = if name.starts_with("did:") {
            name.into()
        } else {
            percent_decode_str(name).decode_utf8_lossy()
        };
        let account = match name.trim_start_matches('@').trim_end_matches(['.', ':']) {
            did if is_mistyped_plc(did) => return Err(Unclear::MistypedPlc(did.into())),
            did if did.starts_with("did:") => {
                let is_possible = did.starts_with("did:plc:")
                    || did.strip_prefix("did:web:").is_some_and(|host| !host.contains(':'));
                Name::Did(
                    did.parse()
                        .ok()
                        .filter(|_| is_possible)
                        .ok_or_else(|| Unclear::OtherDid(did.into()))?,
                )
            }
            handle if is_handle(handle) => Name::Handle(handle.to_ascii_lowercase()),
            _ => return Err(no_name()),
        };
        // A key may end in a full stop, but the usual kind does not.
        let without_stop = |rkey| {
            Some(str::trim_end_matches(rkey, ['.', ':']))
                .filter(|tid| Rev::from_tid(tid).is_some())
                .unwrap_or(rkey)
        };
        Ok(Self {
            account,
            list: list.map(|rkey| without_stop(rkey).parse()).transpose().map_err(|_| no_name())?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const B: &str = "did:plc:5hlr6xxhzeww3spjf7622f5y";

    fn read(text: &str) -> Option<String> {
        let Typed { account, list } = text.parse().ok()?;
        let account = match account {
            Name::Did(did) => did.to_string(),
            Name::Handle(handle) => handle,
        };
        Some(account + &list.map(|rkey| format!(" {rkey}")).unwrap_or_default())
    }

    #[test]
    fn each_form_names_its_account_whatever_copying_puts_around_it() {
        let forms = [
            "X",
            "@X",
            "at://X",
            "at://X/app.bsky.feed.post/3l3qo2vutsw2b",
            "bsky.app/profile/X",
            "www.bsky.app/profile/X/",
            "https://bsky.app/profile/X?ref_src=embed",
            "HTTPS://bsky.app/profile/X/post/3l3qo2vutsw2b#top",
        ];
        let lists =
            ["at://X/app.bsky.graph.list/3l3qo2vutsw2b", "bsky.app/profile/X/lists/3l3qo2vutsw2b"];
        let wrappings = [
            "X",
            " X\r\n",
            "\u{202a}X\u{202c}",
            "\u{feff}X\u{200b}\u{a0}",
            "<X>",
            "“X”,",
            "(X).",
            "X.",
            "`X`",
            "[see](X)",
        ];
        for (form, list) in forms
            .map(|form| (form, ""))
            .into_iter()
            .chain(lists.map(|form| (form, " 3l3qo2vutsw2b")))
        {
            for (name, wrapping) in [B, "bob.test", "did:web:host.test%3A8443"]
                .into_iter()
                .flat_map(|name| wrappings.map(|each| (name, each)))
            {
                let text = wrapping.replace('X', &form.replace('X', name));
                assert_eq!(read(&text), Some(format!("{name}{list}")), "{text:?}");
            }
        }
        assert_eq!(read("Bob.TEST").unwrap(), "bob.test");
        assert_eq!(read(&format!("bsky.app/profile/{}", B.replace(':', "%3A"))).unwrap(), B);
    }

    #[test]
    fn anything_else_is_refused() {
        for text in [
            "",
            "bob",
            "bob smith.test",
            "bob@mail.test",
            "https://bsky.app",
            "bsky.app/search?q=x",
            "bsky.app/profile/",
            "https://bob.test",
            &B[..31],
            &B.to_uppercase(),
            "did:key:z6Mk",
            "did:web:a.test:path",
            &format!("{B} {B}"),
            "https://bsky.app/profile/a.test/post/3l3qo2vutsw2b https://bsky.app/profile/b.test",
            "https://bsky.app/profile/a.test/post/3l3qo2vutsw2bhttps://bsky.app/profile/b.test",
            "bsky.app/profile/a.test?x=1 b.test",
            "at://a.test/app.bsky.feed.post/1at://b.test",
            "[a](bsky.app/profile/a.test) [b](bsky.app/profile/b.test)",
        ] {
            assert_eq!(read(text), None, "{text:?}");
        }
    }
}
