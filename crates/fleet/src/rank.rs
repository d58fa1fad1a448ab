//! Orders the clusters that were probed, and says why each of the others lost.

use std::cmp::Ordering;

use berth_engine::{Name, Reason};
use berth_store::{Loss, PassedOver, Policy};

use crate::choice::why_closed;
use crate::error::Result;
use crate::offer::{Fit, Load};

pub(crate) struct Contender {
    pub(crate) cluster: String,
    /// As [`Candidate::closed`](crate::choice::Candidate::closed).
    pub(crate) closed: Option<Loss>,
    pub(crate) fit: Result<Fit>,
    /// It had room when it was probed, and then less when it was asked to reserve.
    pub(crate) filled: bool,
}

impl Contender {
    /// Lower is better, whatever the policy.
    fn class(&self) -> (u8, Option<&Load>) {
        match (&self.fit, self.closed) {
            (Ok(Fit::HasJob), _) => (0, None),
            (Ok(Fit::Room { load, victims: 0, .. }), None) => (1, Some(load)),
            (Ok(Fit::Room { load, .. }), None) => (2, Some(load)),
            (Ok(Fit::NoRoom { load, .. }), None) => (3, Some(load)),
            (Ok(_), Some(_)) => (4, None),
            // The call is at fault only if every cluster says so.
            (Err(error), _) if error.is_objection() => (6, None),
            (Err(_), _) => (5, None),
        }
    }

    /// Whether it can take the job, or has it already.
    pub(crate) fn is_viable(&self) -> bool {
        self.class().0 <= 2
    }

    /// As [`Self::is_viable`], without evicting anyone.
    pub(crate) fn has_free_room(&self) -> bool {
        self.class().0 <= 1
    }

    pub(crate) fn loss(&self, policy: Policy, winner: &Self) -> (Loss, String) {
        let fit = match (&self.fit, self.closed) {
            (_, Some(closed)) => return (closed, why_closed(closed).into()),
            (Err(error), None) if error.is_objection() => return (Loss::NoFit, error.to_string()),
            (Err(error), None) => return (Loss::Unavailable, error.to_string()),
            (Ok(fit), None) => fit,
        };
        let best = &winner.cluster;
        match (fit, &winner.fit) {
            (Fit::NoRoom { message, .. }, _) if self.filled => (Loss::Filled, format!("filled meanwhile: {message}")),
            (Fit::NoRoom { message, .. }, _) => (Loss::NoFit, message.to_string()),
            (Fit::Room { victims: victims @ 1.., .. }, Ok(Fit::Room { victims: 0, .. })) => {
                let pods = if *victims == 1 { "pod" } else { "pods" };
                (Loss::NeedsPreemption, format!("fits only by evicting {victims} {pods}"))
            }
            (Fit::Room { load, .. }, Ok(Fit::Room { load: other, .. })) => {
                let shares = || format!("{} against {} in {best}", percent(load), percent(other));
                let why = match policy {
                    Policy::Spread if load.share > other.share => format!("it is fuller: {}", shares()),
                    Policy::Pack if load.share < other.share => format!("it is emptier: {}", shares()),
                    Policy::Ordered => format!("{best} comes first"),
                    Policy::Spread | Policy::Pack => format!("{best} is as full and comes first"),
                };
                (Loss::Outranked, format!("fits, but {why}"))
            }
            _ => (Loss::Outranked, format!("the job is already in {best}")),
        }
    }
}

fn percent(load: &Load) -> String {
    format!("{:.0}% of {}", load.share * 100.0, load.resource)
}

/// The contenders, in the order in which they were chosen.
pub(crate) struct Ranking {
    pub(crate) policy: Policy,
    pub(crate) contenders: Vec<Contender>,
    /// Some were not waited for, because another had room.
    pub(crate) hurried: bool,
    /// Why the job would take its queue past a limit that spans clusters. No cluster may then take it.
    pub(crate) over_limit: Option<String>,
}

impl Ranking {
    pub(crate) fn new(policy: Policy, contenders: Vec<Contender>) -> Self {
        Self { policy, contenders, hurried: false, over_limit: None }
    }

    pub(crate) fn close_for_limit(&mut self, why: String) {
        self.contenders.iter_mut().for_each(|contender| _ = contender.closed.get_or_insert(Loss::NoFit));
        self.over_limit = Some(why);
    }

    /// The index of the best contender. If none has room, it is the one best placed to record that.
    pub(crate) fn best(&self) -> Option<usize> {
        let compare = |a: &Contender, b: &Contender| {
            let ((a_class, a_load), (b_class, b_load)) = (a.class(), b.class());
            let emptier = a_load.zip(b_load).map_or(Ordering::Equal, |(a, b)| a.share.total_cmp(&b.share));
            a_class.cmp(&b_class).then(match self.policy {
                Policy::Spread => emptier,
                Policy::Pack => emptier.reverse(),
                Policy::Ordered => Ordering::Equal,
            })
        };
        (0..self.contenders.len()).min_by(|&a, &b| compare(&self.contenders[a], &self.contenders[b]))
    }

