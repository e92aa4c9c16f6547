//! What became of the rows of an import or a backfill.

const CAUSES_KEPT: usize = 50;

#[derive(Debug, Default)]
pub struct Tally {
    /// Durable in the store.
    pub loaded: u64,
    /// Valid, but nothing to do with blocks or mutes.
    pub irrelevant: u64,
    pub refused: u64,
    /// For the first few refusals.
    pub causes: Vec<String>,
    /// Rows that were loaded but look wrong, and why the first few do.
    pub doubtful: u64,
    pub warnings: Vec<String>,
    /// Records that came without a record key.
    pub keyless: u64,
    /// An export's cursors and coverage, which are stored only if nothing else failed.
    pub claims: Vec<crate::graph::Event>,
    /// An AppView's duplicates, which are stored after every file that may hold their originals.
    pub spares: Vec<crate::graph::Event>,
    /// Accounts that were inactive, or that their host would not serve.
    pub inactive: u64,
    /// For the first few of the latter, the account and the host's reason.
    pub unserved: Vec<String>,
}

impl Tally {
    pub fn note_unserved(&mut self, did: &str, error: &str) {
        self.inactive += 1;
        if self.unserved.len() < CAUSES_KEPT {
            self.unserved.push(format!("{did} ({error})"));
        }
    }

    pub fn warn(&mut self, warning: String) {
        self.doubtful += 1;
        if self.warnings.len() < CAUSES_KEPT {
            self.warnings.push(warning);
        }
    }

    pub fn refuse(&mut self, cause: String) {
        self.refused += 1;
        if self.causes.len() < CAUSES_KEPT {
            self.causes.push(cause);
        }
    }
}
