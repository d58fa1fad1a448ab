//! A group's status, which follows from its members.

use std::time::Duration;

use super::transaction::Transaction;
use crate::*;

/// A group with nothing running this long after its scheduleStartTime gets the Timeout condition.
const TIMEOUT: Duration = Duration::from_secs(48 * 60 * 60);

impl GroupStatus {
    /// When it times out, unless something runs by then.
    pub(super) fn deadline(&self) -> Option<Time> {
        let at_risk = self.running == 0 && self.timed_out.is_none() && !self.phase.is_final();
        self.schedule_start_time.filter(|_| at_risk).map(|start| start + TIMEOUT)
    }

    /// The first rule that matches wins. `waiting` members have not started.
    fn phase_by_counts(&self, minimum: u32, waiting: u32) -> GroupPhase {
        let [minimum, members, running, succeeded, failed] =
            [minimum.max(1), self.members, self.running, self.succeeded, self.failed].map(u64::from);
        if members < minimum {
            GroupPhase::Pending
        } else if succeeded >= minimum && running == 0 && waiting == 0 {
            GroupPhase::Finished
        } else if running + succeeded >= minimum {
            GroupPhase::Running
        } else if failed > 0 && failed + running + succeeded >= minimum && waiting == 0 {
            GroupPhase::Failed
        } else {
            GroupPhase::Scheduling
        }
    }
}

impl GroupPhase {
    pub(super) fn is_final(self) -> bool {
        matches!(self, Self::Finished | Self::Failed)
    }
}

impl Transaction<'_> {
    pub(super) fn update_status(&mut self, key: &Key) {
        let (now, Some(group)) = (self.context.now, self.cluster.model.catalog.group(key)) else { return };
        let stored = self.cluster.statuses.get(key);
        let before = stored.cloned().unwrap_or_default();
        let (pods, counts) = (&self.cluster.model.pods, self.cluster.model.pods.group_counts(key));
        let mut status = GroupStatus {
            members: counts.pods as u32,
            placed: counts.placed as u32,
            running: counts.running as u32,
            succeeded: counts.succeeded as u32,
            failed: counts.failed as u32,
            occupied_by: pods.owners(key).map(|owner| key.sibling(owner).to_string().into()).collect(),
            ..before.clone()
        };
        if !before.phase.is_final() {
            let waiting = status.members - status.running - status.succeeded - status.failed;
            status.phase = status.phase_by_counts(group.minimum(), waiting);
        }
        status.priority.take_if(|_| status.phase == GroupPhase::Finished);
        let has_begun = (status.phase != GroupPhase::Pending).then_some(now);
        status.schedule_start_time = group.schedule_start_time.or(before.schedule_start_time).or(has_begun);
        status.timed_out = before.timed_out.filter(|_| status.running == 0);
        let times_out = status.deadline().is_some_and(|deadline| deadline <= now);
        if times_out {
            status.timed_out = Some(now);
        }
        if stored == Some(&status) {
            return;
        }

        let change = Decision {
            outcome: Outcome::PhaseChanged,
            group: Some(key.clone()),
            phase: Some(status.phase),
            ..Decision::default()
        };
        if status.phase != before.phase {
            let GroupStatus { phase, members, running, succeeded, failed, .. } = status;
            let counts = format!("{members} members, {running} running, {succeeded} succeeded, {failed} failed");
            self.record(change.clone().saying(format!("{:?} to {phase:?}: {counts}.", before.phase)));
        }
        if times_out {
            self.record(
                Decision { reason: Reason::Timeout, ..change }
                    .saying("Nothing is running 48 hours after scheduling began."),
            );
        }
        self.journal.put_status(self.cluster, key.clone(), Some(status));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn phase(minimum: u32, [running, succeeded, failed, waiting]: [u32; 4]) -> GroupPhase {
        let members = running + succeeded + failed + waiting;
        GroupStatus { members, running, succeeded, failed, ..GroupStatus::default() }.phase_by_counts(minimum, waiting)
    }

    #[test]
    fn the_first_rule_that_matches_wins() {
        use GroupPhase::*;
        for (minimum, counts, expected) in [
            (0, [0, 0, 0, 0], Pending),
            (0, [1, 0, 0, 0], Running),
            (3, [2, 0, 0, 0], Pending),
            (2, [0, 0, 0, 2], Scheduling),
            (2, [0, 2, 1, 0], Finished),
            (2, [0, 2, 0, 1], Running),
            (2, [2, 0, 1, 0], Running),
            (2, [1, 0, 1, 0], Failed),
            (2, [1, 0, 1, 1], Scheduling),
        ] {
            assert_eq!(phase(minimum, counts), expected, "minimum {minimum}, counts {counts:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_count_has_a_phase_that_is_true_of_it(minimum in 0..6_u32, counts in [0..4_u32, 0..4_u32, 0..4_u32, 0..4_u32]) {
            let ([running, succeeded, failed, waiting], least) = (counts, minimum.max(1));
            let (has_enough, is_healthy) = (counts.iter().sum::<u32>() >= least, running + succeeded >= least);
            let is_true = match phase(minimum, counts) {
                GroupPhase::Pending => !has_enough,
                GroupPhase::Scheduling => has_enough && !is_healthy && waiting > 0,
                GroupPhase::Running => is_healthy && running + waiting > 0,
                GroupPhase::Finished => succeeded >= least && running + waiting == 0,
                GroupPhase::Failed => has_enough && !is_healthy && failed > 0 && waiting == 0,
            };
            prop_assert!(is_true);
        }
    }
}