    /// Why each contender did not get the job. The best is among them only if it is not viable.
    pub(crate) fn passed_over(&self, best: usize) -> Vec<PassedOver> {
        let winner = &self.contenders[best];
        let losers = self.contenders.iter().enumerate().filter(|(index, _)| *index != best || !winner.is_viable());
        let verdict = |(_, loser): (usize, &Contender)| {
            let (loss, message) = loser.loss(self.policy, winner);
            PassedOver { cluster: Name::new(&loser.cluster), loss, message: message.into() }
        };
        losers.map(verdict).collect()
    }

    /// Why no contender is viable, in a line for the queue. It quotes only the best one's verdict.
    pub(crate) fn summary(&self, best: usize) -> (Reason, String) {
        if let Some(why) = &self.over_limit {
            return (Reason::Quota, why.clone());
        }
        let best = &self.contenders[best];
        let reason = match best {
            Contender { fit: Ok(Fit::NoRoom { reason, .. }), closed: None, .. } => *reason,
            _ => Reason::NoFit,
        };
        let (count, (_, why)) = (self.contenders.len(), best.loss(self.policy, best));
        (reason, format!("0/{count} clusters can take the job. {}: {why}", best.cluster))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    fn contender(cluster: &str, fit: Fit) -> Contender {
        Contender { cluster: cluster.into(), closed: None, fit: Ok(fit), filled: false }
    }

    fn room(cluster: &str, share: f64, victims: usize) -> Contender {
        contender(cluster, Fit::Room { load: Load { resource: "cpu".into(), share }, victims, demand: <_>::default() })
    }

    fn no_room(cluster: &str) -> Contender {
        let (load, message) = (Load::default(), "over quota".into());
        contender(
            cluster,
            Fit::NoRoom {
                load,
                reason: Reason::Quota,
                message,
                is_particular: false,
                demand: <_>::default(),
                hold_after: None,
            },
        )
    }

    fn winner(policy: Policy, contenders: impl Into<Vec<Contender>>) -> String {
        let ranking = Ranking::new(policy, contenders.into());
        ranking.contenders[ranking.best().unwrap()].cluster.clone()
    }

    #[test]
    fn each_policy_has_its_own_favourite() {
        let fleet = || [no_room("none"), room("half", 0.5, 0), room("empty", 0.0, 0), room("busy", 0.9, 0)];
        assert_eq!(winner(Policy::Spread, fleet()), "empty");
        assert_eq!(winner(Policy::Pack, fleet()), "busy");
        assert_eq!(winner(Policy::Ordered, fleet()), "half");
    }

    #[test]
    fn under_every_policy_preemption_is_the_last_resort_and_a_tie_goes_to_the_earlier() {
        for policy in [Policy::Spread, Policy::Pack, Policy::Ordered] {
            assert_eq!(
                winner(policy, [room("a", 0.0, 1), room("b", 1.0, 1), room("c", 0.5, 0), room("d", 0.5, 0)]),
                "c"
            );
            assert_eq!(winner(policy, [no_room("a"), room("b", 1.0, 3)]), "b");
        }
    }

    #[test]
    fn a_cluster_that_has_the_job_keeps_it_even_when_cordoned() {
        let home = Contender { closed: Some(Loss::Cordoned), ..contender("home", Fit::HasJob) };
        assert_eq!(winner(Policy::Ordered, [room("a", 0.0, 0), home]), "home");
    }

    #[test]
    fn every_loser_gets_its_reason() {
        let contenders = vec![
            room("best", 0.25, 0),
            room("fuller", 0.5, 0),
            room("evicts", 0.0, 2),
            no_room("tight"),
            Contender { filled: true, ..no_room("late") },
            Contender { closed: Some(Loss::Stale), ..room("quiet", 0.0, 0) },
            Contender { fit: Err(Error::ProbeTimedOut), ..no_room("down") },
        ];
        let verdicts = Ranking::new(Policy::Spread, contenders).passed_over(0);
        let verdicts: Vec<_> = verdicts.iter().map(|it| (it.cluster.as_str(), it.loss, it.message.as_str())).collect();
        assert_eq!(
            verdicts,
            [
                ("fuller", Loss::Outranked, "fits, but it is fuller: 50% of cpu against 25% of cpu in best"),
                ("evicts", Loss::NeedsPreemption, "fits only by evicting 2 pods"),
                ("tight", Loss::NoFit, "over quota"),
                ("late", Loss::Filled, "filled meanwhile: over quota"),
                ("quiet", Loss::Stale, "the cluster has missed its heartbeat"),
                ("down", Loss::Unavailable, "the cluster did not answer in time"),
            ]
        );
    }
}
