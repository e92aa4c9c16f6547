//! Three real Cassandra nodes with three copies, credentials and TLS, one of which fails under load.
//! `scripts/test` runs it by itself, since it counts failures that a busy machine would cause too.

use std::{
    cell::Cell,
    path::PathBuf,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use scylla::client::{session::Session, session_builder::SessionBuilder};

use crate::support::*;

const PORT: u16 = 29342;
const BLOCKS: u64 = 50_000;
/// Longer than a lease, and than it takes the other nodes to notice.
const OUTAGE: Duration = Duration::from_secs(20);

struct Cluster {
    folder: tempfile::TempDir,
    operator: Arc<rustls::ClientConfig>,
}

impl Cluster {
    /// One certificate serves for the nodes and their clients. It names only the first node's address.
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let made =
            rcgen::generate_simple_self_signed(["db.test".into(), "127.0.0.1".into()]).unwrap();
        let (cert, key) = (made.cert.pem(), made.signing_key.serialize_pem());
        for (name, text) in [("cert", &cert), ("key", &key), ("both", &(key.clone() + &cert))] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let (mut roots, cert) = (rustls::RootCertStore::empty(), CertificateDer::from(made.cert));
        roots.add(cert.clone()).unwrap();
        let key = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
        let operator = rustls::ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![cert], key);
        Self { folder, operator: operator.unwrap().into() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn script(&self, node: i64, action: &str) -> Command {
        // Nodes join without their data, so the first must keep the superuser's row, which is at 3.6e17.
        let token = (2 - node) * (i64::MAX / 3 * 2);
        let caches = documented(&["roles_", "permissions_"]).join("\n");
        let settings = format!(
            "initial_token: {token}\nauto_bootstrap: false\n{caches}\n\
             authenticator: PasswordAuthenticator\nauthorizer: CassandraAuthorizer\n\
             client_encryption_options: {{enabled: true, optional: false, require_client_auth: true, keystore: {:?}, truststore: {:?}, \
             ssl_context_factory: {{class_name: org.apache.cassandra.security.PEMBasedSslContextFactory}}}}",
            self.path("both"),
            self.path("cert"),
        );
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/cql-server"));
        script
            .arg(action)
            .env("CQL_HOST", format!("127.0.0.{node}"))
            .env("CQL_PORT", PORT.to_string());
        script
            .env("CQL_DIR", self.path(&node.to_string()))
            .env("CQL_HEAP", "1g")
            .env("CQL_SETTINGS", settings);
        script.env("CQL_DURABLE", "false");
        script
    }

    async fn start(&self, node: i64) {
        let (succeeded, output) = run(self.script(node, "start")).await;
        assert!(succeeded, "{output}");
    }

    fn signal(&self, node: i64, signal: Signal) {
        let id = std::fs::read_to_string(self.path(&node.to_string()).join("pid")).unwrap();
        kill_process(Pid::from_raw(id.trim().parse().unwrap()).unwrap(), signal).unwrap();
    }

    /// It can reach only the first node.
    async fn session(&self, user: &str) -> Session {
        let builder =
            SessionBuilder::new().known_node(format!("127.0.0.1:{PORT}")).user(user, user);
        let builder = builder.tls_context(Some(self.operator.clone()));
        eventually(async || builder.build().await.ok()).await
    }

    /// With the default timeouts, which are what is on trial.
    fn command(&self, user: &str, words: &[&str]) -> Command {
        let mut command = blocksieve();
        // The few records that it loads are not the network.
        command.env("BLOCKSIEVE_STRICT", "false");
        command.args(words).args([
            "--store",
            &format!("scylla://127.0.0.1:{PORT}/graph"),
            "--store-tls-name",
            "db.test",
        ]);
        command
            .args(["--store-user", user, "--store-password", user])
            .env("BLOCKSIEVE_DATA_DIR", self.path(user));
        for (flag, file) in
            [("--store-ca", "cert"), ("--store-cert", "cert"), ("--store-key", "key")]
        {
            command.arg(flag).arg(self.path(file));
        }
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        (1..=3).for_each(|node| _ = self.script(node, "stop").output());
    }
}

async fn execute(session: &Session, statement: &str) {
    eventually(async || {
        session.query_unpaged(statement, ()).await.inspect_err(|error| println!("{error}")).ok()
    })
    .await;
}

/// The lines that operators are told to use, found by how they begin.
fn documented(starts: &[&str]) -> Vec<&'static str> {
    let lines = include_str!("../../docs/operations.md").lines();
    lines.filter(|line| starts.iter().any(|start| line.starts_with(start))).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "starts three Cassandra nodes; use scripts/test"]
