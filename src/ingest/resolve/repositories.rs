//! What an event does to an account as a whole: statuses, deletions and resyncs.
//!
//! A resync has two steps. The first marks what we hold as the repository's past, which then yields
//! to anything newly heard, whatever its revision. The second, once the replacements are in, erases
//! what is still past. What was heard between the two is never erased.

use std::{collections::BTreeMap, time::Duration};

use super::workspace::Workspace;
use crate::{
    graph::{
        Account, Awaiting, Cutoff, DAY, Did, LONGEST_ARCHIVED_RKEY, Micros, Record, RecordKey,
        Repair, Resync, Rev, Status, Sweep, Turn,
    },
    ingest::drops::Cause,
};

/// A commit may be missing from a crawl that is dated this much later.
const CRAWL_DELAY: Duration = Duration::from_secs(3600);
/// How far a host's clock may be behind ours without its being wrong.
const SKEW: Duration = Duration::from_secs(300);

impl Workspace {
    pub fn pending(&mut self, did: &Did) -> &mut BTreeMap<Rev, Resync> {
        &mut self.resyncs.entry(did.clone()).or_default().new
    }

    /// When the fetch that is under way was asked for.
    pub fn fetching_since(&self, did: &Did) -> Option<Micros> {
        let mut pending = self.resyncs.get(did)?.new.values();
        pending.find(|pending| pending.repair == Repair::Fetching).map(|fetching| fetching.time)
    }

    /// The date of the latest resync or fetch that has not ended.
    pub fn latest_pending(&self, did: &Did) -> Option<Micros> {
        self.resyncs.get(did)?.new.values().map(|pending| pending.time).max()
    }

    fn erase_public(
        &mut self,
        did: &Did,
        time: Micros,
        gone: impl Fn(&RecordKey, &Record) -> bool,
    ) {
        self.erase(did, time, |key, record| key.collection.is_public() && gone(key, record));
    }

    pub fn hear(&mut self, did: &Did, news: &Account, is_live: bool) {
        let asked = self.fetching_since(did);
        let has_status = news.status_time != Micros::default();
        // A fetch's word is not dated by the host's clock. It must not outrank what the host says next,
        // nor what the host has said since it was asked.
        let (is_fetched, backdated) = (
            has_status && !is_live && asked >= Some(news.status_time),
            news.status_time.minus(SKEW),
        );
        let is_overtaken = is_fetched && self.latest_pending(did) > asked;
        let news = &if is_overtaken { Account { status_time: backdated, ..*news } } else { *news };
        let account = self.account(did);
        let before = *account;
        let is_latest = account.hear(news, is_live && has_status);
        // From a file or an export. One from a clock that is ahead would outrank what is to come.
        if news.floor > before.floor
            && (news.floor_time.is_some() || !news.floor.is_ahead_of(Micros::now()))
        {
            (account.floor, account.floor_time) = (news.floor, news.floor_time);
        }
        if news.awaiting != Awaiting::Nothing && before == Account::default() {
            account.awaiting = news.awaiting;
        }
        // Our clock was ahead for a fetch, or the stream is behind. Only another fetch can tell.
        if is_live
            && news.status == Status::Deleted
            && account.floor_time > Some(news.erased_before.plus(DAY))
        {
            account.turn(Turn::DeletedInDoubt);
        }

        let account = *account;
        if account.erased_before > before.erased_before
            || is_latest && account.status == Status::Deleted
        {
            self.erase_deleted(did, &account);
        }
        if account.floor > before.floor && news.awaiting == Awaiting::Nothing {
            self.erase_below_floor(did, &account);
        }
        if is_latest && !is_live && self.has_committed_since_status(did) {
            self.account(did).status = Status::Active;
        }
        if is_latest && is_fetched {
            self.account(did).status_time = backdated.max(before.status_time.next());
        }
        if has_status && !is_latest && news.status != account.status {
            self.dropped.push(Cause::OlderStatus);
        }
        if has_status
            && news.status == Status::Active
            && (is_live || is_latest && before.status != Status::Active)
        {
            self.fetch_on_return(
                did,
                if is_live && is_latest { before.status } else { Status::Active },
                account.status_time,
            );
        }
        if is_live && has_status {
            if let Some(asked) = asked {
                // A fetch that is under way may have been answered just before.
                self.ask_for_refetch(did, asked.next());
            } else if news.status == Status::Deleted && !is_latest && account.held.is_wanted() {
                // Listed records have no revisions, so only another listing tells what this one took.
                self.ask_for_refetch(did, news.erased_before);
            }
        }
    }

