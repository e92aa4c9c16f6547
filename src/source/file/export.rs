//! The format of `blocksieve export`: JSON Lines of a header, then events, then a count of them
//! that shows the file to be whole.

use serde::{Deserialize, Serialize};

use crate::{format::json::Spelt, graph::Event};

pub const FORMAT_VERSION: u32 = 4;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    pub blocksieve_export: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Footer {
    pub end_of_export: u64,
}

pub fn write_line(out: &mut Vec<u8>, line: &impl Serialize) {
    serde_json::to_writer(&mut *out, line).expect("a line always serializes");
    out.push(b'\n');
}

pub fn write_event(out: &mut Vec<u8>, event: Event) {
    write_line(out, &event.spell());
}
