//! An instance's health, together with the decisions that keep it from callers.

use std::fmt;

use super::{Agent, Bar, Health, Instance};

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Availability {
    InRotation(Health),
    Drained,
    /// Its version is deprecated, and past its sunset.
    Sunset,
    Barred(Bar),
}

impl Availability {
    pub const HEALTHY: Self = Self::InRotation(Health::Healthy);
    pub const DOWN: Self = Self::InRotation(Health::Down);
}

impl fmt::Display for Availability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InRotation(health) => health.as_str(),
            Self::Drained => "drained",
            Self::Sunset => "sunset",
            Self::Barred(bar) => bar.as_str(),
        })
    }
}

impl Agent {
    /// `health` is that of the endpoint of `instance` that is in question.
    pub fn availability(&self, instance: &Instance, health: Health) -> Availability {
        match self.bar() {
            Some(bar) => Availability::Barred(bar),
            None if !self.may_offer(instance) => Availability::Sunset,
            None if instance.record.drained => Availability::Drained,
            None => Availability::InRotation(health),
        }
    }
}
