//! The real binary, run as a user runs it.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, ExitStatus, Output, Stdio},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

/// Long, since it is only ever reached by a failing test.
const PATIENCE: Duration = Duration::from_secs(90);

/// `TEST_BINARY` names another build to test, such as a release.
pub fn blocksieve() -> Command {
    let program = std::env::var("TEST_BINARY");
    let mut command = Command::new(program.as_deref().unwrap_or(env!("CARGO_BIN_EXE_blocksieve")));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("BLOCKSIEVE_")) {
        command.env_remove(name);
    }
    command
}

/// Runs a command to its end. Returns whether it succeeded, and all that it printed.
pub async fn run(mut command: Command) -> (bool, String) {
    let Output { status, stdout, stderr } =
        tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    (status.success(), String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned())
}

pub fn http_client() -> reqwest::Client {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap()
}

#[track_caller]
pub fn eventually<T>(attempt: impl AsyncFnMut() -> Option<T>) -> impl Future<Output = T> {
    eventually_after(Duration::ZERO, attempt)
}

/// For a condition that may need so much work first.
#[track_caller]
pub fn eventually_after<T>(
    work: Duration,
    mut attempt: impl AsyncFnMut() -> Option<T>,
) -> impl Future<Output = T> {
    let (caller, began) = (std::panic::Location::caller(), Instant::now());
    async move {
        loop {
            if let Some(value) = attempt().await {
                return value;
            }
            assert!(began.elapsed() < work + PATIENCE, "the condition at {caller} never held");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

/// A child process, which is killed when this is dropped.
pub struct Process {
    child: Child,
    log: Arc<Mutex<String>>,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let (output, writer) = std::io::pipe().unwrap();
        command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer);
        let child =
            command.spawn().unwrap_or_else(|error| panic!("could not run {command:?}: {error}"));
        let log = Arc::<Mutex<String>>::default();
        let sink = log.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                *sink.lock().unwrap() += &(line + "\n");
            }
        });
        Self { child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The most memory that it has held.
    pub fn peak_megabytes(&self) -> u64 {
        self.try_peak_megabytes().unwrap()
    }

    /// `None` once it has ended.
    pub fn try_peak_megabytes(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1000)
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Waits for `text` in the output, and returns the rest of its line.
    pub async fn logged(&self, text: &str) -> String {
        eventually(async || {
            Some(self.log().split_once(text)?.1.lines().next().unwrap_or_default().to_owned())
        })
        .await
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub async fn wait(&mut self) -> ExitStatus {
        eventually(async || self.exit_status()).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the output of process {} ---\n{}", self.id(), self.log());
        }
    }
}

/// A serving process. Dropping it is `kill -9`.
pub struct Instance {
    pub process: Process,
    pub url: String,
    pub client: reqwest::Client,
}

impl Instance {
    pub async fn spawn(mut command: Command) -> Self {
        command.env("BLOCKSIEVE_LISTEN", "127.0.0.1:0");
        let process = Process::spawn(command);
        let url = process.logged("listening on ").await;
        Self { process, url, client: http_client() }
    }

    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> (u16, Value) {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let reply = self.request(method, path).body(body).send().await.unwrap();
        (reply.status().as_u16(), reply.json().await.unwrap_or_default())
    }

    pub async fn ok(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let (status, reply) = self.call(method, path, body).await;
        assert_eq!(status, 200, "{path}: {reply}");
        reply
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok(Method::GET, path, None).await
    }

    pub async fn status(&self) -> Value {
        self.get("/v1/status").await
    }

    /// Waits until the status satisfies a condition.
    pub async fn until(&self, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(async || Some(self.status().await).filter(&holds)).await
    }

    pub async fn ready(self) -> Self {
        self.until(|status| status["ready"] == true).await;
        self
    }

    /// Waits until the first source is stored up to `cursor`, and the gate is warm.
    pub async fn reached(&self, cursor: u64) -> Value {
        self.until(|status| {
            status["ready"] == true && status["sources"][0]["cursor"] == json!(cursor.to_string())
        })
        .await
    }

    pub async fn check(&self, body: Value) -> Value {
        self.ok(Method::POST, "/v1/check", Some(body)).await
    }

    pub async fn rebuild(&self) {
        self.ok(Method::POST, "/v1/admin/rebuild", None).await;
    }

    pub async fn stop(mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.wait().await.success());
    }
}

/// A store and a data directory, which outlive the instances that use them.
pub struct Site {
    folder: tempfile::TempDir,
    /// `None` for the embedded store.
    pub store: Option<String>,
}

/// The `HOST:PORT` that `scripts/cql-server start` printed.
pub fn cql_server() -> String {
    std::env::var("CQL_SERVER").expect("CQL_SERVER is not set; use the scripts in scripts/")
}

impl Site {
    pub async fn embedded() -> Self {
        Self::on(None)
    }

    /// A new keyspace.
    pub async fn cql() -> Self {
        // One at a time: concurrent schema changes only slow each other down.
        static MIGRATING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _turn = MIGRATING.lock().await;
        let url = format!("scylla://{}/test_{:x}", cql_server(), fastrand::u64(..));
        let mut migrate = blocksieve();
        migrate.args(["migrate", "--store", &url, "--store-timeout", "30s"]);
        let (succeeded, output) = run(migrate).await;
        assert!(succeeded, "{output}");
        Self::on(Some(url))
    }

    /// A new data directory, for this store.
    pub fn on(store: Option<String>) -> Self {
        Self::within(&std::env::temp_dir(), store)
    }

    pub fn within(parent: &Path, store: Option<String>) -> Self {
        Self { folder: tempfile::tempdir_in(parent).unwrap(), store }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn flags(&self) -> Vec<&str> {
        let store = self.store.iter().flat_map(|url| ["--store", url]);
        ["--data-dir", self.path().to_str().unwrap()].into_iter().chain(store).collect()
    }

    pub fn command(&self, name: &str, flags: &[&str]) -> Command {
        let mut command = blocksieve();
        // Tests share two cores with the CQL server, which makes it slower than any real one.
        command.env("BLOCKSIEVE_STORE_TIMEOUT", "20s").arg(name).args(self.flags()).args(flags);
        // Most tests are about what is held, and load only a few records.
        command.env("BLOCKSIEVE_STRICT", "false");
        // Every server here is on loopback.
        command.env("BLOCKSIEVE_PRIVATE_NETWORK", "true");
        command
    }

    /// With no safety flag but these, and not waiting until it is ready.
    pub async fn serve_by_default(&self, flags: &[&str]) -> Instance {
        let mut command = self.command("serve", flags);
        command.env_remove("BLOCKSIEVE_STRICT");
        Instance::spawn(command).await
    }

    pub async fn serve(&self, flags: &[&str]) -> Instance {
        Instance::spawn(self.command("serve", flags)).await.ready().await
    }
}
