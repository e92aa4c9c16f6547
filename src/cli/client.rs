//! Talks to a running instance.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use url::Url;

use super::{
    table::{inert, items, text},
    values::http_url,
};
use crate::{
    format::json::Spelt,
    graph::{Caveats, Event, ListUri, Notes},
    server::http::types::{ResolveQuery, Resolved, Status},
    source::{
        Sink,
        xrpc::{self, Redirects, Refusal, Remote},
    },
    typed::{Name, Typed},
};

#[derive(clap::Args)]
pub struct ServerArgs {
    /// The instance to ask
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:2490", value_parser = http_url())]
    server: Url,
    /// Its bearer token; best given as BLOCKSIEVE_TOKEN
    #[arg(long)]
    token: Option<String>,
    /// Accept answers with these caveats, such as behind,gap
    #[arg(long, value_name = "CAVEAT", value_delimiter = ',')]
    allow: Vec<String>,
}

impl ServerArgs {
    pub fn client(&self) -> Result<Client> {
        Ok(self.terms_for(Client::new(self.server.clone(), self.token.clone())?))
    }

    pub fn terms_for(&self, client: Client) -> Client {
        Client { allow: (!self.allow.is_empty()).then(|| self.allow.join(",")), ..client }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "could not reach {0}; is blocksieve running there? --server or BLOCKSIEVE_SERVER names another"
)]
pub struct Unreachable(String);

#[derive(Clone)]
pub struct Client {
    server: Remote,
    allow: Option<String>,
    wait: Option<&'static str>,
    dropped: Arc<AtomicU64>,
    /// The caveats that the person has been told of.
    told: Arc<Mutex<Vec<String>>>,
}

impl Client {
    pub fn new(server: Url, token: Option<String>) -> Result<Self> {
        Ok(Self {
            server: Remote::new(server, token, Redirects::Nowhere)?,
            allow: None,
            wait: None,
            dropped: Default::default(),
            told: Default::default(),
        })
    }

    /// Its reads wait as long as they may for accounts to be fetched.
    pub fn patient(self) -> Self {
        Self { wait: Some("30s"), ..self }
    }

    /// The DID that an argument names, and the URI if it names a list. Only a handle needs the instance.
    pub async fn resolve(&self, typed: &str) -> Result<(String, Option<String>)> {
        let Typed { account, list } = typed.parse().map_err(|cause| {
            clap::Error::raw(clap::error::ErrorKind::ValueValidation, inert(cause) + "\n")
        })?;
        let did = match account {
            Name::Did(did) => did,
            Name::Handle(handle) => {
                let request =
                    self.request(Method::GET, "/v1/resolve").query(&ResolveQuery { handle });
                self.reply::<Resolved>(request).await?.did.parse()?
            }
        };
        Ok((did.to_string(), list.map(|rkey| ListUri::new(&did, &rkey).to_string())))
    }

    pub async fn account(&self, typed: &str) -> Result<String> {
        Ok(self.resolve(typed).await?.0)
    }

    /// A request to a route that reads the graph.
    pub fn read(&self, method: Method, path: &str) -> RequestBuilder {
        self.request(method, path).query(&[("allow", self.allow.as_deref()), ("wait", self.wait)])
    }

    pub fn keep_quiet_about(&mut self, caveats: Caveats) {
        self.told
            .lock()
            .expect("never held across a panic")
            .extend(caveats.names().map(Into::into));
    }

    /// Prints a reply's new caveats apart from the answers, which scripts read a line at a time.
    pub fn tell_caveats(&self, reply: &Value) {
        let told = &mut *self.told.lock().expect("never held across a panic");
        for name in items(&reply["caveats"]).iter().map(text) {
            if told.iter().all(|known| known != name) {
                eprintln!("caveat    {}", Caveats::meaning(name));
                told.push(name.into());
            }
        }
    }

    /// The reply to a read, whose caveats the person has been told.
    pub async fn answer(&self, request: RequestBuilder) -> Result<Value> {
        self.json(request).await.inspect(|reply| self.tell_caveats(reply))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.server.request(method, path)
    }

    /// One attempt, for a person who is waiting.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let unreachable = || Unreachable(self.server.url().to_string());
        self.server.send_once(request).await.map_err(|error| match error.is::<reqwest::Error>() {
            true => anyhow!("{}", error.root_cause()).context(unreachable()),
            false => in_words(error),
        })
    }

    pub async fn json(&self, request: RequestBuilder) -> Result<Value> {
        self.reply(request).await
    }

    pub async fn reply<T: serde::de::DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<T> {
        xrpc::json(self.send(request).await?).await
    }

    /// Outlasts a restart of the instance.
    pub async fn json_with_retries(&self, request: RequestBuilder) -> Result<Value> {
        self.server.json(request).await.map_err(in_words)
    }

    pub async fn status(&self) -> Result<Status> {
        self.reply(self.request(Method::GET, "/v1/status")).await
    }

    /// Waits until the instance has its stream up to `cursor`, or a backfill.
    pub async fn wait_until_loaded(&self, cursor: u64) -> Result<()> {
        loop {
            let status = self.status().await?;
            let is_behind = status.sources.first().is_some_and(|stream| {
                stream.cursor.as_ref().and_then(|stored| stored.parse().ok()) < Some(cursor)
            });
            if !is_behind || status.coverage.backfilled {
                return Ok(());
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }

    pub async fn wait_until_ready(&self) -> Result<()> {
        loop {
            let Some(cause) = self.status().await?.not_ready else { return Ok(()) };
            // Only an operator can end this one.
            anyhow::ensure!(!cause.contains("--declare-complete"), "{cause}");
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }

    async fn post_with_retries(
        &self,
        path: &str,
        body: &(impl serde::Serialize + Sync),
    ) -> Result<()> {
        let reply = self.json_with_retries(self.request(Method::POST, path).json(body)).await?;
        self.dropped.fetch_add(reply["dropped"].as_u64().unwrap_or(0), Relaxed);
        Ok(())
    }
}

/// Replaces a refusal's JSON with its message.
fn in_words(error: anyhow::Error) -> anyhow::Error {
    let message = error.downcast_ref::<Refusal>().and_then(|refusal| {
        let body: Value = serde_json::from_str(&refusal.body).ok()?;
        Some(anyhow!("{}: {}", refusal.status, body["message"].as_str()?))
    });
    message.unwrap_or(error)
}

#[async_trait]
impl Sink for Client {
    async fn commit(&self, events: Vec<Event>) -> Result<()> {
        self.post_with_retries("/v1/admin/events", &events.spell()).await
    }

    fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    async fn notes(&self) -> Result<Notes> {
        xrpc::json(self.send(self.request(Method::GET, "/v1/admin/notes")).await?)
            .await
            .map(Notes::from_form)
    }

    async fn settle(&self) -> Result<()> {
        self.post_with_retries("/v1/admin/settle", &json!({})).await
    }
}
