//! What is done to a world.

use std::{sync::Arc, time::Duration};

use blocksieve::unstable::{
    ingest::{Ingest, LocalSink},
    source::{Protocol, Sink, wire},
};
use fastrand::Rng;
use tokio::time::timeout;

use super::{
    client::{Client, Line},
    clock,
    judge::MAX_LAG,
    world::{REPLICAS, World, pause},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    KillWriter,
    /// The replica with no stream comes up first.
    KillAll,
    StopCleanly,
    LoseDisk,
    /// Down for so long that the log is trimmed past its snapshot.
    LongAbsence,
    PauseWriter,
    CutOff,
    Timeouts,
    SlowStore,
    Rebuild,
    StoreCrash,
    StoreCrashTwice,
    StoreCrashDuringScan,
    StoreCrashAndKillWriter,
    DropStream,
    ImportAgain,
    ClockDaysAhead,
    ClockHoursAhead,
    ClockHoursBehind,
    AccountMoves,
    RevisionsAhead,
    RelayDropsCommit,
    RelayThrottles,
    AccountRestored,
    /// The stream loses some seconds of events. Only an instance on demand mends that by itself.
    Gap,
    NumbersReused,
    SyncThenGap,
    SkipAheadAndCut,
    AcksLost,
    /// The host sends nothing for longer than `--max-lag`, but answers pings.
    StreamStalls,
    /// After such an outage, the replay stops for a while near its beginning.
    ReplayPauses,
    /// Likewise, just after an event that its host dated ahead.
    MisdatedInReplay,
    BsyncFailsHalfWay,
}

use Fault::*;

const COMMON: [Fault; 20] = [
    Kill,
    KillWriter,
    KillAll,
    StopCleanly,
    LoseDisk,
    LongAbsence,
    PauseWriter,
    CutOff,
    Timeouts,
    SlowStore,
    Rebuild,
    StoreCrash,
    StoreCrashTwice,
    StoreCrashDuringScan,
    StoreCrashAndKillWriter,
    DropStream,
    ImportAgain,
    ClockDaysAhead,
    ClockHoursAhead,
    ClockHoursBehind,
];

impl Fault {
    /// Those that outlast `--max-lag`. Tap cannot stall visibly, since it may have nothing to send.
    pub fn long_ones(protocol: Protocol) -> &'static [Self] {
        match protocol {
            Protocol::Tap => &[BsyncFailsHalfWay],
            Protocol::Firehose => {
                &[BsyncFailsHalfWay, StreamStalls, ReplayPauses, MisdatedInReplay]
            }
            _ => &[BsyncFailsHalfWay, StreamStalls, ReplayPauses],
        }
    }

    /// One time in three, one that only this protocol's hosts have.
    pub fn draw(protocol: Protocol, random: &mut Rng) -> Self {
        let own = match protocol {
            Protocol::JetstreamV2 => {
                &[AccountMoves, AccountRestored, RevisionsAhead, NumbersReused, SyncThenGap, Gap][..]
            }
            Protocol::Firehose => {
                &[AccountMoves, AccountRestored, RelayDropsCommit, RelayThrottles, Gap]
            }
            Protocol::JetstreamV1 => &[SkipAheadAndCut, AccountRestored, RevisionsAhead],
            _ => &[AcksLost],
        };
        let faults = match random.u8(..60) {
            0 => Self::long_ones(protocol),
            1..=20 => own,
            _ => &COMMON,
        };
        faults[random.usize(..faults.len())]
    }

    /// Whether the store gave no cause to apply old entries again.
    pub fn needs_no_redo(self) -> bool {
        !matches!(
            self,
            StoreCrash | StoreCrashTwice | StoreCrashDuringScan | StoreCrashAndKillWriter
        )
    }

    /// Whether every gate stays right through it.
    pub fn needs_no_scan(self) -> bool {
        matches!(self, StoreCrash | StoreCrashTwice | Timeouts | CutOff | StopCleanly)
    }
}

impl World {
    fn kill(&self, number: usize) {
        self.replicas[number].node.lock().unwrap().take();
    }

    async fn on_line(&self, number: usize, line: Line, millis: std::ops::Range<u64>) {
        self.replicas[number].client.set(line);
        pause(millis).await;
        self.replicas[number].client.set(Line::Open);
    }

    /// The host goes away for a while, and does something before it returns.
    async fn without_stream(&self, meanwhile: impl FnOnce()) {
        self.network.wire().is_down = true;
        self.network.wire().cuts += 1;
        pause(200..8000).await;
        meanwhile();
        self.network.wire().is_down = false;
    }

