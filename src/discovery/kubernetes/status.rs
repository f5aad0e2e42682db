//! How discovery fares, as one caller may see it.

use serde::Serialize;
use utoipa::ToSchema;

use super::Discovery;
use super::sync::Progress;
use crate::model::{Caller, ServiceId};

/// The most problems that are listed.
const LISTED: usize = 50;

/// As this node sees it.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = KubernetesStatus)]
pub struct Status {
    /// Whether all watches work. While one does not, its agents stay as they were.
    pub watching: bool,
    /// The marked Services in the caller's namespaces.
    pub services: usize,
    /// Those of them whose marks are right and whose ready endpoints are all instances.
    pub synced: usize,
    /// The first 50 in the caller's namespaces, those of watches first.
    pub problems: Vec<Finding>,
    /// How many more there are.
    pub more_problems: usize,
}

#[derive(Serialize, ToSchema)]
#[schema(as = KubernetesProblem)]
pub struct Finding {
    /// Absent for a problem with a watch.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "shop/order-desk")]
    pub service: Option<String>,
    /// The cause and the remedy.
    pub detail: String,
}

impl Status {
    fn note(&mut self, service: Option<&ServiceId>, detail: &str) {
        if self.problems.len() < LISTED {
            self.problems.push(Finding { service: service.map(ToString::to_string), detail: detail.into() });
        } else {
            self.more_problems += 1;
        }
    }
}

impl Discovery {
    /// Takes time in step with the number of Services.
    pub fn status(&self, caller: &Caller) -> Status {
        let mut status = Status { watching: true, ..Status::default() };
        let mut services = Vec::new();
        for (scope, objects) in &self.cache.lock().scopes {
            let problems = objects.services.problem.iter().chain(&objects.slices.problem);
            status.watching &= objects.is_current() && problems.clone().next().is_none();
            if scope.as_ref().map_or(!caller.is_anonymous(), |namespace| caller.belongs_to(namespace)) {
                problems.for_each(|problem| status.note(None, problem));
            }
            let own = objects.services.objects.iter().filter(|((id, _), _)| caller.belongs_to(&id.namespace));
            services.extend(own.map(|((id, _), marks)| (id.clone(), marks.clone())));
        }
        status.services = services.len();
        for (id, marks) in services {
            // Locked for one Service at a time, since this runs at a low priority and a drain must not wait for it.
            let all = self.progress.lock();
            let progress = all.get(&id);
            status.synced += usize::from(marks.is_ok() && progress.is_some_and(|it| it.is_synced));
            if let Some(problem) = marks.as_ref().as_ref().err().cloned().or_else(|| problem(progress?)) {
                status.note(Some(&id), &problem);
            }
        }
        status
    }
}

/// Pods mostly fail alike, so one stands for all.
fn problem(progress: &Progress) -> Option<String> {
    let mut failing = progress.cards.iter().filter_map(|(instance, job)| Some((instance, job.problem()?)));
    progress.problem.clone().or_else(|| {
        let (instance, problem) = failing.next()?;
        Some(match failing.count() {
            0 => format!("Endpoint {instance}: {problem}"),
            others => format!("Endpoint {instance} and {others} more: {problem}"),
        })
    })
}
