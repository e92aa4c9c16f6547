//! Which store to use, and opening it.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};

use super::{Embedded, Scylla, ScyllaOptions, Store};

pub struct Location {
    pub data_dir: PathBuf,
    /// `None` for the embedded store.
    pub scylla: Option<ScyllaOptions>,
    /// Whether it holds only the accounts that are asked about, and so needs less memory.
    pub is_small: bool,
}

impl Default for Location {
    fn default() -> Self {
        Self { data_dir: "blocksieve-data".into(), scylla: None, is_small: false }
    }
}

impl Location {
    pub async fn open(&self) -> Result<Arc<dyn Store>> {
        if let Some(options) = &self.scylla {
            return Ok(Arc::new(Scylla::connect(options).await?));
        }
        self.create_data_dir()?;
        let folder = self.data_dir.clone();
        let open = if self.is_small { Embedded::open_small } else { Embedded::open };
        let opened = tokio::task::spawn_blocking(move || open(&folder)).await?;
        let store =
            opened.with_context(|| format!("could not open {}", self.data_dir.display()))?;
        super::upgrade::upgrade(&store, store.earlier_resyncs()?).await?;
        Ok(Arc::new(store))
    }

    /// For a command that only reads, where a mistyped folder must not pass for an empty store.
    pub async fn open_existing(&self) -> Result<Arc<dyn Store>> {
        let exists = self.scylla.is_some() || Embedded::exists_in(&self.data_dir);
        anyhow::ensure!(
            exists,
            "there is no store in {}; check --data-dir",
            self.data_dir.display()
        );
        self.open().await
    }

    /// Private to its owner, since it holds mutes.
    pub fn create_data_dir(&self) -> Result<()> {
        crate::private::folder(&self.data_dir).with_context(|| {
            format!("could not create {}; check --data-dir", self.data_dir.display())
        })
    }

    /// What a command is given to open the same store.
    pub fn flags(&self) -> String {
        match &self.scylla {
            Some(options) => format!("--store {}", options.url),
            None => format!("--data-dir {}", self.data_dir.display()),
        }
    }
}
