//! Hooks for `scripts/chaos`. Without the `chaos` feature they compile to nothing.

/// Ends the process as `kill -9` would when `BLOCKSIEVE_CRASH_AT` is `NAME:N` and this point is
/// passed for the Nth time.
#[inline]
pub fn crash_point(name: &str) {
    if cfg!(feature = "chaos") {
        use std::sync::atomic::{AtomicU32, Ordering};
        static PASSES: AtomicU32 = AtomicU32::new(0);
        if let Ok(setting) = std::env::var("BLOCKSIEVE_CRASH_AT")
            && let Some((point, count)) = setting.split_once(':')
            && point == name
            && count.parse() == Ok(PASSES.fetch_add(1, Ordering::Relaxed) + 1)
        {
            let _ = rustix::process::kill_process(
                rustix::process::getpid(),
                rustix::process::Signal::KILL,
            );
        }
    }
}

/// Whether `BLOCKSIEVE_SABOTAGE` names this invariant, to show that the harness notices a break.
#[inline]
pub fn is_sabotaged(invariant: &str) -> bool {
    cfg!(feature = "chaos")
        && std::env::var("BLOCKSIEVE_SABOTAGE").is_ok_and(|name| name == invariant)
}
