//! Saved replies of a PDS or an AppView: `listRecords`, `getRecord`, `getMutes`, `getList`,
//! `getLists`, `getListMutes` and `getListBlocks`. Any other JSON is refused with what it seems to be.

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json, value::to_raw_value};

use crate::{
    graph::{Did, Event, Micros, MuteScope, Rev, Subject, split_record_uri},
    source::wire::record::{Operation, Payload},
};

/// A row for each record or mute.
pub fn rows(reply: &Value, mutes_of: Option<&Did>) -> Vec<Result<Option<Event>>> {
    let has = |name: &str| reply.get(name).is_some();
    let seems = match (&reply["records"], &reply["mutes"], mutes_of) {
        (Value::Array(records), ..) => return records.iter().map(record).collect(),
        _ if has("uri") && has("value") => return vec![record(reply)],
        _ if reply["list"].is_object() && reply["items"].is_array() => return list(&reply["list"], &reply["items"], mutes_of),
        _ if let Some(lists) = reply["lists"].as_array() => return lists.iter().flat_map(|view| list(view, &Value::Null, mutes_of)).collect(),
        (_, Value::Array(mutes), Some(actor)) => return mutes.iter().map(|profile| mute(actor, profile)).collect(),
        (_, Value::Array(_), None) => "a reply of getMutes, which does not say whose they are; give --mutes-of DID".into(),
        _ if has("records") || has("mutes") => "a reply whose `records` or `mutes` is not an array".into(),
        _ if has("error") => {
            let [error, message] = ["error", "message"].map(|name| reply[name].as_str().unwrap_or_default());
            format!("a host's error, saved in place of the data: {error:.100?}, {message:.200?}; fetch it again")
        }
        _ if has("blocks") => "a reply of getBlocks, which leaves out inactive accounts; use listRecords with the collection app.bsky.graph.block".into(),
        _ if has("type") && has("id") => "an event of Tap's; follow Tap with `serve --stream`".into(),
        _ if reply["record"].get("key").is_some() => "a line of an export that has lost its first line; import the whole file".into(),
        _ => {
            let fields = reply.as_object().into_iter().flatten().take(8).map(|(name, _)| format!("{name:.40?}"));
            format!("JSON of no kind that can be imported, with the fields [{}]; see `import --help`", Vec::from_iter(fields).join(", "))
        }
    };
    vec![Err(anyhow!("this is {seems}"))]
}

fn text<'a>(object: &'a Value, name: &str) -> Result<&'a str> {
    object[name].as_str().with_context(|| format!("{name}: expected a string"))
}

/// It has no revision, so it yields to any version that has one.
fn record(listed: &Value) -> Result<Option<Event>> {
    let ((author, collection, rkey), value) =
        (split_record_uri(text(listed, "uri")?).context("uri")?, to_raw_value(&listed["value"])?);
    let (rev, payload) = (&Rev::default().to_string(), Some(Payload::Json(&value)));
    Operation {
        author: &author,
        collection,
        rkey: &rkey,
        rev,
        action: "create",
        payload,
        seen: Micros::now(),
    }
    .event()
}

/// An AppView's view of a list: its record, its items, and what the viewer does with it.
fn list(view: &Value, items: &Value, mutes_of: Option<&Did>) -> Vec<Result<Option<Event>>> {
    let uri = &view["uri"];
    let made = |uri: &Value, mut value: Value| {
        value["$type"] = uri.as_str().and_then(|uri| uri.split('/').nth(3)).into();
        record(&json!({"uri": uri, "value": value}))
    };
    let about = ["name", "purpose", "description"]
        .into_iter()
        .filter_map(|name| Some((name, view.get(name)?.clone())));
    let mut rows = vec![made(uri, about.collect())];
    for item in items.as_array().into_iter().flatten() {
        rows.push(made(&item["uri"], json!({"list": uri, "subject": item["subject"]["did"]})));
    }
    rows.extend(
        view["viewer"]
            .get("blocked")
            .map(|subscription| made(subscription, json!({"subject": uri}))),
    );
    if view["viewer"]["muted"] == true {
        let actor = mutes_of.context(
            "this list is muted by someone whom the reply does not name; give --mutes-of DID",
        );
        rows.push(actor.and_then(|actor| mute(actor, &json!({"subject": uri}))));
    }
    rows
}

/// Our own `GET /v1/mutes` reads the same way.
fn mute(actor: &Did, profile: &Value) -> Result<Option<Event>> {
    let is_set =
        |theirs: &str, ours: &str| profile["viewer"][theirs] == true || profile[ours] == true;
    let scope = MuteScope {
        only_reposts: is_set("mutedOnlyReposts", "onlyReposts"),
        only_quoteposts: is_set("mutedOnlyQuoteposts", "onlyQuoteposts"),
    };
    let subject: Subject = text(profile, "subject").or_else(|_| text(profile, "did"))?.parse()?;
    Ok(Some(Event::Mute { actor: actor.clone(), subject, scope: Some(scope) }))
}
