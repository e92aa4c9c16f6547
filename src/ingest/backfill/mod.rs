//! Loads the years of records that no stream replays.

pub mod archive;
pub mod repos;

use anyhow::Result;

use crate::{
    graph::{Backfill, Event, Micros, Note},
    source::{
        Sink,
        xrpc::{Service, host_of},
    },
};

/// A backfill's place, which is stored with the events it covers so that a killed run resumes.
struct Bookmark {
    name: String,
    state: Backfill,
    began: Micros,
    place: String,
}

impl Bookmark {
    /// `what` tells apart runs against one host that must not resume each other.
    async fn open(sink: &dyn Sink, service: &Service, what: &str) -> Result<Self> {
        let host = host_of(service.url());
        let name = format!("backfill:{host}:{what}");
        let state = match sink.notes().await?.remove(&name) {
            Some(Note::Backfill(state)) => state,
            _ => Backfill { host: host.into(), archive: what == "archive", ..Backfill::default() },
        };
        let (began, place) = state.running.clone().unwrap_or((Micros::now(), String::new()));
        if !place.is_empty() {
            tracing::info!(place, "resuming the backfill begun at {began}");
        }
        Ok(Self { name, state, began, place })
    }

    fn at(&self, place: impl ToString) -> Event {
        self.note(Backfill { running: Some((self.began, place.to_string())), ..self.state.clone() })
    }

    fn finished(&self, is_whole: bool) -> Event {
        let whole_as_of = is_whole.then_some(self.began).or(self.state.whole_as_of);
        self.note(Backfill { running: None, whole_as_of, ..self.state.clone() })
    }

    fn note(&self, state: Backfill) -> Event {
        Event::Note { name: self.name.clone(), note: Note::Backfill(state) }
    }
}
