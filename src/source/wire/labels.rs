//! `com.atproto.label.subscribeLabels`. Signatures are kept for clients, not checked.

use anyhow::Result;
use ipld_core::ipld::Ipld;
use serde::Deserialize;

use super::{Decoded, Envelope, firehose::unframe};
use crate::{
    format::json::Spelt,
    graph::{Event, Label, Micros},
    source::lag::Dated,
};

#[derive(Deserialize)]
struct Body {
    seq: u64,
    /// Untyped, so that one bad label does not take the others with it.
    labels: Vec<Ipld>,
}

pub fn decode(message: &[u8], out: &mut Decoded) -> Result<Envelope> {
    unframe(message, &["#labels"], |_, Body { seq, labels }| {
        labels.into_iter().for_each(|label| out.add(event(label)));
        let dated = match out.events.last() {
            Some(Event::Label(label)) => label.cts.parse().ok().map(Dated::ByStream),
            _ => None,
        };
        // The stream has no clock of its own.
        Envelope { cursor: Some(seq), dated, time: Some(Micros::now()), ..Envelope::default() }
    })
}

fn event(label: Ipld) -> Result<Option<Event>> {
    let label = Label::from_form(ipld_core::serde::from_ipld(label)?);
    label.validate().map_err(anyhow::Error::msg)?;
    Ok(Some(Event::Label(Box::new(label))))
}
