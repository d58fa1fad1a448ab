//! A run's events as periods of waiting and running, by queue.

use std::collections::BTreeMap;
use std::ops::Range;

use berth_engine::{DeviceClass, Name, Object, Quota, Resources, unit_of};
use foldhash::HashMap;

use crate::jobs::Job;
use crate::run::EventKind;

use crate::units::{Unit, class_resource};
use crate::{Run, Seconds};

const NO_QUEUE: Name = Name::new_static("(no queue)");

pub(crate) struct Usage<'a> {
    /// From the first submission to the last event.
    pub(crate) span: Range<Seconds>,
    /// Those that have jobs, by name.
    pub(crate) queues: Vec<QueueUsage<'a>>,
}

pub(crate) struct QueueUsage<'a> {
    pub(crate) name: Name,
    quotas: Vec<Quota>,
    pub(crate) jobs: Vec<JobUsage<'a>>,
}

pub(crate) struct JobUsage<'a> {
    pub(crate) job: &'a Job,
    /// What each member requests. Devices count under both names, if their class serves an extended resource.
    demand: Resources,
    pub(crate) waiting: Vec<Range<Seconds>>,
    pub(crate) running: Vec<Range<Seconds>>,
    /// When it was evicted.
    pub(crate) evictions: Vec<Seconds>,
    /// The run time that it had to repeat.
    pub(crate) lost: Seconds,
    pub(crate) finished: bool,
}

impl<'a> Usage<'a> {
    pub(crate) fn of(run: &Run<'a>) -> Self {
        let mut quotas = HashMap::default();
        for object in run.scenario.objects() {
            match object {
                Object::Queue(queue) => drop(quotas.insert(queue.name.clone(), queue.quotas.clone())),
                Object::ElasticQuota(quota) => {
                    let deserve =
                        |(it, min): (&Name, &i64)| Quota { resource: it.clone(), deserved: *min, ..<_>::default() };
                    quotas.insert(quota.key.to_string().into(), quota.min.iter().map(deserve).collect());
                }
                _ => {}
            }
        }
        let mut by_queue = BTreeMap::<Name, Vec<_>>::new();
        for (usage, queue) in follow_events(run).into_iter().zip(&run.queues) {
            by_queue.entry(queue.clone().unwrap_or(NO_QUEUE)).or_default().push(usage);
        }
        let queue = |(name, jobs)| QueueUsage { quotas: quotas.remove(&name).unwrap_or_default(), name, jobs };
        let span = run.jobs.list.first().map_or(0, |job| job.submit)..run.events.last().map_or(0, |event| event.time);
        Self { span, queues: by_queue.into_iter().map(queue).collect() }
    }
}

/// Each resource with another that it counts for. An extended resource is taken for devices only if no node offers it.
fn aliases(run: &Run) -> Vec<(Name, Name)> {
    let mut aliases = Vec::new();
    for object in run.scenario.objects() {
        let Object::DeviceClass(DeviceClass { name, extended_resource: Some(extended), .. }) = object else { continue };
        let charged = class_resource(name);
        let offers = |it: &Object| matches!(it, Object::Node(node) if node.allocatable.amount(extended) > 0);
        aliases.extend((!run.scenario.objects().any(offers)).then(|| (extended.clone(), charged.clone())));
        aliases.push((charged, extended.clone()));
    }
    aliases
}

fn follow_events<'a>(run: &Run<'a>) -> Vec<JobUsage<'a>> {
    let aliases = aliases(run);
    let unused = |job: &'a Job| {
        let mut demand: Resources = job.demand().collect();
        let under =
            |(name, alias): &(Name, Name)| (alias.clone(), demand.amount(name) / unit_of(name) * unit_of(alias));
        demand.add(&aliases.iter().map(under).collect());
        JobUsage { job, demand, waiting: vec![], running: vec![], evictions: vec![], lost: 0, finished: false }
    };
    let mut jobs: Vec<_> = run.jobs.list.iter().map(unused).collect();
    let mut since: Vec<_> = run.jobs.list.iter().map(|job| job.submit).collect();
    for event in &run.events {
        let (usage, period) = (&mut jobs[event.job], since[event.job]..event.time);
        match event.kind {
            EventKind::Estimated { .. } => continue,
            EventKind::Started { .. } | EventKind::Unschedulable { .. } => usage.waiting.push(period),
            EventKind::Evicted { lost, .. } => {
                usage.running.push(period);
                usage.evictions.push(event.time);
                usage.lost += lost;
            }
            EventKind::Finished => {
                usage.running.push(period);
                usage.finished = true;
            }
        }
        since[event.job] = event.time;
    }
    jobs
}

impl QueueUsage<'_> {
    /// Its quota for all nodes, or else the sum of those for each kind of node.
    pub(crate) fn deserved(&self, unit: Unit) -> f64 {
        let quotas = || self.quotas.iter().filter(|quota| quota.resource == unit.resource);
        match quotas().find(|quota| quota.node_labels.is_empty() && quota.flavor.is_none() && quota.deserved > 0) {
            Some(overall) => unit.count(overall.deserved),
            None => quotas().map(|quota| unit.count(quota.deserved)).sum(),
        }
    }
}

impl JobUsage<'_> {
    /// What all its members request.
    pub(crate) fn size(&self, unit: Unit) -> f64 {
        unit.count(self.demand.amount(unit.resource)) * f64::from(self.job.members)
    }

    /// Before it started and after each eviction. `None` if it still waits at the end.
    pub(crate) fn wait(&self) -> Option<Seconds> {
        self.finished.then(|| length(&self.waiting))
    }
}

pub(crate) fn length(periods: &[Range<Seconds>]) -> Seconds {
    periods.iter().map(|period| period.end - period.start).sum()
}
