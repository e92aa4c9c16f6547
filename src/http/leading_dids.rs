//! A shortcut through the bulk of a page's JSON.
//!
//! Nearly all of a usual body is one array of DIDs of one length, which hold nothing to unescape.
//! They are stepped over at a fixed stride, and the JSON parser gets only what is left.

use crate::graph::is_did;

const DID_BYTES: usize = "did:plc:".len() + 24;

/// The first items of `"others"`, and the body without them. The last item always stays.
///
/// The key is found by searching, so the result is to be used only if the remainder then parses as
/// a request: that has no other place in which these characters could stand.
pub fn split(body: &str) -> Option<(Vec<&str>, String)> {
    let key = r#""others":"#;
    let after_key = &body[body.find(key)? + key.len()..];
    let items = after_key.trim_start_matches(' ').strip_prefix('[')?;
    let (mut dids, mut rest) = (Vec::with_capacity(items.len() / DID_BYTES), items);
    while let Some(item) = rest.get(..DID_BYTES + 3)
        && let [b'"', .., b'"', b','] = item.as_bytes()
        && is_did(&item[1..=DID_BYTES])
    {
        let next = &rest[item.len()..];
        let next = next.strip_prefix(' ').unwrap_or(next);
        if !next.starts_with('"') {
            break;
        }
        dids.push(&item[1..=DID_BYTES]);
        rest = next;
    }
    (!dids.is_empty()).then(|| (dids, [&body[..body.len() - items.len()], rest].concat()))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_parts_say_what_the_whole_does_however_it_is_damaged() {
        let did = "did:plc:ewvi7nxzyoun6zhxrhs64oiz";
        let sample =
            format!(r#"{{"actor": "{did}", "others": ["{did}","{did}", "{did}","é","{did}"]}}"#);
        let (mut random, mut shortcuts) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut body: Vec<_> = sample.chars().collect();
            let at = random.usize(..body.len());
            body.splice(
                at..body.len().min(at + random.usize(..40).saturating_sub(30)),
                random.choice("\"\\,[] :é".chars().collect::<Vec<_>>()),
            );
            let body = String::from_iter(body);
            let Some((dids, rest)) = split(&body) else { continue };
            let rejoined = serde_json::from_str::<Value>(&rest).ok().and_then(|mut json| {
                json.get_mut("others")?
                    .as_array_mut()?
                    .splice(..0, dids.into_iter().map(Value::from));
                Some(json)
            });
            if rejoined.is_some() {
                assert_eq!(rejoined, serde_json::from_str(&body).ok(), "{body}");
                shortcuts += 1;
            }
        }
        assert!(shortcuts > 1000);
    }
}
