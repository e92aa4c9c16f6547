//! How graph values are spelt wherever they are stored. The types of [`crate::graph`] may change
//! freely; these spellings may only grow. No I/O.

pub mod binary;
pub mod bytes;
pub mod first;
pub mod ids;
pub mod json;
pub mod third;
