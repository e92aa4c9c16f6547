//! The accounts' true repositories, and who blocks whom by them. Nothing here comes from the code
//! under test.

use std::collections::BTreeMap;

use crate::support::*;

pub const ACCOUNTS: usize = 5;
/// Only these own lists, so that subscriptions often meet items.
pub const OWNERS: usize = 2;

/// Counts every change to the truth.
pub type Step = u64;
/// The steps that made the records behind one way of blocking. It holds while they all stand.
pub type Witness = Vec<Step>;
/// A collection and a record key.
pub type Path = (&'static str, u8);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Block(usize),
    /// Each owner has at most one list, and may make it a moderation list or not.
    List(bool),
    Item(usize),
    Subscription(usize),
}

#[derive(Clone, Debug)]
pub struct Repository {
    pub records: BTreeMap<Path, (Content, Step)>,
    pub status: (&'static str, Step),
}

#[derive(Clone)]
pub struct Truth {
    pub repositories: Vec<Repository>,
    pub step: Step,
    /// The records made since the judge last looked, by author.
    pub made: Vec<(usize, Content)>,
}

pub fn name(account: usize) -> String {
    format!("did:plc:{}", ["a", "2", "z", "m", "7"][account].repeat(24))
}

impl Truth {
    pub fn new() -> Self {
        let empty = Repository { records: BTreeMap::new(), status: ("active", 0) };
        Self { repositories: vec![empty; ACCOUNTS], step: 0, made: Vec::new() }
    }

    pub fn next_step(&mut self) -> Step {
        self.step += 1;
        self.step
    }

    /// Creates, edits or deletes one of an account's records, and says which.
    pub fn change_a_record(&mut self, author: usize, random: &mut fastrand::Rng) -> Path {
        let (other, key) = (random.usize(..ACCOUNTS), random.u8(..2));
        let (path, content) = match random.u8(..if author < OWNERS { 7 } else { 3 }) {
            0 | 1 => (("block", key), Content::Block(other)),
            2 => (("listblock", key), Content::Subscription(other % OWNERS)),
            3 => (("list", 0), Content::List(random.u8(..8) > 0)),
            _ => (("listitem", random.u8(..3)), Content::Item(other)),
        };
        let step = self.next_step();
        let records = &mut self.repositories[author].records;
        if random.u8(..3) > 0 || records.remove(&path).is_none() {
            records.insert(path, (content, step));
            self.made.push((author, content));
        }
        path
    }

    /// The ways in which `actor` blocks `subject`: directly, and by a list.
    pub fn witnesses(&self, actor: usize, subject: usize) -> [Vec<Witness>; 2] {
        let steps = |author: usize, wanted: Content| {
            let records = self.repositories[author].records.values();
            records.filter(move |(content, _)| *content == wanted).map(|&(_, step)| step)
        };
        let mut by_list = Vec::new();
        for owner in (0..OWNERS).filter(|&owner| self.repositories[owner].status.0 == "active") {
            for subscription in steps(actor, Content::Subscription(owner)) {
                for list in steps(owner, Content::List(true)) {
                    let status = self.repositories[owner].status.1;
                    let items = steps(owner, Content::Item(subject));
                    by_list.extend(items.map(|item| vec![subscription, list, item, status]));
                }
            }
        }
        [steps(actor, Content::Block(subject)).map(|step| vec![step]).collect(), by_list]
    }

    /// A path's present content as a commit, or its absence as a delete.
    pub fn commit(&self, author: usize, path: Path, rev: &str) -> Value {
        let (did, key) = (name(author), path.1.to_string());
        let mut event = match self.repositories[author].records.get(&path).map(|record| record.0) {
            None => delete(&did, path.0, &key, 0),
            Some(Content::Block(subject)) => block(&did, &name(subject), &key, 0),
            Some(Content::List(is_modlist)) => {
                list(&did, &key, if is_modlist { "modlist" } else { "curatelist" }, 0)
            }
            Some(Content::Item(member)) => item(&did, &list_uri(&did, "0"), &name(member), &key, 0),
            Some(Content::Subscription(owner)) => {
                subscribe(&did, &list_uri(&name(owner), "0"), &key, 0)
            }
        };
        event["commit"]["rev"] = json!(rev);
        event
    }

    pub fn whole(&self, author: usize, rev: &str) -> Vec<Value> {
        self.repositories[author]
            .records
            .keys()
            .map(|&path| self.commit(author, path, rev))
            .collect()
    }
}
