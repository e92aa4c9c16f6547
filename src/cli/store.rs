//! The flags that pick a store, and `migrate`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result};

use crate::{
    graph::parse_span,
    store::{self, Location, ScyllaOptions, Tls},
};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Store")]
pub struct StoreArgs {
    /// Holds the embedded store and the gate's snapshot
    #[arg(long, value_name = "DIR", default_value_os_t = Location::default().data_dir)]
    pub data_dir: PathBuf,
    #[command(flatten)]
    scylla: ScyllaArgs,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Store")]
struct ScyllaArgs {
    /// Use ScyllaDB: scylla://HOST:PORT[,HOST:PORT]/KEYSPACE
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// The user to sign in to ScyllaDB as
    #[arg(long, value_name = "NAME", requires = "store_password")]
    store_user: Option<String>,
    /// That user's password; best given as BLOCKSIEVE_STORE_PASSWORD
    #[arg(long, value_name = "PASSWORD", requires = "store_user")]
    store_password: Option<String>,
    /// Connect to ScyllaDB over TLS, trusting the system's authorities
    #[arg(long)]
    store_tls: bool,
    /// Connect over TLS, trusting the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    store_ca: Option<PathBuf>,
    /// Accept certificates with this DNS name, in place of each node's IP address. May be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    store_tls_name: Vec<String>,
    /// Show this PEM certificate to ScyllaDB
    #[arg(long, value_name = "FILE", requires = "store_key")]
    store_cert: Option<PathBuf>,
    /// That certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "store_cert")]
    store_key: Option<PathBuf>,
    /// Behind NAT: reach the node that announces one IP:PORT at another. May be repeated
    #[arg(long, value_name = "FROM=TO", value_delimiter = ',', value_parser = translation)]
    store_address: Vec<(SocketAddr, SocketAddr)>,
    /// The datacenter to use, if there are several. `migrate` records it in the keyspace
    #[arg(long, value_name = "NAME")]
    store_datacenter: Option<String>,
    /// How long one of a lookup's queries may take
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_span)]
    store_timeout: Duration,
}

fn translation(text: &str) -> Result<(SocketAddr, SocketAddr)> {
    let (from, to) = text.split_once('=').context("expected IP:PORT=IP:PORT")?;
    Ok((from.parse()?, to.parse()?))
}

impl ScyllaArgs {
    fn options(&self) -> Result<Option<ScyllaOptions>> {
        let Some(url) = &self.store else { return Ok(None) };
        let identity = self.store_cert.clone().zip(self.store_key.clone());
        let tls =
            Tls { ca_file: self.store_ca.clone(), identity, names: self.store_tls_name.clone() };
        let has_tls = self.store_tls
            || tls.ca_file.is_some()
            || tls.identity.is_some()
            || !tls.names.is_empty();
        Ok(Some(ScyllaOptions {
            credentials: self.store_user.clone().zip(self.store_password.clone()),
            tls: has_tls.then_some(tls),
            addresses: self.store_address.iter().copied().collect(),
            datacenter: self.store_datacenter.clone(),
            timeout: self.store_timeout,
            // Parsed here because clap would repeat a bad URL, password and all.
            ..ScyllaOptions::new(url).context("--store")?
        }))
    }
}

impl StoreArgs {
    pub fn location(&self) -> Result<Location> {
        Ok(Location {
            data_dir: self.data_dir.clone(),
            scylla: self.scylla.options()?,
            is_small: false,
        })
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  blocksieve migrate --store scylla://10.0.0.1:9042/blocksieve")]
pub struct MigrateArgs {
    /// Copies of each row, for a new keyspace [default: 3, or as many as there are nodes]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    replication_factor: Option<u16>,
    #[command(flatten)]
    scylla: ScyllaArgs,
}

pub async fn migrate(args: MigrateArgs) -> Result<()> {
    let options =
        args.scylla.options()?.context("give --store; the embedded store upgrades itself")?;
    match store::migrate(&options, args.replication_factor).await? {
        (before, after) if before == after => {
            println!("{} is up to date, at schema version {after}", options.url)
        }
        (before, after) => println!("{} went from schema version {before} to {after}", options.url),
    }
    Ok(())
}
