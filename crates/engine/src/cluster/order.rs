//! Which of the jobs that are ready goes next. A Schedule call and the backlog both use it.
//!
//! Each queue is a line, in which owed jobs go first and then priority and age decide. Between lines, owed jobs go
//! first, then a job with a hold, then the queue that is least above its share.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Model, PodId, QueueId, ROOT, Rank};
use crate::sharing::{Class, Demand, Entitlement, levels, may_preempt};
use crate::{Config, Job, Name, QueueOrder, Resources, Time};

pub(super) type Place = (Rank, Job);

const CLASSES: [Class; 3] = [Class::Owed, Class::PartlyOwed, Class::Borrowing];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Line {
    queue: QueueId,
    /// Under [`QueueOrder::FairShare`], work in no queue has a line for each namespace.
    namespace: Option<Name>,
}

/// The priority of a job with a hold, and how early it got that.
type HoldStrength = (i32, Reverse<Time>);

/// Where a job stands against those of other lines. Lower goes first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Precedence {
    class: Class,
    /// Holders go in the order in which they bind each other. Otherwise a job could borrow held room just as its holder
    /// was about to take it.
    holder: Reverse<Option<HoldStrength>>,
    levels: Vec<i64>,
    place: Place,
}

impl Precedence {
    /// `needed` are the pods that must start together. `held` gives what to count as used by a queue besides its pods.
    pub(super) fn of(
        model: &Model,
        config: &Config,
        place: Place,
        needed: &[PodId],
        held: impl Fn(QueueId) -> Resources,
    ) -> Self {
        let levels = needed.first().map_or_else(Vec::new, |pod| levels(model, config.queue(), *pod, held));
        Self { class: class(model, config, &place.1, needed), holder: Reverse(None), levels, place }
    }
}

fn class(model: &Model, config: &Config, job: &Job, needed: &[PodId]) -> Class {
    Entitlement::of(model, config.queue(), job, Demand::Pods(needed)).class(model)
}

/// The waiting pods that decide a job's place: those that its minimum still needs, or else its next spare.
pub(super) fn needed_pods(model: &Model, job: &Job, mut waiting: Vec<PodId>) -> Vec<PodId> {
    let Job::Gang(key) = job else { return waiting };
    let need = model.catalog.group(key).map_or(1, |group| model.shortfall(group));
    waiting.sort_by_key(|pod| model.pods[*pod].is_nominated() == (need == 0));
    waiting.truncate(need.max(1));
    waiting
}

#[derive(Default)]
struct Jobs {
    /// Under the best class that each could have. It moves down when it is found to be less, since placing jobs never
    /// makes another more owed.
    by_class: [BTreeMap<Place, Vec<PodId>>; CLASSES.len()],
    holders: BTreeMap<Job, HoldStrength>,
    /// Under which the line is listed.
    precedence: Option<Precedence>,
}

#[derive(Default)]
pub(super) struct Order {
    lines: BTreeMap<Line, Jobs>,
    heads: BTreeMap<Precedence, Line>,
    /// Lines whose first job may have changed.
    stale: BTreeSet<Line>,
    /// The highest priority added since it was last empty.
    top_priority: Option<i32>,
}

impl Order {
    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// `needed` is not empty.
    pub(super) fn insert(&mut self, model: &Model, config: &Config, place: Place, needed: Vec<PodId>) -> Line {
        let queue = model.pods[needed[0]].membership.queue;
        let is_split = queue == ROOT && config.queue().order == QueueOrder::FairShare;
        let line = Line { queue, namespace: is_split.then(|| place.1.key().namespace.clone()) };
        let best = if model.tree[queue].deserving.is_empty() { Class::Borrowing } else { Class::Owed };
        self.top_priority = self.top_priority.filter(|_| !self.is_empty()).max(Some(place.0.priority.0));
        let jobs = self.lines.entry(line.clone()).or_default();
        jobs.holders
            .extend(model.holds.get(&place.1).map(|hold| (place.1.clone(), (place.0.priority.0, Reverse(hold.since)))));
        jobs.by_class[best as usize].insert(place, needed);
        self.stale.insert(line.clone());
        line
    }

