//! A load's progress in words.

use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar};

const LOG_INTERVAL: Duration = Duration::from_secs(15);

pub fn begin(bar: &ProgressBar, stage: &'static str, length: u64) {
    bar.reset();
    bar.set_length(length);
    bar.set_message(stage);
}

pub fn in_words(bar: &ProgressBar) -> String {
    match (bar.position(), bar.length()) {
        (done @ 1.., Some(all)) if done < all => {
            format!("{}: {}%, {} left", bar.message(), 100 * done / all, HumanDuration(bar.eta()))
        }
        _ => bar.message(),
    }
}

/// Log lines stand in for the bar where there is no terminal, as in a container.
pub async fn logging_progress<T>(bar: &ProgressBar, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(LOG_INTERVAL, &mut work).await {
            Ok(outcome) => return outcome,
            Err(_) if bar.is_hidden() => tracing::info!("{}", in_words(bar)),
            Err(_) => {}
        }
    }
}
