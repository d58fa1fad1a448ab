//! The laws on how long a job may be left waiting: 1, 5, 6 and 7.

use std::time::Duration;

use berth_engine::Name;

use super::{Reached, Verdict, require};
use crate::history::{Grant, GrantKind, Moment, carry_out};
use crate::model::{Ask, Ground, HoldKind, Holds, Pod, State, Status, Unit, View};

fn takes_on(state: &State, grant: &Grant, is_meant: impl Fn(&Ground) -> bool) -> bool {
    state.units(&grant.ask, &grant.victims).iter().any(|unit| unit.grounds.iter().any(&is_meant))
}

/// A job that only waits for pods which are leaving already has nobody to evict. Reading: a gang need not evict for other
/// members than the least that make its minimum.
fn has_no_victims(state: &State, ask: &Ask, allow: &dyn Fn(&Unit, Ground) -> bool) -> Verdict {
    let victims = state.is_least(ask).then(|| state.any_victims(ask, allow)).flatten().unwrap_or_default();
    require!(
        victims.is_empty() || gives_way(state, ask),
        "{:?} wait, and would fit without {:?}",
        state.names(&ask.pods),
        state.names(&victims)
    );
    Ok(())
}

fn gives_way(state: &State, ask: &Ask) -> bool {
    state.pods.iter().any(|pod| pod.job == ask.job && pod.gives_way)
}

/// Whether there is a way to start the pods after which a waiting job could evict them.
fn could_be_evicted_at_once(state: &State, ask: &Ask) -> bool {
    let lent_by: Vec<_> = ask.bindings.iter().filter(|it| it.is_lendable).map(|it| it.hold.job.clone()).collect();
    state.fits_where(ask, View::Now, Holds::Borrowed, &|nodes| {
        let (mut then, victims, lent_by) = (state.clone(), Vec::new(), lent_by.clone());
        carry_out(
            &mut then,
            &Grant {
                ask: ask.clone(),
                nodes: nodes.into(),
                kind: GrantKind::Start,
                victims,
                moves: Vec::new(),
                lent_by,
            },
        );
        then.pods.iter_mut().for_each(|pod| pod.is_new = false);
        then.asks().iter().any(|other| then.could_evict(other, &ask.pods))
    })
}

