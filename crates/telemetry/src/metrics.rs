//! Prometheus metrics. Every label value is a `&'static str`, so no input can add a series.

use std::sync::LazyLock;
use std::time::Duration;

use berth_engine::{Decision, Outcome};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::stage::Stage;

type Labels<const N: usize> = [(&'static str, &'static str); N];
type Durations = Family<Labels<1>, Histogram, fn() -> Histogram>;

const ATTEMPTS: [(Outcome, &str); 3] =
    [(Outcome::Placed, "placed"), (Outcome::Nominated, "nominated"), (Outcome::Unschedulable, "unschedulable")];

pub fn metrics() -> &'static Metrics {
    static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);
    &METRICS
}

#[derive(Clone, Copy, Debug)]
pub enum LeaseChange {
    Acquired,
    Released,
    Lost,
}

pub struct Metrics {
    calls: Family<Labels<2>, Counter>,
    call_durations: Durations,
    pub calls_in_flight: Gauge,
    attempts: [Counter; ATTEMPTS.len()],
    stages: [Histogram; Stage::NAMES.len()],
    batch_commands: Histogram,
    commit_failures: Counter,
    pub engine_panics: Counter,
    queue_depth: Gauge,
    leases_held: Gauge,
    lease_changes: [Counter; 3],
    ready: Gauge,
    registry: Registry,
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("berth");
        let r = &mut registry;
        // Series with known labels exist from the start, so that a rate sees their first increase.
        let attempts: Family<Labels<1>, Counter> =
            add(r, "schedule_attempts", "Recorded attempts to place a pod", Family::default());
        let stages = add(r, "stage_duration_seconds", "Time spent in each stage", durations());
        let lease_changes: Family<Labels<1>, Counter> =
            add(r, "lease_changes", "Cluster leases acquired, released and lost", Family::default());
        let batch_sizes = Histogram::new(exponential_buckets(1.0, 2.0, 11));
        Self {
            calls: add(r, "grpc_calls", "Calls that have ended", Family::default()),
            call_durations: add(r, "grpc_call_duration_seconds", "Time to answer a call", durations()),
            calls_in_flight: add(r, "grpc_calls_in_flight", "Calls and streams in progress", Gauge::default()),
            attempts: ATTEMPTS.map(|(_, name)| attempts.get_or_create(&[("outcome", name)]).clone()),
            stages: Stage::NAMES.map(|name| stages.get_or_create(&[("stage", name)]).clone()),
            batch_commands: add(r, "batch_commands", "Commands that share a commit", batch_sizes),
            commit_failures: add(r, "commit_failures", "Commits that failed or ended in doubt", Counter::default()),
            engine_panics: add(r, "engine_panics", "Calls and retries that hit a bug", Counter::default()),
            queue_depth: add(r, "queue_depth", "Pods waiting in this replica's clusters", Gauge::default()),
            leases_held: add(r, "leases_held", "Clusters that this replica owns", Gauge::default()),
            lease_changes: ["acquired", "released", "lost"]
                .map(|name| lease_changes.get_or_create(&[("change", name)]).clone()),
            ready: add(r, "ready", "Whether this replica takes calls", Gauge::default()),
            registry,
        }
    }

    /// In the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }

    pub fn call(&self, method: &'static str, code: &'static str, took: Option<Duration>) {
        self.calls.get_or_create(&[("method", method), ("code", code)]).inc();
        if let Some(took) = took {
            self.call_durations.get_or_create(&[("method", method)]).observe(took.as_secs_f64());
        }
    }

    pub(crate) fn stage(&self, stage: Stage, took: Duration) {
        self.stages[stage as usize].observe(took.as_secs_f64());
    }

    pub fn attempts(&self, decisions: &[Decision]) {
        for (counter, (outcome, _)) in self.attempts.iter().zip(ATTEMPTS) {
            counter.inc_by(decisions.iter().filter(|decision| decision.outcome == outcome).count() as u64);
        }
    }

    pub fn batch(&self, commands: usize) {
        self.batch_commands.observe(commands as f64);
    }

    pub fn commit_failed(&self) {
        self.commit_failures.inc();
    }

    pub fn lease(&self, change: LeaseChange) {
        self.lease_changes[change as usize].inc();
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.set(ready.into());
    }

    pub fn own_cluster(&self) -> ClusterGauges {
        self.leases_held.inc();
        ClusterGauges { queue_depth: 0 }
    }
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn durations() -> Durations {
    // From 100 µs to 52 s.
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0001, 2.0, 20)))
}

/// One cluster's part in the replica's gauges, which it takes back when dropped.
pub struct ClusterGauges {
    queue_depth: i64,
}

impl ClusterGauges {
    pub fn set_queue_depth(&mut self, pods: usize) {
        metrics().queue_depth.inc_by(pods as i64 - self.queue_depth);
        self.queue_depth = pods as i64;
    }
}

impl Drop for ClusterGauges {
    fn drop(&mut self) {
        self.set_queue_depth(0);
        metrics().leases_held.dec();
    }
}
