//! `blocksieve serve`.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use ipnet::IpNet;
use rustix::process::{Resource, getrlimit};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use url::Url;

use super::{store::StoreArgs, values::http_url};
use crate::{
    graph::parse_span,
    insight::history::HistoryOptions,
    node::{NodeOptions, Settings, Sources},
    private::secret,
    server::{
        Options, Service,
        dataplane::{self, Mode, Version},
        http::{Access, Api, Limits, SPARE_CONNECTIONS, Tokens},
        listener::{Address, Listener, bind},
    },
    source::{
        appview::{Database, Follows},
        xrpc,
    },
};

/// For the log, snapshots, sources and a CQL server's connections.
const OTHER_DESCRIPTORS: usize = 48;

const EXAMPLES: &str = "\
Examples:
  blocksieve serve --on-demand
  blocksieve serve --backfill --api-key-file key --stream wss://…
  blocksieve serve --listen 0.0.0.0:2490 --tokens-file tokens --store scylla://db:9042/blocksieve";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ServeArgs {
    /// Where to serve HTTP: IP:PORT or unix:PATH. An address beyond loopback needs tokens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:2490")]
    listen: Address,
    /// Bearer tokens, as TOKEN:scope,scope;TOKEN:scope. Best given as BLOCKSIEVE_TOKENS
    #[arg(long, conflicts_with = "tokens_file")]
    tokens: Option<String>,
    /// A file of bearer tokens, as TOKEN:scope,scope, one to a line. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    tokens_file: Option<PathBuf>,
    /// Where other instances forward writes to this one [default: the listening address]
    #[arg(long, value_name = "URL", value_parser = http_url())]
    advertise: Option<Url>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    safety: SafetyArgs,
    #[command(flatten)]
    dataplane: DataPlaneArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For safety teams")]
struct SafetyArgs {
    /// Keep counts of blocks, blockers, members and subscribers in memory
    #[arg(long)]
    counts: bool,
    /// Keep changes to public edges for this long, such as 30d
    #[arg(long, value_name = "TIME", value_parser = parse_span)]
    history: Option<Duration>,
    /// Close a history segment at this many changes, if an hour does not pass first
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000_000))]
    history_segment_rows: usize,
    /// Keep an index of moderation lists' names and descriptions in memory
    #[arg(long)]
    list_search: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For an AppView")]
struct DataPlaneArgs {
    /// Serve the AppView's data plane here
    #[arg(long, value_name = "ADDR", requires = "dataplane_upstream")]
    dataplane_listen: Option<SocketAddr>,
    /// The data plane that gets every other call, and ours when we cannot know: http://HOST:PORT
    #[arg(long, value_name = "URL", value_parser = http_url(), requires = "dataplane_listen")]
    dataplane_upstream: Option<Url>,
    /// The HTTP version that it speaks
    #[arg(long, value_name = "VERSION", default_value = "same")]
    dataplane_upstream_http: Version,
    /// Whose answers about blocks are served
    #[arg(long, value_name = "MODE", default_value = "serve")]
    dataplane_mode: Mode,
    /// The networks that may call it, such as 10.0.0.0/8; needed beyond loopback
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    dataplane_allow: Vec<IpNet>,
    /// Read follows from the AppView's postgres://…, and spare it GetRelationships. Best given as BLOCKSIEVE_APPVIEW_DB
    #[arg(long, value_name = "URL")]
    appview_db: Option<String>,
    /// The schema of its tables [default: the role's search path]
    #[arg(long, value_name = "NAME")]
    appview_schema: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitArgs {
    /// Open connections; beyond it new ones get 503, except for probes and metrics
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    max_connections: usize,
    /// Drop a client that is idle, or this slow to send or read
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_span)]
    client_timeout: Duration,
}

impl ServeArgs {
    pub async fn start(self) -> Result<Service> {
        self.start_with(|_| {}).await
    }

