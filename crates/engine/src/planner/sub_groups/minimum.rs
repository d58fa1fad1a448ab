//! Which members must start together.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::{MOST_SUB_GROUPS, Part, SubGroups};
use crate::model::{Model, PodId, Signature};
use crate::planner::gang::Gang;
use crate::planner::{Planner, Refused};
use crate::{Job, Key, PodGroup, Reason};

/// Members that have been picked from those that are ready, each with as many of its sub-groups as must come with it.
struct Picks<'a> {
    model: &'a Model,
    sub_groups: &'a SubGroups,
    ready: HashSet<PodId>,
    picked: BTreeSet<PodId>,
    /// The sub-groups that have their minimum among the picked, or have started already.
    whole: BTreeSet<usize>,
}

impl<'a> Picks<'a> {
    fn new(model: &'a Model, sub_groups: &'a SubGroups, ready: &[PodId]) -> Self {
        let whole = (0..sub_groups.len()).filter(|index| sub_groups.parts[*index].has_started(model)).collect();
        Self { model, sub_groups, ready: ready.iter().copied().collect(), picked: BTreeSet::new(), whole }
    }

    /// Gives the new picks. There are none if one of its sub-groups lacks members, and the error is that one.
    fn pick(&mut self, pod: PodId) -> Result<Vec<PodId>, &'a Part> {
        let (mut added, mut completed, mut next) = (Vec::new(), Vec::new(), 0);
        added.extend(self.picked.insert(pod).then_some(pod));
        while let Some(&pod) = added.get(next) {
            next += 1;
            for (index, part) in self.sub_groups.containing(pod) {
                if !self.whole.insert(index) {
                    continue;
                }
                completed.push(index);
                let (has, others): (Vec<PodId>, Vec<PodId>) =
                    part.members.iter().filter(|it| self.ready.contains(it)).partition(|it| self.picked.contains(it));
                let Some(more) = others.get(..(part.terms.minimum as usize).saturating_sub(has.len())) else {
                    added.iter().for_each(|pod| _ = self.picked.remove(pod));
                    completed.iter().for_each(|index| _ = self.whole.remove(index));
                    part.members.iter().for_each(|pod| _ = self.ready.remove(pod));
                    return Err(part);
                };
                self.picked.extend(more);
                added.extend(more);
            }
        }
        Ok(added)
    }

    /// Returns whether the candidates were enough.
    fn pick_until(
        &mut self,
        candidates: impl Iterator<Item = PodId>,
        mut is_enough: impl FnMut(&Self) -> bool,
    ) -> bool {
        for pod in candidates {
            if self.picked.contains(&pod) || !self.ready.contains(&pod) {
                continue;
            }
            if is_enough(self) {
                return true;
            }
            let _ = self.pick(pod);
        }
        is_enough(self)
    }

    fn meet_policies(&mut self, group: &PodGroup) -> Result<(), String> {
        let parts = &self.sub_groups.parts;
        for (index, policy) in group.sub_group_policies.iter().enumerate() {
            let count = |picks: &Self| picks.whole.iter().filter(|part| parts[**part].policy == Some(index)).count();
            let members = parts.iter().filter(|part| part.policy == Some(index)).flat_map(|part| &part.members);
            if !self.pick_until(members.copied(), |picks| count(picks) >= policy.min_count as usize) {
                let (has, needs, name) = (count(self), policy.min_count, &policy.each.name);
                return Err(format!("has {has} of the {needs} whole sub-groups that its policy {name} needs"));
            }
        }
        Ok(())
    }

    fn meet_tasks(&mut self, group: &PodGroup, ready: &[PodId]) -> Result<(), String> {
        let model = self.model;
        for (task, minimum) in group.min_per_task.iter() {
            let has_task = |pod: &PodId| model.template(*pod).spec.task.as_ref() == Some(task);
            let counted = model.pods.members(&group.key).filter(|pod| model.pods[*pod].counts_toward_minimum());
            // A sub-group may span tasks, but counting as if it did not is exact for all but those.
            let (had, before) =
                (counted.chain(self.picked.iter().copied()).filter(has_task).count(), self.picked.len());
            let has = |picks: &Self| had + picks.picked.len() - before;
            if !self.pick_until(ready.iter().copied().filter(has_task), |picks| has(picks) >= *minimum as usize) {
                return Err(format!("has {} of the {minimum} members that its task {task} needs", has(self)));
            }
        }
        Ok(())
    }

    /// Cuts `pods` into the sets that start together, each with its refusal if it is incomplete.
    fn cut(mut self, pods: &[PodId], group: &Key) -> Vec<(Vec<PodId>, Option<Refused>)> {
        let (mut sets, mut left) = (Vec::new(), self.ready.clone());
        for &pod in pods {
            if !left.contains(&pod) {
                continue;
            }
            let (mut members, refused) = match self.pick(pod) {
                Ok(members) => (members, None),
                Err(part) => (part.members.clone(), Some(part.lacks_members(group))),
            };
            members.push(pod);
            members.retain(|member| left.remove(member));
            sets.push((members, refused));
        }
        sets
    }
}

