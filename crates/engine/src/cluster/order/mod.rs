//! Which of the jobs that are ready goes next. A Schedule call and the backlog both use it.
//!
//! Each queue is a line, in which owed jobs go first and then priority and age decide. Borrowers can go by run time
//! instead of age. Between lines, owed jobs go first, then a job with a hold, then the queue that is least above its share.

mod heads;
mod precedence;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use heads::Heads;
use precedence::{HoldStrength, Length, Turn, class, length_in_order};
pub(super) use precedence::{Place, Precedence, length};

use crate::model::{Model, Origin, PodId, QueueId, ROOT};
use crate::sharing::{Class, levels, may_preempt};
use crate::{Config, Job, Name, QueueOrder, Resources};

const CLASSES: [Class; 3] = [Class::Owed, Class::PartlyOwed, Class::Borrowing];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    queue: QueueId,
    /// Under [`QueueOrder::FairShare`], work in no queue has a line for each namespace.
    namespace: Option<Name>,
    /// The queue among whose children it is ranked.
    ranked_in: QueueId,
}

impl Line {
    fn of(model: &Model, config: &Config, pod: PodId) -> Self {
        let (pod, is_fair_share) = (&model.pods[pod], config.queue().order == QueueOrder::FairShare);
        let (queue, node) = (pod.membership.queue, &model.tree[pod.membership.queue]);
        let ranked_in = match node.origin {
            // Its level is its namespace's, and says nothing of a parent.
            Origin::ElasticQuota if is_fair_share => ROOT,
            _ if node.children.is_empty() => node.parent,
            _ => queue,
        };
        Self { queue, namespace: (is_fair_share && queue == ROOT).then(|| pod.key().namespace.clone()), ranked_in }
    }
}

/// Where a job is in an [`Order`], besides its place.
#[derive(PartialEq, Eq)]
pub(super) struct Listing {
    line: Line,
    length: Length,
}

struct Listed {
    /// The pods that must start together.
    needed: Vec<PodId>,
    length: Length,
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
    by_class: [BTreeMap<Turn, Listed>; CLASSES.len()],
    holders: BTreeMap<Job, HoldStrength>,
}

#[derive(Default)]
pub(super) struct Order {
    lines: BTreeMap<Line, Jobs>,
    len: usize,
    heads: Heads,
    /// Lines whose first job may have changed.
    stale: BTreeSet<Line>,
    /// The highest priority added since it was last empty.
    top_priority: Option<i32>,
}

impl Order {
    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn into_jobs(self) -> impl Iterator<Item = Job> {
        self.lines.into_values().flat_map(|jobs| jobs.by_class).flatten().map(|(turn, _)| turn.place.1)
    }

    /// `needed` is not empty.
    pub(super) fn insert(&mut self, model: &Model, config: &Config, place: Place, needed: Vec<PodId>) -> Listing {
        let line = Line::of(model, config, needed[0]);
        let best = if model.tree[line.queue].deserving.is_empty() { Class::Borrowing } else { Class::Owed };
        self.top_priority = self.top_priority.filter(|_| !self.is_empty()).max(Some(place.0.priority.0));
        let jobs = self.lines.entry(line.clone()).or_default();
        jobs.holders
            .extend(model.holds.get(&place.1).map(|hold| (place.1.clone(), (place.0.priority.0, Reverse(hold.since)))));
        let length = length_in_order(model, config, &needed);
        let earlier = jobs.by_class[best as usize].insert(Turn::of(best, length, place), Listed { needed, length });
        self.len += usize::from(earlier.is_none());
        self.stale.insert(line.clone());
        Listing { line, length }
    }

    pub(super) fn remove(&mut self, Listing { line, length }: &Listing, place: &Place) {
        let Some(jobs) = self.lines.get_mut(line) else { return };
        for class in CLASSES {
            let removed = jobs.by_class[class as usize].remove(&Turn::of(class, *length, place.clone()));
            self.len -= usize::from(removed.is_some());
        }
        jobs.holders.remove(&place.1);
        if jobs.by_class.iter().all(BTreeMap::is_empty) {
            self.lines.remove(line);
        }
        self.stale.insert(line.clone());
    }

