//! What the columns of a CSV file mean: ours, or those of an AppView's tables.

use anyhow::{Context, Result, bail, ensure};
use csv::ByteRecord;

use crate::{
    graph::{
        About, Body, Collection, Did, Event, ListUri, Micros, MuteScope, Record, RecordKey, Rev,
        Subject, is_mistyped_plc, split_record_uri,
    },
    source::appview,
};

/// What databases, spreadsheets and scripts write where there is no value.
const NO_VALUE: [&str; 12] =
    ["null", "\\n", "none", "nil", "nan", "na", "n/a", "#n/a", "<na>", "(null)", "undefined", "-"];
/// With one of these, a row may say that a block is gone.
const CHANGE_COLUMNS: [&str; 10] = [
    "action",
    "operation",
    "op",
    "deleted",
    "isdeleted",
    "deletedat",
    "removed",
    "removedat",
    "active",
    "isactive",
];

/// Where each is, if it is there.
pub struct Columns {
    kind: Option<usize>,
    actor: Option<usize>,
    /// The actor of an AppView's two tables of mutes.
    muter: Option<usize>,
    subject: Option<usize>,
    list: Option<usize>,
    rkey: Option<usize>,
    uri: Option<usize>,
    rev: Option<usize>,
    about: [Option<usize>; 3],
    scope: [Option<usize>; 2],
    /// Of an AppView's `duplicate_record`.
    original: Option<usize>,
    /// Of its `actor`: the DID, its host's word and the AppView's own.
    standing: [Option<usize>; 3],
}

/// Whether no live delete will ever name this event's record.
pub fn has_derived_key(event: &Event) -> bool {
    matches!(event, Event::Record { key, .. } if key.is_derived())
}

/// Says so if the event names a `did:plc` that cannot exist.
pub fn impossible_account(event: &Event) -> Option<String> {
    let subject: Option<&str> = match event {
        Event::Record { record, .. } => match &record.body {
            Some(Body::Block { subject } | Body::ListItem { subject, .. }) => Some(subject),
            Some(Body::ListBlock { list }) => Some(list),
            _ => None,
        },
        Event::Mute { subject: Subject::Account(subject), .. } => Some(subject),
        Event::Mute { subject: Subject::List(list), .. } => Some(list),
        _ => None,
    };
    let named = event
        .author()
        .map(|did| &**did)
        .into_iter()
        .chain(subject.and_then(crate::graph::account_of));
    let did = named.into_iter().find(|did| is_mistyped_plc(did))?;
    Some(format!(
        "{did:.100} can match no account: a did:plc has 24 characters, from a to z and 2 to 7"
    ))
}

/// A cell without stray spaces, invisible marks, or the quotes that follow a space.
pub fn trimmed(cell: &[u8]) -> &str {
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '"' | '\u{feff}' | '\u{200b}');
    str::from_utf8(cell).unwrap_or("\u{fffd}").trim_matches(is_padding)
}

fn value(row: &ByteRecord, column: Option<usize>) -> Option<&str> {
    let text = trimmed(row.get(column?)?);
    let is_none = text.is_empty() || NO_VALUE.iter().any(|word| text.eq_ignore_ascii_case(word));
    (!is_none).then_some(text)
}

/// `Subject DID`, `subject_did` and `subjectDid` are one name.
fn plain(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', ' ', '-'], "")
}

impl Columns {
    /// What the row means. Anyone can publish a record that names an impossible account, so an
    /// AppView's table may hold one; in our own columns it is a slip of the hand.
    pub fn event(&self, row: &ByteRecord) -> Result<Option<Event>> {
        let event = self.read(row)?;
        match event.as_ref().filter(|_| self.kind.is_some()).and_then(impossible_account) {
            Some(cause) => bail!(cause),
            None => Ok(event),
        }
    }

