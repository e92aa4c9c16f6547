//! `blocksieve demo` and `simulate`.

use std::{io::Write, net::SocketAddr};

use anyhow::{Context, Result};
use indicatif::HumanCount;

use super::{ServeArgs, client::Client, serve::shutdown_signal, values::from_flags};
use crate::{
    graph::Flags,
    ingest::backfill::declare_complete,
    server::listener::bind,
    sim::{self, Network, Oracle},
};

#[derive(clap::Args, Clone, Copy)]
pub struct NetworkArgs {
    /// Events in the synthetic network's history
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = clap::value_parser!(u64).range(1000..=10_000_000_000))]
    edges: u64,
    /// The same seed gives the same network
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

impl From<NetworkArgs> for Network {
    fn from(NetworkArgs { edges, seed }: NetworkArgs) -> Self {
        Self { seed, edges, ends: None }
    }
}

#[derive(clap::Args)]
pub struct DemoArgs {
    /// The loopback address to serve HTTP on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:2490")]
    listen: SocketAddr,
    #[command(flatten)]
    network: NetworkArgs,
}

pub async fn demo(args: DemoArgs) -> Result<()> {
    anyhow::ensure!(
        args.listen.ip().is_loopback(),
        "the demo has no tokens, so it listens only on loopback"
    );
    let (network, signal) = (
        Network { ends: Some(crate::graph::Micros::now().0 as u64), ..args.network.into() },
        shutdown_signal()?,
    );
    let listener = bind(([127, 0, 0, 1], 0).into())?;
    let stream = format!("ws://{}/subscribe", listener.local_addr()?);
    let directory = format!("http://{}", listener.local_addr()?);
    tokio::spawn(sim::serve(listener, network, 20, None));

    let folder = tempfile::Builder::new().prefix("blocksieve-demo-").tempdir()?;
    let data_dir = folder.path().to_str().context("the temporary folder's name is not UTF-8")?;
    let listen = args.listen.to_string();
    let flags = [
        "--listen",
        &listen,
        "--stream",
        &stream,
        "--cursor",
        "0",
        "--data-dir",
        data_dir,
        "--counts",
        "--list-search",
        "--history",
        "30d",
        "--directory",
        &directory,
    ];
    // Its directory is only for handles. There are no servers to fetch accounts from.
    let service =
        from_flags::<ServeArgs>(flags)?.start_with(|sources| sources.directory = None).await?;
    let url = service.url.clone();
    tokio::spawn(async move {
        if let Err(error) = introduce(network, url).await {
            tracing::debug!("the demo's own client stopped: {error:#}");
        }
    });
    service.node.run_until(signal).await
}

async fn introduce(network: Network, url: String) -> Result<()> {
    let oracle = tokio::task::spawn_blocking(move || Oracle::new(network)).await?;
    let client = Client::new(url.parse()?, None)?;
    client.wait_until_loaded(network.last_cursor()).await?;
    // The stream began at the network's first event.
    declare_complete(&client, crate::graph::Micros::now()).await?;
    client.wait_until_ready().await?;

    let viewer = oracle.list_blocks.0.iter().map(|pair| pair.0).find_map(|viewer| {
        let with = |flags| {
            (0..network.accounts())
                .rev()
                .find(|&other| other != viewer && oracle.flags(viewer, other) == flags)
        };
        Some([viewer, with(Flags::BLOCKING)?, with(Flags::BLOCKING_BY_LIST)?, with(Flags::NONE)?])
    });
    let [viewer, blocked, listed, stranger] =
        viewer.unwrap_or([0, 1, 2, 3]).map(|account| network.did(account));
    let (events, accounts) = (HumanCount(network.edges), HumanCount(network.accounts().into()));
    println!(
        r#"
Loaded {events} events among {accounts} synthetic accounts. Open {url} and look up user0.test, or try:

  # Blocked, and not blocked
  curl '{url}/v1/blocked?subject={blocked}&by={viewer}'
  curl '{url}/v1/blocked?subject={stranger}&by={viewer}'

  # A page at once
  curl {url}/v1/check -d '{{"actor":"{viewer}","others":["{stranger}","{blocked}","{listed}"]}}'

  # Which list did it?
  curl '{url}/v1/explain?actor={viewer}&other={listed}'

  # Which lists are they on? And a search of lists
  curl '{url}/v1/lists?member={listed}'
  curl '{url}/v1/lists?q=scammer'

  # Mute someone
  curl -X PUT '{url}/v1/mutes?actor={viewer}&subject={stranger}'
  curl '{url}/v1/muted?subject={stranger}&by={viewer}'

  curl {url}/v1/status

Ctrl-C stops the demo and deletes its data."#
    );

    // Feeds ask all the time, and the page should show that.
    let mut random = fastrand::Rng::new();
    loop {
        let page = oracle.request(&oracle.page(&mut random, 100, 0.01));
        client.send(client.request(reqwest::Method::POST, "/v1/check").body(page)).await?;
        tokio::time::sleep(std::time::Duration::from_millis(random.u64(20..200))).await;
    }
}

#[derive(clap::Args)]
pub struct SimulateArgs {
    /// Serve Jetstream v1 at ws://ADDR/subscribe, and v2 with its archive at http://ADDR
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:6008")]
    listen: SocketAddr,
    /// Events a second after the history. They change no answer about the history's accounts
    #[arg(long, value_name = "N", default_value_t = 20)]
    live_rate: u64,
    /// Make the archive like the hosted one: 98% other collections, redirects, and a quota of so many bytes a second. It takes 4 kB of memory a record
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..1 << 50))]
    quota: Option<u64>,
    /// Print the history as JSON Lines instead, for `blocksieve import`
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    network: NetworkArgs,
}

pub async fn simulate(args: SimulateArgs) -> Result<()> {
    let network = Network::from(args.network);
    if args.print {
        let mut out = std::io::BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
        (0..network.edges).try_for_each(|event| writeln!(out, "{}", network.json(event)))?;
        return Ok(out.flush()?);
    }
    let (signal, listener) = (shutdown_signal()?, bind(args.listen)?);
    tracing::info!("streaming on ws://{}/subscribe", listener.local_addr()?);
    tokio::select! {
        failed = sim::serve(listener, network, args.live_rate, args.quota) => failed,
        () = signal => Ok(()),
    }
}
