//! The directory and the accounts' servers. They answer slowly, so that commits race them on both
//! sides, and at any time one of them may fail, lag or disagree with itself.

use std::time::Duration;

use async_trait::async_trait;
use blocksieve::unstable::source::accounts::{Trouble, Web};
use fastrand::Rng;
use tokio::time::Instant;
use tokio_tungstenite::tungstenite::http::Response;
use url::Url;

use super::{
    network::Network,
    truth::{ACCOUNTS, OWNERS, name},
    world::pause,
};
use crate::support::*;

/// What goes wrong for one account.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Misbehaviour {
    Dead,
    Errors,
    RateLimited,
    Slow,
    /// The calls for records deny the repository, and `getRepoStatus` does not.
    DeniesRecords,
    /// The directory is a replica that has yet to hear of the account.
    NotRegistered,
    /// A move has stopped half way, and no event says so.
    CalledInactive,
}

use Misbehaviour::*;

impl Network {
    /// Begins a spell of up to twenty seconds.
    pub fn misbehave(&self, random: &mut Rng) {
        let account = random.usize(..ACCOUNTS);
        let all = [Dead, Errors, RateLimited, Slow, DeniesRecords, NotRegistered, CalledInactive];
        // An owner's lists are rightly void while its own server calls it inactive.
        let kinds = if account < OWNERS { &all[..all.len() - 1] } else { &all };
        let until = Instant::now() + Duration::from_millis(random.u64(500..20_000));
        self.wire().misbehaviour[account] = Some((kinds[random.usize(..kinds.len())], until));
    }

    fn misbehaviour(&self, account: usize) -> Option<Misbehaviour> {
        let (kind, until) = self.wire().misbehaviour[account]?;
        (Instant::now() < until).then_some(kind)
    }
}

fn reply(status: u16, body: Vec<u8>) -> anyhow::Result<reqwest::Response> {
    Ok(Response::builder().status(status).header("retry-after", "2").body(body)?.into())
}

fn json(status: u16, body: Value) -> anyhow::Result<reqwest::Response> {
    reply(status, body.to_string().into())
}

#[async_trait]
impl Web for Network {
    async fn get(&self, url: Url) -> anyhow::Result<reqwest::Response> {
        let parameter = |name: &str| {
            url.query_pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into_owned())
        };
        let did = parameter("did").or(parameter("repo")).unwrap_or_else(|| url.path()[1..].into());
        let Some(author) = (0..ACCOUNTS).find(|&account| name(account) == did) else {
            return json(404, json!({"message": "DID not registered"}));
        };
        let is_directory = url.host_str() == Some("directory");
        let method = url.path().rsplit('.').next().unwrap();
        let misbehaviour = self.misbehaviour(author);
        let longest = match method {
            _ if misbehaviour == Some(Slow) => 3000,
            "getRepo" => 700,
            _ => 100,
        };
        pause(1..longest).await;
        let (mut status, rev, records) = {
            let hosts = self.hosts();
            (
                hosts.truth.repositories[author].status.0,
                hosts.rev(author),
                hosts.truth.whole(author, ""),
            )
        };
        pause(1..longest).await;
        if status != "active" && !is_directory {
            self.hosts().refused.insert(author);
        }
        match misbehaviour {
            Some(Dead) => anyhow::bail!(Trouble::Dead),
            Some(Errors) if fastrand::bool() => return json(500, json!({})),
            Some(RateLimited) if fastrand::bool() => return json(429, json!({})),
            Some(NotRegistered) if is_directory => {
                return json(404, json!({"message": "DID not registered"}));
            }
            Some(DeniesRecords) if matches!(method, "listRecords" | "getRepo") => {
                return json(400, json!({"error": "RepoNotFound"}));
            }
            Some(CalledInactive) if status == "active" => status = "deactivated",
            _ => {}
        }
        match method {
            _ if is_directory => json(
                200,
                json!({"id": did, "service": [{"id": "#atproto_pds", "serviceEndpoint": format!("https://pds{}", author % 2)}]}),
            ),
            "getRepoStatus" | "getRepo" if status == "deleted" => {
                json(400, json!({"error": "RepoNotFound"}))
            }
            "getRepoStatus" if status == "active" => {
                json(200, json!({"did": did, "active": true, "rev": rev}))
            }
            "getRepoStatus" => json(200, json!({"did": did, "active": false, "status": status})),
            "getRepo" if status != "active" => json(400, json!({"error": "RepoDeactivated"})),
            "getRepo" => reply(200, car_at(&did, &rev, &records).await),
            _ if status != "active" => json(400, json!({"error": "InvalidRequest"})),
            // One to a page, so that a listing is of no one moment.
            _ => {
                let (collection, after) = (parameter("collection").unwrap(), parameter("cursor"));
                let mut commits = records.iter().map(|event| &event["commit"]);
                let next = commits.find(|commit| {
                    commit["collection"] == collection && commit["rkey"].as_str() > after.as_deref()
                });
                let listed = next.map(|commit| json!({"uri": format!("at://{did}/{collection}/{}", commit["rkey"].as_str().unwrap()), "value": commit["record"]}));
                json(
                    200,
                    json!({"records": Vec::from_iter(listed), "cursor": next.map(|commit| &commit["rkey"])}),
                )
            }
        }
    }
}
