//! Copies a store of format 1 (release 0.1.0, on fjall) into the present format.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use fjall::{Database, Keyspace, KeyspaceCreateOptions};

use super::{
    engine::Engine,
    failure::{damaged, failed},
    trees::check_file_list,
};
use crate::{
    chaos::crash_point,
    format::{
        bytes::{Malformed, Reader},
        first,
    },
    graph::{Account, Change, Collection, Did, Micros, RecordKey},
    store::{Head, Result, StoreError},
};

const BATCH_ROWS: usize = 20_000;
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
/// The tables of links are not among them: they follow from the records.
const TABLES: [&str; 4] = ["accounts", "labels", "notes", "records"];

fn files_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path()).collect()
}

/// False for no store at all, and for one whose first start was killed before it had a table.
pub fn is_needed(store: &Path) -> bool {
    files_in(&store.join("keyspaces")).len() > 1
}

/// What fjall would pass over, or tidy away, when it opens the store.
fn check(store: &Path) -> Result<()> {
    if !store.join("version").exists() {
        return Err(damaged("its version file is missing"));
    }
    if !files_in(store).iter().any(|file| file.extension().is_some_and(|kind| kind == "jnl")) {
        return Err(damaged("its journal is missing"));
    }
    let keyspaces = files_in(&store.join("keyspaces"));
    // One with no rows on disk may be half made. If it matters, it is missed by name below.
    let mut with_rows = keyspaces.iter().filter(|tree| !files_in(&tree.join("tables")).is_empty());
    with_rows.try_for_each(|tree| check_file_list(tree))
}

fn unreadable(error: fjall::Error) -> StoreError {
    damaged(format_args!("{error}"))
}

pub fn copy(store: &Path, to: &Path) -> Result<()> {
    check(store)?;
    // Opened through links, since fjall must take a lock of its own, and may rewrite what it finds.
    let scratch = to.join("format-1");
    mirror(store, &scratch).map_err(failed)?;
    let old = Database::builder(&scratch).worker_threads(1).open().map_err(unreadable)?;
    let table = |name: &str| match old.list_keyspace_names().iter().any(|known| **known == *name) {
        true => old.keyspace(name, KeyspaceCreateOptions::default).map_err(unreadable),
        false => Err(damaged(format_args!("its table {name} is missing"))),
    };
    let meta = table("meta")?;
    let read = |name: &str| {
        meta.get(name).map_err(unreadable)?.ok_or_else(|| damaged(format_args!("it has no {name}")))
    };
    let (mark, written, start) = first::read(&read("head")?)?;
    let head = Head { mark, written, start };
    let new = Engine::create(to, first::read(&read("identity")?)?)?;
    if head.mark.position > 0 {
        let tables = TABLES.map(table).into_iter().collect::<Result<Vec<_>>>()?;
        copy_rows(&tables, &new)?;
        doubt_resyncing(&table("resyncs")?, &table("accounts")?, &new)?;
        for row in table("log")?.iter() {
            let (position, entry) = row.into_inner().map_err(unreadable)?;
            new.adopt_entry(Reader(&position).wide()?, &entry)?;
        }
    }
    drop((meta, old));
    fs::remove_dir_all(scratch).map_err(failed)?;
    new.finish(head)?;
    tracing::info!("the data directory is upgraded");
    Ok(())
}

/// Tables never change once written, so they can be shared. Everything else is copied.
fn mirror(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir_all(to)?;
    for file in fs::read_dir(from)? {
        let (file, is_table) = (file?, from.ends_with("tables"));
        let target = to.join(file.file_name());
        if file.file_type()?.is_dir() {
            mirror(&file.path(), &target)?;
        } else if !is_table || fs::hard_link(file.path(), &target).is_err() {
            fs::copy(file.path(), target)?;
        }
    }
    Ok(())
}

fn copy_rows(tables: &[Keyspace], new: &Engine) -> Result<()> {
    let all: usize = tables.iter().map(Keyspace::approximate_len).sum();
    tracing::info!("upgrading the data directory from format 1: about {all} rows");
    let (mut done, mut reported, mut batch) = (0, Instant::now(), Vec::new());
    for (table, name) in tables.iter().zip(TABLES) {
        for row in table.iter() {
            let (key, value) = row.into_inner().map_err(unreadable)?;
            batch.push(to_change(name, &key, &value)?);
            done += 1;
            if batch.len() == BATCH_ROWS {
                new.adopt_rows(&std::mem::take(&mut batch))?;
                if reported.elapsed() >= REPORT_INTERVAL {
                    tracing::info!("upgrading the data directory: {done} of about {all} rows");
                    reported = Instant::now();
                }
            }
        }
        crash_point("mid-setup");
    }
    new.adopt_rows(&batch)
}

/// Format 1 marked nothing in the account of a resync.
fn doubt_resyncing(resyncs: &Keyspace, accounts: &Keyspace, new: &Engine) -> Result<()> {
    let mut doubted = std::collections::BTreeMap::new();
    for row in resyncs.iter() {
        let key = row.key().map_err(unreadable)?;
        let did = Reader(&key).word()?;
        let mut account = match accounts.get(&key[..=did.len()]).map_err(unreadable)? {
            Some(value) => first::read::<first::Account>(&value)?.into(),
            None => Account::default(),
        };
        account.doubt_unasked();
        doubted.insert(did.parse::<Did>()?, account);
    }
    let changes = doubted.into_iter().map(|(did, account)| Change::Account { did, account });
    new.adopt_rows(&Vec::from_iter(changes))
}

fn to_change(table: &str, key: &[u8], value: &[u8]) -> std::result::Result<Change, Malformed> {
    let words = &mut Reader(key);
    Ok(match table {
        "accounts" => Change::Account {
            did: words.word()?.parse()?,
            account: first::read::<first::Account>(value)?.into(),
        },
        "labels" => Change::Label(first::read_unchanged(value)?),
        "notes" => Change::Note {
            name: String::from_utf8_lossy(key).into(),
            note: first::read::<first::Note>(value)?.into(),
        },
        _ => {
            let key = RecordKey {
                author: words.word()?.parse()?,
                collection: Collection::from_name(words.word()?)
                    .ok_or_else(|| Malformed::because("an unknown collection"))?,
                rkey: words.word()?.into(),
            };
            let new = Some(first::read::<first::Record>(value)?.into());
            Change::Record { key, old: None, passed: Vec::new(), new, time: Micros::default() }
        }
    })
}
