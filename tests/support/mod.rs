//! What the tests share: the real binary, and the servers and events that it is fed.

pub mod events;
pub mod http;
pub mod instance;
mod keyspace;
pub mod proxy;
pub mod servers;
pub mod stream;

use std::path::{Path, PathBuf};

pub use events::*;
pub use instance::*;
pub use reqwest::Method;
pub use serde_json::{Value, json};
pub use stream::*;

pub fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// A compressed text fixture.
pub fn fixture(name: &str) -> String {
    let file = std::fs::File::open(fixture_path(&format!("{name}.zst"))).unwrap();
    String::from_utf8(zstd::decode_all(file).unwrap()).unwrap()
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn base64_lines(text: &str) -> Vec<Vec<u8>> {
    use base64::Engine;
    text.lines().map(|line| base64::prelude::BASE64_STANDARD.decode(line).unwrap()).collect()
}

/// Runs `async fn name(site: Site)` once on each store.
macro_rules! on_both_stores {
    ($($name:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $name() {
                super::$name($crate::support::Site::embedded().await).await;
            })*
        }

        mod cql {
            $(#[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs a CQL server; use scripts/test"]
            async fn $name() {
                super::$name($crate::support::Site::cql().await).await;
            })*
        }
    };
}
pub(crate) use on_both_stores;

impl Instance {
    /// The names of all flags of a pair, joined by spaces. Accounts are named as for [`did`].
    pub async fn flags(&self, actor: &str, other: &str) -> String {
        let include = ["blocks", "mutes", "scopedMutes"];
        let reply = self
            .check(json!({"actor": did(actor), "others": [did(other)], "include": include}))
            .await;
        set_flags(&reply["matches"][0])
    }

    pub async fn mute(&self, method: Method, actor: &str, subject: &str) -> u64 {
        let reply = self
            .ok(method, &format!("/v1/mutes?actor={}&subject={}", did(actor), did(subject)), None)
            .await;
        reply["position"].as_u64().unwrap()
    }
}

/// The keys of an object whose value is true, sorted and joined by spaces.
pub fn set_flags(object: &Value) -> String {
    let fields = object.as_object().into_iter().flatten();
    let mut names: Vec<_> =
        fields.filter(|(_, value)| **value == true).map(|(name, _)| &**name).collect();
    names.sort();
    names.join(" ")
}

impl Site {
    /// Runs `import` on a file with this content.
    pub async fn import(&self, content: impl AsRef<[u8]>, flags: &[&str]) -> (bool, String) {
        let file = self.path().join("input");
        std::fs::write(&file, content).unwrap();
        run(self.command("import", &[flags, &[file.to_str().unwrap()]].concat())).await
    }

    /// The sorted lines of an export.
    pub async fn exported(&self, flags: &[&str]) -> Vec<String> {
        let output = self.command("export", flags).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut lines: Vec<_> =
            String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect();
        lines.sort();
        lines
    }

    /// A driver session on the keyspace, to go behind the service's back.
    pub async fn session(&self) -> scylla::client::session::Session {
        let keyspace = self.store.as_ref().unwrap().rsplit('/').next().unwrap();
        let builder = scylla::client::session_builder::SessionBuilder::new();
        builder.known_node(cql_server()).use_keyspace(keyspace, true).build().await.unwrap()
    }

    /// Empties these tables behind blocksieve's back.
    pub async fn truncate(&self, tables: &[&str]) {
        let session = self.session().await;
        for table in tables {
            session.query_unpaged(format!("TRUNCATE {table}"), ()).await.unwrap();
        }
    }
}
