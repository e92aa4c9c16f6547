//! Every statement that the service runs, prepared once.

use std::time::Duration;

use scylla::{
    client::session::Session,
    statement::{Consistency, prepared::PreparedStatement},
};

use super::unavailable;
use crate::store::Result;

const PAGE_ROWS: i32 = 5000;
/// Scans and writes hold up no lookup, so they may take longer than one.
const PATIENT_TIMEOUT: Duration = Duration::from_secs(10);

macro_rules! statements {
    (quick { $($quick:ident: $quick_text:expr,)* } patient { $($patient:ident: $patient_text:expr,)* }) => {
        pub struct Statements {
            $(pub $quick: PreparedStatement,)*
            $(pub $patient: PreparedStatement,)*
        }

        impl Statements {
            pub async fn prepare(session: &Session) -> Result<Self> {
                let mut all = Self {
                    $($quick: prepare(session, $quick_text, None).await?,)*
                    $($patient: prepare(session, $patient_text, Some(PATIENT_TIMEOUT)).await?,)*
                };
                all.settled_entry.set_consistency(Consistency::LocalSerial);
                Ok(all)
            }
        }
    };
}

statements! {
    quick {
        identity: "SELECT store_id, hash_seed FROM identity WHERE singleton = 0",
        head: "SELECT position, id, written, start FROM log_head WHERE singleton = 0",
        entries: "SELECT position, entry FROM log WHERE page = ? AND position >= ? LIMIT ?",
        lease: "SELECT holder, address FROM lease WHERE singleton = 0",
        take_lease: "INSERT INTO lease (singleton, holder, address) VALUES (0, ?, ?) IF NOT EXISTS USING TTL ?",
        renew_lease: "UPDATE lease USING TTL ? SET holder = ?, address = ? WHERE singleton = 0 IF holder = ?",
        release_lease: "DELETE FROM lease WHERE singleton = 0 IF holder = ?",
        records: "SELECT author, collection, rkey, rev, seen, deleted, subject, list, flags FROM records \
            WHERE author = ? AND bucket = ? AND collection = ? AND rkey IN ?",
        account: "SELECT did, status, status_time, erased_before, floor FROM accounts WHERE did = ?",
        links: "SELECT kind, source, target, rkey, scope FROM edges \
            WHERE kind = ? AND source = ? AND bucket = ? AND target = ?",
        subscriptions: "SELECT kind, source, target, rkey FROM list_links \
            WHERE source = ? AND kind IN ('listblock', 'listmute')",
        blocked: "SELECT source, target, rkey FROM edges \
            WHERE kind = 'block' AND source = ? AND bucket = ? AND target > ? LIMIT ?",
        blockers: "SELECT source, target, rkey FROM blockers \
            WHERE target = ? AND bucket = ? AND source > ? LIMIT ?",
        labels_on: "SELECT label FROM labels WHERE page = ? AND uri = ?",
        labels_after: "SELECT label FROM labels WHERE page = ? AND (uri, src, val) > (?, ?, ?) AND (uri) < (?) LIMIT ?",
        label_pages: "SELECT page FROM label_pages WHERE singleton = 0 AND page >= ? AND page < ? LIMIT ?",
        notes: "SELECT name, note FROM notes WHERE singleton = 0",
    }
    patient {
        append: "INSERT INTO log (page, position, entry) VALUES (?, ?, ?) IF NOT EXISTS",
        settled_entry: "SELECT entry FROM log WHERE page = ? AND position = ?",
        set_head: "UPDATE log_head USING TIMESTAMP ? SET position = ?, id = ?, written = ? WHERE singleton = 0",
        set_log_start: "UPDATE log_head USING TIMESTAMP ? SET start = ? WHERE singleton = 0",
        drop_log_page: "DELETE FROM log WHERE page = ?",
        put_record: "INSERT INTO records (author, bucket, collection, rkey, rev, seen, deleted, subject, list, flags) \
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) USING TIMESTAMP ?",
        drop_record: "DELETE FROM records USING TIMESTAMP ? \
            WHERE author = ? AND bucket = ? AND collection = ? AND rkey = ?",
        put_edge: "INSERT INTO edges (kind, source, bucket, target, rkey, scope) \
            VALUES (?, ?, ?, ?, ?, ?) USING TIMESTAMP ?",
        drop_edge: "DELETE FROM edges USING TIMESTAMP ? \
            WHERE kind = ? AND source = ? AND bucket = ? AND target = ? AND rkey = ?",
        put_blocker: "INSERT INTO blockers (target, bucket, source, rkey) VALUES (?, ?, ?, ?) USING TIMESTAMP ?",
        drop_blocker: "DELETE FROM blockers USING TIMESTAMP ? \
            WHERE target = ? AND bucket = ? AND source = ? AND rkey = ?",
        put_list_link: "INSERT INTO list_links (source, kind, target, rkey) VALUES (?, ?, ?, ?) USING TIMESTAMP ?",
        drop_list_link: "DELETE FROM list_links USING TIMESTAMP ? \
            WHERE source = ? AND kind = ? AND target = ? AND rkey = ?",
        put_account: "INSERT INTO accounts (did, status, status_time, erased_before, floor) \
            VALUES (?, ?, ?, ?, ?) USING TIMESTAMP ?",
        put_resync: "INSERT INTO resyncs (did, rev, resync) VALUES (?, ?, ?) USING TIMESTAMP ?",
        drop_resync: "DELETE FROM resyncs USING TIMESTAMP ? WHERE did = ? AND rev = ?",
        put_label: "INSERT INTO labels (page, uri, src, val, label) VALUES (?, ?, ?, ?, ?) USING TIMESTAMP ?",
        put_label_page: "INSERT INTO label_pages (singleton, page) VALUES (0, ?) USING TIMESTAMP ?",
        put_note: "INSERT INTO notes (singleton, name, note) VALUES (0, ?, ?) USING TIMESTAMP ?",
        records_by: "SELECT author, collection, rkey, rev, seen, deleted, subject, list, flags FROM records \
            WHERE author = ? AND bucket IN ? AND collection IN ?",
        scan_records: "SELECT author, collection, rkey, rev, seen, deleted, subject, list, flags FROM records \
            WHERE token(author, bucket) >= ? AND token(author, bucket) <= ?",
        scan_edges: "SELECT kind, source, target, rkey, scope FROM edges \
            WHERE token(kind, source, bucket) >= ? AND token(kind, source, bucket) <= ?",
        scan_edge_keys: "SELECT kind, source, target FROM edges \
            WHERE token(kind, source, bucket) >= ? AND token(kind, source, bucket) <= ?",
        scan_list_links: "SELECT kind, source, target, rkey FROM list_links \
            WHERE token(source) >= ? AND token(source) <= ?",
        scan_accounts: "SELECT did, status, status_time, erased_before, floor FROM accounts \
            WHERE token(did) >= ? AND token(did) <= ?",
        scan_labels: "SELECT label FROM labels WHERE token(page) >= ? AND token(page) <= ?",
        scan_resyncs: "SELECT did, resync FROM resyncs WHERE token(did) >= ? AND token(did) <= ?",
    }
}

async fn prepare(
    session: &Session,
    text: &str,
    timeout: Option<Duration>,
) -> Result<PreparedStatement> {
    let mut statement = session.prepare(text).await.map_err(unavailable)?;
    // Plain writes carry their entry's timestamp, and a repeated conditional write is sorted out
    // by reading back, so the driver may retry any of them.
    statement.set_is_idempotent(true);
    statement.set_page_size(PAGE_ROWS);
    statement.set_request_timeout(timeout);
    Ok(statement)
}
