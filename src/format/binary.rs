//! Rows and changes in the embedded store and the log, as of format 4. Tags are never reused.

use super::{
    bytes::{Malformed, Reader, Result, put_bytes, put_number, put_option, put_signed},
    ids::{put_did, put_list, put_rkey, split_list},
    json, third,
};
use crate::graph::{
    About, Account, Body, Change, Collection, Did, Failure, Label, ListUri, Micros, MuteScope,
    Parts, Priority, Record, RecordKey, Replacement, Rev, Stamp, Status, Subject, Visit,
};

/// In these, a value's tag is its place.
const COLLECTIONS: [Collection; 6] = [
    Collection::Block,
    Collection::List,
    Collection::ListItem,
    Collection::ListBlock,
    Collection::Mute,
    Collection::DirectMute,
];
const STATUSES: [Status; 5] =
    [Status::Active, Status::Deactivated, Status::Suspended, Status::Takendown, Status::Deleted];
const PRIORITIES: [Option<Priority>; 3] =
    [None, Some(Priority::Background), Some(Priority::Awaited)];
const FAILURES: [Option<Failure>; 7] = [
    None,
    Some(Failure::Unreachable),
    Some(Failure::NotRegistered),
    Some(Failure::TooLarge),
    Some(Failure::Inactive),
    Some(Failure::NoRepository),
    Some(Failure::NobodyToAsk),
];

/// Begins an account of format 4. Earlier ones begin with their status.
const ACCOUNT: u8 = 0x84;
/// Comes before a record's body, with its epoch, unless that is zero.
const EPOCH: u8 = 0x80;

mod body {
    pub const DELETED: u8 = 0;
    pub const BLOCK: u8 = 1;
    pub const OTHER_LIST: u8 = 2;
    pub const MOD_LIST: u8 = 3;
    /// Of the author's own list, whose owner need not be repeated.
    pub const OWN_ITEM: u8 = 4;
    pub const STRAY_ITEM: u8 = 5;
    pub const LIST_BLOCK: u8 = 6;
    pub const MUTE: u8 = 7;
    pub const LIST_MUTE: u8 = 8;
    pub const NAMED_LIST: u8 = 9;
}

mod change {
    pub const RECORD: u8 = 0;
    pub const ACCOUNT: u8 = 1;
    /// Up to format 3.
    pub const RESYNC: u8 = 2;
    pub const NOTE: u8 = 3;
    pub const LABEL: u8 = 4;
}

pub fn put_tag<T: PartialEq>(out: &mut Vec<u8>, all: &[T], value: T) {
    out.push(all.iter().position(|known| *known == value).expect("every value has a tag") as u8);
}

/// What the keys of an author's records in one collection begin with.
pub fn put_collection(out: &mut Vec<u8>, author: &str, collection: Collection) {
    put_did(out, author);
    put_tag(out, &COLLECTIONS, collection);
}

/// A record's key, for where its author is known.
pub fn put_path(out: &mut Vec<u8>, key: &RecordKey) {
    put_tag(out, &COLLECTIONS, key.collection);
    put_rkey(out, &key.rkey);
}

pub fn put_record_key(out: &mut Vec<u8>, key: &RecordKey) {
    put_did(out, &key.author);
    put_path(out, key);
}

pub fn put_record(out: &mut Vec<u8>, author: &str, record: &Record) {
    out.extend_from_slice(&record.rev.0.to_be_bytes());
    put_signed(out, record.seen.0.wrapping_sub(record.rev.time().0));
    if record.epoch > 0 {
        out.push(EPOCH);
        put_number(out, record.epoch.into());
    }
    match &record.body {
        None => out.push(body::DELETED),
        Some(Body::Block { subject }) => {
            out.push(body::BLOCK);
            put_did(out, subject);
        }
        Some(Body::List { modlist: false, about: None }) => out.push(body::OTHER_LIST),
        Some(Body::List { modlist: true, about: None }) => out.push(body::MOD_LIST),
        Some(Body::List { modlist, about: Some(about) }) => {
            out.extend([body::NAMED_LIST, (*modlist).into()]);
            for text in [&about.name, &about.description, &about.purpose] {
                put_bytes(out, text.as_bytes());
            }
        }
        Some(Body::ListItem { list, subject }) => {
            match split_list(list) {
                (owner, rkey) if owner == author => {
                    out.push(body::OWN_ITEM);
                    put_rkey(out, rkey);
                }
                _ => {
                    out.push(body::STRAY_ITEM);
                    put_list(out, list);
                }
            }
            put_did(out, subject);
        }
        Some(Body::ListBlock { list }) => {
            out.push(body::LIST_BLOCK);
            put_list(out, list);
        }
        Some(Body::Mute { subject: Subject::Account(did), scope }) => {
            out.extend([body::MUTE, scope.bits()]);
            put_did(out, did);
        }
        Some(Body::Mute { subject: Subject::List(list), scope }) => {
            out.extend([body::LIST_MUTE, scope.bits()]);
            put_list(out, list);
        }
    }
}