    /// The first start, and a kill before the stream has had anything to say.
    pub async fn begin(&self, random: &mut Rng) {
        if let Some(bsync) = &self.bsync {
            (0..10).for_each(|_| bsync.act(2 * MAX_LAG));
            bsync.state().replies_left = Some(1);
        }
        self.start(0).await;
        pause(1000..2000).await;
        self.kill(0);
        for _ in 0..20 {
            pause(20..100).await;
            self.change(|hosts| hosts.act(random));
        }
        self.change(|hosts| hosts.publish_a_mute());
        for number in 0..REPLICAS {
            self.start(number).await;
        }
        for is_loaded in [false, true] {
            if is_loaded {
                self.declare_complete().await;
            }
            for number in (0..REPLICAS).cycle().take(30) {
                pause(300..400).await;
                self.ask(number).await;
            }
        }
        self.bsync.as_ref().inspect(|bsync| bsync.state().replies_left = None);
    }

    /// The host keeps its sockets open and sends nothing, for longer than `--max-lag`. Returns a place
    /// just after the first few events that it has kept back.
    async fn stall(&self, misdated: Option<Duration>) -> usize {
        let from = self.network.hosts().log.len();
        (self.network.wire().held_from, self.network.wire().is_sleepy) = (Some(from), true);
        self.network.hosts().tick();
        misdated.inspect(|&ahead| self.network.hosts().tick_dated(clock::true_time().plus(ahead)));
        let resumed = self.network.hosts().log.len();
        self.network.wire().is_sleepy = false;
        pause(5000..6000).await;
        self.network.wire().is_sleepy = true;
        tokio::time::sleep(MAX_LAG).await;
        resumed
    }

    pub async fn crash_store(&self, random: &mut Rng) {
        self.server.state().crash(random);
        pause(1000..12_000).await;
        self.server.state().is_down = false;
    }

    async fn rebuild(&self, number: usize) {
        let gate = self.with_node(number, |node| node.holdings.gate.clone()).unwrap();
        self.replicas[number].client.set(Line::Slow(200));
        let _ = timeout(Duration::from_secs(60), gate.rebuild()).await;
        self.replicas[number].client.set(Line::Open);
    }

