//! The directory and the accounts' servers. They answer slowly, so that commits race them on both sides.

use async_trait::async_trait;
use blocksieve::unstable::source::accounts::{Trouble, Web};
use tokio_tungstenite::tungstenite::http::Response;
use url::Url;

use super::{
    network::Network,
    truth::{ACCOUNTS, name},
    world::pause,
};
use crate::support::*;

#[async_trait]
impl Web for Network {
    async fn get(&self, url: Url, _: bool) -> anyhow::Result<reqwest::Response> {
        let reply = |status: u16, body: Vec<u8>| {
            Ok(Response::builder().status(status).header("retry-after", "2").body(body)?.into())
        };
        let json = |status, body: Value| reply(status, body.to_string().into());
        let parameter = |name: &str| {
            url.query_pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into_owned())
        };
        let did = parameter("did").or(parameter("repo")).unwrap_or_else(|| url.path()[1..].into());
        let author = (0..ACCOUNTS).find(|&account| name(account) == did).unwrap();
        let method = url.path().rsplit('.').next().unwrap();
        let longest = if method == "getRepo" { 700 } else { 100 };
        pause(1..longest).await;
        let (status, rev, records) = {
            let hosts = self.hosts();
            (
                hosts.truth.repositories[author].status.0,
                hosts.rev(author),
                hosts.truth.whole(author, ""),
            )
        };
        pause(1..longest).await;
        if status != "active" && url.host_str() != Some("directory") {
            let hosts = &mut *self.hosts();
            hosts.refused.insert(author);
            if method != "getRepo" && hosts.is_fetched_on_demand {
                hosts.untold.extend(
                    hosts.truth.repositories[author].records.values().map(|record| record.1),
                );
            }
        }
        match method {
            _ if self.wire().are_servers_flaky && fastrand::u8(..8) == 0 => {
                match fastrand::bool() {
                    true => json(429, json!({})),
                    false => anyhow::bail!(Trouble::Dead),
                }
            }
            _ if url.host_str() == Some("directory") => json(
                200,
                json!({"id": did, "service": [{"id": "#atproto_pds", "serviceEndpoint": format!("https://pds{}", author % 2)}]}),
            ),
            "getRepoStatus" | "getRepo" if status == "deleted" => {
                json(400, json!({"error": "RepoNotFound"}))
            }
            "getRepoStatus" => {
                json(200, json!({"did": did, "active": status == "active", "status": status}))
            }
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