pub fn put_account(out: &mut Vec<u8>, account: &Account) {
    out.push(ACCOUNT);
    put_tag(out, &STATUSES, account.status);
    put_signed(out, account.stamp.time.0);
    put_number(out, account.stamp.number);
    out.push(account.is_throttled.into());
    put_signed(out, account.deleted_at.0);
    put_number(out, account.epoch.into());
    put_number(out, account.rev.0);
    out.push(account.doubted.bits());
    put_tag(out, &PRIORITIES, account.queued);
    let (tag, number, time) = match account.replacement {
        None => (0, 0, 0),
        Some(Replacement::Fetch(ticket)) => (1, ticket, 0),
        Some(Replacement::Stream(rev, time)) => (2, rev.0, time.0),
        Some(Replacement::Archive(rev, time)) => (3, rev.0, time.0),
        Some(Replacement::File(rev)) => (4, rev.0, 0),
    };
    out.push(tag);
    put_number(out, number);
    put_signed(out, time);
    put_tag(out, &FAILURES, account.failure);
    out.push(account.attempts);
    put_signed(out, account.visit.time.0);
    put_number(out, account.visit.gaps);
    put_option(out, account.visit.server.as_deref().map(str::as_bytes), put_bytes);
    out.push(account.visit.is_uncarried.into());
    out.push(account.wanted.bits());
    out.push(account.is_wanted_privately.into());
    put_number(out, account.sponsor.into());
    put_signed(out, account.asked.0);
}

pub fn put_label(out: &mut Vec<u8>, label: &Label) {
    for text in [&*label.uri, &*label.src, &*label.val, &*label.cts] {
        put_bytes(out, text.as_bytes());
    }
    out.push(label.neg.into());
    put_option(out, label.ver, put_signed);
    put_option(out, label.cid.as_deref().map(str::as_bytes), put_bytes);
    put_option(out, label.exp.as_deref().map(str::as_bytes), put_bytes);
    put_option(out, label.sig.as_deref(), put_bytes);
}

/// Notes are few, and gain fields from time to time, so they are held as JSON.
pub fn put_change(out: &mut Vec<u8>, change: &Change) {
    match change {
        Change::Record { key, old, passed, new, time } => {
            let put = |out: &mut Vec<u8>, record| put_record(out, &key.author, record);
            out.push(change::RECORD);
            put_record_key(out, key);
            put_option(out, old.as_ref(), put);
            put_number(out, passed.len() as u64);
            passed.iter().for_each(|record| put(out, record));
            put_option(out, new.as_ref(), put);
            put_signed(out, time.0.wrapping_sub(new.as_ref().map_or(0, |new| new.seen.0)));
        }
        Change::Account { did, account } => {
            out.push(change::ACCOUNT);
            put_did(out, did);
            put_account(out, account);
        }
        Change::Note { name, note } => {
            out.push(change::NOTE);
            put_bytes(out, name.as_bytes());
            put_bytes(out, json::write(note).as_bytes());
        }
        Change::Label(label) => {
            out.push(change::LABEL);
            put_label(out, label);
        }
    }
}

