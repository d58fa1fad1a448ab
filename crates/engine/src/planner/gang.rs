//! Gangs: the minimum is placed as a whole or not at all, and spares as they fit.

use std::collections::BTreeSet;

use super::search::{Members, Shortfall};
use super::topology::Arrangement;
use super::{Action, Planner, Refused};
use crate::model::PodId;
use crate::pipeline::Events;
use crate::plugins::first_untolerated;
use crate::{Key, PodGroup, Reason, format_amount};

/// A gang that has enough members to try.
pub(super) struct Gang {
    pub(super) group: PodGroup,
    /// The members from which the minimum is to come.
    pub(super) members: Members,
    /// How many more members it needs for its minimum.
    pub(super) need: usize,
}

impl Planner<'_> {
    /// Gives an action for every one of `waiting`, the gang's members that have no placement.
    pub(crate) fn plan_gang(&mut self, key: &Key, waiting: &[PodId]) -> Vec<(PodId, Action)> {
        self.explain_among(waiting);
        let was_nominated = self.vacate(waiting);
        let (mut actions, mut ready) = (Vec::new(), Vec::new());
        for &pod in waiting {
            match self.inadmissible(pod) {
                Some(refused) => actions.push((pod, Action::Refuse(refused))),
                None => ready.push(pod),
            }
        }
        let outcome = self.gang(key, &ready).and_then(|gang| match self.assume_minimum(&gang) {
            Ok(arrangement) => Ok(self.place_all(&ready, arrangement)),
            Err(refused) if was_nominated => Err(refused),
            Err(refused) => self.nominate(&gang, &ready, refused),
        });
        actions.extend(outcome.unwrap_or_else(|refused| refuse_all(ready, &refused)));
        actions
    }

    pub(super) fn gang(&mut self, key: &Key, ready: &[PodId]) -> Result<Gang, Refused> {
        let missing = || Refused::new(Reason::GroupMissing, format!("PodGroup {key} does not exist."));
        let group = self.model.catalog.group(key).ok_or_else(missing)?.clone();
        if !group.unsupported.is_empty() {
            return Err(Refused::new(Reason::Unsupported, format!("PodGroup {key}: {}", group.unsupported.join("; "))));
        }
        let (minimum, need) = (group.minimum() as usize, self.model.shortfall(&group));
        if ready.is_empty() || ready.len() < need {
            let has = minimum - need + ready.len();
            let message = format!("PodGroup {key} has {has} of the {minimum} members that it needs.");
            return Err(Refused::new(Reason::GroupIncomplete, message));
        }
        let (members, need) = match self.required_by_tasks(&group, ready, need)? {
            Some(required) => (self.classify(&required), required.len()),
            None => (self.classify(ready), need),
        };
        Ok(Gang { group, members, need })
    }

    /// The members that must all be placed: the first of each task that is short, then any others that `need` calls
    /// for. `None` if no task is short.
    fn required_by_tasks(&self, group: &PodGroup, ready: &[PodId], need: usize) -> Result<Option<Vec<PodId>>, Refused> {
        let (model, mut required) = (&*self.model, BTreeSet::new());
        for (task, minimum) in group.min_per_task.iter() {
            let has_task = |pod: &PodId| model.template(*pod).spec.task.as_ref() == Some(task);
            let counted = model.pods.members(&group.key).filter(|pod| model.pods[*pod].counts_toward_minimum());
            let has = counted.filter(has_task).count();
            let added: Vec<_> =
                ready.iter().copied().filter(has_task).take((*minimum as usize).saturating_sub(has)).collect();
            if has + added.len() < *minimum as usize {
                let (key, has) = (&group.key, has + added.len());
                let message = format!("PodGroup {key} has {has} of the {minimum} members that its task {task} needs.");
                return Err(Refused::new(Reason::GroupIncomplete, message));
            }
            required.extend(added);
        }
        let (mut chosen, others): (Vec<PodId>, Vec<PodId>) = ready.iter().partition(|pod| required.contains(pod));
        chosen.extend(others.into_iter().take(need.saturating_sub(required.len())));
        Ok((!required.is_empty()).then_some(chosen))
    }

    pub(super) fn assume_minimum(&mut self, gang: &Gang) -> Result<Arrangement, Refused> {
        self.check_min_resources(gang)?;
        self.arrange(&gang.group, &gang.members, gang.need).map_err(|shortfall| self.describe(gang, shortfall))
    }

    fn place_all(
        &mut self,
        ready: &[PodId],
        Arrangement { mut assumed, spare_room }: Arrangement,
    ) -> Vec<(PodId, Action)> {
        let spares: Vec<PodId> = ready.iter().copied().filter(|pod| self.model.pods[*pod].node.is_none()).collect();
        let (members, mut left_out) = (self.classify(&spares), Vec::new());
        for domain in &spare_room {
            let (spares, refusals) = self.assume_greedily(&members, domain.as_ref());
            assumed.extend(spares);
            left_out = refusals;
        }
        let placed = assumed.into_iter().map(|(pod, fit)| (pod, self.place(pod, fit)));
        placed.chain(left_out.into_iter().map(|(pod, refused)| (pod, Action::Refuse(refused)))).collect()
    }

    fn nominate(&mut self, gang: &Gang, ready: &[PodId], refused: Refused) -> Result<Vec<(PodId, Action)>, Refused> {
        let Some(evictions) = self.preempt_for_gang(gang) else { return Err(refused) };
        let mut actions: Vec<_> = evictions.into_iter().map(|eviction| eviction.into_action(refused.clone())).collect();
        let message = format!("PodGroup {} preempts only for its minimum, and this member is a spare.", gang.group.key);
        let spares = ready.iter().copied().filter(|pod| self.model.pods[*pod].node.is_none());
        actions.extend(refuse_all(spares, &Refused { reason: Reason::NoFit, message: message.into(), ..refused }));
        Ok(actions)
    }

    /// The free room on nodes that some member could use, with what members hold already, must cover minResources.
    pub(super) fn check_min_resources(&self, Gang { group, members, need }: &Gang) -> Result<(), Refused> {
        if *need == 0 || group.min_resources.is_empty() {
            return Ok(());
        }
        let (model, nodes) = (&*self.model, &self.model.nodes);
        let mut usable = nodes.present.clone();
        usable.subtract(&nodes.cordoned);
        usable.retain(|node| {
            let mut kinds = members.classes.iter().map(|class| &model.template(class.members[0]).spec);
            kinds.any(|spec| first_untolerated(&nodes[node], &spec.tolerations).is_none())
        });
        for (resource, wanted) in group.min_resources.iter() {
            let holders = model.pods.members(&group.key).filter(|pod| model.pods[*pod].node.is_some());
            let held = holders.map(|pod| model.template(pod).demand.requests.amount(resource));
            let available: i128 =
                usable.iter().map(|node| nodes.free(node, resource).max(0)).chain(held).map(i128::from).sum();
            if available < i128::from(*wanted) {
                let (wanted, available) = (format_amount(resource, *wanted), format_amount(resource, available));
                let message = format!(
                    "PodGroup {} has minResources of {wanted} {resource}, and nodes that can take its pods have {available} free.",
                    group.key
                );
                return Err(Refused::new(Reason::MinResources, message));
            }
        }
        Ok(())
    }

    fn describe(&self, Gang { group, need, members }: &Gang, shortfall: Shortfall) -> Refused {
        let Shortfall { fit, blocker, refused, gave_up } = shortfall;
        let (reason, verdict) = match refused.reason {
            Reason::Quota => (Reason::Quota, "is over quota"),
            _ if gave_up => (Reason::SearchGaveUp, "was not placed because the search gave up"),
            _ => (Reason::GangCannotFit, "cannot fit"),
        };
        let widest = group.topology.as_ref().filter(|topology| topology.required).and_then(|it| it.levels.last());
        let within = widest.map(|level| format!(" within one {level}")).unwrap_or_default();
        let (minimum, next) = (group.minimum() as usize, &self.model.pods[blocker].key().name);
        let message = format!(
            "PodGroup {} {verdict}: {} of {minimum} members fit{within}. The next, {next}, was stopped: {}",
            group.key,
            minimum.saturating_sub(*need) + fit,
            refused.message
        );
        // Any member could be the one that a change lets go elsewhere.
        let wake_on =
            if members.len() > 1 { refused.wake_on | Events::POD_LEFT | Events::STORAGE } else { refused.wake_on };
        Refused { reason, message: message.into(), members_fit: fit, wake_on, ..refused }
    }
}

fn refuse_all(pods: impl IntoIterator<Item = PodId>, refused: &Refused) -> Vec<(PodId, Action)> {
    pods.into_iter().map(|pod| (pod, Action::Refuse(refused.clone()))).collect()
}
