//! Writes log entries' rows. Every cell takes its entry's timestamp, so a late or repeated write
//! can never displace a later entry's.

use futures_util::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream};
use scylla::{serialize::row::SerializeRow, statement::prepared::PreparedStatement};

use super::{
    Scylla,
    labels::page_of,
    rows::{body_columns, bucket, to_json},
};
use crate::{
    chaos::crash_point,
    graph::{Change, Edge, EdgeKind, Link},
    store::{Entry, Result},
};

const WRITES_IN_FLIGHT: usize = 256;

/// Writes that may go in any order. None starts until the phase is run.
struct Phase<'a> {
    store: &'a Scylla,
    writes: Vec<BoxFuture<'a, Result<()>>>,
}

impl<'a> Phase<'a> {
    fn add(
        &mut self,
        statement: &'a PreparedStatement,
        values: impl SerializeRow + Send + Sync + 'a,
    ) {
        self.writes.push(self.store.write(statement, values).boxed());
    }

    async fn run(self) -> Result<()> {
        stream::iter(self.writes).buffer_unordered(WRITES_IN_FLIGHT).try_collect().await
    }
}

/// Several entries share their phases, so that redoing many small ones takes few round trips.
pub async fn apply(store: &Scylla, entries: &[Entry]) -> Result<()> {
    let Some(last) = entries.last() else { return Ok(()) };
    let mut phases = [(); 3].map(|()| Phase { store, writes: Vec::new() });
    entries.iter().for_each(|entry| plan(entry, &mut phases));
    for phase in phases {
        phase.run().await?;
        crash_point("mid-apply");
    }
    let (mark, at) = (last.mark, last.written.0);
    store.write(&store.statements.set_head, (at, mark.position as i64, mark.id as i64, at)).await
}

fn plan<'a>(entry: &'a Entry, [adds, deletes, bookkeeping]: &mut [Phase<'a>; 3]) {
    let (cql, at) = (&adds.store.statements, entry.written.0);
    for change in &entry.changes {
        match change {
            Change::Record { key, new, .. } => {
                let (author, part, collection, rkey) =
                    (&*key.author, bucket(&key.rkey), key.collection.name(), &*key.rkey);
                let Some(record) = new else {
                    deletes.add(&cql.drop_record, (at, author, part, collection, rkey));
                    continue;
                };
                let (rev, seen, deleted) =
                    (record.rev.to_string(), record.seen.0, record.body.is_none());
                let (subject, list, flags) = body_columns(record.body.clone());
                let values =
                    (author, part, collection, rkey, rev, seen, deleted, subject, list, flags, at);
                if deleted { &mut *deletes } else { &mut *adds }.add(&cql.put_record, values);
            }
            Change::Account { did, account } => {
                let (status, floor) = (account.status.name(), account.floor.to_string());
                let values =
                    (&**did, status, account.status_time.0, account.erased_before.0, floor, at);
                bookkeeping.add(&cql.put_account, values);
            }
            Change::Resync { did, resync, pending: true } => {
                bookkeeping
                    .add(&cql.put_resync, (&**did, resync.rev.to_string(), to_json(resync), at));
            }
            Change::Resync { did, resync, pending: false } => {
                bookkeeping.add(&cql.drop_resync, (at, &**did, resync.rev.to_string()));
            }
            Change::Label(label) => {
                let ((uri, src, val), page) = (label.key(), page_of(&label.uri));
                adds.add(&cql.put_label, (page, uri, src, val, to_json(label), at));
                // Afterwards, so that a page which is listed is never empty.
                bookkeeping.add(&cql.put_label_page, (page, at));
            }
            Change::Note { name, note } => {
                bookkeeping.add(&cql.put_note, (name, to_json(note), at))
            }
        }
    }
    for (added, removed) in entry.changes.iter().map(Change::links) {
        if let Some(link) = added {
            put_link(adds, link, at);
        }
        if let Some(link) = removed {
            drop_link(deletes, link, at);
        }
    }
}

fn put_link(phase: &mut Phase, Link { edge, rkey, scope }: Link, at: i64) {
    let (cql, Edge { kind, source, target }) = (&phase.store.statements, edge);
    if kind.ends_at_list() {
        return phase.add(&cql.put_list_link, (source, kind.name(), target, rkey, at));
    }
    if kind == EdgeKind::Block {
        phase.add(
            &cql.put_blocker,
            (target.clone(), bucket(&source), source.clone(), rkey.clone(), at),
        );
    }
    phase.add(
        &cql.put_edge,
        (kind.name(), source, bucket(&target), target, rkey, scope.bits() as i8, at),
    );
}

fn drop_link(phase: &mut Phase, Link { edge, rkey, .. }: Link, at: i64) {
    let (cql, Edge { kind, source, target }) = (&phase.store.statements, edge);
    if kind.ends_at_list() {
        return phase.add(&cql.drop_list_link, (at, source, kind.name(), target, rkey));
    }
    if kind == EdgeKind::Block {
        phase.add(
            &cql.drop_blocker,
            (at, target.clone(), bucket(&source), source.clone(), rkey.clone()),
        );
    }
    phase.add(&cql.drop_edge, (at, kind.name(), source, bucket(&target), target, rkey));
}
