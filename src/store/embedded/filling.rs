//! A bulk load writes the trees' files directly, each row once, since its rows come in key order.
//! Only the reverse index has to be sorted first.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use tokio::{sync::mpsc, task::JoinHandle};

use super::{
    Embedded,
    engine::Engine,
    failure::failed,
    keys::{self, Tree, Write},
};
use crate::{
    chaos::crash_point,
    format::bytes::{Reader, put_bytes},
    graph::{Body, Change, Record},
    sorter::Sorter,
    store::{Bulk, Filling, Result, Staged},
};

/// `None` follows the last rows. Without it the load was given up, and no file is taken in.
type Batch = Option<Staged>;

struct Files {
    batches: mpsc::Sender<Batch>,
    writing: JoinHandle<Result<()>>,
}

#[async_trait]
impl Bulk for Embedded {
    async fn clear(&self) -> Result<()> {
        let open = Arc::clone(&self.open);
        crate::blocking::blocking(move || open.engine.clear()).await
    }
    fn filling(&self, scratch: &Path) -> Box<dyn Filling + '_> {
        let (open, scratch, (batches, received)) =
            (Arc::clone(&self.open), scratch.to_owned(), mpsc::channel(2));
        let writing = tokio::task::spawn_blocking(move || fill(&open.engine, scratch, received));
        Box::new(Files { batches, writing })
    }
}

#[async_trait]
impl Filling for Files {
    fn is_gradual(&self) -> bool {
        false
    }

    fn stager(&self) -> fn(Vec<Change>) -> Staged {
        stage
    }

    async fn write(&mut self, staged: Staged) -> Result<()> {
        match self.batches.send(Some(staged)).await {
            Ok(()) => Ok(()),
            Err(_) => (&mut self.writing).await.map_err(failed)?,
        }
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let _ = self.batches.send(None).await;
        self.writing.await.map_err(failed)?
    }
}

/// Encodes each row as its tree, key and value, in the order of the files.
fn stage(mut changes: Vec<Change>) -> Staged {
    // These lie under their lists' owners, not their authors.
    let strays = changes.extract_if(.., |change| is_stray(change)).collect();
    let mut by_tree: [Vec<Write>; Tree::ALL.len()] = Default::default();
    changes.iter().for_each(|change| {
        keys::writes_of(change, |write, _| by_tree[write.tree as usize].push(write))
    });
    let mut encoded = Vec::with_capacity(160 * changes.len());
    for (writes, (tree, _)) in by_tree.iter_mut().zip(Tree::ALL) {
        if tree != Tree::Reverse {
            writes.sort_by(|a, b| a.key.cmp(&b.key));
        }
        for Write { key, value, .. } in writes {
            encoded.push(tree as u8);
            put_bytes(&mut encoded, key);
            put_bytes(&mut encoded, value.as_deref().unwrap_or_default());
        }
    }
    Staged { changes: strays, encoded }
}

fn fill(engine: &Engine, scratch: PathBuf, mut batches: mpsc::Receiver<Batch>) -> Result<()> {
    let files = Tree::ALL.iter().map(|&(tree, _)| engine.trees().ingestion(tree));
    let mut files = files.collect::<Result<Vec<_>>>()?;
    let mut reverse = Sorter::new(scratch.join("reverse"), 0);
    loop {
        let Some(batch) = batches.blocking_recv() else { return Ok(()) };
        let Some(Staged { changes, encoded }) = batch else { break };
        engine.adopt_rows(&changes)?;
        let mut rows = Reader(&encoded);
        while !rows.0.is_empty() {
            match (usize::from(rows.byte()?), rows.bytes()?, rows.bytes()?) {
                (tree, key, value) if tree == Tree::Reverse as usize => {
                    reverse.push(key, value).map_err(failed)?
                }
                (tree, key, value) => files[tree].write(key, value).map_err(failed)?,
            }
        }
    }

    let mut sorted = reverse.merge().map_err(failed)?;
    while let Some((key, value)) = sorted.peek() {
        files[Tree::Reverse as usize].write(key, value).map_err(failed)?;
        sorted.advance().map_err(failed)?;
    }
    for file in files {
        file.finish().map_err(failed)?;
        crash_point("mid-fill");
    }
    engine.trees().settle_ingested()?;
    engine.flush()
}

fn is_stray(change: &Change) -> bool {
    matches!(change, Change::Record { key, new: Some(Record { body: Some(Body::ListItem { list, .. }), .. }), .. } if *list.owner_text() != *key.author)
}
