//! Gives each sub-group a domain: the largest first, each in the tightest domain that takes it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Part, SubGroups};
use crate::model::{NodeSet, PodId};
use crate::planner::Planner;
use crate::planner::search::{Assumed, Members, Shortfall};

impl Planner<'_> {
    /// As [`Self::search`], with each sub-group kept together.
    pub(in crate::planner) fn search_by_sub_group(
        &mut self,
        members: &Members,
        need: usize,
        within: Option<&NodeSet>,
    ) -> Result<Assumed, Shortfall> {
        match self.sub_groups_among(members.pods()).filter(|_| need == members.len()) {
            Some(sub_groups) => self.assume_parts(&sub_groups, &members.pods().collect::<Vec<_>>(), 0, within),
            None => self.search(members, need, within),
        }
    }

    /// Assumes all the pods, or none. They share their first `depth` sub-groups with a topology.
    fn assume_parts(
        &mut self,
        sub_groups: &SubGroups,
        pods: &[PodId],
        depth: usize,
        within: Option<&NodeSet>,
    ) -> Result<Assumed, Shortfall> {
        let mut parts = BTreeMap::<Option<usize>, Vec<PodId>>::new();
        for &pod in pods {
            let part = sub_groups.containing(pod).filter(|(_, part)| part.terms.topology.is_some()).nth(depth);
            parts.entry(part.map(|(index, _)| index)).or_default().push(pod);
        }
        let size = |pods: &[PodId]| {
            pods.iter().map(|pod| self.model.size_of(self.model.template(*pod))).fold(0, i64::saturating_add)
        };
        // Members that may go anywhere come last.
        let mut parts: Vec<_> = parts.into_iter().map(|(part, pods)| (part, size(&pods), pods)).collect();
        parts.sort_by_key(|(part, size, _)| (part.is_none(), Reverse(*size)));

        let (mark, mut assumed) = (self.mark(), Assumed::new());
        for (part, size, pods) in &parts {
            let members = self.classify(pods);
            let found = match part {
                Some(index) => self.assume_part(sub_groups, &sub_groups.parts[*index], &members, depth, within),
                None => self.search(&members, pods.len(), within),
            };
            match found {
                Ok(more) => assumed.extend(more),
                Err(shortfall) => {
                    self.undo_to(mark);
                    // Among alike sub-groups, no other choice of domains fits more.
                    let might_fit =
                        !assumed.is_empty() && parts[0].1 != *size && !self.is_hopeless(&members, pods.len(), within);
                    let (fit, gave_up) = (assumed.len() + shortfall.fit, shortfall.gave_up || might_fit);
                    return Err(Shortfall { fit, gave_up, ..shortfall });
                }
            }
        }
        Ok(assumed)
    }

    fn assume_part(
        &mut self,
        sub_groups: &SubGroups,
        part: &Part,
        members: &Members,
        depth: usize,
        within: Option<&NodeSet>,
    ) -> Result<Assumed, Shortfall> {
        let (pods, limit): (Vec<_>, _) = (members.pods().collect(), self.step_limit(members));
        let (placed, mut gave_up) = (part.nodes(self.model, None).collect::<Vec<_>>(), false);
        let mut roomiest = None;
        for (topology, level) in
            part.terms.topology.iter().flat_map(|it| (0..it.levels.len()).map(move |level| (it, level)))
        {
            let domains = self.domains_around(&placed, topology, level, members, within);
            for domain in domains.iter().filter(|domain| domain.capacity >= members.classes[0].members.len() as u64) {
                gave_up |= self.steps > limit;
                if !gave_up
                    && let Ok(assumed) = self.assume_parts(sub_groups, &pods, depth + 1, Some(&self.nodes_of(domain)))
                {
                    return Ok(assumed);
                }
            }
            roomiest = domains.last().map(|domain| self.nodes_of(domain));
        }
        // If it must be within one domain, the roomiest shows how near it came.
        let last_resort = roomiest.as_ref().filter(|_| part.required_level().is_some()).or(within);
        let found = self.assume_parts(sub_groups, &pods, depth + 1, last_resort);
        found.map_err(|shortfall| Shortfall { gave_up: gave_up || shortfall.gave_up, ..shortfall })
    }
}
