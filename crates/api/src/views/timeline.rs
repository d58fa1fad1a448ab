//! What runs, what room is held for, and when the waiting jobs are expected to start.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::{Hold, HoldPurpose, Job, QueueEntry, RunningJob};
use berth_proto::{Timestamp, v1};
use berth_runtime::{CallContext, OwnedCluster};
use berth_wire as wire;

use crate::calls::lists::{State, describe_entry};
use crate::calls::read::Idempotent;
use crate::error::{Error, Result};

/// Of each list.
const MOST_ROWS: usize = 50;
/// A forecast of a large cluster takes seconds, so a page does not wait for it.
const PATIENCE: Duration = Duration::from_millis(80);

#[derive(prost::Message)]
pub struct ReadTimeline {
    /// Running jobs are chosen and measured by it. If empty: devices where there are any, or else CPUs.
    #[prost(string, tag = 1)]
    pub resource: String,
    /// If set, only the work in it and below it.
    #[prost(string, tag = 2)]
    pub queue: String,
}

#[derive(prost::Message)]
pub struct Timeline {
    #[prost(message, optional, tag = 1)]
    pub now: Option<Timestamp>,
    #[prost(string, tag = 2)]
    pub resource: String,
    /// The largest.
    #[prost(message, repeated, tag = 3)]
    pub running: Vec<Running>,
    #[prost(uint64, tag = 4)]
    pub running_count: u64,
    /// The first.
    #[prost(message, repeated, tag = 5)]
    pub waiting: Vec<v1::QueueEntry>,
    #[prost(bool, tag = 6)]
    pub has_more_waiting: bool,
    #[prost(message, repeated, tag = 7)]
    pub holds: Vec<HeldRoom>,
    #[prost(bool, tag = 8)]
    pub has_more_holds: bool,
    /// How old the estimates are. Unset while the first forecast runs.
    #[prost(uint64, optional, tag = 9)]
    pub estimates_age_seconds: Option<u64>,
    /// The cluster is cordoned or stale.
    #[prost(bool, tag = 10)]
    pub is_closed: bool,
}

/// A [`RunningJob`].
#[derive(prost::Message)]
pub struct Running {
    #[prost(string, tag = 1)]
    pub job: String,
    #[prost(string, tag = 2)]
    pub queue: String,
    #[prost(uint32, tag = 3)]
    pub pods: u32,
    #[prost(int64, tag = 4)]
    pub amount: i64,
    #[prost(message, optional, tag = 5)]
    pub start: Option<Timestamp>,
    #[prost(message, optional, tag = 6)]
    pub end: Option<Timestamp>,
    #[prost(uint32, tag = 7)]
    pub leaving: u32,
}

#[derive(prost::Message)]
pub struct HeldRoom {
    #[prost(string, tag = 1)]
    pub job: String,
    /// In words.
    #[prost(string, tag = 2)]
    pub purpose: String,
    #[prost(uint64, tag = 3)]
    pub nodes: u64,
    #[prost(int64, tag = 4)]
    pub amount: i64,
    #[prost(message, optional, tag = 5)]
    pub start: Option<Timestamp>,
    #[prost(message, optional, tag = 6)]
    pub end: Option<Timestamp>,
}

impl Idempotent for ReadTimeline {
    type Reply = Timeline;
    const NAME: &str = "ReadTimeline";

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Timeline> {
        let (mut timeline, cluster) = (owned.run(move |cx| self.read(cx)).await?, owned.name.clone());
        if !timeline.waiting.is_empty()
            && let Some((estimates, age)) = owned.forecast_backlog_within(PATIENCE).await
        {
            timeline.estimates_age_seconds = Some(age.as_secs());
            for entry in &mut timeline.waiting {
                let estimate = estimates.get(&wire::parse_job("job", &entry.job)?);
                entry.estimate = Some(wire::start_estimate(&cluster, estimate));
            }
        }
        Ok(timeline)
    }
}

impl ReadTimeline {
    fn read(&self, cx: &CallContext) -> Result<Timeline> {
        let (cluster, queue) = (cx.cluster(), Some(self.queue.as_str()).filter(|queue| !queue.is_empty()));
        if let Some(queue) = queue.filter(|queue| !cluster.has_queue(queue)) {
            return Err(Error::not_found("Queue", queue));
        }
        let resource = super::resource::or_scarcest(&self.resource, cluster);
        let (running, running_count) = cluster.running_jobs(&resource, queue, MOST_ROWS);
        let is_chosen = |job: &Job| queue.is_none_or(|queue| cluster.is_within(job, queue));
        let mut waiting = cluster.queue(cx.config()).filter(|entry| is_chosen(&entry.job));
        let mut holds = cluster.holds().filter(|(job, _)| is_chosen(job));
        let describe = |entry: QueueEntry| describe_entry(State::of(cx), &entry);
        Ok(Timeline {
            now: Some(wire::timestamp(cx.now())),
            running: running.into_iter().map(describe_running).collect(),
            running_count: running_count as u64,
            waiting: waiting.by_ref().take(MOST_ROWS).map(describe).collect(),
            has_more_waiting: waiting.next().is_some(),
            holds: holds.by_ref().take(MOST_ROWS).map(|(job, hold)| describe_hold(job, hold, &resource)).collect(),
            has_more_holds: holds.next().is_some(),
            estimates_age_seconds: None,
            is_closed: cx.closed().is_some(),
            resource,
        })
    }
}

fn describe_running(RunningJob { job, queue, pods, amount, start, end, leaving }: RunningJob) -> Running {
    let (start, end) = (Some(wire::timestamp(start)), end.map(wire::timestamp));
    Running { job: job.to_string(), queue: queue.unwrap_or_default().into(), pods, amount, start, end, leaving }
}

fn describe_hold(job: &Job, hold: &Hold, resource: &str) -> HeldRoom {
    let (purpose, end) = match &hold.purpose {
        HoldPurpose::Waiting => ("until it can start", hold.start),
        HoldPurpose::MinResources => ("for its minResources", None),
        HoldPurpose::Replacement { until } => ("for a lost member's replacement", Some(*until)),
        HoldPurpose::Move(moved) => ("for its return after a move", Some(moved.until)),
    };
    HeldRoom {
        job: job.to_string(),
        purpose: purpose.into(),
        nodes: hold.room.len() as u64,
        amount: hold.amount.amount(resource),
        start: Some(wire::timestamp(hold.since)),
        end: end.map(wire::timestamp),
    }
}
