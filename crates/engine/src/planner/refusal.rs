//! Why a pod gets no node, and the reasons that need no look at any node.

use std::fmt::Write as _;
use std::sync::Arc;

use super::Planner;
use crate::model::{Objection, PodId};
use crate::pipeline::{Events, NoFit};
use crate::sharing::runs_below_minimum;
use crate::text::{LONGEST, abbreviate, list};
use crate::{Config, Name, Point, Reason, Refusal, Verdicts, WhenSpent, format_amount};

#[derive(Clone)]
pub(crate) struct Refused {
    pub(crate) reason: Reason,
    pub(crate) message: Name,
    pub(crate) rejections: Arc<[(Name, u32)]>,
    pub(super) last_obstacle: Option<Name>,
    pub(crate) verdicts: Option<Arc<Verdicts>>,
    /// For a gang, how many of its waiting members did fit.
    pub(crate) members_fit: usize,
    /// The changes that could help.
    pub(crate) wake_on: Events,
}

impl Refused {
    pub(crate) fn new(reason: Reason, message: impl Into<Name>) -> Self {
        let wake_on = match reason {
            Reason::Gated
            | Reason::Unsupported
            | Reason::MissingReference
            | Reason::GroupMissing
            | Reason::BudgetSpent
            | Reason::GroupIncomplete => Events::NONE,
            _ => Events::NODE | Events::POD_LEFT,
        };
        Self {
            reason,
            message: abbreviate(message.into(), LONGEST),
            rejections: Arc::default(),
            last_obstacle: None,
            verdicts: None,
            members_fit: 0,
            wake_on,
        }
    }

    /// Whether freed room or quota could change it.
    pub(crate) fn is_for_lack_of_room(&self) -> bool {
        matches!(
            self.reason,
            Reason::NoFit | Reason::GangCannotFit | Reason::SearchGaveUp | Reason::MinResources | Reason::Quota
        )
    }

    pub(crate) fn to_record(&self) -> Refusal {
        let mut essence = String::with_capacity(32 + self.last_obstacle.as_ref().unwrap_or(&self.message).len());
        _ = write!(essence, "{:?}", self.reason);
        // The other reasons come and go with single nodes, and each cordon would add a record for every waiting pod.
        match &self.last_obstacle {
            Some(reason) => essence.push_str(reason),
            None => essence.extend(self.message.chars().filter(|character| !character.is_ascii_digit())),
        }
        let fingerprint = xxhash_rust::xxh3::xxh3_64(essence.as_bytes());
        Refusal { reason: self.reason, message: self.message.clone(), fingerprint }
    }
}

impl From<NoFit> for Refused {
    fn from(NoFit { message, rejections, last_obstacle, wake_on, verdicts }: NoFit) -> Self {
        Self { reason: Reason::NoFit, message, rejections, last_obstacle, verdicts, members_fit: 0, wake_on }
    }
}

pub(crate) fn missing_profile(config: &Config, scheduler_name: &str) -> String {
    let name = if scheduler_name.is_empty() { crate::DEFAULT_SCHEDULER_NAME } else { scheduler_name };
    let known: Vec<&str> = config.profiles().iter().map(|profile| profile.name().as_str()).collect();
    format!("no profile has the schedulerName {name:?}; the profiles are {}", known.join(", "))
}

impl Planner<'_> {
    /// A gang that runs may still replace the members that it needs.
    fn over_budget(&self, pod: PodId) -> Option<Refused> {
        let (model, slot) = (&*self.model, &self.model.pods[pod]);
        let (budget, queue) = model.tree[slot.membership.queue].spent.iter().find(|(budget, _)| {
            budget.when_spent == WhenSpent::Wait && model.template(pod).demand.requests.amount(&budget.resource) > 0
        })?;
        let (queue, hours) = (&model.tree[*queue], format_amount(&budget.resource, budget.hours));
        let next = budget.period.around(self.context.now).end;
        let message = format!(
            "{queue} has used its budget of {hours} {} hours. Its next period begins at {next}.",
            budget.resource
        );
        (!runs_below_minimum(model, &slot.job())).then(|| Refused::new(Reason::BudgetSpent, message))
    }

    pub(super) fn inadmissible(&self, pod: PodId) -> Option<Refused> {
        self.unready(pod).or_else(|| self.over_budget(pod)).or_else(|| self.resting(pod))
    }

    fn unready(&self, pod: PodId) -> Option<Refused> {
        let (catalog, slot, template) = (&self.model.catalog, &self.model.pods[pod], self.model.template(pod));
        let pod = &slot.record.pod;
        let spec = &pod.spec;
        let missing = |message| Some(Refused::new(Reason::MissingReference, message));
        let Some(profile) = self.context.config.profile(&spec.scheduler_name) else {
            return missing(missing_profile(self.context.config, &spec.scheduler_name));
        };
        if !spec.gates.is_empty() && profile.runs(Point::PreEnqueue, "SchedulingGates") {
            let message = format!(
                "Scheduling is blocked due to non-empty scheduling gates. They are {}.",
                list(&spec.gates, ", ")
            );
            return Some(Refused::new(Reason::Gated, message));
        }
        if !spec.unsupported.is_empty() {
            return Some(Refused::new(Reason::Unsupported, list(&spec.unsupported, "; ")));
        }
        let is_served =
            || template.demand.asked().iter().any(|(name, _)| self.model.devices.class_serving(name).is_some());
        if (!spec.claims.is_empty() || is_served()) && !profile.runs(Point::Filter, "DynamicResources") {
            return Some(Refused::new(
                Reason::Unsupported,
                "it needs devices, and its profile turns DynamicResources off",
            ));
        }
        if let Some(class) = &spec.priority_class
            && catalog.priority(spec).is_none()
        {
            return missing(format!("no PriorityClass with name {class} was found"));
        }
        if slot.membership.is_refused {
            let group = pod.group().and_then(|key| catalog.group(&key));
            match self.model.tree.resolve(catalog, &pod.key.namespace, spec, group).1 {
                Some(Objection::Invalid(problem)) => return missing(problem),
                Some(Objection::Paused(problem)) => return Some(Refused::new(Reason::Gated, problem)),
                None => {}
            }
        }
        if let Some(obstacle) = &self.model.tree[slot.membership.queue].obstacle {
            return Some(Refused::new(Reason::Gated, obstacle.clone()));
        }
        // A pod with a UID has been through the API server, which has already applied its runtime class.
        let class =
            spec.runtime_class.as_ref().filter(|class| pod.uid.is_empty() && catalog.runtime_class(class).is_none())?;
        missing(format!("RuntimeClass {class:?} not found"))
    }
}