    fn erase_deleted(&mut self, did: &Did, account: &Account) {
        self.erase_public(did, account.erased_before, |_, record| account.erases(record));
        let cutoff = match account.status {
            Status::Deleted => {
                let before = self.after_the_spared(did, account.erased_before);
                Cutoff::new(Rev::MAX, before).with_the_misdated()
            }
            _ => Cutoff::new(Rev::MAX, account.erased_before),
        };
        self.erase_unread(did, cutoff);
    }

    fn erase_below_floor(&mut self, did: &Did, account: &Account) {
        self.erase_public(did, account.floor.time(), |_, record| match account.floor_time {
            Some(_) => account.is_past(record),
            None => record.rev < account.floor,
        });
        let before = account.floor_time.unwrap_or_else(Micros::now);
        self.erase_unread(did, Cutoff::new(account.floor, before));
    }

    fn has_committed_since_status(&self, did: &Did) -> bool {
        let mut held =
            self.wholes.get(did).into_iter().flatten().filter_map(|&at| self.records.get_index(at));
        let account = self.accounts[did].new;
        held.any(|(key, edit)| {
            key.collection.is_public()
                && edit.new.as_ref().is_some_and(|record| account.is_outlived_by(record))
        })
    }

    pub fn begin_resync(&mut self, did: &Did, mut resync: Resync) {
        // Listed records have no revisions to show whether they are older than the replacements.
        if resync.repair == Repair::Stream && self.account(did).held.is_wanted() {
            resync.repair = Repair::Refetch;
        }
        let Resync { rev, time, repair } = resync;
        if repair == Repair::Doubt {
            if self.find_past(did, Resync { repair: Repair::Crawl, ..resync }).is_some() {
                self.ask_for_refetch(did, time);
            }
            return;
        }
        if repair == Repair::Fetching && self.unread.contains(did) {
            self.outdate_unread(did, time);
        }
        let past = self.find_past(did, resync);
        let latest = self.latest_pending(did);
        let begun = self.pending(did).get(&rev).filter(|begun| begun.repair == repair).copied();
        let account = self.account(did);
        account.floor_time =
            account.floor_time.map(|until| if is_misdated(until, resync) { time } else { until });
        if repair == Repair::Fetching {
            // What is served from now on was not deleted, whatever the stream's clock said.
            account.erased_before = account.erased_before.min(time);
        }
        if past.is_none() && latest.is_none() && !repair.is_fetch() {
            // The replacements come by themselves, and nothing has to be kept in force meanwhile.
            if repair != Repair::Crawl && account.floor_time <= Some(time) {
                (account.floor, account.floor_time) = (account.floor.max(rev.next()), Some(time));
                account.turn(Turn::Replaced);
            }
            return;
        }
        // A batch that was cut short may have stored the resync, and not yet marked the past.
        let is_marked = account.awaiting == Awaiting::Replacements
            && (repair == Repair::Crawl || account.floor_time >= Some(time));
        if is_marked
            && begun.is_some_and(|begun| {
                repair == Repair::Crawl || !repair.is_fetch() && begun.time >= time
            })
        {
            return;
        }
        // A fetch may be dated by our clock, so the past is ended by its own last date. On demand, what
        // is heard with an earlier date is fetched again, so nothing is lost.
        let (floor, last_seen) = past.unwrap_or((Rev::default(), Micros(1)));
        let is_listing = repair == Repair::Fetching && account.held.is_wanted();
        let floor_time = Some(if repair.is_fetch() && !is_listing { last_seen } else { time });
        (account.floor, account.floor_time) =
            (account.floor.max(floor), account.floor_time.max(floor_time));
        account.turn(Turn::Replacing);
        if repair == Repair::Refetch {
            // A fetch that is under way must not pass for the answer to this.
            resync.time = latest.map_or(time, |latest| time.max(latest.next()));
            account.held.doubt();
        }
        self.pending(did).insert(rev, resync);
    }

    /// Unread records cannot be dated anew. If an earlier fetch or a sweep has dated some later than
    /// this fetch, only a later one replaces them. Dates days ahead are otherwise known to be wrong.
    fn outdate_unread(&mut self, did: &Did, asked: Micros) {
        let fetched = self.account(did).floor_time.filter(|&date| date <= asked.plus(DAY));
        let swept = Sweep::cutoffs(&self.sweeps.new, did).iter().map(|cutoff| cutoff.before);
        if let Some(latest) = swept.chain(fetched).max().filter(|&latest| latest >= asked) {
            self.queue_fetch(did, latest.next());
        }
    }