impl Part {
    /// From then on, a member that it lacks may come alone.
    fn has_started(&self, model: &Model) -> bool {
        self.members.iter().any(|pod| model.pods[*pod].node.is_some() || model.pods[*pod].counts_toward_minimum())
    }

    fn lacks_members(&self, group: &Key) -> Refused {
        let (has, needs, name) =
            (self.members.len().min(self.terms.minimum as usize - 1), self.terms.minimum, &self.terms.name);
        let message =
            format!("The sub-group {name} of PodGroup {group} has {has} of the {needs} members that it needs.");
        Refused::new(Reason::GroupIncomplete, message)
    }
}

impl Planner<'_> {
    /// The members that must all be placed: those that its policies and tasks call for, then any others that `need`
    /// does. `None` if any `need` of them will do.
    pub(in crate::planner) fn required_members(
        &mut self,
        group: &PodGroup,
        ready: &[PodId],
        need: usize,
    ) -> Result<Option<Vec<PodId>>, Refused> {
        let sub_groups = self.sub_groups_among(ready.iter().copied());
        if sub_groups.is_none() && group.min_per_task.is_empty() {
            return Ok(None);
        }
        let (key, sub_groups) = (&group.key, sub_groups.unwrap_or_default());
        if sub_groups.len() > MOST_SUB_GROUPS {
            let message =
                format!("PodGroup {key} has {} sub-groups, and the limit is {MOST_SUB_GROUPS}.", sub_groups.len());
            return Err(Refused::new(Reason::Unsupported, message));
        }
        let incomplete = |lack: String| Refused::new(Reason::GroupIncomplete, format!("PodGroup {key} {lack}."));
        let mut picks = Picks::new(self.model, &sub_groups, ready);
        picks.meet_policies(group).and_then(|()| picks.meet_tasks(group, ready)).map_err(incomplete)?;
        if picks.picked.is_empty() && (need == 0 || sub_groups.len() == 0) {
            return Ok(None);
        }
        if !picks.pick_until(ready.iter().copied(), |picks| picks.picked.len() >= need) {
            return Err(incomplete(format!(
                "needs {need} more members, and has {} in whole sub-groups",
                picks.picked.len()
            )));
        }
        Ok(Some(ready.iter().copied().filter(|pod| picks.picked.contains(pod)).collect()))
    }

    /// Leaves out the spares whose sub-groups have yet to start.
    pub(in crate::planner) fn free_to_start_alone(&mut self, spares: &[PodId]) -> Vec<PodId> {
        let Some(sub_groups) = self.sub_groups_among(spares.iter().copied()) else { return spares.to_vec() };
        let is_free: Vec<_> =
            sub_groups.parts.iter().map(|it| it.terms.minimum <= 1 || it.has_started(self.model)).collect();
        spares.iter().copied().filter(|pod| sub_groups.containing(*pod).all(|(index, _)| is_free[index])).collect()
    }

    /// Decides about the members that were left out for that. One such sub-group starts in an attempt, in free room.
    pub(in crate::planner) fn plan_spare_sub_groups(&mut self, job: &Job, ready: &[PodId]) {
        let Some(sub_groups) = self.sub_groups_among(ready.iter().copied()) else { return };
        let Some(group) = self.model.group_of(job).cloned() else { return };
        // A policy goes by labels, which a shape leaves out.
        self.plan.is_particular |= !group.sub_group_policies.is_empty();
        let decided: HashSet<PodId> = self.plan.actions.iter().map(|(pod, _)| *pod).collect();
        let mut left = ready.to_vec();
        left.retain(|pod| !decided.contains(pod) && self.model.pods[*pod].node.is_none());
        if self.plan.has_progress() || self.plan.has_more {
            self.plan.has_more |= !left.is_empty();
            return;
        }
        // Sub-groups whose members ask for the same fare the same.
        let mut failures = HashMap::<Signature, Refused>::default();
        for (members, incomplete) in Picks::new(self.model, &sub_groups, &left).cut(&left, &group.key) {
            let requests = members.iter().map(|pod| &self.model.template(*pod).demand.requests);
            let demand = Signature::of(requests.collect::<Vec<_>>());
            if let Some(refused) = incomplete.or_else(|| failures.get(&demand).cloned()) {
                self.refuse(members, &refused);
            } else if let Err(refused) = self.start_together(job, &group, &members) {
                self.refuse(members, &refused);
                failures.insert(demand, refused);
            } else {
                self.plan.has_more = left.len() > members.len();
                return;
            }
        }
    }

    fn start_together(&mut self, job: &Job, group: &PodGroup, members: &[PodId]) -> Result<(), Refused> {
        let gang = Gang { group: group.clone(), members: self.classify(members), need: members.len() };
        let arrange = |planner: &mut Self| {
            planner.arrange(group, &gang.members, gang.need).map_err(|shortfall| {
                let message = format!(
                    "This member's sub-group is a spare, and {} of its {} members fit. {}",
                    shortfall.fit, gang.need, shortfall.refused.message
                );
                Refused { message: message.into(), ..shortfall.refused }
            })
        };
        let (arrangement, lenders) = self.borrowing_held_room(job, true, arrange)?;
        self.place(arrangement.assumed, &lenders);
        Ok(())
    }
}
