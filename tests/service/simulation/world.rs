//! Three real instances, the traffic that they get, and the wait for them to agree with the truth.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use blocksieve::{
    Ask, Caveats, ErrorKind, Sieve,
    unstable::{
        app::{Node, NodeOptions, Settings, Sources},
        graph::{Event, Flags, MuteScope, Subject},
        ingest::{LocalSink, declare_complete},
        log::Destination,
        source::{Protocol, accounts::Directory, cursors},
        store::{Entry, Row},
    },
};
use fastrand::Rng;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};

use super::{
    bsync::Bsync,
    client::{Client, Line},
    hosts::Hosts,
    judge::{Judge, Mute, Question, STALENESS, Said, pairs},
    lists,
    network::Network,
    server::Server,
    truth::{ACCOUNTS, Step, name},
};

pub const REPLICAS: usize = 3;
/// The last replica has no stream.
pub const READER: usize = REPLICAS - 1;
const SETTLE_DEADLINE: Duration = Duration::from_secs(200);

pub struct Replica {
    pub node: Mutex<Option<Node>>,
    pub client: Arc<Client>,
    pub folder: tempfile::TempDir,
}

pub struct World {
    pub server: Server,
    pub network: Network,
    /// In other worlds mutes come by the API alone.
    pub bsync: Option<Bsync>,
    pub is_on_demand: bool,
    pub replicas: Vec<Replica>,
    pub judge: Mutex<Judge>,
}

pub async fn pause(millis: std::ops::Range<u64>) {
    sleep(Duration::from_millis(fastrand::u64(millis))).await;
}

impl World {
    /// In some worlds the last replica may only read.
    pub fn new(protocol: Protocol, reader_may_write: bool, has_bsync: bool) -> Self {
        let server = Server::default();
        let replica = |number| Replica {
            node: Mutex::default(),
            client: Client::new(&server, Line::Open, number != READER || reader_may_write),
            folder: tempfile::tempdir().unwrap(),
        };
        let replicas = (0..REPLICAS).map(replica).collect();
        Self {
            server,
            network: Network::new(protocol),
            bsync: has_bsync.then(Bsync::default),
            is_on_demand: false,
            replicas,
            judge: Mutex::new(Judge::new()),
        }
    }

    pub fn with_node<T>(&self, number: usize, get: impl FnOnce(&mut Node) -> T) -> Option<T> {
        self.replicas[number].node.lock().unwrap().as_mut().map(get)
    }

    pub fn writer(&self) -> Option<usize> {
        let is_writer = |node: &mut Node| node.leadership.role().borrow().term().is_some();
        (0..REPLICAS).find(|&number| self.with_node(number, is_writer) == Some(true))
    }

    /// Starts a replica unless it is running, as a supervisor would: again and again until it is up.
    pub async fn start(&self, number: usize) {
        let Replica { node, client, folder } = &self.replicas[number];
        while node.lock().unwrap().is_none() {
            let settings = Settings {
                on_demand: self.is_on_demand,
                resync_grace: Duration::from_secs(3),
                max_staleness: STALENESS,
                // It would mend the very damage that is looked for.
                audit_rate: 0,
                log_retention: Duration::from_secs(300),
                ..Settings::default()
            };
            let bsync = self.bsync.clone().filter(|_| number != READER);
            let sources = Sources {
                stream: (number != READER).then(|| self.network.endpoint()),
                directory: Some(Directory::Plc {
                    url: "https://directory".parse().unwrap(),
                    is_private_network: false,
                }),
                web: Arc::new(self.network.clone()),
                dialer: Arc::new(self.network.clone()),
                bsync: bsync.map(|bsync| Arc::new(bsync) as _),
                ..Sources::named_by(&Settings::default()).unwrap()
            };
            let (data_dir, address) = (folder.path().into(), number.to_string());
            let options =
                NodeOptions { settings, sources, data_dir, address, target: String::new() };
            match Node::start(client.clone(), options).await {
                Ok(started) => *node.lock().unwrap() = Some(started),
                Err(_) => pause(500..1500).await,
            }
        }
    }

