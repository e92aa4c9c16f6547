//! Which lists the AppView will accept. It discards one that its own moderators have taken down, or whose
//! owner they have, and then looks for no other. Only its data plane knows which those are.

use anyhow::{Context, Result, ensure};
use foldhash::HashSet;
use prost::Message;

use super::{grpc::Call, upstream::Upstream};
use crate::{graph::ListUri, server::budget::Share};

/// For `GetListRecords` and `GetActors`.
#[derive(Message)]
struct Names {
    #[prost(string, repeated, tag = 1)]
    names: Vec<String>,
}

#[derive(Message)]
struct Records {
    #[prost(message, repeated, tag = 1)]
    records: Vec<Record>,
}

#[derive(Message)]
struct Record {
    /// Empty if the AppView lacks the record.
    #[prost(string, tag = 2)]
    cid: String,
    #[prost(bool, tag = 5)]
    is_taken_down: bool,
}

#[derive(Message)]
struct Actors {
    #[prost(message, repeated, tag = 1)]
    actors: Vec<Actor>,
}

#[derive(Message)]
struct Actor {
    #[prost(bool, tag = 1)]
    exists: bool,
    #[prost(bool, tag = 4)]
    is_taken_down: bool,
    #[prost(string, tag = 9)]
    upstream_status: String,
}

/// Those of the lists that pass. `like` is the AppView's call, whose headers are used.
pub async fn among<'a>(
    lists: &[&'a ListUri],
    upstream: &Upstream,
    like: &Call,
) -> Result<HashSet<&'a ListUri>> {
    let (uris, owners) =
        lists.iter().map(|list| (list.to_string(), list.owner_text().to_owned())).unzip();
    let (Records { records }, Actors { actors }) = tokio::try_join!(
        ask(upstream, like, "/bsky.Service/GetListRecords", uris),
        ask(upstream, like, "/bsky.Service/GetActors", owners),
    )?;
    ensure!(
        records.len() == lists.len() && actors.len() == lists.len(),
        "its reply does not fit the call"
    );
    let mut accepted = HashSet::default();
    for ((list, record), owner) in lists.iter().zip(records).zip(actors) {
        let is_hosted = owner.exists
            && !owner.is_taken_down
            && ["", "active"].contains(&&*owner.upstream_status);
        if is_hosted && !record.cid.is_empty() && !record.is_taken_down {
            accepted.insert(*list);
        }
    }
    Ok(accepted)
}

async fn ask<T: Message + Default>(
    upstream: &Upstream,
    like: &Call,
    path: &'static str,
    names: Vec<String>,
) -> Result<T> {
    let (mut head, count) = (like.head.clone(), names.len());
    head.uri = axum::http::Uri::from_static(path);
    let call = Call { head, body: super::grpc::framed(&Names { names }, Share::default()) };
    upstream.send(&call, true).await?.message(count, &mut Share::default()).context("it refused")
}
