//! Keeps a pod off the nodes that have refused to bind it, and for a while off all if many have.

use super::{Action, Planner, Refused};
use crate::model::{NodeSet, PodId};
use crate::{BindRefusals, Name, Reason};

pub(super) const REASON: &str = "node(s) were left out after a refused bind";

impl Planner<'_> {
    fn recent_refusals(&self, pod: PodId) -> Option<&BindRefusals> {
        self.model.pods[pod].record.bind_refusals.as_deref().filter(|it| self.context.now < it.avoids_until())
    }

    pub(super) fn avoided_nodes(&self, pod: PodId) -> Option<&[Name]> {
        Some(&self.recent_refusals(pod)?.nodes)
    }

    /// `None` if it avoids no node.
    pub(super) fn nodes_that_have_not_refused(&self, pod: PodId) -> Option<NodeSet> {
        let (avoided, nodes) = (self.avoided_nodes(pod)?, &self.model.nodes);
        let mut others = nodes.present.clone();
        avoided.iter().filter_map(|name| nodes.id(name)).for_each(|node| others.set(node, false));
        Some(others)
    }

    pub(super) fn resting(&self, pod: PodId) -> Option<Refused> {
        let refusals = self.recent_refusals(pod).filter(|it| self.context.now < it.rests_until())?;
        let (count, until) = (refusals.count, refusals.rests_until());
        Some(Refused::new(Reason::Gated, format!("After {count} refused binds, it is not placed before {until}.")))
    }

    /// Adds the cause to the plan's refusals, and has the job tried again when a pause ends.
    pub(super) fn note_refused_binds(&mut self, waiting: &[PodId]) {
        let recent = || waiting.iter().filter_map(|pod| self.recent_refusals(*pod));
        let Some(cause) = recent().next().map(|it| it.cause.clone()) else { return };
        let ends = recent().flat_map(|it| [it.rests_until(), it.avoids_until()]);
        self.plan.alarm = ends.filter(|end| *end > self.context.now).chain(self.plan.alarm).min();
        for (_, action) in &mut self.plan.actions {
            if let Action::Refuse(refused) = action {
                refused.message = format!("{} {cause}", refused.message).into();
            }
        }
    }
}
