//! `blocksieve dump`.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use indicatif::{HumanBytes, HumanCount};
use reqwest::Method;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::{client::Client, target::TargetArgs};
use crate::{
    dump::{self, Line},
    format::json::Spelt,
    graph::{Caveats, Event},
    ingest::export::Opening,
    log::Recovery,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  blocksieve dump graph --server http://127.0.0.1:2490
  duckdb -c \"SELECT count(*) FROM 'graph/blocks/*.parquet'\"")]
#[command(mut_arg("token", |token| token.help("Its token, with the `investigate` scope; best given as BLOCKSIEVE_TOKEN")))]
pub struct DumpArgs {
    /// The folder to write, which must be new or empty
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Dump a source that has these caveats, such as noBackfill,partial. The manifest then names them
    #[arg(long, value_name = "CAVEAT", value_delimiter = ',', value_parser = |name: &str| Caveats::named(name).ok_or("expected noBackfill, oneHost, gap or partial"))]
    allow: Vec<Caveats>,
    #[command(flatten)]
    target: TargetArgs,
}

/// A line is a page of the store's rows, which is a few megabytes at most.
const MOST_LINE_BYTES: usize = 64 << 20;

type Pages = BoxStream<'static, Result<Vec<Event>>>;

pub async fn dump(DumpArgs { folder, allow, target }: DumpArgs) -> Result<()> {
    let is_empty =
        fs::read_dir(&folder).map_or(!folder.exists(), |mut entries| entries.next().is_none());
    ensure!(is_empty, "{} is not an empty folder; name a new one", folder.display());
    let (opening, mut pages) = match target.server {
        Some(server) => from_server(Client::new(server, target.token)?).await?,
        None => {
            let recovery =
                Recovery::standalone(target.store.location()?.open_existing().await?).await?;
            let (opening, pages) = dump::public_graph(recovery).await?;
            (opening, pages.err_into().boxed())
        }
    };
    let caveats = dump::caveats(&opening.notes);
    if !(caveats - Caveats::from_iter(allow)).is_empty() {
        let meanings = Vec::from_iter(caveats.names().map(Caveats::meaning)).join("; ");
        bail!(
            "the source is not complete: {meanings}. To dump it anyway, give --allow {}",
            Vec::from_iter(caveats.names()).join(",")
        );
    }

    fs::create_dir_all(&folder)
        .with_context(|| format!("could not create {}", folder.display()))?;
    let (runtime, into) = (tokio::runtime::Handle::current(), folder.clone());
    let writing =
        move || dump::write(&into, opening, std::iter::from_fn(|| runtime.block_on(pages.next())));
    let written = tokio::task::spawn_blocking(writing).await?;
    let (rows, bytes) = written.with_context(|| {
        format!("the dump is not whole; remove {} and run this again", folder.display())
    })?;
    publish(&folder)?;
    println!("{} rows in {}", HumanCount(rows), HumanBytes(bytes));
    Ok(())
}

/// Our other files hold mutes and are private. These get the user's usual permissions.
fn publish(path: &Path) -> Result<()> {
    let usual = *crate::server::listener::SOCKET_MODE.get().unwrap_or(&0o755);
    // The folder itself may be someone else's.
    let _ = fs::set_permissions(
        path,
        fs::Permissions::from_mode(if path.is_dir() { usual } else { usual & 0o666 }),
    );
    fs::read_dir(path).into_iter().flatten().try_for_each(|entry| publish(&entry?.path()))
}

async fn from_server(client: Client) -> Result<(Opening, Pages)> {
    const CUT: &str = "the instance's reply was cut short";
    let reply = client.send(client.request(Method::GET, "/v1/dump")).await?;
    let bytes = reply.bytes_stream().map_err(|error| std::io::Error::other(error.without_url()));
    let mut lines =
        FramedRead::new(StreamReader::new(bytes), LinesCodec::new_with_max_length(MOST_LINE_BYTES));
    let opening: Line = serde_json::from_str(&lines.try_next().await?.context(CUT)?)?;
    let pages = stream::try_unfold(lines, |mut lines| async {
        match serde_json::from_str(&lines.try_next().await.context(CUT)?.context(CUT)?)
            .context(CUT)?
        {
            Line::Events(events) => Ok(Some((Vec::from_form(events), lines))),
            _ => Ok(None),
        }
    });
    Ok((opening.into_opening().context("the instance's reply has no opening")?, pages.boxed()))
}
