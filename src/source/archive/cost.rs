//! What a reading of the archive will download, and how long its host's quota makes that take.

use std::{collections::HashMap, fmt, time::Duration};

use anyhow::{Result, ensure};
use indicatif::{DecimalBytes, HumanDuration};
use reqwest::header::HeaderMap;

use super::{listing::list, plan};
use crate::source::xrpc::Remote;

const BLOCK_EVENTS: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Quota {
    burst: u64,
    per_second: u64,
}

impl Quota {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let number = |name: &str| {
            headers.get(format!("headwind-quota-{name}"))?.to_str().ok()?.parse::<u64>().ok()
        };
        let per_second = number("refill-bytes")?.checked_div(number("refill-period-seconds")?)?;
        (per_second > 0).then(|| Self { burst: number("burst-bytes").unwrap_or(0), per_second })
    }
}

pub struct Cost {
    bytes: u64,
    quota: Option<Quota>,
}

impl Cost {
    /// A plan has no sizes, so a block is taken to be its share of its segment.
    pub async fn of(service: &Remote, mut after: u64) -> Result<Self> {
        let (mut sizes, mut cursor) = (HashMap::new(), None);
        loop {
            let (page, before) = (list(service, 1000, cursor.as_deref()).await?, sizes.len());
            sizes.extend(
                page.segments
                    .into_iter()
                    .map(|segment| (segment.name, (segment.size_bytes, segment.event_count))),
            );
            cursor = page.cursor.filter(|cursor| !cursor.is_empty() && sizes.len() > before);
            if cursor.is_none() {
                break;
            }
        }
        let (mut cost, mut tip) = (Self { bytes: 0, quota: None }, None);
        while !sizes.is_empty() && tip.is_none_or(|tip| after < tip) {
            let plan = plan(service, after, tip).await?;
            for segment in &plan.segments {
                let (bytes, events) = sizes.get(&segment.name).copied().unwrap_or_default();
                let blocks: u64 = segment
                    .blocks
                    .iter()
                    .map(|range| range.last.saturating_sub(range.first) + 1)
                    .sum();
                let share = (bytes / events.div_ceil(BLOCK_EVENTS).max(1)).saturating_mul(blocks);
                cost.bytes += if segment.mode == "blocks" { share.min(bytes) } else { bytes };
            }
            let tip = *tip.get_or_insert(plan.sealed_tip_seq);
            ensure!(
                plan.planned_through_seq > after || after >= tip,
                "the archive's plan does not advance"
            );
            (after, cost.quota) = (plan.planned_through_seq, plan.quota);
        }
        Ok(cost)
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.bytes, self.quota) {
            (0, _) => f.write_str("the archive"),
            (bytes, None) => write!(f, "{} of the archive", DecimalBytes(bytes)),
            (bytes, Some(Quota { burst, per_second })) => {
                let time = Duration::from_secs(bytes.saturating_sub(burst) / per_second);
                let time = match time.as_secs() / 86_400 {
                    days @ 2.. => format!("{days} days"),
                    _ => HumanDuration(time).to_string(),
                };
                write!(
                    f,
                    "{} of the archive, which takes {time} at its host's quota of {}/s",
                    DecimalBytes(bytes),
                    DecimalBytes(per_second)
                )
            }
        }
    }
}