    /// A revision and a time just above all the records that a resync makes the past, if there are any.
    fn find_past(&mut self, did: &Did, resync: Resync) -> Option<(Rev, Micros)> {
        let Resync { rev, time, repair } = resync;
        // Unread records may have any revision, but a crawl shows only that the earlier ones are past.
        let highest = if repair == Repair::Crawl { rev } else { Rev::MAX };
        let mut bounds = self.unread.contains(did).then_some((highest, time));
        for &at in &self.wholes[did] {
            let (key, edit) = self.records.get_index_mut(at).expect("records are never removed");
            let Some(record) = edit.new.as_mut().filter(|_| key.collection.is_public()) else {
                continue;
            };
            if is_misdated(record.seen, resync) {
                record.seen = Micros(time.0 - 1);
            }
            let is_past = match repair {
                Repair::Crawl if record.rev >= rev => {
                    record.rev > rev && record.seen < time.minus(CRAWL_DELAY)
                }
                _ => record.seen < time,
            };
            if is_past {
                let (rev, seen) = bounds.unwrap_or_default();
                bounds = Some((rev.max(record.rev.next()), seen.max(record.seen.next())));
            }
        }
        bounds
    }

    /// For a fetch, `rev` is that of the repository that came.
    pub fn finish_resync(&mut self, did: &Did, Resync { rev, time, repair }: Resync) {
        // Only a fetch makes an account known.
        let needs_fetch = self.account(did).held.is_wanted() && !repair.is_fetch();
        let is_answered =
            |pending: &Resync| pending.time <= time && !(needs_fetch && pending.repair.is_fetch());
        let pending = self.pending(did);
        let answered: Vec<_> = pending.extract_if(.., |_, pending| is_answered(pending)).collect();
        let is_last = pending.is_empty();
        let account = *self.account(did);
        if answered.is_empty() || account.awaiting == Awaiting::Nothing {
            // A repeat.
            return;
        }
        // A fetch that came to nothing may have marked this one's replacements as past.
        let is_marked_by_another = account.floor_time > Some(time)
            || !repair.is_fetch()
                && answered.iter().any(|(_, begun)| begun.repair == Repair::Fetching);
        let is_whole = is_last && !is_marked_by_another;
        self.erase_public(did, time, |key, record| {
            let may_be_absent = key.rkey.len() > LONGEST_ARCHIVED_RKEY && !repair.is_fetch();
            !may_be_absent
                && (is_whole && account.is_past(record)
                    || repair.is_fetch() && record.rev < rev && record.seen <= time)
        });
        if let Some(before) = account.floor_time.filter(|_| is_whole) {
            let is_announced = !repair.is_fetch();
            self.erase_unread(did, Cutoff { is_announced, ..Cutoff::new(account.floor, before) });
            // A date days ahead saves no record whose revision is from before the fetch.
            if repair.is_fetch() && rev < Rev::at(time) {
                self.erase_unread(did, Cutoff::new(Rev::at(time), before).with_the_misdated());
            }
        }
        if repair.is_fetch() {
            self.erase_unread(did, Cutoff::new(rev, time.next()).with_the_misdated());
        }
        if is_whole {
            let account = self.account(did);
            account.turn(Turn::Replaced);
            if account.has_unread_past() && !repair.is_fetch() {
                // Unread revisions may have been higher, and a replay must not bring them back.
                let plausible = Rev::at(time.min(Micros::now()).plus(SKEW));
                (account.floor, account.floor_time) = (plausible.max(rev.next()), Some(time));
            // Unless revisions fell, all that the repository has outdated is past from now on.
            } else if account.floor <= rev.next() || account.has_unread_past() {
                (account.floor, account.floor_time) = (rev.next(), Some(time));
            }
        } else if is_last {
            self.ask_for_refetch(did, time.next());
        }
    }

    /// A host's refusal changes no status: the account may have moved to another.
    pub fn await_return(&mut self, did: &Did, asked: Micros) {
        let pending = self.pending(did);
        pending.retain(|_, pending| pending.repair.is_fetch() && pending.time > asked);
        if pending.is_empty() {
            self.account(did).turn(Turn::Refused);
        }
    }

    /// A restored account's records are not sent again.
    pub fn fetch_on_return(&mut self, did: &Did, was: Status, time: Micros) {
        if was == Status::Deleted || self.account(did).awaiting == Awaiting::Return {
            self.ask_for_refetch(did, time);
        }
    }

    pub fn ask_for_refetch(&mut self, did: &Did, time: Micros) {
        self.account(did).held.doubt();
        self.queue_fetch(did, time);
    }

    pub fn queue_fetch(&mut self, did: &Did, time: Micros) {
        self.account(did).turn(Turn::Replacing);
        let resync = Resync { rev: Rev::default(), time, repair: Repair::Refetch };
        self.pending(did).insert(resync.rev, resync);
    }
}

/// Whether something that we hold as a resync begins cannot really be as late as its date says.
fn is_misdated(date: Micros, Resync { time, repair, .. }: Resync) -> bool {
    date >= time && (repair == Repair::Fetching || date > time.max(Micros::now()).plus(DAY))
}
