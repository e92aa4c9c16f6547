//! The accounts' hosts: they change the truth, and tell of it as real ones do, well or badly.

use std::collections::BTreeSet;

use blocksieve::unstable::{
    graph::{Micros, Rev},
    source::Protocol,
};
use fastrand::Rng;

use super::{
    clock::true_time,
    truth::{ACCOUNTS, Step, Truth, name},
};
use crate::support::*;

const SECOND: i64 = 1_000_000;

pub struct Logged {
    /// In Jetstream v1's shape. A commit also names the revision before it, as `since`.
    pub event: Value,
    /// How far it brings a reader.
    pub step: Step,
}

pub struct Hosts {
    pub protocol: Protocol,
    pub truth: Truth,
    /// What the stream has to send. An event's number is its place, from 1.
    pub log: Vec<Logged>,
    /// Steps that the stream passes without any sign, so that an answer cannot be held to them.
    pub untold: BTreeSet<Step>,
    /// The last step before any instance could have fetched an account on demand.
    pub before_fetches: Option<Step>,
    /// Accounts whose repositories were asked for while they were inactive.
    pub refused: BTreeSet<usize>,
    /// For each account, how wrong its host's clock is, and its repository's revision.
    clocks: [i64; ACCOUNTS],
    revs: [Rev; ACCOUNTS],
}

