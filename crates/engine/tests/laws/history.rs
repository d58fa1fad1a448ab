//! Cuts a command's decisions into steps, each with the state in which it was taken.

use std::rc::Rc;

use berth_engine::{Decision, Name, Outcome, Reason};

use crate::model::{Ask, Holds, Past, ROOT, State, Status, View};

/// Room is given to a lone pod, a gang's minimum or one spare.
pub(crate) struct Grant {
    pub(crate) ask: Ask,
    /// One for each pod.
    pub(crate) nodes: Vec<usize>,
    pub(crate) kind: GrantKind,
    /// The pods that it evicts, and the nominees that it displaces.
    pub(crate) victims: Vec<usize>,
    /// The victims that it moves, each with the node that is to take it.
    pub(crate) moves: Vec<(usize, usize)>,
    pub(crate) lent_by: Vec<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GrantKind {
    Start,
    Nomination,
    /// Nominees start, now that their victims have left.
    Confirmation,
}

/// What the checks are shown, beside the state.
#[derive(Clone, Copy)]
pub(crate) enum Moment<'a> {
    /// The state is that just before it.
    Grant(&'a Grant),
    /// A command has been run.
    Committed,
    /// The engine has nothing more to do at this time, and these could start next.
    Rest(&'a [Ask]),
    /// Nothing more will happen, or a deadline far past every run time has come. These jobs never started.
    End(&'a [Name]),
}

/// The state in which a command began to decide: its own input is in, and its decisions are not.
fn undecided(before: &State, after: &State) -> State {
    let mut state = after.clone();
    let node = |node: usize| after.node(&before.nodes[node].name);
    for pod in &mut state.pods {
        match before.pod(&pod.name).map(|id| &before.pods[id]) {
            Some(was) => {
                let status =
                    if (was.status, pod.status) == (Status::Leaving, Status::Stuck) { pod.status } else { was.status };
                (pod.status, pod.node, pod.since) = (status, was.node.and_then(node), was.since);
                pod.lent_by.clone_from(&was.lent_by);
                pod.gives_way |= was.gives_way;
                pod.decided = was.decided;
            }
            None => (pod.status, pod.node, pod.lent_by) = (Status::Waiting, None, Vec::new()),
        }
    }
    state.holds.clone_from(&before.holds);
    for hold in &mut state.holds {
        hold.room = hold.room.iter().filter_map(|(old, room)| Some((node(*old)?, *room))).collect();
    }
    state.past = before.past.clone();
    state
}

/// Shows each grant to `judge`, and brings what `after` knows of the past up to date.
pub(crate) fn replay(before: &State, decisions: &[Decision], after: &mut State, mut judge: impl FnMut(&State, &Grant)) {
    let mut state = undecided(before, after);
    let (mut pods, mut nodes, mut victims, mut displaced) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut moves = Vec::new();
    for decision in decisions {
        let Some(id) = decision.pod.as_ref().and_then(|key| state.pod(&key.name)) else { continue };
        match decision.outcome {
            Outcome::Evicted if decision.reason == Reason::Consolidation => {
                let destination = decision.message.trim_end_matches('.').rsplit(' ').next().unwrap();
                moves.push((id, state.node(destination).unwrap()));
                victims.push(id);
            }
            Outcome::Evicted if decision.preemptor.is_some() => victims.push(id),
            Outcome::Evicted => state.pods[id].status = Status::Leaving,
            Outcome::Released if decision.message.ends_with("needs the room.") => displaced.push(id),
            Outcome::Released => (state.pods[id].status, state.pods[id].node) = (Status::Waiting, None),
            Outcome::Placed | Outcome::Nominated => {
                pods.push(id);
                nodes.push(state.node(decision.node.as_ref().unwrap()).unwrap());
                if pods.len() < state.shortfall(&state.pods[id]) {
                    continue;
                }
                let kind = match decision {
                    Decision { outcome: Outcome::Nominated, .. } => GrantKind::Nomination,
                    Decision { reason: Reason::VictimsGone, .. } => GrantKind::Confirmation,
                    _ => GrantKind::Start,
                };
                let (ask, nodes) = (state.ask(&std::mem::take(&mut pods)), std::mem::take(&mut nodes));
                // An attempt lists all whom it displaces first, even if it is a later spare that needs their room.
                let is_needed =
                    kind == GrantKind::Nomination || !state.fits_on(&ask, View::Now, Holds::Borrowed, &nodes);
                if is_needed {
                    victims.append(&mut displaced);
                }
                let lent_by = after.pods[id].lent_by.clone();
                let (victims, moves) = (std::mem::take(&mut victims), std::mem::take(&mut moves));
                let grant = Grant { ask, nodes, kind, victims, moves, lent_by };
                judge(&state, &grant);
                carry_out(&mut state, &grant);
            }
            _ => {}
        }
    }
    assert!(victims.is_empty() || !pods.is_empty(), "{:?} were evicted for nobody\n{state}", state.names(&victims));
    assert!(displaced.is_empty(), "{:?} were displaced for nobody\n{state}", state.names(&displaced));
    if let Some(&pod) = pods.first() {
        let kind = if after.pods[pod].status == Status::Nominated { GrantKind::Nomination } else { GrantKind::Start };
        judge(&state, &Grant { ask: state.ask(&pods), nodes, kind, victims, moves, lent_by: Vec::new() });
    }

    let short = after.jobs(Status::Running).into_iter().filter(|pod| after.shortfall(pod) > 0);
    let since = |job: &Name| (job.clone(), before.past.short_since.get(job).copied().unwrap_or(after.now));
    state.past.short_since = short.map(|pod| since(&pod.job)).collect();
    // A running job whose last pod goes, even with its node, has ended. What comes back under its name is a new job.
    let has_ended =
        |job: &Name| !before.members(job, Status::Running).is_empty() && after.pods.iter().all(|pod| pod.job != *job);
    state.past.evictions.retain(|(_, victim), _| !has_ended(victim));
    after.past = Past { latest_change: after.now, ..state.past };
}

pub(crate) fn carry_out(state: &mut State, grant: &Grant) {
    let job = &grant.ask.job;
    // Reading: of jobs that would each evict the next at once, one starts, and one that gave way to it cannot evict it.
    for (waiting, _) in state.bans.iter().filter(|(_, started)| started == job) {
        if state.pods.iter().any(|pod| pod.job == *waiting && pod.gives_way) {
            state.past.evictions.insert((job.clone(), waiting.clone()), state.now);
        }
    }

    state.hold_for_moves(&grant.moves);
    state.bans.extend(grant.moves.iter().map(|(pod, _)| (state.pods[*pod].job.clone(), job.clone())));
    for &victim in &grant.victims {
        let pod = &mut state.pods[victim];
        if pod.status == Status::Running || pod.queue != ROOT {
            state.past.evictions.insert((job.clone(), pod.job.clone()), state.now);
        }
        match pod.status {
            Status::Nominated => (pod.status, pod.node) = (Status::Waiting, None),
            _ => pod.status = Status::Leaving,
        }
    }

    for (&id, &node) in grant.ask.pods.iter().zip(&grant.nodes) {
        let pod = &mut state.pods[id];
        pod.status = if grant.kind == GrantKind::Nomination { Status::Nominated } else { Status::Running };
        (pod.node, pod.since, pod.is_new, pod.lent_by) = (Some(node), state.now, true, grant.lent_by.clone());
    }
    state.holds.retain(|hold| hold.job != *job);
    if grant.kind != GrantKind::Nomination {
        let mut then = state.clone();
        then.pods.iter_mut().for_each(|pod| pod.is_new = false);
        let then = Rc::new(then);
        state.past.just_started.extend(grant.ask.pods.iter().map(|pod| (state.pods[*pod].name.clone(), then.clone())));
    }
}
