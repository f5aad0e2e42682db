//! An agent's usage by day, as the bars of a small chart.

use crate::app::UsageReport;
use crate::model::{Time, UsageCounts};

/// The height of the tallest bar, in the chart's own units.
pub const HEIGHT: i64 = 40;
pub const SHOWN_CALLERS: usize = 10;

pub struct Chart {
    /// `call`, or `lookup` for an agent that nobody called through the gateway.
    pub noun: &'static str,
    pub total: i64,
    pub failures: i64,
    /// The count of the busiest day.
    pub most: i64,
    /// Oldest first.
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub date: String,
    pub count: i64,
    pub failures: i64,
    pub height: i64,
    pub failed_height: i64,
}

impl Chart {
    pub fn new(report: &UsageReport) -> Self {
        let days = || report.days.iter().map(|(_, counts)| counts);
        let has_calls = days().any(|day| day.calls > 0);
        let count = |day: &UsageCounts| if has_calls { day.calls } else { day.lookups };
        let most = days().map(count).max().unwrap_or_default();
        // Rounded up, so that a single failure shows.
        let height = |count: i64| (count * HEIGHT + most.max(1) - 1) / most.max(1);
        let bars = report.days.iter().map(|(day, counts)| Bar {
            date: time(&(day * 86_400_000)).format("%Y-%m-%d").to_string(),
            count: count(counts),
            failures: counts.failures,
            height: height(count(counts)),
            failed_height: height(counts.failures),
        });
        Self {
            noun: if has_calls { "call" } else { "lookup" },
            total: days().map(count).sum(),
            failures: days().map(|day| day.failures).sum(),
            most,
            bars: bars.collect(),
        }
    }
}

pub fn time(unix_ms: &i64) -> Time {
    Time::from_timestamp_millis(*unix_ms).unwrap_or_default()
}
