//! What the rows of each table mean.

use anyhow::{Context, Result};
use foldhash::HashSet;

use super::parquet_file::{Cell, Column};
use crate::graph::{
    About, Body, Collection, Did, Event, Micros, Record, RecordKey, Rev, Stamp, date_of_key,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    Accounts,
    Blocks,
    Lists,
    ListItems,
    ListBlocks,
}

impl Table {
    pub const ALL: [Self; 5] =
        [Self::Accounts, Self::Blocks, Self::Lists, Self::ListItems, Self::ListBlocks];

    pub fn folder(self) -> &'static str {
        ["accounts", "blocks", "lists", "list_items", "list_blocks"][self as usize]
    }

    pub fn columns(self) -> &'static [(&'static str, Column)] {
        use Column::{Extra, Repeating, Text, Time};
        const CREATED: (&str, Column) = ("created_at", Extra);
        match self {
            Self::Accounts => {
                &[("did", Text), ("status", Repeating), ("since", Time), ("awaiting", Repeating)]
            }
            Self::Blocks => &[("actor", Repeating), ("subject", Text), ("rkey", Text), CREATED],
            Self::Lists => &[
                ("actor", Repeating),
                ("uri", Text),
                ("rkey", Text),
                ("purpose", Repeating),
                ("name", Text),
                ("description", Text),
                CREATED,
            ],
            Self::ListItems => &[
                ("actor", Repeating),
                ("list", Repeating),
                ("rkey", Text),
                ("subject", Text),
                CREATED,
            ],
            Self::ListBlocks => {
                &[("actor", Repeating), ("list", Repeating), ("rkey", Text), CREATED]
            }
        }
    }

    /// Hands over the event's row, if it has one.
    pub fn row_of(
        event: &Event,
        doubted: &HashSet<Did>,
        mut write: impl FnMut(Self, &[Cell]) -> Result<()>,
    ) -> Result<()> {
        use Cell::Text;
        let (key, body) = match event {
            Event::Status { did, status, stamp } => {
                let awaiting = if doubted.contains(did) { "return" } else { "" };
                return write(
                    Self::Accounts,
                    &[Text(did), Text(status.name()), Cell::Time(stamp.time), Text(awaiting)],
                );
            }
            Event::Record { key, record: Record { body: Some(body), .. } } => (key, body),
            _ => return Ok(()),
        };
        let (actor, rkey) = (Text(&key.author), Text(&key.rkey));
        let created = date_of_key(&key.rkey).map_or(Cell::Null, Cell::Time);
        match body {
            Body::Block { subject } => write(Self::Blocks, &[actor, Text(subject), rkey, created]),
            Body::ListItem { list, subject } => {
                write(Self::ListItems, &[actor, Text(list), rkey, Text(subject), created])
            }
            Body::ListBlock { list } => {
                write(Self::ListBlocks, &[actor, Text(list), rkey, created])
            }
            Body::List { modlist, about } => {
                let [purpose, name, description] = match about {
                    Some(about) => [&*about.purpose, &about.name, &about.description],
                    None => [if *modlist { About::MODLIST } else { "" }, "", ""],
                };
                write(
                    Self::Lists,
                    &[
                        actor,
                        Text(&key.uri()),
                        rkey,
                        Text(purpose),
                        Text(name),
                        Text(description),
                        created,
                    ],
                )
            }
            Body::Mute { .. } => Ok(()),
        }
    }

    /// `author` is the first cell, which the caller parses once for all of an account's rows.
    pub fn event_of(self, author: Did, row: &[Cell], seen: Micros) -> Result<Event> {
        let text = |at: usize| row[at].text();
        let (collection, body) = match self {
            Self::Accounts => {
                let (status, stamp) =
                    (text(1).parse().context("status")?, Stamp::at(row[2].time()));
                return Ok(Event::Status { did: author, status, stamp });
            }
            Self::Blocks => (Collection::Block, Body::Block { subject: text(1).parse()? }),
            Self::Lists => (Collection::List, Body::list(About::new(text(4), text(5), text(3)))),
            Self::ListItems => (
                Collection::ListItem,
                Body::ListItem { list: text(1).parse()?, subject: text(3).parse()? },
            ),
            Self::ListBlocks => (Collection::ListBlock, Body::ListBlock { list: text(1).parse()? }),
        };
        let record = Record::new(Rev::default(), seen, Some(body));
        Ok(Event::Record { key: RecordKey::new(author, collection, text(2).parse()?), record })
    }
}
