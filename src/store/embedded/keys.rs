//! How rows are laid out in the engine's trees. Every key of a graph row begins with a packed DID.

use std::ops::{Bound, Range};

use crate::{
    format::{
        binary::{put_account, put_label, put_record, put_record_key, put_tag},
        bytes::{Malformed, Reader, Result, put_word},
        ids::{put_did, put_list, put_rkey, split_list},
        json,
    },
    graph::{Change, Edge, EdgeKind, EdgeRef, LabelKey, Link, MuteScope, Record, RecordKey},
    store::{Row, Table},
};

/// Sorts before every row's key, and is kept for [`super::trees`] to mark its flushes with.
pub const RESERVED: &[u8] = &[0];
/// A note's name may be any text, even that of [`RESERVED`].
const NOTE: u8 = 1;
/// A kind's tag is its place.
const KINDS: [EdgeKind; 7] = [
    EdgeKind::Block,
    EdgeKind::Mute,
    EdgeKind::Member,
    EdgeKind::Stray,
    EdgeKind::ListBlock,
    EdgeKind::ListMute,
    EdgeKind::ModList,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tree {
    Records,
    Edges,
    /// Blocks, memberships and list blocks, from their targets' side.
    Reverse,
    ListLinks,
    Accounts,
    /// Only the upgrade reads it.
    Resyncs,
    Labels,
    Notes,
}

impl Tree {
    /// With the names of their folders.
    pub const ALL: [(Self, &str); 8] = [
        (Self::Records, "records"),
        (Self::Edges, "edges"),
        (Self::Reverse, "reverse"),
        (Self::ListLinks, "list_links"),
        (Self::Accounts, "accounts"),
        (Self::Resyncs, "resyncs"),
        (Self::Labels, "labels"),
        (Self::Notes, "notes"),
    ];

    pub fn of(table: Table) -> Self {
        match table {
            Table::Records => Self::Records,
            Table::Edges => Self::Edges,
            Table::ListLinks => Self::ListLinks,
            Table::Accounts => Self::Accounts,
            Table::Labels => Self::Labels,
        }
    }
}

/// A key's new value, or `None` to remove it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Write {
    pub tree: Tree,
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

pub fn bytes(put: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::with_capacity(64);
    put(&mut out);
    out
}

pub fn of_did(did: &str) -> Vec<u8> {
    bytes(|out| put_did(out, did))
}

pub fn of_record(key: &RecordKey) -> Vec<u8> {
    bytes(|out| put_record_key(out, key))
}

pub fn of_label((uri, src, val): LabelKey) -> Vec<u8> {
    bytes(|out| [uri, src, val].into_iter().for_each(|word| put_word(out, word)))
}

/// Whether an edge's source, and its target, is a list.
fn list_ends(kind: EdgeKind) -> (bool, bool) {
    (matches!(kind, EdgeKind::Member | EdgeKind::Stray), kind.ends_at_list())
}

/// What the keys of one end's edges of a kind begin with.
pub fn of_end(kind: EdgeKind, end: &str, is_list: bool) -> Vec<u8> {
    bytes(|out| {
        let list = is_list.then(|| split_list(end));
        put_did(out, list.map_or(end, |(owner, _)| owner));
        put_tag(out, &KINDS, kind);
        list.inspect(|(_, rkey)| put_rkey(out, rkey));
    })
}

fn of_ends(kind: EdgeKind, near: (&str, bool), (far, is_list): (&str, bool)) -> Vec<u8> {
    let mut key = of_end(kind, near.0, near.1);
    if is_list {
        put_list(&mut key, far)
    } else {
        put_did(&mut key, far)
    }
    key
}

/// What the keys of an edge's links begin with.
pub fn of_edge(Edge { kind, source, target }: &Edge) -> Vec<u8> {
    between(*kind, source, target)
}

pub fn between(kind: EdgeKind, source: &str, target: &str) -> Vec<u8> {
    let lists = list_ends(kind);
    of_ends(kind, (source, lists.0), (target, lists.1))
}

/// The keys with this prefix that come after all those which go on as `put_last` says.
pub fn following(prefix: Vec<u8>, put_last: impl FnOnce(&mut Vec<u8>)) -> Range<Vec<u8>> {
    let mut start = prefix.clone();
    put_last(&mut start);
    // Above the tag of any record key, and above any packed DID.
    start.push(u8::MAX);
    start..[&prefix[..], &[u8::MAX; 17]].concat()
}

/// The keys under prefixes that differ only in a last tag. Neighbours share a range, and so a seek.
pub fn spans(prefixes: &[Vec<u8>]) -> impl Iterator<Item = Range<Vec<u8>>> {
    let next = |prefix: &[u8]| {
        let (tag, rest) = prefix.split_last().expect("it ends in a tag");
        [rest, &[tag + 1]].concat()
    };
    let runs = prefixes.chunk_by(move |first, second| next(first) == *second);
    runs.map(move |run| run[0].clone()..next(&run[run.len() - 1]))
}

pub fn of_listing(
    kind: EdgeKind,
    end: &str,
    is_reversed: bool,
    after: &str,
) -> (Tree, Range<Vec<u8>>) {
    let lists = list_ends(kind);
    let (tree, (near, far)) = match (is_reversed, kind.ends_at_list()) {
        (true, _) => (Tree::Reverse, (lists.1, lists.0)),
        (false, true) => (Tree::ListLinks, lists),
        (false, false) => (Tree::Edges, lists),
    };
    (
        tree,
        following(of_end(kind, end, near), |out| {
            if far { put_list(out, after) } else { put_did(out, after) }
        }),
    )
}

/// The rows of a change, each with whether it takes something away.
pub fn writes_of(change: &Change, mut write: impl FnMut(Write, bool)) {
    let (tree, key, value) = match change {
        Change::Record { key, new, .. } => {
            let value = new.as_ref().map(|new| bytes(|out| put_record(out, &key.author, new)));
            (Tree::Records, of_record(key), value)
        }
        Change::Account { did, account } => {
            let is_blank = *account == Default::default();
            (
                Tree::Accounts,
                of_did(did),
                (!is_blank).then(|| bytes(|out| put_account(out, account))),
            )
        }
        Change::Label(label) => {
            (Tree::Labels, of_label(label.key()), Some(bytes(|out| put_label(out, label))))
        }
        Change::Note { name, note } => {
            (Tree::Notes, [&[NOTE], name.as_bytes()].concat(), Some(json::write(note).into()))
        }
    };
    let is_add = matches!(change, Change::Record { new: Some(Record { body: Some(_), .. }), .. });
    write(Write { tree, key, value }, !is_add);

    let (added, removed) = change.links();
    for (link, is_added) in [(added, true), (removed, false)] {
        let Some(Link { edge, rkey, scope }) = link else { continue };
        let value =
            is_added.then(|| if scope == MuteScope::FULL { vec![] } else { vec![scope.bits()] });
        let mut index = |tree, mut key| {
            put_rkey(&mut key, &rkey);
            write(Write { tree, key, value: value.clone() }, !is_added);
        };
        index(if edge.kind.ends_at_list() { Tree::ListLinks } else { Tree::Edges }, of_edge(&edge));
        if matches!(edge.kind, EdgeKind::Block | EdgeKind::Member | EdgeKind::ListBlock) {
            let lists = list_ends(edge.kind);
            let ends = ((&*edge.target, lists.1), (&*edge.source, lists.0));
            index(Tree::Reverse, of_ends(edge.kind, ends.0, ends.1));
        }
    }
}

/// Room for the text of an edge's ends, to be used again for each row.
#[derive(Default)]
pub struct Ends([Vec<u8>; 2]);

impl Ends {
    pub fn read(&mut self, key: &mut Reader, is_reversed: bool) -> Result<EdgeRef<'_>> {
        self.0.iter_mut().for_each(Vec::clear);
        let [near, far] = &mut self.0;
        key.did_into(near)?;
        let kind = key.tagged("an edge", &KINDS)?;
        let lists = list_ends(kind);
        let lists = if is_reversed { (lists.1, lists.0) } else { lists };
        if lists.0 {
            key.list_key_into(near)?;
        }
        if lists.1 {
            key.list_into(far)?
        } else {
            key.did_into(far)?
        }
        let (source, target) = if is_reversed { (far, near) } else { (near, far) };
        Ok(EdgeRef { kind, source, target })
    }
}

