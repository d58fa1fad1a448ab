//! Forecasts of a cluster with one node of 8 GPUs.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use berth_engine::{
    Cluster, Command, Config, Container, Context, Input, Job, Key, Node, Object, Pod, PodSpec, PreemptionPolicy,
    Schedule, Time,
};
use berth_forecast::{Basis, Estimates, Forecast, Likeness, RunTimes, Snapshot, Start};

const NOW: Time = Time(1_000_000_000);

fn pod(name: &str, gpus: i64, run_seconds: Option<u64>) -> Pod {
    let container = Container { requests: [("nvidia.com/gpu", gpus * 1000)].into_iter().collect(), ..<_>::default() };
    let spec = PodSpec { containers: vec![container], run_seconds, ..PodSpec::default() };
    Pod { key: Key::new("default", name), spec: Arc::new(spec), ..Pod::default() }
}

/// The pods come in this order.
fn cluster(pods: impl Into<Vec<Pod>>) -> Cluster {
    let allocatable = [("pods", 110), ("nvidia.com/gpu", 8000)].into_iter().collect();
    let objects = vec![Object::Node(Node { name: "a".into(), allocatable, ..Node::default() })];
    let mut cluster = Cluster::default();
    apply(&mut cluster, Input { objects, pods: pods.into() }, NOW);
    cluster
}

fn apply(cluster: &mut Cluster, input: Input, time: Time) {
    let (mut next, config) = (Some(Command::Apply(input)), Config::default());
    while let Some(command) = next {
        cluster.execute(&command, &Context::new(&config, time, 1)).unwrap();
        next = cluster.next_due(&config, time);
    }
}

fn forecast(cluster: &Cluster, run_times: &RunTimes) -> Estimates {
    Forecast::new(Snapshot::of(cluster, NOW, 1), &Config::default(), run_times, &|| true).of_backlog()
}

fn job(name: &str) -> Job {
    Job::Pod(Key::new("default", name))
}

fn after(seconds: u64, basis: Basis) -> Start {
    Start::At(NOW + Duration::from_secs(seconds), basis)
}

#[test]
fn each_job_starts_when_those_ahead_have_ended_and_names_them() {
    let estimates =
        forecast(&cluster([pod("a", 8, Some(100)), pod("b", 8, Some(50)), pod("c", 8, None)]), &<_>::default());
    let of = |name| (estimates[&job(name)].start, estimates[&job(name)].waits_for.clone());
    assert_eq!(of("b"), (after(100, Basis::Declared), vec![job("a")]));
    assert_eq!(of("c"), (after(150, Basis::Declared), vec![job("b")]));
}

#[test]
fn a_job_that_declares_no_end_takes_the_median_of_like_jobs_or_leaves_no_estimate() {
    let cluster = cluster([pod("a", 8, None), pod("b", 8, Some(50)), pod("c", 8, None), pod("huge", 9, None)]);
    let starts = |run_times| ["b", "c", "huge"].map(|name| forecast(&cluster, run_times)[&job(name)].start);
    let (none, likeness) = (RunTimes::default(), Likeness::of(&cluster, &Key::new("default", "a")).unwrap());
    let past = [10, 200, 9000].into_iter().map(|seconds| (likeness.clone(), Duration::from_secs(seconds))).collect();
    assert_eq!(starts(&none), [Start::AfterUnknownEnd, Start::AfterUnknownEnd, Start::Blocked]);
    assert_eq!(starts(&past), [after(200, Basis::History), after(250, Basis::History), Start::Blocked]);
}

#[test]
fn jobs_that_have_come_steadily_are_expected_to_go_on_coming_but_a_burst_is_not() {
    let start_of_last = |seconds_apart: u64| {
        let mut cluster = cluster([pod("first", 8, Some(7200)), pod("last", 8, Some(60))]);
        for index in 0..8 {
            let mut urgent = pod(&format!("urgent-{index}"), 8, Some(450));
            let spec = Arc::make_mut(&mut urgent.spec);
            (spec.priority, spec.preemption_policy) = (Some(1), Some(PreemptionPolicy::Never));
            let time = NOW + Duration::from_secs(7199 - (7 - index) * seconds_apart);
            apply(&mut cluster, Input { objects: Vec::new(), pods: vec![urgent] }, time);
        }
        let (snapshot, (config, run_times)) =
            (Snapshot::of(&cluster, NOW + Duration::from_secs(7200), 1), Default::default());
        let estimate =
            Forecast::new(snapshot, &config, &run_times, &|| true).of_backlog().remove(&job("last")).unwrap();
        assert!(estimate.waits_for.iter().all(|job| cluster.pod(job.key()).is_some()));
        estimate.start
    };
    assert_eq!(start_of_last(1), after(7200 + 8 * 450, Basis::Declared));
    // They come every 900 s and run for half of that, so it takes twice as long to clear them.
    assert_eq!(start_of_last(900), after(7200 + 15 * 450, Basis::Declared));
}

#[test]
fn a_request_is_forecast_behind_the_backlog() {
    let cluster = cluster([pod("a", 8, Some(100)), pod("b", 8, Some(50))]);
    let request = Schedule { input: Input { objects: Vec::new(), pods: vec![pod("new", 8, None)] }, ..<_>::default() };
    let (config, run_times) = Default::default();
    let estimates = Forecast::new(Snapshot::of(&cluster, NOW, 1), &config, &run_times, &|| true).of_request(request);
    assert_eq!(estimates.unwrap()[&job("new")].start, after(150, Basis::Declared));
}

#[test]
fn a_forecast_that_is_stopped_invents_no_time() {
    let (cluster, (config, run_times)) = (cluster([pod("a", 8, Some(100)), pod("b", 8, None)]), Default::default());
    let estimates = Forecast::new(Snapshot::of(&cluster, NOW, 1), &config, &run_times, &|| false).of_backlog();
    assert_eq!(estimates[&job("b")].start, Start::NotReached);
}

#[test]
fn a_forecast_pauses_within_a_command_that_ends_many_pods() {
    let pauses = |run_seconds| {
        let mut cluster = cluster([pod("a", 8, Some(100)), pod("b", 8, None)]);
        let allocatable = [("pods", 2000)].into_iter().collect();
        let objects = vec![Object::Node(Node { name: "b".into(), allocatable, ..Node::default() })];
        let on_b = |index| Pod { node: Some("b".into()), ..pod(&format!("small-{index}"), 0, Some(run_seconds)) };
        apply(&mut cluster, Input { objects, pods: (0..2000).map(on_b).collect() }, NOW);
        let (count, (config, run_times)) = (Cell::new(0), Default::default());
        let may_go_on = || {
            count.update(|count| count + 1);
            true
        };
        let estimates = Forecast::new(Snapshot::of(&cluster, NOW, 1), &config, &run_times, &may_go_on).of_backlog();
        assert_eq!(estimates[&job("b")].start, after(100, Basis::Declared));
        count.get()
    };
    // Either they all end in the command that ends `a`, or the forecast is over before they do. The forecast
    // itself pauses once for each that ends, and the rest are the engine's.
    assert!(pauses(100) >= pauses(1000) + 2000 + 100);
}