    /// For when pods have left, after which any job may be owed and any queue further ahead.
    pub(super) fn reconsider(&mut self, model: &Model) {
        for (line, jobs) in &mut self.lines {
            if line.queue < model.tree.ids().end && !model.tree[line.queue].deserving.is_empty() {
                let [owed, others @ ..] = &mut jobs.by_class;
                let others = others.iter_mut().flat_map(std::mem::take);
                owed.extend(others.map(|(turn, job)| (Turn::of(Class::Owed, job.length, turn.place), job)));
            }
            self.stale.insert(line.clone());
        }
    }

    /// With `others_wait`, jobs that are refused stay in the backlog, from where they could evict.
    pub(super) fn pop(&mut self, model: &Model, config: &Config, others_wait: bool) -> Option<Job> {
        let (line, Turn { length, place, .. }) = self.first(model, config, others_wait)?;
        self.remove(&Listing { line, length }, &place);
        Some(place.1)
    }

    fn first(&mut self, model: &Model, config: &Config, others_wait: bool) -> Option<(Line, Turn)> {
        if self.lines.len() == 1 {
            let (line, jobs) = self.lines.iter_mut().next()?;
            return Some((line.clone(), jobs.head(model, config)?.1.clone()));
        }
        while let Some(line) = self.stale.pop_first() {
            self.relist(model, config, &line);
        }
        // A placement can make other lines' jobs less owed, and each is found out when it comes first.
        while self.relist(model, config, &self.heads.first()?.1.clone()) {}
        let (head, line) = self.heads.first()?;
        // Any queue's priority reaches work in no queue, which must not start only to be evicted.
        let priority = head.turn.priority.0;
        let would_evict = |(other, line): &&(Precedence, Line)| {
            let needed = || self.lines.get(line).and_then(|jobs| jobs.by_class[other.class as usize].get(&other.turn));
            other.turn.priority.0 > priority && needed().is_some_and(|job| may_preempt(model, config, job.needed[0]))
        };
        let is_at_risk = others_wait && line.queue == ROOT && self.top_priority > Some(priority);
        let others = is_at_risk.then(|| self.lines.keys().filter_map(|line| self.heads.of(line))).into_iter().flatten();
        let (head, line) =
            others.filter(would_evict).min_by_key(|(other, _)| (other.turn.priority, other)).or(self.heads.first())?;
        Some((line.clone(), head.turn.clone()))
    }

    /// Returns whether the line's place has changed.
    fn relist(&mut self, model: &Model, config: &Config, line: &Line) -> bool {
        self.heads.update(model, line, |line| self.lines.get_mut(line)?.precedence(model, config))
    }
}

impl Jobs {
    fn precedence(&mut self, model: &Model, config: &Config) -> Option<Precedence> {
        let holder = self.holders.values().max().copied();
        let (class, turn, needed) = self.head(model, config)?;
        let levels = levels(model, config.queue(), needed[0], |_| Resources::new());
        Some(Precedence { class, holder: Reverse(holder.filter(|_| !levels.is_empty())), levels, turn: turn.clone() })
    }

    fn head(&mut self, model: &Model, config: &Config) -> Option<(Class, &Turn, &[PodId])> {
        loop {
            let best = CLASSES.into_iter().find(|class| !self.by_class[*class as usize].is_empty())?;
            let first = self.by_class[best as usize].first_entry()?;
            let actual = if best == Class::Borrowing {
                best
            } else {
                class(model, config, &first.key().place.1, &first.get().needed)
            };
            if actual <= best {
                return self.by_class[best as usize].first_key_value().map(|(turn, job)| (best, turn, &job.needed[..]));
            }
            let (turn, job) = first.remove_entry();
            self.by_class[actual as usize].insert(Turn::of(actual, job.length, turn.place), job);
        }
    }
}