    /// `None` if the row is no header.
    pub fn of(row: &ByteRecord) -> Option<Result<Self>> {
        if row.iter().any(|cell| cell.starts_with(b"did:") || cell.starts_with(b"at://")) {
            return None;
        }
        let names: Vec<_> = row.iter().map(|cell| plain(trimmed(cell))).collect();
        let find = |wanted: &[&str]| {
            wanted.iter().find_map(|wanted| names.iter().position(|name| name == wanted))
        };
        let columns = Self {
            kind: find(&["kind"]),
            actor: find(&["actor", "creator"]),
            muter: find(&["mutedbydid"]),
            subject: find(&["subject", "subjectdid", "subjecturi"]),
            list: find(&["list", "listuri"]),
            rkey: find(&["rkey"]),
            uri: find(&["uri"]),
            rev: find(&["rev"]),
            about: ["name", "description", "purpose"].map(|name| find(&[name])),
            scope: ["onlyreposts", "onlyquoteposts"].map(|name| find(&[name])),
            original: find(&["duplicateof"]),
            standing: ["did", "upstreamstatus", "takedownref"].map(|name| find(&[name])),
        };
        let is_of_an_appview = columns.kind.is_none()
            && (columns
                .uri
                .and(columns.original)
                .or(columns.standing[0].and(columns.standing[1].or(columns.standing[2]))))
            .is_some();
        if is_of_an_appview {
            return Some(Ok(columns));
        }
        let columns = Self { original: None, standing: [None; 3], ..columns };
        let has_author =
            columns.kind.and(columns.actor).or(columns.uri).or(columns.muter).is_some();
        (has_author && columns.subject.or(columns.list).or(columns.about[2]).is_some()).then(|| {
            let used = [columns.kind, columns.actor, columns.muter, columns.subject, columns.list, columns.rkey, columns.rev];
            if let Some(name) = used.into_iter().flatten().map(|at| &names[at]).find(|name| names.iter().filter(|other| other == name).count() > 1) {
                bail!("two columns are named {name}");
            }
            if let Some(at) = find(&CHANGE_COLUMNS) {
                bail!(
                    "with the column `{}`, some rows may be blocks that are gone; keep only the rows in force, and drop that column",
                    trimmed(&row[at])
                );
            }
            Ok(columns)
        })
    }

    /// `None` for a record of some other collection.
    fn read(&self, row: &ByteRecord) -> Result<Option<Event>> {
        self.refuse_swallowed_rows(row)?;
        if self.original.is_some() {
            let [uri, original] =
                [self.uri, self.original].map(|at| value(row, at).unwrap_or_default());
            return appview::spare(uri, original);
        }
        if let [Some(_), ..] = self.standing {
            let [did, status, _] = self.standing.map(|at| value(row, at));
            return appview::standing(did.unwrap_or_default(), status, Micros::now());
        }
        let (kind, rkey) = (value(row, self.kind).map(plain), value(row, self.rkey));
        let uri = rkey
            .filter(|rkey| rkey.starts_with("at://"))
            .or(value(row, self.uri).filter(|_| rkey.is_none()));
        let named = uri.map(split_record_uri);
        let named = match named {
            Some(Ok((author, nsid, rkey))) => match Collection::from_nsid(nsid) {
                None if self.kind.is_none() => return Ok(None),
                collection => collection.map(|collection| (author, collection, rkey)),
            },
            Some(Err(error)) if self.kind.is_none() => return Err(error).context("uri"),
            // Beside a kind, a column of this name may be the user's own.
            _ => None,
        };

        let stated = match kind.as_deref() {
            Some("block") => Some(Collection::Block),
            Some("mute" | "listmute") => Some(Collection::Mute),
            Some(kind) => {
                Some(Collection::from_name(kind).filter(|known| known.is_public()).with_context(
                    || {
                        format!(
                            "kind: {kind:.100?} is not block, mute, list, listitem or listblock"
                        )
                    },
                )?)
            }
            None => self.muter.map(|_| Collection::Mute),
        };
        let collection = stated.or(named.as_ref().map(|named| named.1)).context("kind: missing")?;
        let actor: Did = match (value(row, self.actor.or(self.muter)), &named) {
            (None, Some((author, ..))) => author.clone(),
            (actor, _) => actor.unwrap_or_default().parse().context("actor")?,
        };
        let (collection, body) = self.body(row, collection)?;
        let rkey = match named {
            Some((author, of_uri, rkey)) => {
                ensure!(
                    author == actor && of_uri == collection,
                    "its URI is that of another author's or another kind of record"
                );
                Some(rkey)
            }
            None => rkey.map(str::parse).transpose().context("rkey")?,
        };

        let rkey = match (rkey, &body) {
            (Some(rkey), _) => rkey,
            (None, Body::Mute { subject, scope }) => {
                return Ok(Some(Event::Mute {
                    actor,
                    subject: subject.clone(),
                    scope: Some(*scope),
                }));
            }
            (None, Body::List { .. }) => {
                bail!("a list needs its rkey or its URI, by which its items name it")
            }
            (None, Body::Block { subject }) => derived(subject)?,
            (None, Body::ListBlock { list }) => derived(list)?,
            (None, Body::ListItem { list, subject }) => derived(&format!("{list} {subject}"))?,
        };
        let rev = value(row, self.rev)
            .map(str::parse::<Rev>)
            .transpose()
            .context("rev")?
            .unwrap_or_default();
        let seen = if rev == Rev::default() { Micros::now() } else { rev.time() };
        Ok(Some(Event::Record {
            key: RecordKey::new(actor, collection, rkey),
            record: Record::new(rev, seen, Some(body)),
        }))
    }

