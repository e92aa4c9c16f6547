//! Writes log entries' rows. Every cell takes its entry's timestamp, so a late or repeated write
//! can never displace a later entry's.

use futures_util::{StreamExt, TryStreamExt, stream};
use scylla::{serialize::row::SerializeRow, statement::prepared::PreparedStatement};

use super::{
    ONLY, Scylla,
    labels::{list_pages, page_of},
    rows::{about_column, body_columns, bucket},
    statements::Statements,
};
use crate::{
    chaos::crash_point,
    format::{binary::put_account, json},
    graph::{Change, Edge, EdgeKind, Link},
    store::{Entry, Result},
};

pub const WRITES_IN_FLIGHT: usize = 256;

pub type Write<'a> = (&'a PreparedStatement, Box<dyn SerializeRow + Send + Sync + 'a>);

/// Writes that may go in any order. Only their values are held: a query in flight takes kilobytes.
struct Phase<'a> {
    cql: &'a Statements,
    writes: Vec<Write<'a>>,
}

impl<'a> Phase<'a> {
    fn add(
        &mut self,
        statement: &'a PreparedStatement,
        values: impl SerializeRow + Send + Sync + 'a,
    ) {
        self.writes.push((statement, Box::new(values)));
    }

    async fn run(&self, store: &Scylla) -> Result<()> {
        stream::iter(0..self.writes.len())
            .map(|at| store.write(self.writes[at].0, &*self.writes[at].1))
            .buffer_unordered(WRITES_IN_FLIGHT)
            .try_collect()
            .await
    }
}

/// Several entries share their phases, so that redoing many small ones takes few round trips.
pub async fn apply(store: &Scylla, entries: &[Entry]) -> Result<()> {
    let Some(last) = entries.last() else { return Ok(()) };
    let mut phases = [(); 3].map(|()| Phase { cql: &store.statements, writes: Vec::new() });
    entries.iter().for_each(|entry| plan(&entry.changes, entry.written.0, &mut phases));
    for phase in &phases {
        phase.run(store).await?;
        crash_point("mid-apply");
    }
    // Afterwards, so that a page which is listed is never empty.
    for entry in entries {
        list_pages(store, &entry.changes, entry.written.0).await?;
    }
    let (mark, at) = (last.mark, last.written.0);
    store
        .write(&store.statements.set_head, (at, mark.position as i64, mark.id as i64, at, ONLY))
        .await
}

/// Every write that the changes need, for a caller to whom their order is nothing.
pub fn writes<'a>(store: &'a Scylla, changes: &'a [Change], at: i64) -> Vec<Write<'a>> {
    let mut phases = [(); 3].map(|()| Phase { cql: &store.statements, writes: Vec::new() });
    plan(changes, at, &mut phases);
    phases.into_iter().flat_map(|phase| phase.writes).collect()
}

fn plan<'a>(changes: &'a [Change], at: i64, [adds, deletes, bookkeeping]: &mut [Phase<'a>; 3]) {
    let cql = adds.cql;
    for change in changes {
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
                let values = (
                    author,
                    part,
                    collection,
                    rkey,
                    rev,
                    seen,
                    deleted,
                    subject,
                    list,
                    flags,
                    about_column(key, record),
                    record.epoch as i32,
                    at,
                );
                if deleted { &mut *deletes } else { &mut *adds }.add(&cql.put_record, values);
            }
            Change::Account { did, account } if *account == Default::default() => {
                bookkeeping.add(&cql.drop_account, (at, &**did));
            }
            Change::Account { did, account } => {
                let mut state = Vec::new();
                put_account(&mut state, account);
                let values = (&**did, account.status.name(), account.stamp.time.0, state, at);
                bookkeeping.add(&cql.put_account, values);
            }
            Change::Label(label) => {
                let ((uri, src, val), page) = (label.key(), page_of(&label.uri));
                adds.add(&cql.put_label, (page, uri, src, val, json::write(&**label), at));
            }
            Change::Note { name, note } => {
                bookkeeping.add(&cql.put_note, (ONLY, name, json::write(note), at))
            }
        }
    }
    for (added, removed) in changes.iter().map(Change::links) {
        if let Some(link) = added {
            put_link(adds, link, at);
        }
        if let Some(link) = removed {
            drop_link(deletes, link, at);
        }
    }
}

fn put_link(phase: &mut Phase, Link { edge, rkey, scope }: Link, at: i64) {
    let (cql, Edge { kind, source, target }) = (phase.cql, edge);
    let reversed = || (target.clone(), bucket(&source), source.clone(), rkey.clone(), at);
    match kind {
        EdgeKind::Block => phase.add(&cql.put_blocker, reversed()),
        EdgeKind::ListBlock => phase.add(&cql.put_subscriber, reversed()),
        EdgeKind::Member => {
            phase.add(&cql.put_membership, (target.clone(), source.clone(), rkey.clone(), at))
        }
        _ => {}
    }
    match kind.ends_at_list() {
        true => phase.add(&cql.put_list_link, (source, kind.name(), target, rkey, at)),
        false => phase.add(
            &cql.put_edge,
            (kind.name(), source, bucket(&target), target, rkey, scope.bits() as i8, at),
        ),
    }
}

fn drop_link(phase: &mut Phase, Link { edge, rkey, .. }: Link, at: i64) {
    let (cql, Edge { kind, source, target }) = (phase.cql, edge);
    let reversed = || (at, target.clone(), bucket(&source), source.clone(), rkey.clone());
    match kind {
        EdgeKind::Block => phase.add(&cql.drop_blocker, reversed()),
        EdgeKind::ListBlock => phase.add(&cql.drop_subscriber, reversed()),
        EdgeKind::Member => {
            phase.add(&cql.drop_membership, (at, target.clone(), source.clone(), rkey.clone()))
        }
        _ => {}
    }
    match kind.ends_at_list() {
        true => phase.add(&cql.drop_list_link, (at, source, kind.name(), target, rkey)),
        false => {
            phase.add(&cql.drop_edge, (at, kind.name(), source, bucket(&target), target, rkey))
        }
    }
}
