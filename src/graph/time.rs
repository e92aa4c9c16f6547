//! Instants, as the streams count them.

use std::{fmt, str::FromStr, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const DAY: Duration = Duration::from_secs(86_400);

/// Microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Micros(pub i64);

impl Micros {
    pub fn now() -> Self {
        Self(crate::chaos::clock().unwrap_or_else(|| Timestamp::now().as_microsecond()))
    }

    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span_micros(span)))
    }

    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span_micros(span)))
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    /// As [`Micros::age`], but `None` for a time so far ahead that one of the clocks is wrong.
    pub fn lag(self) -> Option<Duration> {
        let now = Self::now();
        (self < now.plus(Duration::from_secs(60))).then(|| now.since(self))
    }

    /// The time from `self` until now; zero if `self` lies ahead.
    pub fn age(self) -> Duration {
        Self::now().since(self)
    }
}

/// A length of time, such as `5s` or `30d`. Months and years have none that is fixed.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
    let duration =
        text.parse::<jiff::Span>().and_then(|span| span.to_duration(days_are_24_hours)?.try_into());
    duration.map_err(|_| "expected a length of time in ms, s, m, h, d or w, such as 30s or 365d")
}

/// The same for a setting, which must be above zero.
pub fn parse_span(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text)?;
    match duration.as_millis() {
        0 => Err("must be at least 1ms".into()),
        _ if duration.as_secs() > 100 * 365 * 86_400 => Err("must be under 100 years".into()),
        _ => Ok(duration),
    }
}

fn span_micros(span: Duration) -> i64 {
    span.as_micros().try_into().unwrap_or(i64::MAX)
}

/// Reads RFC 3339, which requires a time zone.
impl FromStr for Micros {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(text.parse::<Timestamp>()?.as_microsecond()))
    }
}

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match Timestamp::from_microsecond(self.0) {
            Ok(time) => time.fmt(f),
            Err(_) => write!(f, "{} µs", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_duration_has_a_fixed_length() {
        for (text, millis) in [
            ("250ms", 250),
            ("5m", 300_000),
            ("1h 30m", 5_400_000),
            ("30d", 2_592_000_000),
            ("2w", 1_209_600_000),
        ] {
            assert_eq!(super::parse_span(text).unwrap().as_millis(), millis, "{text}");
        }
        for text in ["1M", "1y", "1mo", "-5s", "0s", "5"] {
            assert!(super::parse_span(text).is_err(), "{text}");
        }
    }
}
