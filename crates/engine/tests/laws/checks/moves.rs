//! What makes a move lawful. Laws 2, 4, 5 and 8 judge it as they do any eviction.

use super::{Reached, Verdict, require};
use crate::history::{Grant, GrantKind, Moment, carry_out};
use crate::model::{HoldKind, Holds, State, Status, View};

pub(super) fn every_move_is_lawful(state: &State, moment: Moment, reached: &mut Reached) -> Verdict {
    match moment {
        Moment::Grant(grant) if !grant.moves.is_empty() => {
            may_be_moved(state, grant, reached)?;
            has_room_elsewhere(state, grant)?;
        }
        Moment::Grant(grant) if state.hold(&grant.ask.job).is_some_and(|it| it.kind == HoldKind::Move) => {
            reached.note("a move: the job comes back", grant.kind == GrantKind::Start);
        }
        Moment::Rest(_) => {
            for hold in state.holds.iter().filter(|it| it.kind == HoldKind::Move) {
                let end = hold.since + state.policy.nomination_timeout;
                require!(state.now < end, "room is held for {} past its time", hold.job);
                require!(state.members(&hold.job, Status::Running).is_empty(), "{} is back, and holds room", hold.job);
            }
        }
        _ => {}
    }
    Ok(())
}

fn may_be_moved(state: &State, Grant { ask, victims, moves, .. }: &Grant, reached: &mut Reached) -> Verdict {
    let (job, names) = (&ask.job, state.names(victims));
    require!(moves.len() == victims.len(), "{job} both moves and evicts: {names:?}");
    require!(moves.len() <= state.policy.max_moved_pods.into(), "{job} moves too many: {names:?}");
    require!(state.shortfall(&state.pods[ask.pods[0]]) > 0, "{job} moves {names:?} for a spare");
    require!(state.over_budget(victims).is_empty(), "{job} overdraws a budget to move {names:?}");
    let jobs = state.by_job(moves);
    reached.note("a move: for a gang", ask.pods.len() > 1);
    reached.note("a move: of several jobs", jobs.len() > 1);
    for pods in jobs.iter().map(|moves| moves.iter().map(|(pod, _)| *pod).collect::<Vec<_>>()) {
        reached.note("a move: of a gang", pods.len() > 1);
        reached.note("a move: in another queue", state.pods[pods[0]].queue != ask.queue);
        if let Some(objection) = state.objection_to_moving(ask, &pods) {
            return Err(format!("{job} moves {:?}, which {objection}", state.names(&pods)));
        }
    }
    Ok(())
}

/// Each moved job fits where it is told to, once they have all left and the job has started, outside all held room.
fn has_room_elsewhere(state: &State, grant: &Grant) -> Verdict {
    let mut then = state.clone();
    carry_out(&mut then, grant);
    for (pod, _) in &grant.moves {
        (then.pods[*pod].status, then.pods[*pod].node) = (Status::Waiting, None);
    }
    for moves in state.by_job(&grant.moves) {
        let (pods, nodes): (Vec<_>, Vec<_>) = moves.iter().copied().unzip();
        let (ask, names) = (then.ask(&pods), state.names(&pods));
        require!(moves.iter().any(|(pod, node)| state.pods[*pod].node != Some(*node)), "{names:?} stay where they are");
        require!(then.fits_on(&ask, View::Without(&[]), Holds::Ignored, &nodes), "{names:?} have no room to go to");
        let mut others = then.holds.iter().filter(|hold| hold.job != ask.job).flat_map(|hold| &hold.room);
        let free = then.free(&ask, View::Without(&[]), Holds::Ignored);
        let held = |node: usize, resource: usize| -> i64 {
            let rooms = then.holds.iter().flat_map(|hold| &hold.room);
            rooms.filter(|(other, _)| *other == node).map(|(_, room)| room[resource]).sum()
        };
        let overlaps = others.any(|(node, _)| {
            let asks_for =
                |resource: usize| moves.iter().any(|it| it.1 == *node && state.pods[it.0].size[resource] > 0);
            (0..free[*node].len()).any(|resource| asks_for(resource) && held(*node, resource) > free[*node][resource])
        });
        require!(!overlaps, "{names:?} are moved to room that is held");
    }
    Ok(())
}
