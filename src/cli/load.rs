//! `blocksieve load`: throughput, then latency at a fixed rate, with every answer checked.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use hdrhistogram::Histogram;
use indicatif::HumanCount;
use reqwest::Method;
use tokio::{
    sync::{Mutex, mpsc},
    task::JoinSet,
};

use super::{
    client::{Client, ServerArgs},
    demo::NetworkArgs,
};
use crate::{
    graph::{Flags, parse_span},
    server::http::types::CheckReply,
    sim::{Network, Oracle},
};

/// Bounds the memory of the prepared pages.
const MOST_PREPARED_PAIRS: usize = 10_000_000;

#[derive(clap::Args)]
#[command(after_help = "Example, beside `blocksieve demo`:\n  blocksieve load --duration 5s")]
pub struct LoadArgs {
    /// How long each of the two phases runs
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_span)]
    duration: Duration,
    /// Pages a second in the latency phase [default: half of the measured throughput]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Accounts on a page
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    page: u16,
    /// Distinct pages to prepare. With too few, the filter is read from the processor's cache alone
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..))]
    pages: u32,
    /// The share of pairs that are really blocked
    #[arg(long, value_name = "SHARE", default_value_t = 0.01)]
    positives: f64,
    /// Requests in flight at most
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..))]
    connections: u16,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    server: ServerArgs,
}

struct Question {
    body: Bytes,
    matches: Vec<(usize, Flags)>,
}

struct Outcome {
    micros: Histogram<u64>,
    wrong: u64,
    failed: u64,
    last_failure: Option<anyhow::Error>,
}

pub async fn load(args: LoadArgs) -> Result<()> {
    ensure!((0.0..=1.0).contains(&args.positives), "--positives is a share from 0 to 1");
    let (network, client, length) =
        (Network::from(args.network), args.server.client()?, usize::from(args.page));
    client.status().await?;
    let (oracle, mut random) = (Oracle::new(network), fastrand::Rng::with_seed(network.seed));
    let prepare = |_| {
        let page = oracle.page(&mut random, length, args.positives);
        Question { body: oracle.request(&page).into(), matches: page.matches }
    };
    let questions: Arc<[_]> =
        (0..(MOST_PREPARED_PAIRS / length).min(args.pages as usize)).map(prepare).collect();
    eprintln!("waiting until the instance holds the whole network");
    client.wait_until_loaded(network.last_cursor()).await?;
    client.wait_until_ready().await?;

    let before = client.status().await?;
    let began = Instant::now();
    let flat_out = phase(&client, &questions, args.connections, args.duration, None).await?;
    let throughput = flat_out.micros.len() as f64 / began.elapsed().as_secs_f64();
    let rate = args.rate.unwrap_or((throughput / 2.0).max(1.0) as u32);
    let paced = phase(&client, &questions, args.connections, args.duration, Some(rate)).await?;
    let after = client.status().await?;

    let (before, after) = (before.lookups, after.lookups);
    let pairs = after.pairs.saturating_sub(before.pairs).max(1) as f64;
    let store_pairs = after.store_pairs.saturating_sub(before.store_pairs) as f64;
    let store_reads = after.store_reads.saturating_sub(before.store_reads) as f64;
    let pages = flat_out.micros.len() + paced.micros.len();
    let millis = |quantile| paced.micros.value_at_quantile(quantile) as f64 / 1000.0;
    let (wrong, failed) = (flat_out.wrong + paced.wrong, flat_out.failed + paced.failed);
    println!(
        "throughput  {} pages a second, {} pairs a second",
        HumanCount(throughput as u64),
        HumanCount((throughput * length as f64) as u64)
    );
    println!(
        "latency     at {} pages a second: p50 {:.2} ms, p90 {:.2} ms, p99 {:.2} ms, p99.9 {:.2} ms, max {:.2} ms",
        HumanCount(rate.into()),
        millis(0.5),
        millis(0.9),
        millis(0.99),
        millis(0.999),
        millis(1.0),
    );
    println!(
        "store       {:.3}% of pairs skipped it; {:.4} reads a pair, {:.2} a page",
        100.0 * (1.0 - store_pairs / pairs),
        store_reads / pairs,
        store_reads / pairs * length as f64,
    );
    println!("answers     {} pages checked, {wrong} wrong, {failed} failed", HumanCount(pages));
    ensure!(
        wrong == 0,
        "some answers were wrong; are --edges and --seed those of the network that the instance holds?"
    );
    flat_out
        .last_failure
        .or(paced.last_failure)
        .map_or(Ok(()), |error| Err(error.context("some requests failed")))
}

/// With a rate, latency runs from when each request was due, so a stall counts against every
/// request that it held up.
async fn phase(
    client: &Client,
    questions: &Arc<[Question]>,
    connections: u16,
    length: Duration,
    rate: Option<u32>,
) -> Result<Outcome> {
    let began = Instant::now();
    let schedule = rate.map(|rate| Arc::new(Mutex::new(pace(began, length, rate))));
    let mut workers = JoinSet::new();
    for _ in 0..connections {
        let (client, questions, schedule) = (client.clone(), questions.clone(), schedule.clone());
        workers.spawn(async move {
            let mut outcome =
                Outcome { micros: Histogram::new(3)?, wrong: 0, failed: 0, last_failure: None };
            loop {
                let due = match &schedule {
                    Some(schedule) => schedule.lock().await.recv().await,
                    None => Some(Instant::now()),
                };
                // A backlog gets as long again to clear, which keeps the run bounded.
                let Some(due) =
                    due.filter(|due| *due < began + length && began.elapsed() < 2 * length)
                else {
                    return anyhow::Ok(outcome);
                };
                match ask(&client, &questions[fastrand::usize(..questions.len())]).await {
                    Ok(is_right) => {
                        outcome.wrong += u64::from(!is_right);
                        outcome.micros.record(due.elapsed().as_micros() as u64)?;
                    }
                    Err(error) => {
                        outcome.failed += 1;
                        outcome.last_failure = Some(error);
                    }
                }
            }
        });
    }
    let mut total = workers.join_next().await.expect("there is a worker")??;
    while let Some(outcome) = workers.join_next().await {
        let outcome = outcome??;
        total.micros.add(outcome.micros)?;
        total.wrong += outcome.wrong;
        total.failed += outcome.failed;
        total.last_failure = total.last_failure.or(outcome.last_failure);
    }
    Ok(total)
}

/// The times at which requests are due, each sent when it comes. A thread keeps finer time than
/// the runtime's millisecond timer.
fn pace(began: Instant, length: Duration, rate: u32) -> mpsc::Receiver<Instant> {
    let (sender, schedule) = mpsc::channel(1024);
    std::thread::spawn(move || {
        for due in (0..).map(|count| began + Duration::from_secs(count) / rate) {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            if due >= began + length || sender.blocking_send(due).is_err() {
                return;
            }
        }
    });
    schedule
}

async fn ask(client: &Client, question: &Question) -> Result<bool> {
    let request = client.request(Method::POST, "/v1/check").body(question.body.clone());
    let reply: CheckReply = client.reply(request).await?;
    let matches = reply.matches.iter().map(|found| (found.index, found.flags()));
    Ok(matches.eq(question.matches.iter().copied()))
}
