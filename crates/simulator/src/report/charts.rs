//! What each of the report's plots shows.

use std::collections::BTreeMap;
use std::ops::Range;

use berth_engine::Name;

use super::plot::{Layer, Plot};
use crate::Seconds;
use crate::units::{DAY, HOUR, Unit, duration};
use crate::usage::{JobUsage, Usage, length};

/// Neighbours differ in lightness as well as in hue.
const COLOURS: [&str; 9] =
    ["#3f6fb5", "#f0b44c", "#2f8f72", "#e79ab0", "#7a52a3", "#8fcbe8", "#b5533c", "#b9cf6e", "#6b5b45"];
const OTHERS: (&str, &str) = ("other queues", "#aaaaaa");
const TIME_COLUMNS: usize = 168;
const EVICTION_COLUMNS: usize = 42;
/// The longest wait of each column.
const WAITS: [(Seconds, &str); 7] =
    [(0, "none"), (60, "≤1m"), (600, "≤10m"), (HOUR, "≤1h"), (6 * HOUR, "≤6h"), (DAY, "≤1d"), (Seconds::MAX, ">1d")];

/// What the plots of all runs share.
pub(super) struct Charts<'a> {
    unit: Unit<'a>,
    /// Never empty.
    span: Range<Seconds>,
    /// The busiest first.
    pub(super) queues: Vec<Name>,
}

impl<'a> Charts<'a> {
    pub(super) fn new(unit: Unit<'a>, runs: &[Usage]) -> Self {
        let mut used = BTreeMap::<&Name, f64>::new();
        for queue in runs.iter().flat_map(|run| &run.queues) {
            let work = queue.jobs.iter().map(|job| job.size(unit) * length(&job.running) as f64);
            *used.entry(&queue.name).or_default() += work.sum::<f64>();
        }
        let mut queues: Vec<Name> = used.keys().copied().cloned().collect();
        queues.sort_by(|a, b| used[b].total_cmp(&used[a]));
        let start = runs.first().map_or(0, |run| run.span.start);
        Self { unit, span: start..runs.iter().map(|run| run.span.end).fold(start + 1, Seconds::max), queues }
    }

    /// The name and colour of each layer.
    pub(super) fn legend(&self) -> impl Iterator<Item = (&str, &'static str)> {
        let others = (self.queues.len() > COLOURS.len()).then_some(OTHERS);
        self.queues.iter().map(Name::as_str).zip(COLOURS).chain(others)
    }

    fn layer_of(&self, queue: &Name) -> usize {
        self.queues.iter().take(COLOURS.len()).position(|name| name == queue).unwrap_or(COLOURS.len())
    }

    pub(super) fn use_over_time(&self, run: &Usage, capacity: f64) -> Plot {
        let layers = self.by_queue(run, TIME_COLUMNS, |job, values| self.spread(job, &job.running, values));
        Plot { layers, level: Some((capacity, "capacity")), ticks: self.time_ticks(), is_histogram: false }
    }

    pub(super) fn waiting_over_time(&self, run: &Usage) -> Plot {
        let layers = self.by_queue(run, TIME_COLUMNS, |job, values| self.spread(job, &job.waiting, values));
        Plot { layers, level: None, ticks: self.time_ticks(), is_histogram: false }
    }

    pub(super) fn waits(&self, run: &Usage) -> Plot {
        let layers = self.by_queue(run, WAITS.len(), |job, values| {
            job.wait().into_iter().for_each(|wait| values[WAITS.partition_point(|(most, _)| *most < wait)] += 1.0)
        });
        let tick = |(index, (_, label)): (usize, (_, &str))| ((index as f64 + 0.5) / WAITS.len() as f64, label.into());
        Plot { layers, level: None, ticks: WAITS.into_iter().enumerate().map(tick).collect(), is_histogram: true }
    }

    pub(super) fn evictions(&self, run: &Usage) -> Plot {
        let column = |time| ((self.fraction(time) * EVICTION_COLUMNS as f64) as usize).min(EVICTION_COLUMNS - 1);
        let count = |job: &JobUsage, values: &mut [f64]| job.evictions.iter().for_each(|it| values[column(*it)] += 1.0);
        let layers = self.by_queue(run, EVICTION_COLUMNS, count);
        Plot { layers, level: None, ticks: self.time_ticks(), is_histogram: true }
    }

    pub(super) fn use_of_queue(&self, run: &Usage, name: &Name) -> Plot {
        let (queue, mut values) = (run.queues.iter().find(|queue| queue.name == *name), vec![0.0; TIME_COLUMNS]);
        queue.iter().flat_map(|queue| &queue.jobs).for_each(|job| self.spread(job, &job.running, &mut values));
        let level = queue.map(|queue| (queue.deserved(self.unit), "deserved")).filter(|(deserved, _)| *deserved > 0.0);
        let colour = COLOURS.get(self.layer_of(name)).unwrap_or(&OTHERS.1);
        let layers = vec![Layer { name: name.to_string(), colour, values }];
        Plot { layers, level, ticks: self.time_ticks(), is_histogram: false }
    }

    fn by_queue(&self, run: &Usage, columns: usize, add: impl Fn(&JobUsage, &mut [f64])) -> Vec<Layer> {
        let empty = |(name, colour): (&str, _)| Layer { name: name.into(), colour, values: vec![0.0; columns] };
        let mut layers: Vec<_> = self.legend().map(empty).collect();
        for queue in &run.queues {
            let values = &mut layers[self.layer_of(&queue.name)].values;
            queue.jobs.iter().for_each(|job| add(job, values));
        }
        layers
    }

    fn fraction(&self, time: Seconds) -> f64 {
        (time - self.span.start) as f64 / (self.span.end - self.span.start) as f64
    }

    /// Adds the job's size to each column, in proportion to how much of the column the periods cover.
    fn spread(&self, job: &JobUsage, periods: &[Range<Seconds>], values: &mut [f64]) {
        let size = job.size(self.unit);
        for period in periods {
            let [from, to] = [period.start, period.end].map(|time| self.fraction(time) * values.len() as f64);
            for (column, value) in values.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
                *value += size * (to.min(column as f64 + 1.0) - from.max(column as f64));
            }
        }
    }

    /// At most six, at round times.
    fn time_ticks(&self) -> Vec<(f64, String)> {
        let least = (self.span.end - self.span.start) / 6 + 1;
        let short = [1, 5, 15, 60, 300, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR];
        let step = short.into_iter().find(|step| *step >= least).unwrap_or((least + DAY - 1) / DAY * DAY);
        let times = (self.span.start + step - 1) / step..=self.span.end / step;
        times.map(|index| (self.fraction(index * step), duration(index * step))).collect()
    }
}
