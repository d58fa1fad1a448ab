//! Keeps a gang within one topology domain: the narrowest level that fits, and there the domain with least to spare.

use foldhash::HashMap;

use super::search::{Assumed, Members, Shortfall};
use super::{Planner, Refused};
use crate::model::{LabelColumn, NodeId, NodeSet};
use crate::{PodGroup, Reason, Topology};

/// How many judgements, beyond ten passes over the members, may go on domains that turn out too small.
const DOMAIN_STEPS: usize = 10_000;

pub(super) struct Domain {
    nodes: Vec<NodeId>,
    /// At most how many of the hardest members it has room for.
    pub(super) capacity: u64,
}

pub(super) struct Arrangement {
    pub(super) assumed: Assumed,
    /// Where spare members may go, best first. `None` is anywhere.
    pub(super) spare_room: Vec<Option<NodeSet>>,
}

impl Planner<'_> {
    /// Assumes at least `need` members as the group's topology asks, or leaves the trial as it was.
    pub(super) fn arrange(
        &mut self,
        group: &PodGroup,
        members: &Members,
        need: usize,
    ) -> Result<Arrangement, Shortfall> {
        let anywhere = |assumed| Arrangement { assumed, spare_room: vec![None] };
        let Some(topology) = group.topology.as_ref().filter(|topology| !topology.levels.is_empty()) else {
            return self.search_by_sub_group(members, need, None).map(anywhere);
        };
        let levels: Vec<_> =
            (0..topology.levels.len()).map(|level| self.domains(group, topology, level, members)).collect();
        let limit = self.step_limit(members);
        let mut gave_up = false;
        // A domain for every member beats a narrower one for the minimum alone.
        for want in [members.len()].into_iter().chain((need < members.len()).then_some(need.max(1))) {
            let of_hardest = (want + members.classes[0].members.len()).saturating_sub(members.len()) as u64;
            for domain in levels.iter().flatten().filter(|domain| domain.capacity >= of_hardest) {
                if self.steps > limit {
                    gave_up = true;
                    break;
                }
                let nodes = self.nodes_of(domain);
                match self.search_by_sub_group(members, want, Some(&nodes)) {
                    Ok(assumed) => {
                        let widest = levels.iter().flatten().rfind(|wider| wider.nodes.contains(&domain.nodes[0]));
                        let mut spare_room = vec![Some(nodes), widest.map(|wider| self.nodes_of(wider))];
                        spare_room.extend((!topology.required).then_some(None));
                        return Ok(Arrangement { assumed, spare_room });
                    }
                    Err(shortfall) => gave_up |= shortfall.gave_up && want == need,
                }
            }
        }
        if !topology.required {
            return self.search_by_sub_group(members, need, None).map(anywhere);
        }
        // The roomiest domain shows how near the gang came.
        let roomiest = levels.last().and_then(|widest| widest.last());
        let nodes = roomiest.map_or_else(|| self.model.nodes.none(), |domain| self.nodes_of(domain));
        match self.search_by_sub_group(members, need, Some(&nodes)) {
            Ok(assumed) => Ok(Arrangement { assumed, spare_room: vec![Some(nodes)] }),
            Err(mut shortfall) => {
                if roomiest.is_none() {
                    let label = &topology.levels[topology.levels.len() - 1];
                    shortfall.refused =
                        Refused::new(Reason::NoFit, format!("no domain of the node label {label} can hold the gang."));
                }
                Err(Shortfall { gave_up: gave_up || shortfall.gave_up, ..shortfall })
            }
        }
    }

    pub(super) fn step_limit(&self, members: &Members) -> usize {
        self.steps + 10 * members.len() + DOMAIN_STEPS
    }

    /// The domains of one level that contain all the gang's placed members, tightest first.
    pub(super) fn domains(
        &mut self,
        group: &PodGroup,
        topology: &Topology,
        level: usize,
        members: &Members,
    ) -> Vec<Domain> {
        let (nodes, pods) = (&self.model.nodes, &self.model.pods);
        let placed = pods.members(&group.key).map(|pod| &pods[pod]).filter(|pod| !pod.is_leaving());
        let placed: Vec<_> = placed.filter_map(|pod| pod.node).filter(|node| nodes.present.contains(*node)).collect();
        self.domains_around(&placed, topology, level, members, None)
    }

    /// Those that contain all the `placed` nodes, as far as they lie `within` a wider one.
    pub(super) fn domains_around(
        &mut self,
        placed: &[NodeId],
        topology: &Topology,
        level: usize,
        members: &Members,
        within: Option<&NodeSet>,
    ) -> Vec<Domain> {
        let mut capacity = vec![0; self.model.nodes.slots()];
        self.capacity(members.classes[0].members[0]).into_iter().for_each(|(node, copies)| capacity[node] = copies);
        let nodes = &self.model.nodes;
        // Racks in two blocks may share a name, so a domain is known by its wider levels too.
        let labels: Vec<_> = topology.levels[level..].iter().map(|key| nodes.label(key)).collect();
        let path = |node: NodeId| {
            let path: Vec<_> = labels.iter().map(|label| label.domain(node)).collect();
            let is_outside =
                path[0] == LabelColumn::UNLABELLED || (topology.required && path.ends_with(&[LabelColumn::UNLABELLED]));
            (!is_outside).then_some(path)
        };

        let (mut domains, mut indexes) = (Vec::<Domain>::new(), HashMap::default());
        let inside = nodes.by_name().iter().filter(|node| within.is_none_or(|within| within.contains(**node)));
        for (node, path) in inside.filter_map(|node| Some((*node, path(*node)?))) {
            let index = *indexes.entry(path).or_insert_with(|| {
                domains.push(Domain { nodes: Vec::new(), capacity: 0 });
                domains.len() - 1
            });
            domains[index].nodes.push(node);
            domains[index].capacity = domains[index].capacity.saturating_add(capacity[node]);
        }
        for node in placed {
            let own = path(*node);
            domains.retain(|domain| path(domain.nodes[0]) == own);
        }
        domains.sort_by_key(|domain| domain.capacity);
        domains
    }

    pub(super) fn nodes_of(&self, domain: &Domain) -> NodeSet {
        let mut nodes = self.model.nodes.none();
        domain.nodes.iter().for_each(|node| nodes.set(*node, true));
        nodes
    }
}