    pub(super) async fn start_with(self, adjust: impl FnOnce(&mut Sources)) -> Result<Service> {
        let Self {
            listen,
            tokens,
            tokens_file,
            advertise,
            settings,
            store,
            safety,
            dataplane,
            limits,
        } = self;
        let mut store = store.location()?;
        let mut node = NodeOptions::new(settings, &mut store)?;
        adjust(&mut node.sources);
        // The allocator asks for huge pages, which speed up a large gate. While many accounts are being
        // fetched they double the process, and such an instance is meant for the smallest server.
        #[cfg(target_os = "linux")]
        if store.is_small {
            let _ = rustix::thread::disable_transparent_huge_pages(true);
        }
        node.address =
            advertise.map(|url| url.as_str().trim_end_matches('/').into()).unwrap_or_default();
        let max_connections =
            affordable(limits.max_connections, dataplane.dataplane_listen.is_some());
        let options = Options {
            access: Access::new(read_tokens(tokens, tokens_file.as_deref())?, &listen)?,
            limits: Limits { max_connections, client_timeout: limits.client_timeout },
            counts: safety.counts,
            history: safety.history.map(|retention| HistoryOptions {
                retention,
                segment_rows: safety.history_segment_rows,
                log_retention: node.settings.log_retention,
            }),
            list_search: safety.list_search,
            dataplane: dataplane.bind(max_connections).await?,
            node,
        };
        let listener = Listener::bind(&listen)?;
        store.create_data_dir()?;
        let service = Service::start(store.open().await?, listener, options).await?;
        tracing::info!("listening on {}", service.url);
        Ok(service)
    }
}

impl DataPlaneArgs {
    async fn bind(
        self,
        max_connections: usize,
    ) -> Result<Option<(TcpListener, dataplane::Options)>> {
        let Some((address, upstream)) = self.dataplane_listen.zip(self.dataplane_upstream) else {
            ensure!(
                self.appview_db.is_none(),
                "--appview-db is for the data plane; give --dataplane-listen too"
            );
            return Ok(None);
        };
        ensure!(
            address.ip().is_loopback() || !self.dataplane_allow.is_empty(),
            "the data plane has no tokens and serves private mutes, so beyond loopback it needs --dataplane-allow"
        );
        ensure!(
            upstream.as_str() == format!("http://{}/", xrpc::host_of(&upstream)),
            "--dataplane-upstream: expected http://HOST:PORT, with no TLS, path or credentials"
        );
        let database = self
            .appview_db
            .map(|url| Database::new(&url, self.appview_schema))
            .transpose()
            .context("--appview-db")?;
        let options = dataplane::Options {
            follows: futures_util::future::OptionFuture::from(database.map(Follows::open))
                .await
                .transpose()?
                .map(Arc::new),
            upstream: xrpc::host_of(&upstream).parse()?,
            version: self.dataplane_upstream_http,
            mode: self.dataplane_mode,
            allowed: self.dataplane_allow,
            max_connections,
        };
        Ok(Some((bind(address)?, options)))
    }
}

/// How many connections leave the store its quarter of the file descriptors, and probes theirs.
fn affordable(wanted: usize, has_dataplane: bool) -> usize {
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    // A call to the data plane may take another connection to its upstream.
    let each = if has_dataplane { 3 } else { 1 };
    let most =
        ((limit - limit / 4).saturating_sub(OTHER_DESCRIPTORS + SPARE_CONNECTIONS) / each).max(1);
    if most < wanted {
        tracing::warn!("taking at most {most} connections, because `ulimit -n` is {limit}");
    }
    wanted.min(most)
}

fn read_tokens(text: Option<String>, file: Option<&Path>) -> Result<Tokens> {
    let Some(text) = secret(text, file)? else { return Ok(Tokens::default()) };
    let tokens: Tokens =
        text.parse().map_err(anyhow::Error::msg).context("could not read the tokens")?;
    ensure!(!tokens.is_empty(), "the list of tokens is empty");
    Ok(tokens)
}

/// Resolves on SIGTERM or Ctrl-C. The handlers are in place as soon as this returns.
pub fn shutdown_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn say_when_ready(api: Arc<Api>) {
    if api.sieve.ready().await.is_err() {
        return;
    }
    let mode = if api.coverage.conditions().on_demand.is_some() {
        "each account is fetched when it is first asked about"
    } else {
        "answering from the blocks that were loaded, and those that have come since"
    };
    tracing::info!("ready: {mode}");
}

pub async fn serve(args: ServeArgs) -> Result<()> {
    let (mut hangups, stop, tokens_file) =
        (signal(SignalKind::hangup())?, shutdown_signal()?, args.tokens_file.clone());
    let mut stop = std::pin::pin!(stop);
    // A start may wait long for another instance's load.
    let Service { api, node, .. } = tokio::select! {
        started = args.start() => started?,
        () = &mut stop => return Ok(()),
    };
    tokio::spawn(say_when_ready(api.clone()));
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            match tokens_file.as_deref().map(|file| read_tokens(None, Some(file))) {
                Some(Ok(tokens)) => {
                    api.access.replace(tokens);
                    tracing::info!("the tokens were read again");
                }
                Some(Err(error)) => tracing::error!("keeping the old tokens: {error:#}"),
                None => tracing::info!("there is no --tokens-file to read again"),
            }
        }
    });
    node.run_until(stop).await
}
