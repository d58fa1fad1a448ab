//! Which jobs may be moved, and whom the room that is held for them binds.

use std::time::Duration;

use berth_engine::Name;

use super::rights::{Binding, Claim};
use super::{Ask, Hold, HoldKind, Pod, ROOT, State, Status};

/// A job as it was when it was moved.
#[derive(Clone)]
pub(crate) struct Moved {
    pod: Pod,
    was_owed: bool,
}

impl State {
    fn runs_as_owed(&self, pod: &Pod) -> bool {
        let is_within =
            |index: usize| self.tree.queues[pod.queue].path.iter().any(|queue| self.borrowed(*queue, index) <= 0);
        let mut used = self.dimensions().filter(|index| self.charge(pod.size, pod.node, *index) > 0);
        used.any(|index| self.tree.deserves(pod.queue, index) && (is_within(index) || self.is_senior(pod, index)))
    }

    /// Why the job may not move these running pods of one other job.
    pub(crate) fn objection_to_moving(&self, ask: &Ask, pods: &[usize]) -> Option<&'static str> {
        let (first, slots) = (&self.pods[pods[0]], || pods.iter().map(|pod| &self.pods[*pod]));
        let all = self.pods.iter().filter(|pod| pod.job == first.job).count();
        let waiting = || self.pods.iter().filter(|pod| pod.job == ask.job && pod.status == Status::Waiting);
        let has_just_overtaken = |pod: &Pod| {
            self.now < pod.since + Duration::from_secs(60) && waiting().any(|it| it.arrival.0 <= pod.decided)
        };
        let objections = [
            (slots().any(|pod| self.is_safe_from(ask, pod)), "is safe from it"),
            (first.priority > ask.priority, "has a higher priority"),
            (pods.len() != all || all != first.minimum, "is not a whole gang without spares"),
            (slots().any(|pod| pod.evictions > 0), "has been evicted before"),
            (!ask.is_owed() && slots().any(|pod| self.runs_as_owed(pod)), "is owed its room"),
            (slots().any(has_just_overtaken), "has only just started"),
        ];
        objections.into_iter().find(|(applies, _)| *applies).map(|(_, objection)| objection)
    }

    /// Holds room for running pods, each on its new node.
    pub(crate) fn hold_for_moves(&mut self, moves: &[(usize, usize)]) {
        for of_job in self.by_job(moves) {
            let (pods, job) = (|| of_job.iter().map(|(pod, _)| &self.pods[*pod]), self.pods[of_job[0].0].job.clone());
            let moved =
                Moved { pod: self.pods[of_job[0].0].clone(), was_owed: pods().any(|pod| self.runs_as_owed(pod)) };
            let room = of_job.iter().map(|(pod, node)| (*node, self.pods[*pod].size)).collect();
            let amount = std::array::from_fn(|resource| pods().map(|pod| pod.size[resource]).sum());
            self.holds.push(Hold {
                job: job.clone(),
                kind: HoldKind::Move,
                since: self.now,
                room,
                amount,
                start: None,
            });
            self.past.moved.insert(job, moved);
        }
    }

    pub(crate) fn by_job(&self, moves: &[(usize, usize)]) -> Vec<Vec<(usize, usize)>> {
        let mut moves = moves.to_vec();
        moves.sort_by_key(|(pod, _)| &self.pods[*pod].job);
        moves.chunk_by(|a, b| self.pods[a.0].job == self.pods[b.0].job).map(<[_]>::to_vec).collect()
    }

    fn moved_others<'a>(&'a self, job: &'a Name) -> impl Iterator<Item = (&'a Hold, &'a Moved)> {
        let holds = self.holds.iter().filter(move |hold| hold.kind == HoldKind::Move && hold.job != *job);
        holds.map(|hold| (hold, &self.past.moved[&hold.job]))
    }

    /// Reading: a moved job's room is held against its mover, and against every job that has no ground to evict it.
    pub(super) fn bindings_of_moves(&self, pod: &Pod, claims: &[Claim]) -> Vec<Binding> {
        let binds = |(hold, moved): &(&Hold, &Moved)| {
            let outranks = pod.priority > moved.pod.priority && [pod.queue, ROOT].contains(&moved.pod.queue);
            let reclaims = claims.iter().any(Claim::is_owed) && !moved.was_owed;
            !(outranks || reclaims) || self.bans.contains(&(hold.job.clone(), pod.job.clone()))
        };
        let binding = |(hold, moved): (&Hold, &Moved)| Binding {
            hold: hold.clone(),
            holder: moved.pod.clone(),
            ends_in_time: false,
            is_lendable: false,
        };
        self.moved_others(&pod.job).filter(binds).map(binding).collect()
    }

    /// Reading: a moved job goes on counting against what its queue deserves.
    pub(super) fn held_for_moves(&self, pod: &Pod, index: usize) -> i64 {
        let of_queue = self.moved_others(&pod.job).filter(|(_, moved)| moved.pod.queue == pod.queue);
        of_queue.map(|(hold, moved)| self.held(hold, &moved.pod, index)).sum()
    }
}
