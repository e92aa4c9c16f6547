//! `blocksieve export`.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::Method;

use super::{client::Client, target::TargetArgs};
use crate::{ingest, log::Recovery};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  blocksieve export --server http://127.0.0.1:2490 --output backup.jsonl
  blocksieve export | blocksieve import --store scylla://db:9042/blocksieve -")]
pub struct ExportArgs {
    /// Write here, replacing the file only once the export is whole [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
}

pub async fn export(args: ExportArgs) -> Result<()> {
    let TargetArgs { server, token, store } = args.target;
    let mut pages = match server {
        Some(server) => {
            let client = Client::new(server, token)?;
            let reply = client.send(client.request(Method::GET, "/v1/admin/export")).await?;
            reply
                .bytes_stream()
                .map(|page| {
                    page.map_err(reqwest::Error::without_url).context("the export was cut short")
                })
                .boxed()
        }
        None => {
            let recovery = Recovery::standalone(store.location()?.open_existing().await?).await?;
            ingest::export::export(recovery).await?.map(|page| Ok(page?.into())).boxed()
        }
    };
    let beside = |path: &Path| {
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
        tempfile::NamedTempFile::new_in(folder)
            .with_context(|| format!("could not write in {}", folder.display()))
    };
    let mut partial = args.output.as_deref().map(beside).transpose()?;
    while let Some(page) = pages.try_next().await? {
        match &mut partial {
            Some(file) => file.write_all(&page)?,
            None => std::io::stdout().write_all(&page)?,
        }
    }
    if let Some((partial, path)) = partial.zip(args.output) {
        partial.as_file().sync_all()?;
        partial.persist(path)?;
    }
    Ok(())
}