async fn one_node_of_three_may_be_dead_or_silent() {
    let cluster = Cluster::new();
    cluster.start(1).await;
    let operator = cluster.session("cassandra").await;
    for role in ["writer", "reader", "stranger"] {
        execute(
            &operator,
            &format!("CREATE ROLE IF NOT EXISTS {role} WITH PASSWORD = '{role}' AND LOGIN = true"),
        )
        .await;
    }
    tokio::join!(cluster.start(2), cluster.start(3));
    let replication = "{'class': 'SimpleStrategy', 'replication_factor': 3}";
    execute(&operator, &format!("ALTER KEYSPACE system_auth WITH replication = {replication}"))
        .await;
    // A read of every copy repairs the new ones.
    let mut roles = scylla::statement::Statement::new("SELECT * FROM system_auth.roles");
    roles.set_consistency(scylla::statement::Consistency::All);
    eventually(async || operator.query_unpaged(roles.clone(), ()).await.ok()).await;

    let migrate = ["migrate", "--replication-factor", "3", "--store-timeout", "30s"];
    // For a few seconds, a node may have cached that the role was missing before the repair.
    let (succeeded, output) = eventually(async || {
        let (succeeded, output) = run(cluster.command("cassandra", &migrate)).await;
        (!output.contains("is not permitted to log in")).then_some((succeeded, output))
    })
    .await;
    assert!(succeeded, "{output}");
    for grant in documented(&["GRANT "]) {
        execute(&operator, &grant.replace("KEYSPACE blocksieve", "KEYSPACE graph")).await;
    }
    let (succeeded, output) = run(cluster.command("stranger", &["serve"])).await;
    assert!(!succeeded && output.contains("docs/operations.md"), "{output}");
    let (succeeded, output) =
        run(cluster.command("reader", &["serve", "--store-datacenter", "other"])).await;
    assert!(!succeeded && output.contains("is used from the datacenter"), "{output}");

    // Grants are cached for an hour, which must not hold back a change to them.
    let stranger = cluster.session("stranger").await;
    let read = async || stranger.query_unpaged("SELECT * FROM graph.identity", ()).await;
    execute(&operator, "GRANT SELECT ON KEYSPACE graph TO stranger").await;
    eventually(async || read().await.ok()).await;
    execute(&operator, "REVOKE SELECT ON KEYSPACE graph FROM stranger").await;
    eventually(async || read().await.err().filter(|error| error.to_string().contains("no SELECT")))
        .await;

    let (file, stream) = (cluster.path("blocks"), Replay::new(V1).await);
    std::fs::write(&file, as_lines((0..BLOCKS).map(|n| block(&format!("a{n}"), "b", "r", 1))))
        .unwrap();
    let (succeeded, output) = run(cluster.command(
        "writer",
        &["import", "--bulk", "always", "--store-timeout", "30s", file.to_str().unwrap()],
    ))
    .await;
    assert!(succeeded, "{output}");
    let writer =
        Instance::spawn(cluster.command("writer", &[&["serve"], &stream.flags()[..]].concat()))
            .await
            .ready()
            .await;
    let reader = Instance::spawn(cluster.command("reader", &["serve"])).await.ready().await;

    // Each check is of a block that nobody has asked about, so it needs the store.
    let asked = Cell::new(0);
    let load = async |span: Duration| {
        let (began, failed, before) = (Instant::now(), Cell::new(0), asked.get());
        let check = async |instance: &Instance| {
            while began.elapsed() < span {
                let actor = asked.replace(asked.get() + 1);
                assert!(actor < BLOCKS);
                let path = format!("/v1/blocked?subject=did:web:b&by=did:web:a{actor}");
                match instance.call(Method::GET, &path, None).await {
                    (503, _) => failed.set(failed.get() + 1),
                    reply => assert_eq!(reply, (200, json!({"blocked": true}))),
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let write = async {
            while began.elapsed() < span {
                stream.extend([block(
                    "live",
                    &format!("s{}", asked.get()),
                    &format!("r{}", asked.get()),
                    1,
                )]);
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        tokio::join!(
            futures_util::future::join_all([&writer, &reader].repeat(4).into_iter().map(&check)),
            write
        );
        writer.reached(stream.cursor()).await;
        (failed.get(), asked.get() - before)
    };
    load(OUTAGE / 4).await;
    let settled = writer.process.log().len();
    // In turn, as in a rolling restart: the servers' defaults let each outage worsen the next.
    let mut paused = (0, 0);
    for (node, span) in [(2, OUTAGE / 2), (1, OUTAGE / 2), (3, OUTAGE / 2), (2, OUTAGE)] {
        cluster.signal(node, Signal::STOP);
        let (failed, checks) = load(span).await;
        paused = (paused.0 + failed, paused.1 + checks);
        cluster.signal(node, Signal::CONT);
        load(OUTAGE / 2).await;
    }
    cluster.signal(1, Signal::KILL);
    for (fate, (failed, checks)) in [("paused", paused), ("killed", load(OUTAGE).await)] {
        println!("with a node {fate}, {failed} of {checks} checks failed");
        assert!(failed * 1000 < checks);
    }
    assert_eq!(
        [&writer.status().await["role"], &reader.status().await["role"]],
        ["writer", "reader"]
    );
    assert!(!writer.process.log()[settled..].contains("this instance is"), "the lease was lost");
}
