//! The order in which the pods in a job's way are expected to leave.

use std::ops::Range;
use std::time::Duration;

use super::Planner;
use super::gang::Gang;
use crate::model::{Model, PodId, PodSlot};
use crate::{Hold, Job, Time};

const NEVER: Time = Time(i64::MAX);
/// Sorting fewer at a time would save nothing.
const LEAST_SORTED: usize = 256;

/// When a pod on a node will have left, if that is known.
pub(super) fn end(pod: &PodSlot) -> Option<Time> {
    match pod.record.pod.spec.run_seconds {
        _ if pod.record.stuck => None,
        _ if pod.is_leaving() => Some(Time::default()),
        Some(seconds) if !pod.is_nominated() => Some(pod.start() + Duration::from_secs(seconds)),
        _ => None,
    }
}

/// Those that the job may evict, then by declared end, then node by node from the emptiest. Usually few must leave, so
/// they are sorted only as far as they are asked for.
pub(super) struct Leavers {
    pods: Vec<(Place, PodId)>,
    sorted: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    end: Time,
    /// How many pods on its node have no end.
    open_ended: u32,
    is_unheld: bool,
    node_rank: u32,
}

impl Leavers {
    pub(super) fn len(&self) -> usize {
        self.pods.len()
    }

    pub(super) fn between(&mut self, model: &Model, positions: Range<usize>) -> Vec<PodId> {
        if positions.end > self.sorted {
            let on_its_node = |pod: PodId| (model.pods[pod].start(), model.pods[pod].key());
            let order = |a: &(Place, PodId), b: &(Place, PodId)| {
                a.0.cmp(&b.0).then_with(|| on_its_node(a.1).cmp(&on_its_node(b.1)))
            };
            let rest = &mut self.pods[self.sorted..];
            let more = (4 * positions.end).max(LEAST_SORTED).min(rest.len());
            rest.select_nth_unstable_by(more - 1, order);
            rest[..more].sort_unstable_by(order);
            self.sorted += more;
        }
        self.pods[positions].iter().map(|(_, pod)| *pod).collect()
    }

    /// When so many will have left, if that is known. They must have been asked for.
    pub(super) fn end_of_first(&self, count: usize) -> Option<Time> {
        self.pods[..count].last().map(|(place, _)| place.end).filter(|end| *end != NEVER)
    }
}

impl Planner<'_> {
    /// `None` if the nodes are plainly too small even when empty.
    pub(super) fn leavers(&mut self, job: &Job, gang: &Gang, current: &Hold, is_limited: bool) -> Option<Leavers> {
        let mut usable = self.model.nodes.none();
        for class in &gang.members.classes {
            usable.unite(&self.usable_when_empty(class.members[0]));
        }
        if usable.is_empty() {
            return None;
        }
        let needed: Vec<PodId> = gang.members.pods().take(gang.need).collect();
        let mut may_evict = self.may_evict(job, &needed);
        let (nodes, slots) = (&self.model.nodes, &self.model.pods);
        let mut held = nodes.none();
        current.room.iter().filter_map(|(name, _)| nodes.id(name)).for_each(|node| held.set(node, true));

        // Quota can be freed on any node.
        let counted = if is_limited { &nodes.present } else { &usable };
        let pods_on = |node| nodes.pods(node).iter().map(move |id| (*id, node));
        let mut pods: Vec<_> = self.context.with_pauses(counted.iter()).flat_map(pods_on).collect();
        // By id, which is the order of the pods in memory.
        pods.sort_unstable_by_key(|(id, _)| *id);
        let (mut ends, mut open_ended) = (Vec::with_capacity(pods.len()), vec![0; nodes.slots()]);
        for (id, node) in self.context.with_pauses(pods) {
            let pod = &slots[id];
            if matches!(job, Job::Gang(_))
                && !pod.is_leaving()
                && pod.record.pod.spec.group.is_some()
                && pod.job() == *job
            {
                continue;
            }
            let end = if may_evict(id) { Some(Time::default()) } else { end(pod) };
            open_ended[node] += u32::from(end.is_none());
            ends.push((id, node, end.unwrap_or(NEVER)));
        }
        let with_place = |(id, node, end): (PodId, usize, Time)| {
            let (open_ended, node_rank) = (open_ended[node], nodes.name_rank(node) as u32);
            (Place { end, open_ended, is_unheld: !held.contains(node), node_rank }, id)
        };
        Some(Leavers { pods: ends.into_iter().map(with_place).collect(), sorted: 0 })
    }
}