    pub(super) fn remove(&mut self, line: &Line, place: &Place) {
        let Some(jobs) = self.lines.get_mut(line) else { return };
        jobs.by_class.iter_mut().for_each(|jobs| drop(jobs.remove(place)));
        jobs.holders.remove(&place.1);
        if jobs.by_class.iter().all(BTreeMap::is_empty) {
            jobs.precedence.take().and_then(|precedence| self.heads.remove(&precedence));
            self.lines.remove(line);
        } else {
            self.stale.insert(line.clone());
        }
    }

    /// For when pods have left, after which any job may be owed and any queue further ahead.
    pub(super) fn reconsider(&mut self, model: &Model) {
        for (line, jobs) in &mut self.lines {
            if line.queue < model.tree.ids().end && !model.tree[line.queue].deserving.is_empty() {
                let [owed, others @ ..] = &mut jobs.by_class;
                others.iter_mut().for_each(|jobs| owed.append(jobs));
            }
            self.stale.insert(line.clone());
        }
    }

    /// With `others_wait`, jobs that are refused stay in the backlog, from where they could evict.
    pub(super) fn pop(&mut self, model: &Model, config: &Config, others_wait: bool) -> Option<Job> {
        let (line, place) = self.first(model, config, others_wait)?;
        self.remove(&line, &place);
        Some(place.1)
    }

    fn first(&mut self, model: &Model, config: &Config, others_wait: bool) -> Option<(Line, Place)> {
        if self.lines.len() == 1 {
            let (line, jobs) = self.lines.iter_mut().next()?;
            return Some((line.clone(), jobs.head(model, config)?.1.clone()));
        }
        while let Some(line) = self.stale.pop_first() {
            self.relist(model, config, &line);
        }
        // A placement moves back every line below the same queue, and each is found out when it comes first.
        let (head, line) = loop {
            let (head, line) = self.heads.first_key_value().map(|(head, line)| (head.clone(), line.clone()))?;
            self.relist(model, config, &line);
            if self.heads.first_key_value().is_some_and(|(first, _)| *first == head) {
                break (head, line);
            }
        };
        // Any queue's priority reaches work in no queue, which must not start only to be evicted.
        let priority = head.place.0.priority.0;
        let would_evict = |(other, line): &(&Precedence, &Line)| {
            let needed = || self.lines.get(line).and_then(|jobs| jobs.by_class[other.class as usize].get(&other.place));
            other.place.0.priority.0 > priority && needed().is_some_and(|pods| may_preempt(model, config, pods[0]))
        };
        let is_at_risk = others_wait && line.queue == ROOT && self.top_priority > Some(priority);
        let evictors = is_at_risk.then(|| self.heads.iter().filter(would_evict)).into_iter().flatten();
        let evictor = evictors.min_by_key(|(other, _)| other.place.0.priority);
        Some(evictor.map_or((line.clone(), head.place.clone()), |(other, line)| (line.clone(), other.place.clone())))
    }

    fn relist(&mut self, model: &Model, config: &Config, line: &Line) {
        let Some(jobs) = self.lines.get_mut(line) else { return };
        let holder = jobs.holders.values().max().copied();
        let current = jobs.head(model, config).map(|(class, place, needed)| {
            let levels = levels(model, config.queue(), needed[0], |_| Resources::new());
            Precedence { class, holder: Reverse(holder.filter(|_| !levels.is_empty())), levels, place: place.clone() }
        });
        if current != jobs.precedence {
            std::mem::replace(&mut jobs.precedence, current.clone()).and_then(|old| self.heads.remove(&old));
            self.heads.extend(current.map(|precedence| (precedence, line.clone())));
        }
    }
}

impl Jobs {
    fn head(&mut self, model: &Model, config: &Config) -> Option<(Class, &Place, &[PodId])> {
        loop {
            let best = CLASSES.into_iter().find(|class| !self.by_class[*class as usize].is_empty())?;
            let first = self.by_class[best as usize].first_entry()?;
            let actual =
                if best == Class::Borrowing { best } else { class(model, config, &first.key().1, first.get()) };
            if actual <= best {
                return self.by_class[best as usize]
                    .first_key_value()
                    .map(|(place, needed)| (best, place, &needed[..]));
            }
            let (place, needed) = first.remove_entry();
            self.by_class[actual as usize].insert(place, needed);
        }
    }
}
