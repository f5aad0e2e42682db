//! An instance's changes of health, as a strip of bars.

use chrono::TimeDelta;

use super::text;
use crate::model::{Health, Time, Transition};

const BARS: i32 = 48;
const LONGEST: TimeDelta = TimeDelta::hours(24);

pub struct Uptime<'a> {
    /// Oldest first, each with its start and the worst health within it.
    pub bars: Vec<(Time, Health)>,
    pub span: String,
    /// The share of that time in which it was healthy, rounded down.
    pub percent: f64,
    /// Newest first.
    pub changes: &'a [Transition],
}

impl<'a> Uptime<'a> {
    /// Covers the last day, or as much of it as is known. `None` before the first probe.
    pub fn new(changes: &'a [Transition], now: Time) -> Option<Self> {
        // Another node's clock may be ahead.
        let end = now.max(changes.first()?.at + TimeDelta::milliseconds(1));
        let start = changes
            .iter()
            .map(|change| change.at)
            .min()?
            .max(end - LONGEST)
            .min(end - TimeDelta::milliseconds(1));
        let ends = std::iter::once(end).chain(changes.iter().map(|change| change.at));
        let periods: Vec<(Time, Time, Health)> = changes
            .iter()
            .zip(ends)
            .map(|(change, until)| (change.at.max(start), until, change.health))
            .collect();
        let width = (end - start) / BARS;
        let bar = |from: Time| {
            let within = periods.iter().filter(|period| period.0 < from + width && period.1 > from);
            (from, within.map(|period| period.2).max().unwrap_or(Health::Unknown))
        };
        let healthy = periods.iter().filter(|period| period.2 == Health::Healthy);
        let healthy: i64 = healthy.map(|(from, until, _)| (*until - from).num_milliseconds().max(0)).sum();
        Some(Self {
            bars: (0..BARS).map(|at| bar(start + width * at)).collect(),
            span: text::span(end - start),
            percent: (healthy * 1000 / (end - start).num_milliseconds()).min(1000) as f64 / 10.0,
            changes,
        })
    }
}
