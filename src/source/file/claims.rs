//! Finds rows of a CSV file that say different things under one key, of which only one could be in force.

use std::hash::BuildHasher;

use anyhow::{Context, Result};
use foldhash::{HashMap, quality::RandomState};
use lsm_tree::{AbstractTree, AnyTree, Config, SeqNo};
use tempfile::TempDir;

use crate::graph::Event;

/// At 32 bytes each. Earlier ones are on disk.
const ROWS_IN_MEMORY: usize = 3_000_000;
const RUNS_BEFORE_MERGING: usize = 16;
const TABLE_BYTES: u64 = 64 << 20;

/// For each key and revision, what its first row said and on which line.
#[derive(Default)]
pub struct Claims {
    recent: HashMap<u128, (u64, u64)>,
    earlier: Option<(AnyTree, TempDir)>,
    hashers: [RandomState; 2],
}

impl Claims {
    /// The line of an earlier row that this one contradicts.
    pub fn rival(&mut self, event: &Event, line: u64) -> Result<Option<u64>> {
        let (key, content) = match event {
            Event::Record { key, record } => {
                (self.name((key, record.rev.0)), self.hashers[0].hash_one(&record.body))
            }
            Event::Mute { actor, subject, scope } => {
                (self.name((actor, subject)), self.hashers[0].hash_one(scope))
            }
            _ => return Ok(None),
        };
        if let Some((first, first_line)) = self.first(key)? {
            return Ok((first != content).then_some(first_line));
        }
        if self.recent.len() == ROWS_IN_MEMORY {
            self.spill().context("could not write to the temporary folder; set TMPDIR")?;
        }
        self.recent.insert(key, (content, line));
        Ok(None)
    }

    /// Wide enough that no two keys of the whole network share one.
    fn name(&self, key: impl std::hash::Hash) -> u128 {
        u128::from(self.hashers[0].hash_one(&key)) << 64
            | u128::from(self.hashers[1].hash_one(&key))
    }

    fn first(&self, key: u128) -> Result<Option<(u64, u64)>> {
        let (None, Some((tree, _))) = (self.recent.get(&key), &self.earlier) else {
            return Ok(self.recent.get(&key).copied());
        };
        let Some(row) = tree.get(key.to_be_bytes(), SeqNo::MAX)? else { return Ok(None) };
        let row = u128::from_be_bytes(row[..].try_into()?);
        Ok(Some(((row >> 64) as u64, row as u64)))
    }

    fn spill(&mut self) -> Result<()> {
        let (tree, _) = match &mut self.earlier {
            Some(earlier) => earlier,
            none => {
                let folder = TempDir::new()?;
                none.insert((
                    Config::new(folder.path(), Default::default(), Default::default()).open()?,
                    folder,
                ))
            }
        };
        let (mut rows, mut run) = (Vec::from_iter(self.recent.drain()), tree.ingestion()?);
        rows.sort_unstable();
        for (key, (content, line)) in rows {
            run.write(
                key.to_be_bytes(),
                (u128::from(content) << 64 | u128::from(line)).to_be_bytes(),
            )?;
        }
        run.finish()?;
        if tree.l0_run_count() >= RUNS_BEFORE_MERGING {
            tree.major_compact(TABLE_BYTES, SeqNo::MAX)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{MuteScope, Subject};

    #[test]
    fn a_rival_is_found_however_long_ago_it_was_read() {
        let mute = |n: u64, only_reposts| Event::Mute {
            actor: "did:web:a".parse().unwrap(),
            subject: format!("did:web:s{n}").parse::<Subject>().unwrap(),
            scope: Some(MuteScope { only_reposts, only_quoteposts: false }),
        };
        let mut claims = Claims::default();
        for line in 0..200 {
            if line % 10 == 9 {
                claims.spill().unwrap();
            }
            assert_eq!(claims.rival(&mute(line, false), line).unwrap(), None);
        }
        for line in 0..200 {
            assert_eq!(claims.rival(&mute(line, false), 999).unwrap(), None);
            assert_eq!(claims.rival(&mute(line, true), 999).unwrap(), Some(line));
        }
    }
}