pub fn to_link(key: &[u8], value: &[u8], is_reversed: bool) -> Result<Link> {
    let (key, mut ends) = (&mut Reader(key), Ends::default());
    let EdgeRef { kind, source, target } = ends.read(key, is_reversed)?;
    let text = |bytes| str::from_utf8(bytes).map_err(Malformed::because);
    Ok(Link {
        edge: Edge::new(kind, text(source)?, text(target)?),
        rkey: key.string(Reader::rkey_into)?.into(),
        scope: MuteScope::from_bits(value.first().copied().unwrap_or(0)),
    })
}

pub fn to_record(key: &[u8], value: &[u8]) -> Result<(RecordKey, Record)> {
    let key = Reader(key).record_key()?;
    let record = Reader(value).record(&key.author)?;
    Ok((key, record))
}

pub fn to_note_name(key: &[u8]) -> Result<String> {
    String::from_utf8(key[1..].into()).map_err(Malformed::because)
}

pub fn to_row(table: Table, key: &[u8], value: &[u8]) -> Result<Row> {
    Ok(match table {
        Table::Records => to_record(key, value).map(|(key, record)| Row::Record(key, record))?,
        Table::Edges | Table::ListLinks => Row::Link(to_link(key, value, false)?),
        Table::Accounts => Row::Account(Reader(key).did()?, Reader(value).account()?),
        Table::Labels => Row::Label(Reader(value).label()?.into()),
    })
}

pub fn ranges(table: Table) -> usize {
    if table == Table::Edges { 16 } else { 1 }
}

pub type Bounds = (Bound<Vec<u8>>, Bound<Vec<u8>>);

/// All rows after the key `resume`.
pub fn after(resume: Option<Vec<u8>>) -> Bounds {
    (Bound::Excluded(resume.unwrap_or_else(|| RESERVED.into())), Bound::Unbounded)
}

/// What is left of a range after the key `resume`. Ranges go by a key's first byte.
pub fn bounds(table: Table, range: usize, resume: Option<Vec<u8>>) -> Bounds {
    let cut = |at: usize| u8::try_from(256 * at / ranges(table)).ok().map(|first| vec![first]);
    (after(resume.or(cut(range))).0, cut(range + 1).map_or(Bound::Unbounded, Bound::Excluded))
}
