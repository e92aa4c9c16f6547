//! What a store holds that anyone may know.

use std::sync::Arc;

use futures_util::Stream;
use serde::{Deserialize, Serialize};

use crate::{
    coverage::{has_the_network, lacks, survey},
    format::json::{self, Spelt},
    graph::{Caveats, Event, Note, Notes},
    ingest::export::{Extent, Opening, scan},
    log::Recovery,
    store::Result,
};

/// A line of `/v1/dump`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Line {
    Opening { notes: <Notes as Spelt>::Form, sorted: bool },
    Events(Vec<json::Event>),
    End {},
}

/// What a store with these notes lacks. To be behind is no lack, since the cursors say how far it had got.
pub fn caveats(notes: &Notes) -> Caveats {
    let mut lacks = lacks(notes, None, survey(notes).is_some_and(|survey| !survey.is_done));
    lacks.set(Caveats::PARTIAL, notes.contains_key(Note::SKIPPED) && !has_the_network(notes));
    lacks
}

/// The pages end with an error unless they are whole.
pub async fn public_graph(
    recovery: Arc<Recovery>,
) -> Result<(Opening, impl Stream<Item = Result<Vec<Event>>>)> {
    let (mut opening, pages) = scan(recovery, Extent::Public).await?;
    opening.notes.retain(|name, note| {
        Note::is_of_stream(name)
            || matches!(note, Note::Backfill(_) | Note::Survey(_) | Note::Skipped(_))
    });
    Ok((opening, pages))
}

impl Line {
    pub fn of(Opening { notes, is_sorted }: Opening) -> Self {
        Self::Opening { notes: notes.spell(), sorted: is_sorted }
    }

    pub fn into_opening(self) -> Option<Opening> {
        let Self::Opening { notes, sorted } = self else { return None };
        Some(Opening { notes: Notes::from_form(notes), is_sorted: sorted })
    }
}
