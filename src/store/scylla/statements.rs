//! Every statement that the service runs, prepared once.

use std::time::Duration;

use scylla::statement::{Consistency, prepared::PreparedStatement};

use super::{connect::Cluster, unavailable};
use crate::store::Result;

const PAGE_ROWS: i32 = 5000;
/// Scans and writes hold up no lookup, so they may take longer than one.
const PATIENT_TIMEOUT: Duration = Duration::from_secs(10);

/// Without these ScyllaDB would let a scan evict what lookups use, and cut it off at its own timeout.
const SCAN_OPTIONS: &str = " BYPASS CACHE USING TIMEOUT 10s";

macro_rules! statements {
    ($($pace:ident { $($name:ident: $text:expr,)* })*) => {
        pub struct Statements {
            $($(pub $name: PreparedStatement,)*)*
        }

        impl Statements {
            pub async fn prepare(cluster: &Cluster) -> Result<Self> {
                let mut all = Self { $($($name: $pace(cluster, $text).await?,)*)* };
                all.settled_entry.set_consistency(Consistency::LocalSerial);
                all.node.set_consistency(Consistency::One);
                // Rival attempts at one round of consensus would only undo each other.
                for alone in [&mut all.append, &mut all.settled_entry, &mut all.take_lease, &mut all.swap_lease, &mut all.release_lease, &mut all.node] {
                    alone.set_execution_profile_handle(Some(cluster.unhurried.clone()));
                }
                Ok(all)
            }
        }
    };
}

