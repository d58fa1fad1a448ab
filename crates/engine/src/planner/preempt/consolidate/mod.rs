//! Consolidation: makes room for a job's minimum by moving a few running jobs to other nodes.
//!
//! A move is an eviction, together with a hold on the room in which the victim fits again.

mod movable;
mod search;

use std::collections::BTreeMap;

use foldhash::HashMap;
use movable::Candidate;
use search::Moves;

use super::Victim;
use crate::model::{Model, NodeId, Occupancy, PodId};
use crate::planner::gang::Gang;
use crate::planner::search::Assumed;
use crate::planner::{Action, Nomination, Planner, Refused, held_devices};
use crate::sharing::{controller_of, may_preempt};
use crate::{Hold, HoldPurpose, Job, Move, Name, Reason, Resources};

impl Planner<'_> {
    /// Nominates a lone pod. Returns whether it did.
    pub(in crate::planner) fn consolidate_or_preempt_alone(
        &mut self,
        job: &Job,
        pod: PodId,
        refused: &Refused,
    ) -> bool {
        let gang = self.could_consolidate(job, refused).then(|| self.gang_of_one(pod));
        let moves = gang.and_then(|gang| self.find_moves(job, &gang));
        self.move_or(job, moves, refused, |planner| planner.preempt_alone(job, pod, None, refused))
    }

    /// Nominates a gang's minimum. Returns whether it did.
    pub(in crate::planner) fn consolidate_or_preempt(&mut self, job: &Job, gang: &Gang, refused: &Refused) -> bool {
        let moves = self.could_consolidate(job, refused).then(|| self.find_moves(job, gang)).flatten();
        self.move_or(job, moves, refused, |planner| planner.preempt(job, gang, refused))
    }

    /// Moves free no quota, and no more room in all. A job that is coming back from a move has room of its own.
    fn could_consolidate(&self, job: &Job, refused: &Refused) -> bool {
        self.context.config.queue().max_moved_pods > 0
            && matches!(refused.reason, Reason::NoFit | Reason::GangCannotFit | Reason::SearchGaveUp)
            && self.model.holds.get(job).and_then(Hold::for_move).is_none()
    }

    fn find_moves(&mut self, job: &Job, gang: &Gang) -> Option<Moves> {
        if !gang.members.pods().all(|pod| may_preempt(self.model, self.context.config, pod))
            || self.lacks_room_in_all(gang)
        {
            return None;
        }
        let mut movable = self.movable(job, gang);
        self.plan.is_particular |= movable.is_particular;
        // An alarm makes the backlog try the job apart from its shape, so it is set only if waiting would help.
        let moves = self.search_moves(job, gang, &movable)?;
        let Some(alarm) = moves.moved.iter().filter_map(|(it, _)| it.safe_until).max() else { return Some(moves) };
        movable.leave_out_those_safe_for_now();
        let moves = self.search_moves(job, gang, &movable);
        self.plan.alarm = self.plan.alarm.into_iter().chain(moves.is_none().then_some(alarm)).min();
        moves
    }

    /// Whether counting shows that no moves could help, as it does for most jobs that wait in a full cluster.
    fn lacks_room_in_all(&self, gang: &Gang) -> bool {
        let model = &*self.model;
        let room = |pod: PodId, resource: &Name| i128::from(model.template(pod).demand.room().amount(resource));
        let is_short = |resource: &Name| {
            let mut requests: Vec<i128> = gang.members.pods().map(|pod| room(pod, resource)).collect();
            requests.sort_unstable();
            let needed: i128 = requests.into_iter().take(gang.need).sum();
            let free = model.nodes.present.iter().map(|node| i128::from(model.nodes.free(node, resource).max(0)));
            needed > 0 && needed > free.chain(model.pods.evicted().map(|pod| room(pod, resource))).sum()
        };
        self.context.config.all_requests_count() && model.nodes.resources().any(|(resource, _)| is_short(resource))
    }

    /// A moved job keeps a place and an evicted one does not, so moves come first. But work that is owed its room is
    /// disturbed only as a last resort.
    fn move_or(
        &mut self,
        job: &Job,
        moves: Option<Moves>,
        refused: &Refused,
        preempt: impl FnOnce(&mut Self) -> bool,
    ) -> bool {
        let Some(moves) = moves else { return preempt(self) };
        if !(moves.moved.iter().any(|(candidate, _)| candidate.is_owed) && preempt(self)) {
            self.adopt_moves(job, moves, refused);
        }
        true
    }

    /// Makes them the plan, and the nominees part of the trial.
    fn adopt_moves(&mut self, job: &Job, Moves { assumed, moved }: Moves, refused: &Refused) {
        let model = &*self.model;
        let first_on: BTreeMap<NodeId, PodId> = assumed.iter().rev().map(|(pod, fit)| (fit.node, *pod)).collect();
        let member_on = |pod: PodId| first_on.get(&model.pods[pod].node?).copied();
        let mut victims = HashMap::<PodId, Vec<Victim>>::default();
        for (candidate, destinations) in &moved {
            for (pod, fit) in destinations {
                let message = describe(model, job, *pod, fit.node, member_on(*pod).is_some());
                let victim = Victim { pod: *pod, eviction: Some((Reason::Consolidation, message)) };
                victims.entry(member_on(*pod).unwrap_or(assumed[0].0)).or_default().push(victim);
            }
            self.plan.moved.push((candidate.job.clone(), self.hold_for(candidate, destinations)));
        }
        for (node, member) in &first_on {
            let mut leaving = model.nodes.pods(*node).to_vec();
            leaving.retain(|pod| model.pods[*pod].is_leaving() && !model.pods[*pod].record.stuck);
            leaving.sort_unstable_by_key(|pod| model.pods[*pod].key());
            victims.entry(*member).or_default().extend(leaving.into_iter().map(|pod| Victim { pod, eviction: None }));
        }
        for (pod, fit) in assumed {
            self.occupy(pod, Occupancy { node: fit.node, allocations: fit.allocations.clone(), is_ahead: true });
            let victims = victims.remove(&pod).unwrap_or_default();
            let nomination = Nomination { fit, victims, reason: Reason::Consolidation, refused: refused.clone() };
            self.plan.actions.push((pod, Action::Nominate(nomination)));
        }
    }

    fn hold_for(&self, candidate: &Candidate, destinations: &Assumed) -> Hold {
        let (model, now, first) = (&*self.model, self.context.now, &self.model.pods[candidate.pods[0]]);
        let (mut room, mut amount) = (BTreeMap::<Name, Resources>::new(), Resources::new());
        for (pod, fit) in destinations {
            let requests = &model.template(*pod).demand.requests;
            room.entry(model.nodes[fit.node].name.clone()).or_default().add(requests);
            amount.add(requests);
        }
        let purpose = HoldPurpose::Move(Move {
            until: now + self.context.config.queue().nomination_timeout,
            queue: model.tree[first.membership.queue].name.clone(),
            priority: candidate.priority,
            is_owed: candidate.is_owed,
            controller: controller_of(&first.record.pod).filter(|_| matches!(candidate.job, Job::Pod(_))),
        });
        let devices = held_devices(destinations.iter().flat_map(|(_, fit)| &fit.allocations));
        Hold { purpose, since: now, room: room.into_iter().collect(), amount, devices, start: None }
    }
}

fn describe(model: &Model, job: &Job, pod: PodId, destination: NodeId, is_in_the_way: bool) -> Name {
    let why = match model.pods[pod].record.pod.spec.group {
        Some(_) if !is_in_the_way => " Its gang is in the way, and moves whole.",
        _ => "",
    };
    let destination = &model.nodes[destination].name;
    format!(
        "Moved for {job}, which does not fit the free room as it is spread.{why} Room is held for it on {destination}."
    )
    .into()
}
