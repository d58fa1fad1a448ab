//! The checks: one for each law of sharing, one for moves, and one for what must hold whatever the policy.

mod basics;
mod evictions;
mod moves;
mod waiting;

use std::collections::BTreeMap;

use crate::history::Moment;
use crate::model::State;

/// The error says how the law is broken.
type Verdict = Result<(), String>;

/// How often each situation that a check is about has come up.
#[derive(Default)]
pub(crate) struct Reached {
    pub(crate) situations: BTreeMap<&'static str, usize>,
}

impl Reached {
    pub(crate) fn note(&mut self, situation: &'static str, is_reached: bool) {
        *self.situations.entry(situation).or_default() += usize::from(is_reached);
    }
}

type Check = fn(&State, Moment, &mut Reached) -> Verdict;

const CHECKS: [(&str, Check); 11] = [
    ("room and quota", basics::room_and_quota_are_never_overdrawn),
    ("rights", basics::every_victim_may_be_evicted),
    ("moves", moves::every_move_is_lawful),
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
