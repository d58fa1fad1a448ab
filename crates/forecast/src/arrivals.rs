//! The jobs that are expected to come while a forecast runs.
//!
//! Later jobs take room that would otherwise have gone to one that waits. So where jobs have been coming steadily, they
//! are expected to go on coming for a while: the latest ones again, under other names. A burst is not expected twice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_engine::{Changes, Input, Job, Key, Name, Object, Pod, PodGroup, PodRecord, PodSpec, Time};
use foldhash::HashMap;

/// The jobs of the last period come again in every later one, up to the horizon.
const PERIOD: Duration = Duration::from_secs(2 * 3600);
const HORIZON: Duration = Duration::from_secs(24 * 3600);
/// A period is cut into this many parts. What one has beyond twice the median is a burst.
const SLOTS: usize = 8;
/// No reader lets a name have this in it.
const MARK: char = '\0';

pub(crate) struct Arrivals {
    /// One period's jobs, in order.
    pattern: Vec<Arrival>,
    began: Time,
    come: usize,
}

struct Arrival {
    /// From the period's start.
    offset: Duration,
    group: Option<PodGroup>,
    pods: Vec<Pod>,
}

pub(crate) fn is_expected(job: &Job) -> bool {
    job.key().name.contains(MARK)
}

impl Arrivals {
    pub(crate) fn like_recent(records: &Changes, now: Time) -> Self {
        let mut slots = vec![Vec::new(); SLOTS];
        for (job, (age, pods)) in recent_jobs(records, now) {
            slots[(age.as_micros() * SLOTS as u128 / PERIOD.as_micros()) as usize].push((age, job, pods));
        }
        let mut counts: Vec<_> = slots.iter().map(Vec::len).collect();
        counts.sort_unstable();
        let usual = 2 * counts[SLOTS / 2 - 1];

        let groups = records.objects.iter().filter_map(|object| match object {
            Object::PodGroup(group) => Some((Job::Gang(group.key.clone()), group)),
            _ => None,
        });
        let groups: HashMap<_, _> = groups.collect();
        let arrival = |(age, job, mut pods): (Duration, Job, Vec<&Pod>)| {
            pods.sort_unstable_by_key(|pod| &pod.key);
            let group = groups.get(&job).copied().cloned();
            Arrival { offset: PERIOD - age, group, pods: pods.into_iter().cloned().collect() }
        };
        let mut pattern: Vec<_> =
            slots.into_iter().flat_map(|slot| slot.into_iter().take(usual)).map(arrival).collect();
        pattern.sort_by_key(|arrival| arrival.offset);
        Self { pattern, began: now, come: 0 }
    }

    /// All that have come by now.
    pub(crate) fn pop_due(&mut self, now: Time) -> Option<Input> {
        let mut all = Input::default();
        while let Some((time, Arrival { group, pods, .. })) = self.next().filter(|(time, _)| *time <= now) {
            let renamed = |name: &Name| Name::from(format!("{name}{MARK}{}", self.come));
            let key = |key: &Key| key.sibling(&renamed(&key.name));
            all.objects.extend(group.iter().map(|it| Object::PodGroup(PodGroup { key: key(&it.key), ..it.clone() })));
            all.pods.extend(pods.iter().map(|pod| {
                let in_group = |group| Arc::new(PodSpec { group: Some(renamed(group)), ..PodSpec::clone(&pod.spec) });
                let spec = pod.spec.group.as_ref().map_or_else(|| pod.spec.clone(), in_group);
                Pod { key: key(&pod.key), spec, created: Some(time), ..Pod::default() }
            }));
            self.come += 1;
        }
        (!all.pods.is_empty()).then_some(all)
    }

    fn next(&self) -> Option<(Time, &Arrival)> {
        let round = u32::try_from(self.come.checked_div(self.pattern.len())?).ok()?;
        let arrival = &self.pattern[self.come % self.pattern.len()];
        let after = PERIOD * round + arrival.offset;
        (after < HORIZON).then(|| (self.began + after, arrival))
    }
}

/// The unfinished jobs that were submitted in the last period, each with its age. An array comes only once.
fn recent_jobs(records: &Changes, now: Time) -> BTreeMap<Job, (Duration, Vec<&Pod>)> {
    let submitted = |record: &PodRecord| match record.state.waiting() {
        Some(waiting) => Some(waiting.since),
        None => Some(record.state.placement()?.submission?.since),
    };
    let mut jobs = BTreeMap::<Job, (Duration, Vec<&Pod>)>::new();
    for record in records.pods.iter().filter(|record| record.pod.spec.array.is_none()) {
        if let Some(age) = submitted(record).map(|time| now.since(time)).filter(|age| *age < PERIOD) {
            jobs.entry(Job::of(&record.pod)).or_insert((age, Vec::new())).1.push(&record.pod);
        }
    }
    jobs
}