    /// Returns with the fault over and every replica running.
    pub async fn suffer(&self, fault: Fault, random: &mut Rng) -> Result<(), String> {
        let number = random.usize(..REPLICAS);
        let writer = self.writer().unwrap_or(number);
        match fault {
            Kill => {
                self.kill(number);
                // Slowly, so that the log moves on between any two reads of its start.
                tokio::join!(self.on_line(number, Line::Slow(400), 0..8000), self.start(number));
            }
            KillWriter => {
                // Slowly, so that it is often in the middle of an entry.
                self.on_line(writer, Line::Slow(100), 100..1000).await;
                self.kill(writer);
            }
            KillAll => {
                (0..REPLICAS).for_each(|number| self.kill(number));
                pause(0..10_000).await;
                self.start(REPLICAS - 1).await;
            }
            StopCleanly => {
                let node = self.replicas[number].node.lock().unwrap().take().unwrap();
                node.stop().await.map_err(|error| format!("a stop failed: {error:#}"))?;
            }
            LoseDisk => {
                self.kill(number);
                let _ =
                    std::fs::remove_file(self.replicas[number].folder.path().join("gate.snapshot"));
            }
            LongAbsence => {
                self.kill(number);
                pause(10_000..20_000).await;
                let recovery = self
                    .writer()
                    .and_then(|at| self.with_node(at, |node| node.holdings.recovery.clone()));
                if let Some(recovery) = recovery {
                    let _ = recovery.trim_log(Duration::ZERO).await;
                }
            }
            PauseWriter => self.on_line(writer, Line::Frozen, 500..15_000).await,
            CutOff => self.on_line(number, Line::Cut, 200..12_000).await,
            Timeouts => {
                self.on_line([number, writer][random.usize(..2)], Line::Flaky, 1000..12_000).await
            }
            SlowStore => self.on_line(number, Line::Slow(1500), 1000..12_000).await,
            Rebuild => self.rebuild(number).await,
            StoreCrash => self.crash_store(random).await,
            StoreCrashTwice => {
                self.replicas[writer].client.set(Line::Slow(300));
                self.crash_store(random).await;
                pause(0..6000).await;
                self.crash_store(random).await;
                self.replicas[writer].client.set(Line::Open);
            }
            StoreCrashDuringScan => {
                let crash = async {
                    pause(0..3000).await;
                    // So that the scan can read on before the rows are back.
                    self.replicas[writer].client.set(Line::Slow(1000));
                    self.crash_store(random).await;
                    self.on_line(writer, Line::Slow(1000), 0..8000).await;
                };
                tokio::join!(self.rebuild(number), crash);
            }
            StoreCrashAndKillWriter => {
                self.kill(writer);
                self.crash_store(random).await;
            }
            DropStream => self.without_stream(|| {}).await,
            // Slowly, so that the stream always has a new entry by the time that it has resolved.
            ImportAgain => self.import(Line::Slow(600)).await?,
            ClockDaysAhead | ClockHoursAhead | ClockHoursBehind => {
                clock::skew(match fault {
                    ClockDaysAhead => 5 * 86_400,
                    ClockHoursAhead => 5 * 3600,
                    _ => -30 * 3600,
                });
                pause(1000..5000).await;
                clock::skew(0);
            }
            AccountMoves => self.change(|hosts| hosts.move_an_account(random)),
            RevisionsAhead => self.change(|hosts| hosts.leap_a_year(random)),
            RelayDropsCommit => self.change(|hosts| hosts.drop_a_commit(random)),
            RelayThrottles => self.change(|hosts| hosts.throttle_an_account(random)),
            AccountRestored => self.change(|hosts| hosts.restore_an_account(random)),
            Gap => {
                self.without_stream(|| {
                    if self.is_on_demand {
                        let kept_from = self.network.hosts().log.len();
                        self.network.hosts().tick();
                        self.network.wire().oldest = kept_from;
                    }
                })
                .await
            }
            NumbersReused => {
                self.judge.lock().unwrap().allows_revivals = true;
                let kept = self
                    .acknowledged()
                    .0
                    .saturating_sub(random.usize(..8))
                    .max(self.network.wire().oldest);
                self.without_stream(|| self.change(|hosts| hosts.number_again(kept))).await;
            }
            SyncThenGap => {
                let (sync, last) = self.change(|hosts| hosts.resync_an_account(random));
                self.network.wire().held_from = Some(sync);
                while self.acknowledged().0 < sync {
                    pause(10..20).await;
                }
                let wire = &mut *self.network.wire();
                (wire.oldest, wire.held_from, wire.cuts) = (last, None, wire.cuts + 1);
            }
            SkipAheadAndCut => {
                self.without_stream(|| {
                    let (told, hosts) = (self.acknowledged().1, &mut *self.network.hosts());
                    // Its cursor will pass steps that it has not sent, for as long as it is cut.
                    hosts.untold.extend(told..hosts.truth.step + 100);
                    self.network.wire().skips_ahead = true;
                })
                .await;
                while self.network.wire().skips_ahead {
                    pause(100..200).await;
                }
            }
            StreamStalls | ReplayPauses | MisdatedInReplay => {
                let ahead = [MAX_LAG, Duration::from_secs(86_400)][random.usize(..2)];
                self.network.wire().is_down = fault != StreamStalls;
                self.network.wire().cuts += u64::from(fault != StreamStalls);
                let resumed = self.stall((fault == MisdatedInReplay).then_some(ahead)).await;
                if fault != StreamStalls {
                    (self.network.wire().held_from, self.network.wire().is_down) =
                        (Some(resumed), false);
                }
                pause(20_000..30_000).await;
                (self.network.wire().held_from, self.network.wire().is_sleepy) = (None, false);
            }
            BsyncFailsHalfWay => {
                if let Some(bsync) = &self.bsync {
                    self.network.wire().is_sleepy = true;
                    (0..7).for_each(|_| bsync.act(Duration::ZERO));
                    bsync.state().replies_left = Some(1);
                    tokio::time::sleep(MAX_LAG + Duration::from_secs(10)).await;
                    (bsync.state().replies_left, self.network.wire().is_sleepy) = (None, false);
                }
            }
            AcksLost => {
                self.network.wire().ignores_acks = true;
                pause(2000..20_000).await;
                self.kill(writer);
                self.network.wire().ignores_acks = false;
            }
        }
        pause(0..3000).await;
        for number in 0..REPLICAS {
            self.start(number).await;
        }
        Ok(())
    }

    /// A command imports a block among accounts that are on no stream.
    pub async fn import(&self, line: Line) -> Result<(), String> {
        let mut event = crate::support::block("imported", "other", "r", 1);
        event["time_us"] = 1.into();
        let mut decoded = wire::Decoded::default();
        wire::decode(Protocol::JetstreamV1, event.to_string().as_bytes(), &mut decoded);
        let importing = async {
            let store: Arc<_> = Client::new(&self.server, line, true);
            let ingest = Ingest::standalone(store).await?;
            LocalSink::of(ingest).commit(decoded.events).await
        };
        match timeout(Duration::from_secs(120), importing).await {
            Ok(outcome) => outcome.map_err(|error| format!("an import failed: {error:#}")),
            Err(_) => Err("an import never ended".into()),
        }
    }
}
