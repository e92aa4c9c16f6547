//! How fast one server may be called, by what it has said and done.

use std::{
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Result, bail};
use reqwest::{Response, StatusCode};
use tokio::time::Instant;

use super::Trouble;
use crate::source::http::pause;

/// Fetches at once. A server earns the rest one success at a time, so that slow ones hold few.
const NARROWEST: usize = 8;
const WIDEST: usize = 32;
/// After so many failures in a row its accounts fail without a request, for a while.
const FAILURES_UNTIL_DOWN: u32 = 8;
const DOWN_TIME: Duration = Duration::from_secs(5);
/// Twice the reference's window. A server that asks for more counts as unreachable until then.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// So does one that has refused this often, each time after we had waited as it asked.
const MOST_REFUSALS: u32 = 4;

#[derive(Default)]
pub struct Pace(Mutex<State>);

#[derive(Default)]
struct State {
    successes: usize,
    failures: u32,
    refusals: u32,
    down_until: Option<Instant>,
    paused_until: Option<Instant>,
    /// The last tenth of a rate limit is kept for pages that are waiting.
    saving_until: Option<Instant>,
}

pub enum Turn {
    /// With up to this many at once.
    Now(usize),
    At(Instant),
}

impl Pace {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("never held across a panic")
    }

    /// When a fetch may begin. One that is sure to be refused by [`Pace::admit`] may at once.
    pub fn turn(&self, is_awaited: bool) -> Turn {
        let (state, now) = (self.state(), Instant::now());
        match state.paused_until.max(state.saving_until.filter(|_| !is_awaited)) {
            Some(until) if until > now && !state.is_hopeless() => Turn::At(until),
            _ => Turn::Now(
                (NARROWEST + state.successes).min(WIDEST) * if is_awaited { 2 } else { 1 },
            ),
        }
    }

    /// Whether a fetch that met the rate limit should keep its place in the queue.
    pub fn is_worth_waiting_for(&self) -> bool {
        !self.state().is_hopeless()
    }

    /// Whether nothing would be lost by forgetting it.
    pub fn is_at_rest(&self) -> bool {
        let state = self.state();
        state.paused_until.max(state.saving_until).max(state.down_until) < Some(Instant::now())
    }

    pub(super) fn admit(&self) -> Result<()> {
        let (state, now) = (self.state(), Some(Instant::now()));
        match () {
            () if state.paused_until > now => bail!(Trouble::RateLimited),
            () if state.down_until > now => bail!(Trouble::Dead),
            () => Ok(()),
        }
    }

    pub(super) fn hear(&self, reply: Result<&Response, &anyhow::Error>) {
        let (state, now) = (&mut *self.state(), Instant::now());
        let is_failure = match reply {
            Ok(reply) => (502..=504).contains(&reply.status().as_u16()),
            Err(error) => matches!(Trouble::of(error), Trouble::Dead | Trouble::Slow),
        };
        (state.successes, state.failures) =
            if is_failure { (0, state.failures + 1) } else { (state.successes + 1, 0) };
        if state.failures >= FAILURES_UNTIL_DOWN {
            state.down_until = Some(now + DOWN_TIME);
        }
        let Ok(reply) = reply else { return };
        let number = |name| reply.headers().get(name)?.to_str().ok()?.parse::<u64>().ok();
        let (limit, remaining) =
            (number("ratelimit-limit").unwrap_or(0), number("ratelimit-remaining"));
        let reset = || Some(now + pause(reply.headers()));
        let is_told_to_wait = reply.status() == StatusCode::SERVICE_UNAVAILABLE
            && reply.headers().contains_key("retry-after");
        let is_refusal = reply.status() == StatusCode::TOO_MANY_REQUESTS || is_told_to_wait;
        if !is_refusal {
            state.refusals = 0;
        } else if state.paused_until <= Some(now) {
            state.refusals += 1;
        }
        if is_refusal || remaining == Some(0) {
            state.paused_until = state.paused_until.max(reset());
        } else if remaining.is_some_and(|remaining| remaining < limit / 10) {
            state.saving_until = reset();
        }
    }
}

impl State {
    fn is_hopeless(&self) -> bool {
        self.refusals >= MOST_REFUSALS || self.paused_until > Some(Instant::now() + LONGEST_WAIT)
    }
}