    /// A block of a list is a list block.
    fn body(&self, row: &ByteRecord, collection: Collection) -> Result<(Collection, Body)> {
        let (subject, list) = (value(row, self.subject), value(row, self.list));
        let body = match collection {
            Collection::List => {
                // An empty cell may be quoted, and a name may well be "None".
                let [name, description, _] = self.about.map(|at| {
                    String::from_utf8_lossy(at.and_then(|at| row.get(at)).unwrap_or_default())
                });
                let purpose = value(row, self.about[2])
                    .context("purpose: missing, so it is not known whether the list blocks")?;
                let purpose = format!(
                    "app.bsky.graph.defs#{}",
                    plain(purpose.rsplit('#').next().unwrap_or(purpose))
                );
                ensure!(
                    purpose.ends_with("list") || self.uri.is_some(),
                    "purpose: expected modlist, curatelist or referencelist"
                );
                Body::list(About::new(name.trim(), description.trim(), &purpose))
            }
            Collection::ListItem => {
                let list: ListUri = list.unwrap_or_default().parse().context("list")?;
                Body::ListItem {
                    list,
                    subject: subject.unwrap_or_default().parse().context("subject")?,
                }
            }
            _ => {
                let is_ambiguous = subject
                    .zip(list)
                    .is_some_and(|(subject, list)| subject != list && list.starts_with("at://"));
                ensure!(
                    !is_ambiguous,
                    "it names both a subject and a list; for a member of a list, the kind is listitem"
                );
                match (collection, subject.or(list).unwrap_or_default().parse().context("subject")?)
                {
                    (Collection::Mute, subject) => Body::mute(subject, self.scope(row)?),
                    (Collection::Block, Subject::Account(subject)) => Body::Block { subject },
                    (_, Subject::List(list)) => {
                        return Ok((Collection::ListBlock, Body::ListBlock { list }));
                    }
                    _ => bail!("subject: a listblock names a list"),
                }
            }
        };
        Ok((collection, body))
    }

    fn scope(&self, row: &ByteRecord) -> Result<MuteScope> {
        let [only_reposts, only_quoteposts] =
            self.scope.map(|at| match value(row, at).map(plain).as_deref() {
                None | Some("f" | "false" | "0" | "no" | "n") => anyhow::Ok(false),
                Some("t" | "true" | "1" | "yes" | "y") => Ok(true),
                Some(other) => {
                    bail!("onlyReposts and onlyQuoteposts are true or false, not {other:.100?}")
                }
            });
        Ok(MuteScope { only_reposts: only_reposts?, only_quoteposts: only_quoteposts? })
    }

    fn refuse_swallowed_rows(&self, row: &ByteRecord) -> Result<()> {
        let swallows_rows = |cell: &[u8]| {
            cell.split(|byte| b"\r\n".contains(byte))
                .skip(1)
                .any(|line| memchr::memmem::find_iter(line, b"did:").count() >= 2)
        };
        // In a table's dump, anyone may have written this much in a list's description.
        let is_free_text = |at| self.kind.is_none() && self.about.contains(&Some(at));
        let is_sound = row.iter().enumerate().all(|(at, cell)| {
            is_free_text(at)
                || memchr::memchr2(b'\r', b'\n', cell).is_none()
                || !swallows_rows(cell)
        });
        ensure!(is_sound, "a quote is not closed, and has swallowed the rows after it");
        Ok(())
    }
}

fn derived(subject: &str) -> Result<crate::graph::Rkey> {
    Ok(format!("{}{:032x}", RecordKey::DERIVED, xxhash_rust::xxh3::xxh3_128(subject.as_bytes()))
        .parse()?)
}
