//! An explanation in sentences, with handles and the names of lists.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use futures_util::future::join_all;
use reqwest::Method;

use super::{client::Client, naming::names_of};
use crate::{
    graph::{Flags, account_of},
    server::http::types::{Explanation, Lists, ListsQuery},
};

pub async fn of(client: &Client, explanation: &Explanation) -> Result<Vec<String>> {
    let Explanation { actor, other, flags, paths, stuck, not_found, not_confirmed, .. } =
        explanation;
    let lists = BTreeSet::from_iter(paths.iter().filter_map(|path| path.list.as_deref()));
    let owners = lists.iter().filter_map(|list| account_of(list));
    let (accounts, titles) = tokio::join!(
        names_of(client, owners.chain([&**actor, other]).collect()),
        join_all(lists.iter().map(|list| title_of(client, list))),
    );
    let (accounts, titles) = (accounts?, HashMap::<_, _>::from_iter(lists.iter().zip(titles)));
    let name =
        |did: &str| accounts.get(did).and_then(|named| named.handle.clone()).unwrap_or(did.into());

    let mut sentences = Vec::new();
    sentences.extend(
        not_found
            .iter()
            .map(|did| format!("The directory has no account {did}. Check its spelling.")),
    );
    if flags.is_empty() && not_found.is_empty() {
        sentences.push(format!("There is no block between {} and {}.", name(actor), name(other)));
    }
    for path in paths {
        let Some(flag) = Flags::named(&path.flag) else { continue };
        let (_, from, to) = flag.way((name(actor), name(other)));
        let verb = if flag.intersects(Flags::BLOCKS) { "block" } else { "mute" };
        let whom = match flag {
            Flags::MUTED_REPOSTS => format!("the reposts of {to}"),
            Flags::MUTED_QUOTEPOSTS => format!("the quote posts of {to}"),
            _ => to,
        };
        let how = match path.list.as_deref() {
            Some(list) => format!(
                " through the list {} by {}",
                titles[&list],
                name(account_of(list).unwrap_or(list))
            ),
            None => String::new(),
        };
        sentences.push(match &path.reason {
            Some(reason) => format!("{from} would {verb} {whom}{how}, but {reason}."),
            None => format!("{from} {verb}s {whom}{how}."),
        });
    }
    sentences.extend(
        stuck
            .iter()
            .map(|stuck| format!("{} may be out of date: {}.", name(&stuck.did), stuck.reason)),
    );
    sentences.extend(
        not_confirmed
            .iter()
            .map(|did| format!("The directory could not confirm that {did} exists.")),
    );
    Ok(sentences)
}

/// Its name in quotes, or else its key.
async fn title_of(client: &Client, list: &str) -> String {
    let query = ListsQuery { list: Some(list.into()), ..ListsQuery::default() };
    let reply = client.reply::<Lists>(client.read(Method::GET, "/v1/lists").query(&query)).await;
    match reply.ok().and_then(|mut reply| reply.lists.pop()?.name) {
        Some(name) => format!("\"{name}\""),
        None => list.rsplit('/').next().unwrap_or(list).into(),
    }
}
