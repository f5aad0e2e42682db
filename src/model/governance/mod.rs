//! What a platform team and an agent's owner decide about it, beside what its cards say.

mod callers;
mod claims;
mod hosts;
mod lifecycle;
mod namespace;
mod review;

use std::sync::{Arc, LazyLock};

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

pub use callers::{Callers, ToolCallers};
pub use claims::Claims;
pub use hosts::Hosts;
pub use lifecycle::{Deprecation, Traffic};
pub use namespace::{Inherited, NamespaceChange, NamespaceRecord, NamespaceSweep, check_line};
pub use review::{Block, Decision, Review, ReviewState};

use super::{Agent, AgentId, AgentRecord, Edition, Instance, UnknownFields, now};
use crate::card::Interface;

words! {
    /// Why an agent is found by no outsider and handed to nobody.
    Bar { Blocked = "blocked", Waiting = "waiting", Rejected = "rejected" }
}

impl Bar {
    pub fn explanation(self, agent: &AgentId) -> String {
        let state = match self {
            Self::Blocked => "is blocked",
            Self::Waiting => "waits for an admin's review",
            Self::Rejected => "was rejected in review",
        };
        format!("{agent} {state}, so it is handed to nobody, and found only in its namespace.")
    }
}

/// It includes copies of the agent's namespace and block, so that any state of an agent can be judged by itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Governance {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<CompactString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contact: Option<CompactString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callers: Option<Callers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_callers: Option<ToolCallers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecation: Option<Deprecation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited: Option<Inherited>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<Block>,
    /// Absent until the agent's claims have been under review.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl AgentRecord {
    pub fn governance(&self) -> &Governance {
        static NONE: LazyLock<Governance> = LazyLock::new(Governance::default);
        self.governance.as_deref().unwrap_or_else(|| &NONE)
    }

    /// Nothing is stored for an agent that has none of it, so that older releases can still read that agent.
    pub fn govern(&mut self, edit: impl FnOnce(&mut Governance)) {
        let mut governance = self.governance().clone();
        edit(&mut governance);
        if governance != *self.governance() {
            self.governance = (governance != Governance::default()).then(|| Arc::new(governance));
        }
    }
}

impl Agent {
    pub fn owner(&self) -> Option<&str> {
        let own = self.record.governance.as_deref()?;
        own.owner.as_deref().or(own.inherited.as_ref().and_then(|it| it.owner.as_deref()))
    }

    pub fn contact(&self) -> Option<&str> {
        let own = self.record.governance.as_deref()?;
        own.contact.as_deref().or(own.inherited.as_ref().and_then(|it| it.contact.as_deref()))
    }

    /// Whether it is found by a query that names neither it nor its namespace.
    pub fn is_listed(&self) -> bool {
        self.inherited().is_none_or(|namespace| namespace.listed)
    }

    pub fn bar(&self) -> Option<Bar> {
        let own = self.record.governance.as_deref()?;
        if own.block.is_some() {
            return Some(Bar::Blocked);
        }
        let review = own.review.as_ref().filter(|review| !review.is_admitted())?;
        let is_rejected = review.state(self.shown.claims_digest()) == ReviewState::Rejected;
        Some(if is_rejected { Bar::Rejected } else { Bar::Waiting })
    }

    /// The deprecation that covers the version of `edition`.
    pub fn deprecation_of(&self, edition: &Edition) -> Option<&Deprecation> {
        self.record.governance.as_deref()?.deprecation.as_ref().filter(|it| it.covers(edition))
    }

    /// The weight that `traffic` gives the version of `edition`, in thousandths. It is 0 for all without `traffic`.
    pub fn traffic_weight(&self, edition: &Edition) -> u64 {
        let traffic = self.record.governance.as_deref().and_then(|own| own.traffic.as_ref());
        let weight = traffic.and_then(|traffic| Some(traffic.0[traffic.share_of(edition)?].1));
        (1000.0 * weight.unwrap_or_default()) as u64
    }

    /// Whether `instance` is in rotation, and may be given new work.
    pub fn hands_out(&self, instance: &Instance) -> bool {
        instance.is_available() && self.may_offer(instance)
    }

    /// Whether no health could bring it into rotation: it is barred, or all of its versions are past their sunset.
    pub fn is_withdrawn(&self) -> bool {
        let is_over = |edition| self.deprecation_of(edition).is_some_and(|it| it.is_over(now()));
        self.bar().is_some() || self.editions().map(AsRef::as_ref).all(is_over)
    }

    /// Whether `instance` may be given new work, if it is in good health.
    pub fn may_offer(&self, instance: &Instance) -> bool {
        self.bar().is_none() && !self.deprecation_of(&instance.edition).is_some_and(|it| it.is_over(now()))
    }

    /// Whether the `hosts` of its namespace let it be at `interface`.
    pub fn may_be_at(&self, interface: &Interface) -> bool {
        self.hosts().is_none_or(|hosts| hosts.allow(&interface.url))
    }

    pub fn hosts(&self) -> Option<&Hosts> {
        self.inherited()?.hosts.as_ref()
    }

    fn inherited(&self) -> Option<&Inherited> {
        self.record.governance.as_deref()?.inherited.as_ref()
    }
}
