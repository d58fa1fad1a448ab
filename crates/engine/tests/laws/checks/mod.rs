//! The checks: one for each law of sharing, and one for what must hold whatever the policy.

mod basics;
mod evictions;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};

use crate::history::Moment;
use crate::model::State;

/// The error says how the law is broken.
type Verdict = Result<(), String>;

/// How often each situation that a check is about has come up.
#[derive(Default)]
pub(crate) struct Reached {
    pub(crate) situations: BTreeMap<&'static str, usize>,
    pub(crate) gaps: BTreeSet<Gap>,
}

/// The ways in which the engine is known to fall short of a law. Each check says in which cases it allows none. In the
/// others they are counted, and may come up in only so many runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gap {
    /// Laws 1, 6 and 7. The search is greedy, and finds no victims where some would do.
    VictimsMissed,
    /// Law 1. What a job lacks is judged for one member or one limit at a time, so a victim can turn out to borrow only
    /// what the job as a whole does not lack.
    ReclaimForAnotherResource,
    /// Law 2. A victim could have been spared if the job's pods had gone to other nodes.
    SparedByMoving,
    /// Law 3. One victim would have done for less.
    CheaperVictimMissed,
    /// Law 4. Jobs are ordered by how far they are owed their room, which does not always tell who could evict whom.
    EvictedAtOnce,
    /// Law 5. Work that is owed its room passes a borrower's hold, and so also the earlier jobs of its own queue that
    /// wait behind that hold.
    StarvedBehindAHold,
}

impl Gap {
    /// The most runs in which it may come up, in percent.
    pub(crate) fn ceiling(self) -> usize {
        match self {
            Self::EvictedAtOnce => 16,
            Self::VictimsMissed => 8,
            Self::ReclaimForAnotherResource
            | Self::SparedByMoving
            | Self::CheaperVictimMissed
            | Self::StarvedBehindAHold => 4,
        }
    }
}

impl Reached {
    pub(crate) fn note(&mut self, situation: &'static str, is_reached: bool) {
        *self.situations.entry(situation).or_default() += usize::from(is_reached);
    }
}

type Check = fn(&State, Moment, &mut Reached) -> Verdict;

const CHECKS: [(&str, Check); 10] = [
    ("room and quota", basics::room_and_quota_are_never_overdrawn),
    ("rights", basics::every_victim_may_be_evicted),
    ("law 1", waiting::what_is_deserved_is_delivered),
    ("law 2", evictions::no_eviction_is_futile),
    ("law 3", evictions::the_cheapest_victims_are_taken),
    ("law 4", evictions::nothing_flip_flops),
    ("law 5", waiting::no_job_starves),
    ("law 6", waiting::no_room_is_idle),
    ("law 7", waiting::a_nomination_is_only_a_claim),
    ("law 8", evictions::a_gang_is_whole),
];

/// The checks that fail, each with its reason.
pub(crate) fn judge(state: &State, moment: Moment, reached: &mut Reached) -> Vec<(&'static str, String)> {
    CHECKS.into_iter().filter_map(|(name, check)| Some((name, check(state, moment, reached).err()?))).collect()
}

macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($reason)+));
        }
    };
}
use require;
