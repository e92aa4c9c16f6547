//! Where a backfill has got to.

use anyhow::Result;

use crate::{
    graph::{Backfill, Event, Micros, Note},
    source::{
        Sink,
        xrpc::{Remote, host_of},
    },
};

/// A backfill's place, which is stored with the events it covers so that a killed run resumes.
pub struct Bookmark {
    name: String,
    state: Backfill,
    began: Micros,
    pub place: String,
}

impl Bookmark {
    /// `what` tells apart runs against one host that must not resume each other.
    pub async fn open(sink: &dyn Sink, service: &Remote, what: &str) -> Result<Self> {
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

    pub fn at(&self, place: impl ToString) -> Event {
        self.note(Backfill { running: Some((self.began, place.to_string())), ..self.state.clone() })
    }

    pub fn finished(&self, is_whole: bool, reached: Option<(u64, Micros)>) -> Event {
        let whole_as_of = is_whole.then_some(self.began).or(self.state.whole_as_of);
        self.note(Backfill { running: None, whole_as_of, reached, ..self.state.clone() })
    }

    fn note(&self, state: Backfill) -> Event {
        Event::Note { name: self.name.clone(), note: Note::Backfill(state) }
    }
}

/// Records that the whole network has come some other way, such as a dump or Tap.
pub async fn declare_complete(sink: &dyn Sink) -> Result<()> {
    let state = Backfill { archive: true, whole_as_of: Some(Micros::now()), ..Backfill::default() };
    sink.commit(vec![Event::Note { name: "backfill:declared".into(), note: Note::Backfill(state) }])
        .await
}
