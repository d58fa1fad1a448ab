//! Where one job stands against others.

use std::cmp::Reverse;

use crate::model::{Model, PodId, QueueId, Rank};
use crate::sharing::{Class, Demand, Entitlement, levels};
use crate::{BorrowerOrder, Config, Job, Resources, Time};

pub(in crate::cluster) type Place = (Rank, Job);

/// The declared run times, in seconds, at which a job counts as longer.
const LENGTHS: [u64; 3] = [30 * 60, 2 * 3600, 8 * 3600];

/// How long a job says that it runs, as the number of [`LENGTHS`] that it exceeds.
pub(super) type Length = usize;

/// Orders the jobs of one class in a line.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    pub(super) priority: Reverse<i32>,
    pub(super) length: Length,
    pub(super) place: Place,
}

impl Turn {
    pub(super) fn of(class: Class, length: Length, place: Place) -> Self {
        Self { priority: place.0.priority, length: if class == Class::Borrowing { length } else { 0 }, place }
    }
}

/// The priority of a job with a hold, and how early it got that.
pub(super) type HoldStrength = (i32, Reverse<Time>);

/// Where a job stands against those of other lines. Lower goes first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::cluster) struct Precedence {
    pub(super) class: Class,
    /// Holders go in the order in which they bind each other. Otherwise a job could borrow held room just as its holder
    /// was about to take it.
    pub(super) holder: Reverse<Option<HoldStrength>>,
    pub(super) levels: Vec<i64>,
    pub(super) turn: Turn,
}

impl Precedence {
    /// `needed` are the pods that must start together. `held` gives what to count as used by a queue besides its pods.
    pub(in crate::cluster) fn of(
        model: &Model,
        config: &Config,
        place: Place,
        needed: &[PodId],
        held: impl Fn(QueueId) -> Resources,
    ) -> Self {
        let levels = needed.first().map_or_else(Vec::new, |pod| levels(model, config.queue(), *pod, held));
        let class = class(model, config, &place.1, needed);
        Self {
            class,
            holder: Reverse(None),
            levels,
            turn: Turn::of(class, length_in_order(model, config, needed), place),
        }
    }

    /// Against the other jobs below a queue at this depth, with which it shares the levels above.
    pub(super) fn below(mut self, depth: usize) -> Self {
        self.levels.drain(..depth.min(self.levels.len()));
        self
    }

    pub(in crate::cluster) fn whatever_its_length(self) -> Self {
        Self { turn: Turn { length: 0, ..self.turn }, ..self }
    }
}

pub(super) fn class(model: &Model, config: &Config, job: &Job, needed: &[PodId]) -> Class {
    Entitlement::of(model, config.queue(), job, Demand::Pods(needed)).class(model)
}

pub(in crate::cluster) fn length(model: &Model, pods: &[PodId]) -> Length {
    let of = |pod: &PodId| {
        model.template(*pod).spec.run_seconds.map_or(Length::MAX, |run| LENGTHS.partition_point(|it| *it < run))
    };
    pods.iter().map(of).max().unwrap_or(0)
}

pub(super) fn length_in_order(model: &Model, config: &Config, pods: &[PodId]) -> Length {
    if config.queue().borrower_order == BorrowerOrder::ShortestFirst { length(model, pods) } else { 0 }
}
