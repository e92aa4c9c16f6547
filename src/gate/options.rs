//! The gate's settings.

use std::{path::PathBuf, time::Duration};

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "server", derive(clap::ValueEnum))]
pub enum Seal {
    /// Seal once the graph is large, and on request
    Auto,
    /// Use one-hash filters only
    Never,
}

#[derive(Clone, Debug)]
pub struct GateOptions {
    /// Holds the snapshot, and hashes spilled during a scan.
    pub data_dir: PathBuf,
    /// Without filters every lookup reads the store.
    pub enabled: bool,
    pub false_positive_rate: f64,
    pub sealed_false_positive_rate: f64,
    pub seal: Seal,
    /// Whether labelled subjects are gated too.
    pub labels: bool,
    pub max_staleness: Duration,
}

impl GateOptions {
    /// Sealing never makes the gate less accurate.
    pub(super) fn rate(&self, is_sealed: bool) -> f64 {
        match is_sealed {
            true => self.sealed_false_positive_rate.min(self.false_positive_rate),
            false => self.false_positive_rate,
        }
    }

    pub const RATES: std::ops::RangeInclusive<f64> = 1e-7..=0.5;

    pub fn validate(&self) -> anyhow::Result<()> {
        let rates = [self.false_positive_rate, self.sealed_false_positive_rate];
        anyhow::ensure!(
            rates.iter().all(|rate| Self::RATES.contains(rate)),
            "a false-positive rate must be from 0.0000001 to 0.5"
        );
        Ok(())
    }

    /// What `serve` has without flags.
    pub fn usual(data_dir: PathBuf) -> Self {
        Self {
            data_dir,
            enabled: true,
            false_positive_rate: 0.001,
            sealed_false_positive_rate: 0.0001,
            seal: Seal::Auto,
            labels: false,
            max_staleness: Duration::from_secs(5),
        }
    }
}
