//! Rows and changes in the embedded store and the log, as of format 3. Tags are never reused.

use super::{
    bytes::{Malformed, Reader, Result, put_bytes, put_number, put_option, put_signed},
    ids::{put_did, put_list, put_rkey, split_list},
    json,
};
use crate::graph::{
    About, Account, Awaiting, Body, Change, Collection, Did, Label, ListUri, Micros, MuteScope,
    Record, RecordKey, Rev, Status, Subject,
};

/// In these three, a value's tag is its place.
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
const AWAITED: [Awaiting; 3] = [Awaiting::Nothing, Awaiting::Replacements, Awaiting::Return];

/// Added to the tag of what an account awaits, if a holding follows. Format 2 had none.
const HELD: u8 = 0x80;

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
    put_tag(out, &STATUSES, account.status);
    put_signed(out, account.status_time.0);
    put_signed(out, account.erased_before.0);
    put_number(out, account.floor.0);
    put_number(out, account.status_seq);
    put_option(out, account.floor_time.map(|time| time.0), put_signed);
    put_tag(out, &AWAITED, account.awaiting);
    if account.held.is_wanted() {
        *out.last_mut().expect("a tag was put") |= HELD;
        put_bytes(out, json::write(&account.held).as_bytes());
    }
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

/// Resyncs and notes are few, and gain fields from time to time, so they are held as JSON.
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
        Change::Resync { did, resync, pending } => {
            out.extend([change::RESYNC, (*pending).into()]);
            put_did(out, did);
            put_bytes(out, json::write(resync).as_bytes());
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
        let body = match self.byte()? {
            body::DELETED => return Ok(Record { rev, seen, body: None }),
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
        Ok(Record { rev, seen, body: Some(body) })
    }

    pub fn account(&mut self) -> Result<Account> {
        let mut account = Account {
            status: self.tagged("a status", &STATUSES)?,
            status_time: Micros(self.signed()?),
            erased_before: Micros(self.signed()?),
            floor: Rev(self.number()?),
            status_seq: self.number()?,
            floor_time: self.option(Self::signed)?.map(Micros),
            ..Account::default()
        };
        let tag = self.byte()?;
        account.awaiting = Reader(&[tag & !HELD]).tagged("an account", &AWAITED)?;
        if tag & HELD != 0 {
            account.held = json::read(self.bytes()?)?;
        }
        Ok(super::first::upgrade_account(account))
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

    pub fn change(&mut self) -> Result<Change> {
        Ok(match self.byte()? {
            change::RECORD => {
                let key = self.record_key()?;
                let record = |input: &mut Self| input.record(&key.author);
                let (old, passed, new) =
                    (self.option(record)?, self.list(record)?, self.option(record)?);
                let time = self.signed()?.wrapping_add(new.as_ref().map_or(0, |new| new.seen.0));
                Change::Record { key, old, passed, new, time: Micros(time) }
            }
            change::ACCOUNT => Change::Account { did: self.did()?, account: self.account()? },
            change::RESYNC => Change::Resync {
                pending: self.byte()? != 0,
                did: self.did()?,
                resync: json::read(self.bytes()?)?,
            },
            change::NOTE => {
                Change::Note { name: self.text()?.into(), note: json::read(self.bytes()?)? }
            }
            change::LABEL => Change::Label(Box::new(self.label()?)),
            tag => return Err(Malformed::tag("a change", tag)),
        })
    }
}
