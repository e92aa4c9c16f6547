//! `blocksieve demo` and `simulate`.

use std::{io::Write, net::SocketAddr};

use anyhow::{Context, Result};
use indicatif::HumanCount;

use super::{
    ServeArgs,
    client::Client,
    serve::{bind, shutdown_signal},
};
use crate::{
    graph::Flags,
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
        Self { seed, edges }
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
    let (network, signal) = (Network::from(args.network), shutdown_signal()?);
    let listener = bind(([127, 0, 0, 1], 0).into())?;
    let stream = format!("ws://{}/subscribe", listener.local_addr()?);
    tokio::spawn(sim::serve(listener, network, 20));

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
        "--history",
        "1d",
    ];
    let service = ServeArgs::from_flags(flags)?.start().await?;
    let address = service.address;
    tokio::spawn(async move {
        if let Err(error) = introduce(network, address).await {
            tracing::debug!("the demo stopped before it was loaded: {error:#}");
        }
    });
    service.run_until(signal).await
}

async fn introduce(network: Network, address: SocketAddr) -> Result<()> {
    let url = format!("http://{address}");
    let oracle = tokio::task::spawn_blocking(move || Oracle::new(network)).await?;
    Client::new(url.parse()?, None)?.wait_until_loaded(network.last_cursor()).await?;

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
Loaded {events} events among {accounts} synthetic accounts. Open {url}, or try:

  # Blocked, and not blocked
  curl '{url}/v1/blocked?subject={blocked}&by={viewer}'
  curl '{url}/v1/blocked?subject={stranger}&by={viewer}'

  # A page at once
  curl {url}/v1/check -d '{{"actor":"{viewer}","others":["{stranger}","{blocked}","{listed}"]}}'

  # Which list did it?
  curl '{url}/v1/explain?actor={viewer}&other={listed}'

  # Mute someone
  curl -X PUT '{url}/v1/mutes?actor={viewer}&subject={stranger}'
  curl '{url}/v1/muted?subject={stranger}&by={viewer}'

  curl {url}/v1/status

Ctrl-C stops the demo and deletes its data."#
    );
    Ok(())
}

#[derive(clap::Args)]
pub struct SimulateArgs {
    /// Serve the stream at ws://ADDR/subscribe
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:6008")]
    listen: SocketAddr,
    /// Events a second after the history. They change no answer about the history's accounts
    #[arg(long, value_name = "N", default_value_t = 20)]
    live_rate: u64,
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
        failed = sim::serve(listener, network, args.live_rate) => failed,
        () = signal => Ok(()),
    }
}