impl Hosts {
    pub fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            truth: Truth::new(),
            log: Vec::new(),
            untold: BTreeSet::new(),
            before_fetches: None,
            refused: BTreeSet::new(),
            clocks: [0; _],
            revs: [Rev(1); _],
        }
    }

    /// Jetstream is a second or two behind the hosts, as its dates show.
    fn host_time(&self, author: usize) -> Micros {
        let lag = if self.protocol.is_jetstream() { 3 * SECOND / 2 } else { 0 };
        Micros(true_time().0 + self.clocks[author] - lag)
    }

    pub fn rev(&self, author: usize) -> String {
        self.revs[author].to_string()
    }

    fn next_rev(&mut self, author: usize) -> String {
        self.revs[author] =
            Rev((self.host_time(author).0 as u64) << 10).max(self.revs[author].next());
        self.rev(author)
    }

    fn stream_time(&self) -> i64 {
        true_time()
            .0
            .max(self.log.last().map_or(0, |last| last.event["time_us"].as_i64().unwrap() + 1))
    }

    fn publish(&mut self, author: usize, mut event: Value, step: Step) {
        event["time_us"] = json!(self.stream_time());
        event["host_time"] = json!(self.host_time(author).to_string());
        self.log.push(Logged { event, step });
    }

    fn is_active(&self, author: usize) -> bool {
        self.truth.repositories[author].status.0 == "active"
    }

    /// An account does something. Calls must be a moment apart.
    pub fn act(&mut self, random: &mut Rng) {
        let author = random.usize(..ACCOUNTS);
        // From a wrong clock, going inactive may rightly be doubted for a while.
        let may_leave = self.clocks[author] == 0;
        match random.u8(..40) {
            _ if !self.is_active(author) => self.set_status(author, "active"),
            // Tap keeps no order between a deletion and the records around it.
            0 if may_leave && self.protocol != Protocol::Tap => self.set_status(author, "deleted"),
            1 | 2 if may_leave => {
                self.set_status(author, ["deactivated", "takendown"][random.usize(..2)])
            }
            3 | 4 if self.has_syncs() => {
                self.truth.change_a_record(author, random);
                self.next_rev(author);
                self.announce(author, self.rev(author));
            }
            _ => self.commit(author, random),
        }
    }

    pub fn has_syncs(&self) -> bool {
        matches!(self.protocol, Protocol::JetstreamV2 | Protocol::Firehose)
    }

    /// Now and then it deletes a key and makes it again.
    fn commit(&mut self, author: usize, random: &mut Rng) {
        let (before, since) = (self.truth.step, self.rev(author));
        let (path, rev) = (self.truth.change_a_record(author, random), self.next_rev(author));
        let mut event = self.truth.commit(author, path, &rev);
        event["since"] = json!(since);
        if event["commit"]["operation"] == "create" && random.u8(..8) == 0 {
            let mut first = event.clone();
            (first["commit"]["operation"], first["commit"]["record"]) =
                (json!("delete"), Value::Null);
            match self.protocol {
                Protocol::Firehose => event["first"] = first["commit"].take(),
                _ => self.publish(author, first, before),
            }
        }
        self.publish(author, event, self.truth.step);
    }

    /// A `#sync`, and on Jetstream the records that follow it.
    fn announce(&mut self, author: usize, rev: String) {
        let sync =
            json!({"did": name(author), "kind": "sync", "sync": {"did": name(author), "rev": rev}});
        self.publish(author, sync, self.truth.step);
        if self.protocol == Protocol::JetstreamV2 {
            for event in self.truth.whole(author, &self.rev(author)) {
                self.publish(author, event, self.truth.step);
            }
        }
    }

    fn set_status(&mut self, author: usize, status: &'static str) {
        let step = self.truth.next_step();
        let repository = &mut self.truth.repositories[author];
        repository.status = (status, step);
        if status == "deleted" {
            repository.records.clear();
        }
        self.report_status(author, status, step);
    }

    fn report_status(&mut self, author: usize, status: &str, step: Step) {
        let time = self.host_time(author).to_string();
        let account = json!({"active": status == "active", "status": status, "time": time});
        self.publish(
            author,
            json!({"did": name(author), "kind": "account", "account": account}),
            step,
        );
    }

    /// A writer with no stream may have fetched accounts before the stream's first connection. Those
    /// copies are good for `--max-lag`, and lack what has happened since.
    pub fn note_a_connection(&mut self) {
        if let Some(before) = self.before_fetches.take() {
            self.untold.extend(before + 1..=self.truth.step);
        }
    }

    /// Until they return, nobody can know their records.
    pub fn bring_back_the_refused(&mut self) {
        for author in std::mem::take(&mut self.refused) {
            if !self.is_active(author) {
                self.set_status(author, "active");
            }
        }
    }

    /// Events of no consequence, from other accounts, which move the cursor.
    pub fn tick(&mut self) {
        (0..3).for_each(|_| self.tick_dated(true_time()));
    }

    /// One of those, from a host whose clock says this.
    pub fn tick_dated(&mut self, time: Micros) {
        let did = format!("did:web:bystander{}", self.log.len());
        self.publish(0, json!({"did": did, "kind": "identity", "identity": {}}), self.truth.step);
        self.log.last_mut().unwrap().event["host_time"] = json!(time.to_string());
    }

    /// Anyone can put such a record in their repository.
    pub fn publish_a_mute(&mut self) {
        let mut event = block(&name(2), &name(3), "mute", 0);
        (event["commit"]["collection"], event["since"]) =
            (json!("app.bsky.graph.mute"), json!(self.rev(2)));
        event["commit"]["record"]["$type"] = json!("app.bsky.graph.mute");
        event["commit"]["rev"] = json!(self.next_rev(2));
        self.publish(2, event, self.truth.step);
    }

    fn active_account(&mut self, random: &mut Rng) -> usize {
        let author = random.usize(..ACCOUNTS);
        if !self.is_active(author) {
            self.set_status(author, "active");
        }
        author
    }

    /// To a host with another clock, from a backup. The `#sync` is newer than the repository, and
    /// the old host deactivates last.
    pub fn move_an_account(&mut self, random: &mut Rng) {
        let (author, before) = (self.active_account(random), self.truth.step);
        // Until the account next commits, nothing can show that its deactivation is the old host's.
        self.truth.repositories[author].status.1 = self.truth.next_step();
        self.untold.insert(self.truth.step);
        self.truth.change_a_record(author, random);
        let old_clock = std::mem::replace(
            &mut self.clocks[author],
            [0, 0, -3600 * SECOND, 120 * SECOND][random.usize(..4)],
        );
        self.revs[author] = Rev(((self.host_time(author).0 - 7200 * SECOND) as u64) << 10);
        self.report_status(author, "active", before);
        self.announce(author, Rev((self.host_time(author).0 as u64) << 10).to_string());
        let new_clock = std::mem::replace(&mut self.clocks[author], old_clock);
        self.report_status(author, "deactivated", before);
        // The wrong clock goes on counting against it, as the time of its status.
        self.clocks[author] = if old_clock > 0 && new_clock == 0 { 1 } else { new_clock };
        self.commit(author, random);
    }

    /// A few commits from a clock that is a year ahead, which is then set right.
    pub fn leap_a_year(&mut self, random: &mut Rng) {
        let author = self.active_account(random);
        let rev = self.revs[author];
        self.revs[author] = Rev(((true_time().0 + 365 * 86_400 * SECOND) as u64) << 10);
        (0..3).for_each(|_| self.commit(author, random));
        self.revs[author] = rev;
    }

    /// A relay drops the second of three commits.
    pub fn drop_a_commit(&mut self, random: &mut Rng) {
        let author = self.active_account(random);
        self.commit(author, random);
        self.truth.change_a_record(author, random);
        self.next_rev(author);
        self.commit(author, random);
    }

    /// A relay drops an account's commits for a while, and then lets it through again.
    pub fn throttle_an_account(&mut self, random: &mut Rng) {
        let author = self.active_account(random);
        self.report_status(author, "throttled", self.truth.step);
        for _ in 0..3 {
            self.truth.change_a_record(author, random);
            self.next_rev(author);
        }
        self.report_status(author, "active", self.truth.step);
    }

    /// An account is deleted, and comes back from a backup. Its records are not sent again.
    pub fn restore_an_account(&mut self, random: &mut Rng) {
        let author = self.active_account(random);
        let mut backup = self.truth.repositories[author].records.clone();
        self.set_status(author, "deleted");
        let step = self.truth.next_step();
        backup.values_mut().for_each(|record| record.1 = step);
        self.truth.repositories[author].records = backup;
        self.set_status(author, "active");
    }

    /// Returns the numbers of a `#sync` and of the last record that follows it.
    pub fn resync_an_account(&mut self, random: &mut Rng) -> (usize, usize) {
        let author = self.active_account(random);
        let (sync, rev) = (self.log.len() + 1, self.next_rev(author));
        self.announce(author, rev);
        (sync, self.log.len())
    }

    /// Jetstream takes in the events after this many again, in another order and with new times.
    pub fn number_again(&mut self, kept: usize) {
        let mut lost = self.log.split_off(kept);
        lost.retain(|lost| lost.event["kind"] != "identity");
        lost.sort_by_key(|lost| lost.event["did"].to_string());
        self.untold.extend(self.log.last().map_or(0, |last| last.step)..=self.truth.step);
        for mut lost in lost {
            lost.event["time_us"] = json!(self.stream_time());
            self.log.push(lost);
        }
    }
}
