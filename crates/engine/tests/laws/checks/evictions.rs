//! The laws on whom a job evicts: 2, 3, 4 and 8.

use super::{Reached, Verdict, require};
use crate::history::{GrantKind, Moment};
use crate::model::{Holds, State, Status, View};

/// Law 2. Victims are evicted only if the job's whole minimum then fits, and none could be spared.
pub(super) fn no_eviction_is_futile(state: &State, moment: Moment, reached: &mut Reached) -> Verdict {
    let Moment::Grant(grant) = moment else { return Ok(()) };
    if grant.victims.is_empty() {
        return Ok(());
    }
    let (ask, job) = (&grant.ask, &grant.ask.job);
    require!(
        ask.pods.len() >= state.shortfall(&state.pods[ask.pods[0]])
            && state.fits_on(ask, View::Without(&grant.victims), Holds::Ignored, &grant.nodes),
        "{job} does not fit once {:?} have left",
        state.names(&grant.victims)
    );
    let units = state.units(ask, &grant.victims);
    reached.note("2: several victims for a gang", units.len() > 1 && ask.pods.len() > 1);
    for unit in units.iter().filter(|unit| state.pods[unit.pods[0]].status == Status::Running) {
        let others: Vec<_> = grant.victims.iter().copied().filter(|pod| !unit.pods.contains(pod)).collect();
        require!(
            !state.fits_on(ask, View::Without(&others), Holds::Kept, &grant.nodes),
            "{job} evicts {:?}, and would fit without {:?}",
            state.names(&grant.victims),
            state.names(&unit.pods)
        );
        require!(
            !state.fits(ask, View::Without(&others), Holds::Kept) || state.is_plain(ask),
            "{job} evicts {:?}, and would fit elsewhere without",
            state.names(&unit.pods)
        );
    }
    Ok(())
}

/// Law 3. The cheapest victims are taken. Finding the cheapest set is as hard as bin packing, so what is required here
/// is that no one victim or gang would have done for less. The module `victim_cost` measures the rest.
pub(super) fn the_cheapest_victims_are_taken(state: &State, moment: Moment, reached: &mut Reached) -> Verdict {
    let Moment::Grant(grant) = moment else { return Ok(()) };
    let (ask, job, mut victims) = (&grant.ask, &grant.ask.job, grant.victims.clone());
    if !grant.moves.is_empty() || victims.iter().all(|pod| state.pods[*pod].status != Status::Running) {
        return Ok(());
    }
    victims.sort_unstable();
    let taken = state.names(&victims);
    if state.is_plain(ask) {
        let is_known_upstream = state.holds.is_empty()
            && state.pods.iter().all(|pod| pod.node.is_none() || (pod.is_lone && pod.status == Status::Running));
        reached.note("3: kube-scheduler's victims", is_known_upstream);
        if is_known_upstream {
            let choices = state.upstream_victims(ask);
            let names: Vec<_> = choices.iter().map(|pods| state.names(pods)).collect();
            require!(choices.contains(&victims), "{job} evicts {taken:?}, and kube-scheduler one of {names:?}");
        }
    } else if let Some((least, pods)) = state.cheapest_victims(ask, 1) {
        let (cost, pods) = (state.cost(ask, &victims), state.names(&pods));
        reached.note("3: one victim would do", true);
        reached.note("3: a budget must be overdrawn", cost.over_budget > 0);
        require!(cost <= least, "{job} evicts {taken:?} at {cost:?}, and not {pods:?} at {least:?}");
    }
    Ok(())
}

/// Law 4. After B evicts A, A cannot evict B. No job is started that a job already waiting would evict at once.
pub(super) fn nothing_flip_flops(state: &State, moment: Moment, reached: &mut Reached) -> Verdict {
    let Moment::Grant(grant) = moment else { return Ok(()) };
    let job = &grant.ask.job;
    let has_evictor = || state.jobs(Status::Running).iter().any(|other| state.has_evicted(&other.job, job));
    reached.note("4: a victim evicts while its evictor runs", !grant.victims.is_empty() && has_evictor());
    for victim in grant.victims.iter().map(|pod| &state.pods[*pod]).filter(|pod| pod.status == Status::Running) {
        require!(!state.has_evicted(&victim.job, job), "{job} evicts {}, which evicted it", victim.job);
        for (_, then) in state.past.just_started.iter().filter(|(pod, _)| *pod == victim.name) {
            let asks: Vec<_> = then.asks().into_iter().filter(|ask| ask.job == *job).collect();
            let has_room = asks.iter().any(|ask| then.fits(ask, View::Now, Holds::Borrowed));
            let cheapest = asks.iter().filter_map(|ask| then.cheapest_victims(ask, usize::MAX)).min();
            let would_evict = cheapest.is_some_and(|(_, pods)| pods.contains(&then.pod(&victim.name).unwrap()));
            require!(has_room || !would_evict, "{} was started, and {job} evicts it at once", victim.name);
        }
    }
    Ok(())
}

/// Law 8. A gang starts whole, is evicted whole or by its spares, and does not run below its minimum for long.
pub(super) fn a_gang_is_whole(state: &State, moment: Moment, reached: &mut Reached) -> Verdict {
    match moment {
        Moment::Grant(grant) => {
            let first = &state.pods[grant.ask.pods[0]];
            require!(grant.ask.pods.len() >= state.shortfall(first), "{} gets room for a part of it", first.job);
            let is_replacement = state.past.short_since.contains_key(&first.job) && grant.kind != GrantKind::Nomination;
            reached.note("8: a lost member is replaced", is_replacement);
            for victim in grant.victims.iter().map(|pod| &state.pods[*pod]).filter(|it| it.status == Status::Running) {
                let members = state.members(&victim.job, Status::Running);
                let left = members.iter().filter(|pod| !grant.victims.contains(pod)).count();
                reached.note("8: a gang is evicted whole", left == 0 && members.len() > 1);
                reached.note("8: a spare is evicted", left > 0);
                require!(left == 0 || left >= victim.minimum, "{} is left with {left} members", victim.job);
            }
        }
        Moment::Rest(_) => {
            for (job, since) in &state.past.short_since {
                // Reading: work that is not preemptible is never evicted, even for this.
                let is_preemptible = state.pods.iter().any(|pod| pod.job == *job && pod.is_preemptible);
                let is_late = state.policy.replacement_timeout.is_some_and(|limit| *since + limit <= state.now);
                require!(!(is_late && is_preemptible), "{job} has run below its minimum for too long");
            }
        }
        _ => {}
    }
    Ok(())
}
