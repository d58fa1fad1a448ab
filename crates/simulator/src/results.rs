//! The figures of one run or two. Their serialised form is the command's JSON.

use std::collections::BTreeMap;

use berth_engine::Name;
use serde::Serialize;

use crate::run::EventKind;
use crate::units::{HOUR, Unit, rounded};
use crate::usage::{JobUsage, Usage, length};
use crate::{Run, Seconds};

const DECIMALS: i32 = 3;

#[derive(Debug, Serialize)]
pub struct Results {
    /// The one that tables and plots show.
    pub(crate) resource: Name,
    pub(crate) baseline: Summary,
    pub(crate) alternative: Option<Summary>,
    /// The alternative less the baseline.
    pub(crate) difference: Option<Breakdown>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Summary {
    #[serde(flatten)]
    pub(crate) figures: Breakdown,
    pub(crate) never_started: Vec<NeverStarted>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Breakdown {
    pub(crate) span_seconds: Seconds,
    pub(crate) capacity: BTreeMap<Name, f64>,
    pub(crate) total: Figures,
    pub(crate) queues: BTreeMap<Name, Figures>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Figures {
    pub(crate) jobs: i64,
    pub(crate) never_started: i64,
    /// `None` if no job finished.
    pub(crate) wait_seconds: Option<Waits>,
    pub(crate) evictions: i64,
    /// Of one job.
    most_evictions: i64,
    pub(crate) resources: BTreeMap<Name, ResourceUse>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Waits {
    pub(crate) mean: Seconds,
    pub(crate) median: Seconds,
    pub(crate) p95: Seconds,
    pub(crate) longest: Seconds,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ResourceUse {
    /// Of the whole cluster's capacity.
    pub(crate) utilisation_percent: f64,
    /// Lost work included.
    used_hours: f64,
    pub(crate) lost_hours: f64,
}

#[derive(Debug, Serialize)]
pub(crate) struct NeverStarted {
    pub(crate) job: Name,
    reason: String,
    pub(crate) message: Name,
}

impl Results {
    /// Both runs are of the same jobs.
    pub fn new(baseline: &Run, alternative: Option<&Run>) -> Self {
        let resource = baseline.jobs.resources[0].clone();
        let (baseline, alternative) = (Summary::of(baseline), alternative.map(Summary::of));
        let difference = alternative.as_ref().map(|alternative| alternative.figures.less(&baseline.figures));
        Self { resource, baseline, alternative, difference }
    }

    pub fn all_started(&self) -> bool {
        self.runs().all(|(_, summary)| summary.never_started.is_empty())
    }

    /// Each with its name, which is empty if there is only one.
    pub(crate) fn runs(&self) -> impl Iterator<Item = (&'static str, &Summary)> {
        let first = (if self.alternative.is_some() { "baseline" } else { "" }, &self.baseline);
        [first].into_iter().chain(self.alternative.iter().map(|summary| ("alternative", summary)))
    }
}

impl Summary {
    fn of(run: &Run) -> Self {
        let usage = Usage::of(run);
        let span_seconds = usage.span.end - usage.span.start;
        let capacity = |name: &Name| (name.clone(), rounded(Unit::of(name).count(run.capacity.amount(name)), DECIMALS));
        let capacity = run.jobs.resources.iter().map(capacity).collect();
        let figures = |jobs: Vec<&JobUsage>| Figures::of(&jobs, &capacity, span_seconds);
        let total = figures(usage.queues.iter().flat_map(|queue| &queue.jobs).collect());
        let queues = usage.queues.iter().map(|it| (it.name.clone(), figures(it.jobs.iter().collect()))).collect();
        let never_started = run.events.iter().filter_map(|event| {
            let EventKind::Unschedulable { reason, message } = &event.kind else { return None };
            let job = run.jobs.list[event.job].name.clone();
            Some(NeverStarted { job, reason: reason.clone(), message: message.clone() })
        });
        Self { figures: Breakdown { span_seconds, capacity, total, queues }, never_started: never_started.collect() }
    }
}

impl Breakdown {
    fn less(&self, other: &Self) -> Self {
        Self {
            span_seconds: self.span_seconds - other.span_seconds,
            capacity: pairwise(&self.capacity, &other.capacity, |a, b| rounded(a - b, DECIMALS)),
            total: self.total.less(&other.total),
            queues: pairwise(&self.queues, &other.queues, Figures::less),
        }
    }
}

impl Figures {
    fn of(jobs: &[&JobUsage], capacity: &BTreeMap<Name, f64>, span: Seconds) -> Self {
        let evictions = || jobs.iter().map(|job| job.evictions.len() as i64);
        let resource_use = |(name, capacity): (&Name, &f64)| {
            let unit = Unit::of(name);
            let sum = |time: fn(&JobUsage) -> Seconds| jobs.iter().map(|it| it.size(unit) * time(it) as f64).sum();
            let (used, lost): (f64, f64) = (sum(|job| length(&job.running)), sum(|job| job.lost));
            let available = capacity * span as f64;
            let utilisation = if available > 0.0 { 100.0 * used / available } else { 0.0 };
            (name.clone(), ResourceUse::new(utilisation, used / HOUR as f64, lost / HOUR as f64))
        };
        Self {
            jobs: jobs.len() as i64,
            never_started: jobs.iter().filter(|job| !job.finished).count() as i64,
            wait_seconds: Waits::of(jobs.iter().filter_map(|job| job.wait()).collect()),
            evictions: evictions().sum(),
            most_evictions: evictions().max().unwrap_or(0),
            resources: capacity.iter().map(resource_use).collect(),
        }
    }

    fn less(&self, other: &Self) -> Self {
        Self {
            jobs: self.jobs - other.jobs,
            never_started: self.never_started - other.never_started,
            wait_seconds: self.wait_seconds.zip(other.wait_seconds).map(|(a, b)| a.less(b)),
            evictions: self.evictions - other.evictions,
            most_evictions: self.most_evictions - other.most_evictions,
            resources: pairwise(&self.resources, &other.resources, ResourceUse::less),
        }
    }
}

impl Waits {
    /// Percentiles are by nearest rank.
    fn of(mut waits: Vec<Seconds>) -> Option<Self> {
        waits.sort_unstable();
        let longest = *waits.last()?;
        let percentile = |percent: usize| waits[(waits.len() * percent).div_ceil(100) - 1];
        let mean = waits.iter().map(|wait| *wait as f64).sum::<f64>() / waits.len() as f64;
        Some(Self { mean: mean.round() as Seconds, median: percentile(50), p95: percentile(95), longest })
    }

    fn less(self, other: Self) -> Self {
        Self {
            mean: self.mean - other.mean,
            median: self.median - other.median,
            p95: self.p95 - other.p95,
            longest: self.longest - other.longest,
        }
    }
}

impl ResourceUse {
    fn new(utilisation_percent: f64, used_hours: f64, lost_hours: f64) -> Self {
        let [utilisation_percent, used_hours, lost_hours] =
            [utilisation_percent, used_hours, lost_hours].map(|number| rounded(number, DECIMALS));
        Self { utilisation_percent, used_hours, lost_hours }
    }

    fn less(&self, other: &Self) -> Self {
        Self::new(
            self.utilisation_percent - other.utilisation_percent,
            self.used_hours - other.used_hours,
            self.lost_hours - other.lost_hours,
        )
    }
}

/// Over the names that both have.
fn pairwise<T>(a: &BTreeMap<Name, T>, b: &BTreeMap<Name, T>, combine: impl Fn(&T, &T) -> T) -> BTreeMap<Name, T> {
    a.iter().filter_map(|(name, value)| Some((name.clone(), combine(value, b.get(name)?)))).collect()
}
