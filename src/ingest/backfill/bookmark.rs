//! Where a backfill has got to.

use anyhow::Result;
use url::Url;

use crate::{
    graph::{Backfill, Edition, Event, Micros, Note, Notes},
    source::{Sink, xrpc::host_of},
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
    pub fn open(notes: &Notes, service: &Url, what: &str) -> Self {
        let host = host_of(service);
        let name = format!("backfill:{host}:{what}");
        let state = match notes.get(&name) {
            Some(Note::Backfill(state)) => state.clone(),
            _ => Backfill { host: host.into(), archive: what == "archive", ..Backfill::default() },
        };
        let (began, place) = state.running.clone().unwrap_or((Micros::now(), String::new()));
        Self { name, state, began, place }
    }

    pub fn announce(&self) {
        if !self.place.is_empty() {
            tracing::info!(place = self.place, "resuming the backfill begun at {}", self.began);
        }
    }

    /// Takes note of the archive as it is now, and returns the one that was read before. A place in
    /// any other is forgotten.
    pub fn meet(&mut self, edition: Option<Edition>) -> Option<Edition> {
        let known = std::mem::replace(&mut self.state.edition, edition.clone());
        if known != edition
            && !edition.zip(known.as_ref()).is_some_and(|(now, known)| now.continues(known))
        {
            (self.began, self.place) = (Micros::now(), String::new());
        }
        known
    }

    /// Whether [`Bookmark::meet`] has forgotten a place.
    pub fn has_begun_again(&self) -> bool {
        self.place.is_empty() && self.state.running.is_some()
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

/// Records that the whole network has come some other way, such as an AppView or Tap.
/// A stream that has never run starts from before `as_of`.
pub async fn declare_complete(sink: &dyn Sink, as_of: Micros) -> Result<()> {
    let state = Backfill { archive: true, whole_as_of: Some(as_of), ..Backfill::default() };
    sink.commit(vec![Event::Note { name: Note::DECLARED.into(), note: Note::Backfill(state) }])
        .await
}
