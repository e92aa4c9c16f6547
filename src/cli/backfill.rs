//! `blocksieve backfill`.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use url::Url;

use super::{
    target::{Target, TargetArgs, print_causes, progress_bar},
    values::http_url,
};
use crate::{
    graph::Did,
    ingest::{
        Tally,
        backfill::{self, repos::Servers},
        bulk::logging_progress,
        fetcher::Fetching,
    },
    node::{Network, PUBLIC_DIRECTORY, is_private},
    private::secret,
    source::{
        accounts::{Directory, Internet},
        xrpc::{Redirects, Remote},
    },
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  BLOCKSIEVE_API_KEY=… blocksieve backfill --jetstream https://jetstream.us-east.bsky.network --server http://127.0.0.1:2490
  blocksieve backfill --pds https://pds.example.com --server http://127.0.0.1:2490
  blocksieve backfill --pds https://pds.example.com --data-dir /var/lib/blocksieve did:plc:ewvi7nxzyoun6zhxrhs64oiz")]
#[command(group = clap::ArgGroup::new("from").required(true))]
pub struct BackfillArgs {
    /// Load the whole network from this Jetstream v2 host's archive
    #[arg(long, value_name = "URL", value_parser = http_url(), group = "from")]
    jetstream: Option<Url>,
    /// The archive's API key; best given as BLOCKSIEVE_API_KEY
    #[arg(long, value_name = "KEY", conflicts_with = "api_key_file")]
    api_key: Option<String>,
    /// A file that holds the archive's API key
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// Load repositories from this PDS or relay
    #[arg(long, value_name = "URL", value_parser = http_url(), group = "from")]
    pds: Option<Url>,
    /// Load nothing, and record that the whole network has come another way, such as files or Tap
    #[arg(long, group = "from")]
    declare_complete: bool,
    /// With --pds, only these accounts [default: all that it lists]
    #[arg(value_name = "DID", conflicts_with_all = ["jetstream", "declare_complete"])]
    accounts: Vec<Did>,
    /// The host is private, and its app.bsky.graph.mute records count
    #[arg(long)]
    stream_mutes: bool,
    /// With --jetstream, begin although the disk seems too small
    #[arg(long)]
    no_disk_check: bool,
    #[command(flatten)]
    network: Network,
    #[command(flatten)]
    target: TargetArgs,
}

pub async fn backfill(args: BackfillArgs) -> Result<()> {
    let key = secret(args.api_key, args.api_key_file.as_deref())?;
    let target = Target::open(args.target).await?;
    eprintln!("writing to {}", target.in_words());
    if args.declare_complete {
        backfill::declare_complete(&*target.sink, crate::graph::Micros::now()).await?;
        println!("the store now counts as backfilled, and its gaps so far as healed");
        return target.close().await;
    }
    let is_archive = args.jetstream.is_some();
    let bar = progress_bar()?;
    let (sink, mut tally) = (&*target.sink, Tally::default());
    let work = async {
        match args.jetstream {
            Some(url) => {
                let service = Remote::new(url, key, Redirects::ToDownloads)?;
                let archive = backfill::archive::Archive {
                    service,
                    checks_disk: !args.no_disk_check,
                    has_mutes: args.stream_mutes,
                };
                if let Some(ingest) = target.ingest() {
                    archive.prepare(ingest, &target.data_dir(), &bar).await?;
                }
                backfill::archive::backfill(&archive, sink, &bar, &mut tally).await
            }
            None => {
                let url = args.pds.context("give --jetstream or --pds")?;
                let Network { directory, private_network } = args.network;
                // A private network's DIDs are never sent to the public directory unasked.
                let plc = directory.as_deref().or((!is_private(&url)).then_some(PUBLIC_DIRECTORY));
                let plc =
                    plc.map(crate::source::xrpc::http_url).transpose().context("--directory")?;
                let web = Arc::new(Internet::new(plc.iter().chain([&url]), private_network));
                let (refused, causes) = std::sync::mpsc::channel();
                let fetching = Fetching {
                    directory: match plc {
                        Some(url) => Directory::Plc { url, is_private_network: private_network },
                        None => Directory::OneHost(url.clone()),
                    },
                    sink: target.sink.clone(),
                    has_mutes: args.stream_mutes,
                    on_refusal: Box::new(move |cause| _ = refused.send(cause.to_owned())),
                };
                let servers = Servers { fetching, web, paces: Default::default() };
                let outcome =
                    backfill::repos::backfill(&servers, url, args.accounts, &bar, &mut tally).await;
                causes.try_iter().for_each(|cause| tally.refuse(cause));
                outcome
            }
        }
    };
    let outcome = logging_progress(&bar, work).await;
    bar.finish_and_clear();
    print_causes("skipped: ", &tally);
    target.discount(&mut tally);
    println!(
        "{} loaded, {} invalid records skipped, {} inactive accounts",
        tally.loaded, tally.refused, tally.inactive
    );
    tally.unserved.iter().for_each(|account| eprintln!("not served, and left in doubt: {account}"));
    if is_archive {
        eprintln!(
            "note: an archive lacks, and cannot count, the accounts that were inactive when it crawled; `serve` fetches each as it returns"
        );
    }
    outcome.and(target.close().await)
}