statements! {
    quick {
        identity: "SELECT store_id, hash_seed FROM identity WHERE singleton = ?",
        head: "SELECT position, id, written, start FROM log_head WHERE singleton = ?",
        entries: "SELECT position, entry FROM log WHERE page = ? AND position >= ? LIMIT ?",
        lease: "SELECT holder, address, sources, offer FROM lease WHERE singleton = ?",
        take_lease: "INSERT INTO lease (singleton, holder, address, sources, offer) VALUES (?, ?, ?, ?, ?) IF NOT EXISTS USING TTL ?",
        swap_lease: "UPDATE lease USING TTL ? SET holder = ?, address = ?, sources = ?, offer = ? WHERE singleton = ? IF holder = ?",
        release_lease: "DELETE FROM lease WHERE singleton = ? IF holder = ?",
        node: "SELECT gossip_generation, toUnixTimestamp(now()) FROM system.local WHERE key = 'local'",
        soundness: "SELECT soundness FROM recovery WHERE singleton = ?",
        records: "SELECT author, collection, rkey, rev, seen, deleted, subject, list, flags, about, epoch FROM records \
            WHERE author = ? AND bucket = ? AND collection = ? AND rkey IN ?",
        account: "SELECT did, status, status_time, erased_before, floor, status_seq, floor_time, awaiting, held, state FROM accounts WHERE did = ?",
        links: "SELECT kind, source, target, rkey, scope FROM edges \
            WHERE kind = ? AND source = ? AND bucket = ? AND target = ? LIMIT ?",
        list_links: "SELECT kind, source, target, rkey FROM list_links \
            WHERE source = ? AND kind = ? AND target = ? LIMIT ?",
        subscriptions: "SELECT kind, source, target, rkey FROM list_links \
            WHERE source = ? AND kind IN ('listblock', 'listmute') LIMIT ?",
        targets: "SELECT kind, source, target, rkey, scope FROM edges \
            WHERE kind = ? AND source = ? AND bucket = ? AND target > ? LIMIT ?",
        lists_of: "SELECT kind, source, target, rkey FROM list_links \
            WHERE source = ? AND kind = ? AND target > ? LIMIT ?",
        blockers: "SELECT source, target, rkey FROM blockers \
            WHERE target = ? AND bucket = ? AND source > ? LIMIT ?",
        subscribers: "SELECT source, target, rkey FROM subscribers \
            WHERE target = ? AND bucket = ? AND source > ? LIMIT ?",
        memberships: "SELECT source, target, rkey FROM memberships WHERE target = ? AND source > ? LIMIT ?",
        owned_lists: "SELECT author, collection, rkey, rev, seen, deleted, subject, list, flags, about, epoch FROM records \
            WHERE author = ? AND bucket = ? AND collection = 'list' AND rkey > ? LIMIT ?",
        labels_on: "SELECT label FROM labels WHERE page = ? AND uri = ?",
        labels_after: "SELECT label FROM labels WHERE page = ? AND (uri, src, val) > (?, ?, ?) AND (uri) < (?) LIMIT ?",
        label_pages: "SELECT page FROM label_pages WHERE singleton = ? AND page >= ? AND page < ? LIMIT ?",
        notes: "SELECT name, note FROM notes WHERE singleton = ?",
    }
    patient {
        append: "INSERT INTO log (page, position, entry) VALUES (?, ?, ?) IF NOT EXISTS",
        settled_entry: "SELECT entry FROM log WHERE page = ? AND position = ?",
        set_head: "UPDATE log_head USING TIMESTAMP ? SET position = ?, id = ?, written = ? WHERE singleton = ?",
        set_log_start: "UPDATE log_head USING TIMESTAMP ? SET start = ? WHERE singleton = ?",
        set_recovery_record: "UPDATE recovery USING TIMESTAMP ? SET soundness = ? WHERE singleton = ?",
        drop_log_page: "DELETE FROM log WHERE page = ?",
        put_record: "INSERT INTO records (author, bucket, collection, rkey, rev, seen, deleted, subject, list, flags, about, epoch) \
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) USING TIMESTAMP ?",
        drop_record: "DELETE FROM records USING TIMESTAMP ? \
            WHERE author = ? AND bucket = ? AND collection = ? AND rkey = ?",
        put_edge: "INSERT INTO edges (kind, source, bucket, target, rkey, scope) \
            VALUES (?, ?, ?, ?, ?, ?) USING TIMESTAMP ?",
        drop_edge: "DELETE FROM edges USING TIMESTAMP ? \
            WHERE kind = ? AND source = ? AND bucket = ? AND target = ? AND rkey = ?",
        put_blocker: "INSERT INTO blockers (target, bucket, source, rkey) VALUES (?, ?, ?, ?) USING TIMESTAMP ?",
        drop_blocker: "DELETE FROM blockers USING TIMESTAMP ? \
            WHERE target = ? AND bucket = ? AND source = ? AND rkey = ?",
        put_subscriber: "INSERT INTO subscribers (target, bucket, source, rkey) VALUES (?, ?, ?, ?) USING TIMESTAMP ?",
        drop_subscriber: "DELETE FROM subscribers USING TIMESTAMP ? \
            WHERE target = ? AND bucket = ? AND source = ? AND rkey = ?",
        put_membership: "INSERT INTO memberships (target, source, rkey) VALUES (?, ?, ?) USING TIMESTAMP ?",
        drop_membership: "DELETE FROM memberships USING TIMESTAMP ? WHERE target = ? AND source = ? AND rkey = ?",
        put_list_link: "INSERT INTO list_links (source, kind, target, rkey) VALUES (?, ?, ?, ?) USING TIMESTAMP ?",
        drop_list_link: "DELETE FROM list_links USING TIMESTAMP ? \
            WHERE source = ? AND kind = ? AND target = ? AND rkey = ?",
        put_account: "INSERT INTO accounts (did, status, status_time, state) VALUES (?, ?, ?, ?) USING TIMESTAMP ?",
        drop_account: "DELETE FROM accounts USING TIMESTAMP ? WHERE did = ?",
        put_label: "INSERT INTO labels (page, uri, src, val, label) VALUES (?, ?, ?, ?, ?) USING TIMESTAMP ?",
        put_label_page: "INSERT INTO label_pages (singleton, page) VALUES (?, ?) USING TIMESTAMP ?",
        put_note: "INSERT INTO notes (singleton, name, note) VALUES (?, ?, ?) USING TIMESTAMP ?",
        put_chunk: "INSERT INTO generations (id, chunk, bytes) VALUES (?, ?, ?) USING TTL 86400",
        chunk: "SELECT bytes FROM generations WHERE id = ? AND chunk = ?",
        drop_chunk: "DELETE FROM generations WHERE id = ? AND chunk = ?",
        records_by: "SELECT author, collection, rkey, rev, seen, deleted, subject, list, flags, about, epoch FROM records \
            WHERE author = ? AND bucket IN ? AND collection IN ? LIMIT ?",
    }
    scan {
        scan_author: "SELECT author, collection, rkey, rev, seen, deleted, subject, list, flags, about, epoch FROM records \
            WHERE author = ? AND bucket = ?",
        scan_records: "SELECT author, collection, rkey, rev, seen, deleted, subject, list, flags, about, epoch FROM records \
            WHERE token(author, bucket) >= ? AND token(author, bucket) <= ?",
        scan_edges: "SELECT kind, source, target, rkey, scope FROM edges \
            WHERE token(kind, source, bucket) >= ? AND token(kind, source, bucket) <= ?",
        scan_edge_keys: "SELECT kind, source, target FROM edges \
            WHERE token(kind, source, bucket) >= ? AND token(kind, source, bucket) <= ?",
        scan_list_links: "SELECT kind, source, target, rkey FROM list_links \
            WHERE token(source) >= ? AND token(source) <= ?",
        scan_accounts: "SELECT did, status, status_time, erased_before, floor, status_seq, floor_time, awaiting, held, state FROM accounts \
            WHERE token(did) >= ? AND token(did) <= ?",
        scan_labels: "SELECT label FROM labels WHERE token(page) >= ? AND token(page) <= ?",
    }
}

async fn quick(cluster: &Cluster, text: &str) -> Result<PreparedStatement> {
    let mut statement = cluster.session.prepare(text).await.map_err(unavailable)?;
    // Plain writes carry their entry's timestamp, and a repeated conditional write is sorted out
    // by reading back, so the driver may retry any of them.
    statement.set_is_idempotent(true);
    statement.set_page_size(PAGE_ROWS);
    Ok(statement)
}

async fn patient(cluster: &Cluster, text: &str) -> Result<PreparedStatement> {
    let mut statement = quick(cluster, text).await?;
    statement.set_request_timeout(Some(PATIENT_TIMEOUT));
    Ok(statement)
}

/// A page is slow by its size, so sending it twice would only add to the load.
async fn scan(cluster: &Cluster, text: &str) -> Result<PreparedStatement> {
    let options = if cluster.features.is_some() { SCAN_OPTIONS } else { "" };
    let mut statement = patient(cluster, &format!("{text}{options}")).await?;
    statement.set_execution_profile_handle(Some(cluster.unhurried.clone()));
    Ok(statement)
}
