//! Reading an archive that is like the hosted one, with its quota out of the way, beside `zstd -d` alone.

use std::{
    io::Write,
    process::{Command, Stdio},
    time::Instant,
};

use futures_util::{StreamExt, stream};
use serde_json::Value;

use crate::{
    instance::{Instance, Process, http_client},
    report::{count, folder, median, ratio, row, seconds, table},
    scaled,
    workload::{network, number, serve, simulate, wait},
};

pub async fn run() {
    let mut host = simulate(network(scaled(200_000)));
    host.args(["--listen", "127.0.0.1:0", "--quota", "100000000000"]);
    let host = Process::spawn(host);
    let address = host.logged("streaming on ws://").await.replace("/subscribe", "");
    let get = async |path: String| {
        http_client()
            .get(format!("http://{address}/{path}"))
            .send()
            .await
            .unwrap()
            .bytes()
            .await
            .unwrap()
    };
    let listing: Value =
        serde_json::from_slice(&get("xrpc/network.bsky.jetstream.listSegments".into()).await)
            .unwrap();
    let rows = number(&listing["segments"][0]["eventCount"]);

    // The host keeps the blocks that it has made, so that making them is not timed.
    let (mut file, mut bytes) = (tempfile::NamedTempFile::new_in(folder()).unwrap(), 0.0);
    let paths = (0..(rows / 4096.0).ceil() as usize)
        .map(|index| format!("cdn.getBlock?blockIndex={index}&signed=1"));
    let mut blocks = stream::iter(paths).map(&get).buffered(4);
    while let Some(block) = blocks.next().await {
        file.write_all(&block).unwrap();
        bytes += block.len() as f64;
    }

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let (data_dir, began) = (tempfile::tempdir_in(folder()).unwrap(), Instant::now());
        let stream = format!("ws://{address}/xrpc/network.bsky.jetstream.subscribeEvents");
        let instance =
            Instance::spawn(serve(data_dir.path(), &["--stream", &stream, "--backfill"])).await;
        wait(&instance, |status| status["coverage"]["backfilled"] == true).await;
        ours.push(began.elapsed().as_secs_f64());
        instance.stop().await;
        let mut zstd = Command::new("zstd");
        theirs.push(seconds(|| {
            assert!(
                zstd.args(["-d", "-c"])
                    .arg(file.path())
                    .stdout(Stdio::null())
                    .status()
                    .unwrap()
                    .success()
            )
        }));
    }
    let (ours, theirs) = (median(ours), median(theirs));
    table(
        &format!("{} rows, 2% ours, in {:.0} MB", count(rows), bytes / 1e6),
        &["", "MB a second"],
    );
    row!("**`serve --backfill`**, to ready, beside its host | {:.0}", bytes / 1e6 / ours);
    row!("`zstd -d`, from a file | {:.0}", bytes / 1e6 / theirs);
    println!("\nThat is {:.2} of zstd.", ratio("A mixed archive vs zstd -d", theirs / ours));
}
