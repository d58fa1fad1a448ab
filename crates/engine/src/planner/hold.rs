//! Keeps a blocked gang from starving: room is held for it, and only jobs that end in time may use that room.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Planner;
use super::gang::Gang;
use crate::model::{NodeId, NodeSet, PodId, PodSlot};
use crate::pipeline::{Events, Faults, Filter, Reads, Subject, Without};
use crate::{Hold, Key, Name, Resources, Time, format_amount};

impl Hold {
    pub(super) fn room_on(&self, node: &Name) -> Option<&Resources> {
        self.room.binary_search_by(|(name, _)| name.cmp(node)).ok().map(|index| &self.room[index].1)
    }
}

/// When a pod on a node will have left, if that is known.
fn end(pod: &PodSlot) -> Option<Time> {
    match pod.record.pod.spec.run_seconds {
        _ if pod.is_leaving() => Some(Time::default()),
        Some(seconds) if !pod.is_nominated() => Some(pod.start() + Duration::from_secs(seconds)),
        _ => None,
    }
}

impl Planner<'_> {
    pub(super) fn ends_in_time(&self, pod: PodId, hold: &Hold) -> bool {
        let end =
            self.model.template(pod).spec.run_seconds.map(|seconds| self.context.now + Duration::from_secs(seconds));
        self.context.config.queue().backfill && end.zip(hold.start).is_some_and(|(end, start)| end <= start)
    }

    /// Finds where the gang would fit once the fewest pods have left. `None` if it would not fit the empty cluster.
    pub(crate) fn plan_hold(&mut self, key: &Key, waiting: &[PodId], current: Option<&Hold>) -> Option<Hold> {
        let ready: Vec<PodId> = waiting.iter().copied().filter(|pod| self.inadmissible(*pod).is_none()).collect();
        let gang = self.gang(key, &ready).ok().filter(|gang| gang.need > 0)?;
        let leavers = self.leaving_order(&gang, current)?;
        let room_after = |planner: &mut Self, left: usize| {
            // Each pod vacated is one move, so the undo log's length is the number that have left.
            planner.undo_to(left.min(planner.mark()));
            planner.vacate(&leavers[planner.mark()..left]);
            planner.assume_minimum(&gang).ok().map(|arrangement| {
                planner.undo_to(left);
                arrangement.assumed
            })
        };
        // Doubling first keeps the usual case, in which few must leave, from vacating the whole cluster.
        let (mut too_few, mut enough) = (0, leavers.len().min(1));
        let mut assumed = loop {
            match room_after(self, enough) {
                Some(assumed) => break assumed,
                None if enough == leavers.len() => return None,
                None => (too_few, enough) = (enough, leavers.len().min(2 * enough)),
            }
        };
        while too_few + 1 < enough {
            let middle = too_few.midpoint(enough);
            match room_after(self, middle) {
                Some(sooner) => (assumed, enough) = (sooner, middle),
                None => too_few = middle,
            }
        }
        let mut room = BTreeMap::<Name, Resources>::new();
        for (pod, fit) in assumed.iter().take(gang.need) {
            room.entry(self.model.nodes[fit.node].name.clone())
                .or_default()
                .add(&self.model.template(*pod).demand.requests);
        }
        let start = leavers[..enough].last().and_then(|last| end(&self.model.pods[*last]));
        Some(Hold { group: key.clone(), room: room.into_iter().collect(), start })
    }

    /// The pods that may be in the gang's way, in the order that they are expected to leave: by declared end, and then
    /// node by node from the emptiest. `None` if the nodes are plainly too small even when empty.
    fn leaving_order(&mut self, gang: &Gang, current: Option<&Hold>) -> Option<Vec<PodId>> {
        let mut usable = self.model.nodes.none();
        for class in &gang.members.classes {
            usable.unite(&self.usable_when_empty(class.members[0]));
        }
        let (nodes, pods) = (&self.model.nodes, &self.model.pods);
        let mut order = Vec::new();
        for (rank, &node) in nodes.by_name().iter().enumerate().filter(|(_, node)| usable.contains(**node)) {
            let others =
                nodes.pods(node).iter().filter(|pod| pods[**pod].record.pod.group().as_ref() != Some(&gang.group.key));
            let open_ended = others.clone().filter(|pod| end(&pods[**pod]).is_none()).count();
            let is_held = current.is_some_and(|hold| hold.room_on(&nodes[node].name).is_some());
            order.extend(others.map(|id| {
                let pod = &pods[*id];
                (end(pod).unwrap_or(Time(i64::MAX)), open_ended, !is_held, rank, pod.start(), pod.key(), *id)
            }));
        }
        order.sort_unstable();
        (!usable.is_empty()).then(|| order.into_iter().map(|(.., pod)| pod).collect())
    }

    /// The nodes that the pod's constraints allow and that are large enough, whatever is on them now.
    pub(super) fn usable_when_empty(&mut self, pod: PodId) -> NodeSet {
        let usable = self.with_filters(pod, &[], |subject, mut filters, cache| {
            filters.keep_fixed();
            let mut usable = filters.feasible(cache);
            for (resource, amount) in subject.template.demand.requests.iter() {
                if let Some(column) = subject.model.nodes.resource(resource) {
                    usable.retain(|node| column.allocatable[node] >= *amount);
                }
            }
            usable
        });
        usable.unwrap_or_else(|_| self.model.nodes.none())
    }
}

/// Keeps a pod out of the room that is held for another job.
pub(super) struct HeldRoom<'a> {
    pub(super) subject: Subject<'a>,
    pub(super) hold: &'a Hold,
}

impl HeldRoom<'_> {
    fn encroachment(&self, node: NodeId, without: &Without) -> Option<(&Name, i64)> {
        let (nodes, requests) = (&self.subject.model.nodes, &self.subject.template.demand.requests);
        let held = self.hold.room_on(&nodes[node].name)?.iter().map(|(resource, held)| (resource, *held));
        held.into_iter().find(|(resource, held)| {
            let left = i128::from(nodes.free(node, resource)) + without.freed(resource) - i128::from(*held);
            let request = requests.amount(resource);
            *held > 0 && request > 0 && i128::from(request) > left
        })
    }
}

impl Filter for HeldRoom<'_> {
    fn reads(&self) -> Reads {
        Reads::Cluster
    }

    fn check(&self, node: NodeId, without: &Without) -> Faults {
        Faults::unless(self.encroachment(node, without).is_none())
    }

    fn sweep(&self, nodes: &mut NodeSet) {
        for node in self.hold.room.iter().filter_map(|(name, _)| self.subject.model.nodes.known(name)) {
            if nodes.contains(node) && self.encroachment(node, Without::NOBODY).is_some() {
                nodes.set(node, false);
            }
        }
    }

    fn wake_on(&self) -> Events {
        Events::POD_LEFT
    }

    fn reason(&self, _: usize) -> Name {
        format!("node(s) were held for PodGroup {}", self.hold.group).into()
    }

    fn detail(&self, node: NodeId) -> String {
        self.encroachment(node, Without::NOBODY).map_or_else(String::new, |(resource, held)| {
            format!("{} {resource} is held for PodGroup {}", format_amount(resource, held), self.hold.group)
        })
    }

    fn eviction_could_help(&self, _: Faults) -> bool {
        true
    }
}