/// Law 1. A job that is owed its room takes it from borrowers, as soon as their leaving would make it fit. A gang's
/// minimum is judged alone, then each spare.
pub(super) fn what_is_deserved_is_delivered(state: &State, moment: Moment, reached: &mut Reached) -> Verdict {
    let is_reclaim = |ground: &Ground| matches!(ground, Ground::Reclaim(_));
    match moment {
        Moment::Grant(grant) if takes_on(state, grant, is_reclaim) => {
            let (ask, first) = (&grant.ask, &state.pods[grant.ask.pods[0]]);
            reached.note("1: a gang reclaims", ask.pods.len() > 1);
            reached.note("1: a spare reclaims", state.shortfall(first) == 0);
            reached.note("1: an ElasticQuota reclaims", state.tree.is_elastic);
            reached.note(
                "1: a job reclaims in its own queue",
                grant.victims.iter().any(|it| state.pods[*it].queue == ask.queue),
            );
            reached
                .note("1: a job reclaims one resource and borrows another", ask.claims.iter().any(|it| !it.is_owed()));
        }
        Moment::Rest(asks) => {
            for ask in asks.iter().filter(|ask| ask.is_owed()) {
                has_no_victims(state, ask, &|_, ground| is_reclaim(&ground))?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Law 5. A job that fits the empty cluster and its limits starts in the end. So a blocked job that no hold binds gets
/// one, and the jobs that a hold binds keep out of its room and quota unless law 6 lets them in.
pub(super) fn no_job_starves(state: &State, moment: Moment, reached: &mut Reached) -> Verdict {
    let could_ever_start =
        |ask: &Ask| state.shortfall(&state.pods[ask.pods[0]]) > 0 && state.fits(ask, View::Empty, Holds::Ignored);
    match moment {
        Moment::Grant(grant) if grant.kind != GrantKind::Confirmation => {
            let (mut ask, view) = (grant.ask.clone(), View::Without(&grant.victims));
            reached.note("5: a holder gets its room", state.hold(&ask.job).is_some());
            ask.bindings.retain(|it| !(it.is_lendable && grant.lent_by.contains(&it.hold.job)));
            require!(
                state.fits_on(&ask, view, Holds::Kept, &grant.nodes)
                    || !state.fits_on(&ask, view, Holds::Ignored, &grant.nodes),
                "{:?} take room or quota that is held",
                state.names(&ask.pods)
            );
        }
        Moment::Rest(asks) => {
            reached.note(
                "5: only quota is held",
                state.holds.iter().any(|it| it.room.is_empty() && it.kind == HoldKind::Waiting),
            );
            reached.note("5: several jobs have holds", state.holds.len() > 1);
            // The law sets no time, so the engine has a minute to notice that a job is no longer bound.
            if state.now < state.past.latest_change + Duration::from_secs(60) {
                return Ok(());
            }
            reached.note("5: jobs wait in a quiet cluster", !state.holds.is_empty());
            for ask in asks.iter().filter(|ask| state.hold(&ask.job).is_none()) {
                let is_due = state.is_due_a_hold(state.pods[ask.pods[0]].submitted);
                let is_bound = asks.iter().any(|other| other.job == ask.job && !other.bindings.is_empty());
                require!(
                    !is_due || is_bound || gives_way(state, ask) || !could_ever_start(ask),
                    "nothing is held for {}",
                    ask.job
                );
            }
        }
        Moment::End(unstarted) => {
            let asks = state.asks();
            let starved = asks.iter().find(|ask| unstarted.contains(&ask.job) && could_ever_start(ask));
            starved.map_or(Ok(()), |ask| Err(format!("{} never starts", ask.job)))?;
        }
        _ => {}
    }
    Ok(())
}

/// Law 6. Room stays idle only if no waiting job could use it without delaying a hold. A job that would not end in time
/// may borrow held room if it is preemptible, and the holder then evicts it. Reading: by law 4, a job cannot use room from
/// which it would be evicted at once.
pub(super) fn no_room_is_idle(state: &State, moment: Moment, reached: &mut Reached) -> Verdict {
    match moment {
        Moment::Grant(grant) => {
            let uses = |room: &[(usize, _)]| room.iter().any(|(node, _)| grant.nodes.contains(node));
            let backfills = grant.ask.bindings.iter().any(|it| it.ends_in_time && uses(&it.hold.room));
            reached.note("6: a job ends in time for a hold", backfills);
            reached.note("6: held room is lent", !grant.lent_by.is_empty());
            reached.note("6: a holder evicts its borrower", takes_on(state, grant, |it| *it == Ground::Lent));
        }
        Moment::Rest(asks) => {
            for ask in asks {
                let fits = state.fits(ask, View::Now, Holds::Borrowed);
                let is_at_risk = |other: &Ask| other.job == ask.job && could_be_evicted_at_once(state, other);
                reached.note("6: a job gives way to one that would evict it", fits);
                require!(
                    !fits || (gives_way(state, ask) && asks.iter().any(is_at_risk)),
                    "{:?} wait, and would fit",
                    state.names(&ask.pods)
                );
                if state.hold(&ask.job).is_some() {
                    let borrows = |pod: &usize| state.pods[*pod].lent_by.contains(&ask.job);
                    has_no_victims(state, ask, &|unit, it| it == Ground::Lent && unit.pods.iter().all(borrows))?;
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// Law 7. A nomination ends when it times out, its node turns unfit, better room appears, or a job that could evict the
/// nominee needs the room.
pub(super) fn a_nomination_is_only_a_claim(state: &State, moment: Moment, reached: &mut Reached) -> Verdict {
    let is_nominee = |pod: &usize| state.pods[*pod].status == Status::Nominated;
    match moment {
        Moment::Grant(grant) => {
            let has_moved = grant.kind == GrantKind::Start && is_nominee(&grant.ask.pods[0]);
            reached.note("7: a nominee finds better room", has_moved);
            reached.note("7: a nominee is displaced", grant.victims.iter().any(is_nominee));
        }
        Moment::Committed => {
            let is_unfit = |pod: &&Pod| pod.node.is_none_or(|node| state.nodes[node].is_cordoned);
            reached.note("7: a nominated node turns unfit", state.jobs(Status::Nominated).iter().any(is_unfit));
            reached.note("7: a victim outlasts a nomination", !state.jobs(Status::Stuck).is_empty());
        }
        Moment::Rest(asks) if state.pods.iter().any(|pod| pod.status == Status::Nominated) => {
            for pod in state.pods.iter().filter(|pod| pod.status == Status::Nominated) {
                let name = &pod.name;
                require!(state.now < pod.since + state.policy.nomination_timeout, "{name} is nominated past its time");
                require!(
                    pod.node.is_some_and(|node| !state.nodes[node].is_cordoned),
                    "{name} is nominated to an unfit node"
                );
            }
            // Reading: a nominee may wait for every member that it evicted of a gang, wherever they are.
            let awaits_gang = |job: &Name| {
                let awaited = state.pods.iter().filter(|pod| pod.job == *job).flat_map(|pod| &pod.awaits);
                awaited
                    .filter_map(|name| Some(&state.pods[state.pod(name)?]))
                    .any(|it| !it.is_lone && !it.is_unfinished())
            };
            for first in state.jobs(Status::Nominated).into_iter().filter(|first| !awaits_gang(&first.job)) {
                for nominees in state.members(&first.job, Status::Nominated).chunks(state.shortfall(first).max(1)) {
                    let ask = state.ask(nominees);
                    let fits = state.fits(&ask, View::Now, Holds::Kept) && !could_be_evicted_at_once(state, &ask);
                    require!(!fits, "{:?} wait for victims, and would fit in free room", state.names(nominees));
                }
            }
            for ask in asks {
                has_no_victims(state, ask, &|unit, _| is_nominee(&unit.pods[0]))?;
            }
        }
        _ => {}
    }
    Ok(())
}