    /// Accounts act, and the judge hears what the store has acknowledged.
    pub async fn act(&self, mut random: Rng) {
        loop {
            pause(20..400).await;
            // Slowly while nothing is sent, or a backlog would take long to simulate.
            if self.network.wire().is_sleepy && random.u8(..40) > 0 {
                continue;
            }
            if random.u8(..16) == 0 {
                self.network.misbehave(&mut random);
            }
            self.change(|hosts| hosts.act(&mut random));
            self.judge.lock().unwrap().acknowledge(self.acknowledged().1);
        }
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Hosts) -> T) -> T {
        let hosts = &mut *self.network.hosts();
        let outcome = change(hosts);
        self.judge.lock().unwrap().watch(hosts);
        outcome
    }

    /// How many of the stream's events the store has acknowledged, and the last one's step.
    pub fn acknowledged(&self) -> (usize, Step) {
        let cursor = self.server.state().acknowledged.1;
        self.network.reached_by(cursor)
    }

    /// Mutes and unmutes, each sent until it is acknowledged.
    pub async fn write(&self) {
        loop {
            pause(100..3000).await;
            let subject = fastrand::usize(1..ACCOUNTS);
            self.bsync
                .as_ref()
                .filter(|_| !self.network.wire().is_sleepy)
                .inspect(|bsync| bsync.act(Duration::ZERO));
            let is_muted = !self.judge.lock().unwrap().mutes[subject].is_muted;
            self.judge.lock().unwrap().mutes[subject] = Mute { is_muted, acknowledged: None };
            self.finish_write(subject).await;
        }
    }

    async fn finish_write(&self, subject: usize) {
        let mute = || self.judge.lock().unwrap().mutes[subject];
        let event = Event::Mute {
            actor: name(0).parse().unwrap(),
            subject: Subject::Account(name(subject).parse().unwrap()),
            scope: mute().is_muted.then_some(MuteScope::FULL),
        };
        while mute().acknowledged.is_none() {
            let route = |number, was_forwarded| {
                self.with_node(number, |node| {
                    Some((
                        node.leadership.role().borrow().destination(was_forwarded)?,
                        node.ingest.clone(),
                    ))
                })?
            };
            let target = match route(fastrand::usize(..READER), false) {
                Some((Destination::Writer(address), _)) if fastrand::u8(..4) > 0 => {
                    route(address.parse().unwrap(), true)
                }
                // As when the writer cannot be reached.
                Some((Destination::Writer(_), ingest)) => Some((Destination::Here(None), ingest)),
                other => other,
            };
            if let Some((Destination::Here(term), ingest)) = target
                && let Ok(Ok(position)) = timeout(
                    Duration::from_secs(10),
                    ingest.submit(Arc::new(vec![event.clone()]), term),
                )
                .await
            {
                self.judge.lock().unwrap().mutes[subject].acknowledged =
                    Some((Instant::now(), position));
                return;
            }
            pause(100..1000).await;
        }
    }

    pub async fn read(&self, number: usize) {
        loop {
            pause(100..900).await;
            self.ask(number).await;
            self.check_cursor(number);
        }
    }

    /// Status names a cursor and a position, and clients take the one to be included in the other.
    fn check_cursor(&self, number: usize) {
        let Some(mirror) = self.with_node(number, |node| node.holdings.mirror.clone()) else {
            return;
        };
        for (_, at) in cursors::streams(&mirror.notes()).filter(|(_, at)| at.cursor.is_some()) {
            if self.server.state().cursors[&(at.cursor, at.updated)] > mirror.position() {
                self.judge.lock().unwrap().wrong = Some("a cursor ahead of its position".into());
            }
        }
    }

    /// Whether the replica knew every pair, and gave exactly the truth. No answer is never a wrong one.
    pub async fn ask(&self, number: usize) -> bool {
        let Some(sieve) = self.with_node(number, |node| node.sieve.clone()) else { return false };
        let written =
            self.judge.lock().unwrap().mutes.map(|mute| mute.acknowledged.map_or(0, |at| at.1));
        let min_position = if fastrand::bool() { written.into_iter().max().unwrap() } else { 0 };
        let began = Instant::now();
        let Some((answer, has_mutes)) = check(&sieve, min_position).await else {
            self.judge.lock().unwrap().last_difference = format!("and replica {number} gives none");
            return false;
        };
        let overrules_mutes = sieve
            .enter_to_overrule(Flags::ALL)
            .await
            .is_ok_and(|reading| reading.flags != Flags::BLOCKS);
        let (question, judge) =
            (Question { began, min_position, has_mutes }, &mut *self.judge.lock().unwrap());
        if overrules_mutes && self.bsync.is_none() {
            judge.wrong = Some("some mutes were taken for all".into());
        }
        let bsync = self.bsync.as_ref().map(|bsync| bsync.state().operations.clone());
        judge.weigh(&self.network.hosts(), bsync.as_deref().unwrap_or_default(), &question, &answer)
            && (has_mutes || bsync.is_none())
    }

    /// As an operator would after a load, and after a gap.
    pub async fn declare_complete(&self) {
        self.judge.lock().unwrap().is_loaded = true;
        if let Some(ingest) =
            self.with_node(0, |node| node.ingest.clone()).filter(|_| !self.is_on_demand)
        {
            let _ = declare_complete(
                &LocalSink::of(ingest),
                blocksieve::unstable::graph::Micros::now(),
            )
            .await;
        }
    }

    /// With every fault over, all replicas must come to the truth by themselves.
    pub async fn settle(&self) -> Result<(), String> {
        self.network.wire().misbehaviour = Default::default();
        self.network.hosts().tick();
        let mut is_read = false;
        let settling = async {
            for subject in 0..ACCOUNTS {
                self.finish_write(subject).await;
            }
            while !is_read {
                pause(200..400).await;
                self.change(Hosts::bring_back_the_refused);
                is_read = self.is_idle();
            }
            if self.with_node(0, |node| node.coverage.verdict().caveats.contains(Caveats::GAP))
                == Some(true)
            {
                self.declare_complete().await;
            }
            for number in 0..REPLICAS {
                while !self.ask(number).await && self.judge.lock().unwrap().wrong.is_none() {
                    self.change(Hosts::bring_back_the_refused);
                    // Tap shows that it is current by having nothing to send.
                    if self.network.protocol != Protocol::Tap {
                        self.network.hosts().tick();
                    }
                    pause(200..400).await;
                }
            }
            while !self.is_on_demand
                && !self.lists_agree().await
                && self.judge.lock().unwrap().wrong.is_none()
            {
                pause(200..400).await;
            }
        };
        let outcome = timeout(SETTLE_DEADLINE, settling).await;
        if let Some(wrong) = self.judge.lock().unwrap().wrong.take() {
            return Err(wrong);
        }
        for number in 0..REPLICAS {
            if let Some(Some(error)) = self.with_node(number, |node| node.failure().now_or_never())
            {
                return Err(format!("replica {number} stopped: {error:#}"));
            }
        }
        if self.server.state().writes_without_a_grant > 0 {
            return Err("a reader tried to write".into());
        }
        outcome.map_err(|_| match is_read {
            true => format!(
                "the answers never came to the truth, {}",
                self.judge.lock().unwrap().last_difference
            ),
            false => "the stream was never read to its end".into(),
        })?;
        let (hosts, judge) = (&mut *self.network.hosts(), &mut *self.judge.lock().unwrap());
        hosts.untold.clear();
        judge.settle(&hosts.truth);
        // These two replay after any reconnection.
        judge.allows_revivals = matches!(hosts.protocol, Protocol::JetstreamV1 | Protocol::Tap);
        Ok(())
    }

    /// Whether the reader lists each list's members and subscribers as they are, from both ends.
    async fn lists_agree(&self) -> bool {
        let Some(sieve) = self.with_node(READER, |node| node.sieve.clone()) else { return false };
        let truth = self.network.hosts().truth.clone();
        let difference = lists::difference(&sieve, &truth).await;
        difference
            .map(|difference| self.judge.lock().unwrap().last_difference = difference)
            .is_none()
    }

    /// Logs what was sent, what was stored and what is true, to go with a failure.
    pub fn show_the_end(&self) {
        self.network.hosts().log.iter().for_each(|logged| tracing::debug!("sent {}", logged.event));
        for entry in self.server.state().log.values().map(|bytes| Entry::decode(bytes).unwrap()) {
            entry
                .changes
                .iter()
                .for_each(|change| tracing::debug!("logged at {}: {change:?}", entry.written));
        }
        self.server.state().rows().for_each(|row| tracing::debug!("stored {row:?}"));
        for (author, repository) in self.network.hosts().truth.repositories.iter().enumerate() {
            tracing::debug!("true of {}: {repository:?}", name(author));
        }
    }

    /// Whether the whole stream is stored, no resync is open, and every gate is at the head.
    fn is_idle(&self) -> bool {
        let (stored, state) = (self.acknowledged().0, self.server.state());
        let is_current = |node: &mut Node| {
            node.coverage.is_warm() && node.holdings.mirror.position() >= state.acknowledged.0
        };
        stored == self.network.hosts().log.len()
            && !state.rows().any(|row| matches!(row, Row::Account(_, account) if account.queued.is_some() || account.replacement.is_some()))
            && (0..REPLICAS).all(|number| self.with_node(number, is_current) == Some(true))
    }
}

/// What is said of every pair, and whether mutes are among it.
async fn check(sieve: &Sieve, min_position: u64) -> Option<(Vec<Said>, bool)> {
    let names: Vec<_> = (0..ACCOUNTS).map(name).collect();
    let pairs: Vec<_> = pairs().map(|(a, b)| (&*names[a], &*names[b])).collect();
    // Half the time it is answered in the middle of any fetch.
    let wait = Duration::from_secs(fastrand::u64(0..2));
    let ask = |flags| Ask::from(flags).wait(wait);
    let reading = match sieve.enter(ask(Flags::ALL).min_position(min_position)).await {
        Err(error) if error.kind() == ErrorKind::Incomplete(Caveats::NO_MUTES) => {
            sieve.enter(ask(Flags::BLOCKS)).await.ok()?
        }
        reading => reading.ok()?,
    };
    let answer = reading.check_page(&pairs, None).await.ok()?;
    let mut said = vec![Said { flags: Flags::NONE, is_known: true }; pairs.len()];
    for &(pair, flags) in &answer.matches {
        said[pair].flags = flags;
    }
    for &pair in &answer.incomplete {
        said[pair].is_known = false;
    }
    Some((said, reading.flags == Flags::ALL))
}