impl Reader<'_> {
    #[inline]
    pub fn tagged<T: Copy>(&mut self, of: &str, all: &[T]) -> Result<T> {
        let tag = self.byte()?;
        all.get(usize::from(tag)).copied().ok_or_else(|| Malformed::tag(of, tag))
    }

    pub fn did(&mut self) -> Result<Did> {
        Ok(self.string(Self::did_into)?.parse()?)
    }

    fn list_uri(&mut self) -> Result<ListUri> {
        Ok(self.string(Self::list_into)?.parse()?)
    }

    pub fn record_key(&mut self) -> Result<RecordKey> {
        let author = self.did()?;
        self.path(author)
    }

    pub fn path(&mut self, author: Did) -> Result<RecordKey> {
        Ok(RecordKey {
            author,
            collection: self.tagged("a collection", &COLLECTIONS)?,
            rkey: self.string(Self::rkey_into)?.into(),
        })
    }

    pub fn record(&mut self, author: &Did) -> Result<Record> {
        let rev = Rev(self.wide()?);
        let seen = Micros(self.signed()?.wrapping_add(rev.time().0));
        let (mut tag, mut epoch) = (self.byte()?, 0);
        if tag == EPOCH {
            epoch = self.number()? as u32;
            tag = self.byte()?;
        }
        let body = match tag {
            body::DELETED => return Ok(Record { rev, seen, epoch, body: None }),
            body::BLOCK => Body::Block { subject: self.did()? },
            body::OTHER_LIST => Body::List { modlist: false, about: None },
            body::MOD_LIST => Body::List { modlist: true, about: None },
            body::NAMED_LIST => {
                let modlist = self.byte()? != 0;
                let (name, description, purpose) =
                    (self.text()?.into(), self.text()?.into(), self.text()?.into());
                Body::List { modlist, about: Some(About { name, description, purpose }.into()) }
            }
            body::OWN_ITEM => {
                let list = ListUri::new(author, &self.string(Self::rkey_into)?);
                Body::ListItem { list, subject: self.did()? }
            }
            body::STRAY_ITEM => Body::ListItem { list: self.list_uri()?, subject: self.did()? },
            body::LIST_BLOCK => Body::ListBlock { list: self.list_uri()? },
            body::MUTE => Body::Mute {
                scope: MuteScope::from_bits(self.byte()?),
                subject: Subject::Account(self.did()?),
            },
            body::LIST_MUTE => Body::Mute {
                scope: MuteScope::from_bits(self.byte()?),
                subject: Subject::List(self.list_uri()?),
            },
            tag => return Err(Malformed::tag("a record", tag)),
        };
        Ok(Record { rev, seen, epoch, body: Some(body) })
    }

    pub fn account(&mut self) -> Result<Account> {
        if self.0.first() != Some(&ACCOUNT) {
            return self.earlier_account().map(Into::into);
        }
        self.byte()?;
        Ok(Account {
            status: self.tagged("a status", &STATUSES)?,
            stamp: Stamp { time: Micros(self.signed()?), number: self.number()? },
            is_throttled: self.byte()? != 0,
            deleted_at: Micros(self.signed()?),
            epoch: self.number()? as u32,
            rev: Rev(self.number()?),
            doubted: Parts::from_bits_truncate(self.byte()?),
            queued: self.tagged("a priority", &PRIORITIES)?,
            replacement: match (self.byte()?, self.number()?, self.signed()?) {
                (0, ..) => None,
                (1, ticket, _) => Some(Replacement::Fetch(ticket)),
                (2, rev, time) => Some(Replacement::Stream(Rev(rev), Micros(time))),
                (3, rev, time) => Some(Replacement::Archive(Rev(rev), Micros(time))),
                (4, rev, _) => Some(Replacement::File(Rev(rev))),
                (tag, ..) => return Err(Malformed::tag("a replacement", tag)),
            },
            failure: self.tagged("a failure", &FAILURES)?,
            attempts: self.byte()?,
            visit: Visit {
                time: Micros(self.signed()?),
                gaps: self.number()?,
                server: self.option(Self::text)?.map(Into::into),
                is_uncarried: self.byte()? != 0,
            },
            wanted: Parts::from_bits_truncate(self.byte()?),
            is_wanted_privately: self.byte()? != 0,
            sponsor: self.number()? as u32,
            asked: Micros(self.signed()?),
        })
    }

    /// Of format 2 or 3.
    fn earlier_account(&mut self) -> Result<third::Account> {
        /// Added to the tag of what an account awaits, if a holding follows.
        const HELD: u8 = 0x80;
        let status = json::Spelt::spell(self.tagged("a status", &STATUSES)?);
        let (status_time, erased_before) = (Micros(self.signed()?), Micros(self.signed()?));
        let (floor, status_seq) = (Rev(self.number()?), self.number()?);
        let floor_time = self.option(Self::signed)?.map(Micros);
        let tag = self.byte()?;
        let awaiting =
            Reader(&[tag & !HELD]).tagged("an account", &["", "replacements", "return"])?.into();
        let held =
            if tag & HELD == 0 { Default::default() } else { third::Holding::read(self.bytes()?)? };
        Ok(third::Account {
            status,
            status_time,
            status_seq,
            erased_before,
            floor,
            floor_time,
            awaiting,
            held,
        })
    }

    pub fn label(&mut self) -> Result<Label> {
        Ok(Label {
            uri: self.text()?.into(),
            src: self.text()?.parse()?,
            val: self.text()?.into(),
            cts: self.text()?.into(),
            neg: self.byte()? != 0,
            ver: self.option(Self::signed)?,
            cid: self.option(Self::text)?.map(Into::into),
            exp: self.option(Self::text)?.map(Into::into),
            sig: self.option(Self::bytes)?.map(Into::into),
        })
    }

    /// `None` for a resync, which no longer has a row. Its account's row says as much.
    pub fn change(&mut self) -> Result<Option<Change>> {
        Ok(Some(match self.byte()? {
            change::RECORD => {
                let key = self.record_key()?;
                let record = |input: &mut Self| input.record(&key.author);
                let (old, passed, new) =
                    (self.option(record)?, self.list(record)?, self.option(record)?);
                let time = self.signed()?.wrapping_add(new.as_ref().map_or(0, |new| new.seen.0));
                Change::Record { key, old, passed, new, time: Micros(time) }
            }
            change::ACCOUNT => Change::Account { did: self.did()?, account: self.account()? },
            change::RESYNC => {
                let _ = (self.byte()?, self.did()?, self.bytes()?);
                return Ok(None);
            }
            change::NOTE => {
                Change::Note { name: self.text()?.into(), note: json::read(self.bytes()?)? }
            }
            change::LABEL => Change::Label(Box::new(self.label()?)),
            tag => return Err(Malformed::tag("a change", tag)),
        }))
    }
}
