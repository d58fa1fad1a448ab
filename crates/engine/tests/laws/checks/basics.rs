//! What must hold whatever the policy.

use super::{Reached, Verdict, require};
use crate::history::{GrantKind, Moment};
use crate::model::{Ground, Pod, RESOURCES, ROOT, State, Status};

/// No node is overfilled, no limit exceeded and no reservation lent, and work that is not preemptible stays within what
/// its queue deserves.
pub(super) fn room_and_quota_are_never_overdrawn(state: &State, moment: Moment, reached: &mut Reached) -> Verdict {
    let is_present = |pod: &&Pod| pod.status != Status::Nominated;
    let used = |index: usize, counts: &dyn Fn(&&Pod) -> bool| {
        let mut own = vec![0; state.tree.queues.len()];
        state.pods.iter().filter(counts).for_each(|pod| own[pod.queue] += state.charge(pod.size, pod.node, index));
        own
    };
    match moment {
        // Reservations can come to exceed the cluster when nodes are lost, so it is each start that is judged.
        Moment::Grant(grant) if grant.kind != GrantKind::Nomination => {
            for index in state.dimensions() {
                let mut own = used(index, &is_present);
                let before = state.tree.loads(index, own.clone())[ROOT];
                reached.note("a start beside an idle reservation", before > own.iter().sum());
                for (pod, node) in grant.ask.pods.iter().zip(&grant.nodes) {
                    own[grant.ask.queue] += state.charge(state.pods[*pod].size, Some(*node), index);
                }
                let after = state.tree.loads(index, own)[ROOT];
                require!(after <= state.capacity(index).max(before), "{} is lent a reservation", grant.ask.job);
            }
        }
        Moment::Committed => {
            for (id, node) in state.nodes.iter().enumerate() {
                for (resource, name) in RESOURCES.iter().enumerate() {
                    let here = || state.pods.iter().filter(|pod| pod.node == Some(id));
                    let now: i64 = here().filter(is_present).map(|pod| pod.size[resource]).sum();
                    let later: i64 = here().filter(|pod| pod.is_unfinished()).map(|pod| pod.size[resource]).sum();
                    require!(now.max(later) <= node.size[resource], "{} has too little {name}", node.name);
                }
            }
            for index in state.dimensions() {
                let loads = state.tree.loads(index, used(index, &is_present));
                let protected = used(index, &|pod| !pod.is_preemptible);
                for (id, queue) in state.tree.queues.iter().enumerate().skip(1) {
                    let (quota, name) = (queue.quotas[index], &queue.name);
                    reached.note("a queue at its limit", quota.limit == Some(loads[id]));
                    require!(quota.limit.is_none_or(|limit| loads[id] <= limit), "{name} is over its limit");
                    reached.note("work that is not preemptible", protected[id] > 0);
                    require!(
                        protected[id] <= quota.deserved || !state.tree.is_shared(index),
                        "{name} borrows for work that is not preemptible"
                    );
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// The grounds, and what is safe from all of them, are in the model's `rights`. Moves have a check of their own.
pub(super) fn every_victim_may_be_evicted(state: &State, moment: Moment, reached: &mut Reached) -> Verdict {
    let Moment::Grant(grant) = moment else { return Ok(()) };
    if !grant.moves.is_empty() {
        return Ok(());
    }
    let (ask, units) = (&grant.ask, state.units(&grant.ask, &grant.victims));
    for unit in &units {
        reached.note("an eviction by priority", unit.grounds == [Ground::Priority]);
        require!(!unit.grounds.is_empty(), "{} has no ground to evict {:?}", ask.job, state.names(&unit.pods));
    }
    let victims = state.names(&grant.victims);
    require!(state.are_borrowed(ask, &units), "{} takes more than is borrowed: {victims:?}", ask.job);
    require!(state.may_take(ask, &units, &grant.nodes), "{} lacks nothing that {victims:?} borrow", ask.job);
    Ok(())
}
