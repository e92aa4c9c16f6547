/// Ten times the most that any real account has. One with more is never known.
pub const MOST_SUBSCRIPTIONS: usize = 10_000;
