//! Start estimates. The worker only copies the cluster's records; the forecast runs on a thread of low priority.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::{Changes, Config, RecordCopy, Schedule, Time};
use berth_forecast::{Estimates, Forecast, Likeness, RunTimes, Snapshot};
use berth_store::Run;
use tokio::sync::{Semaphore, oneshot};

use crate::call::OwnedCluster;
use crate::error::{Error, Result};
use crate::lock;
use crate::worker::{CallContext, LastForecast};

/// A forecast copies the cluster, so a larger one gets none.
const MOST_RECORDS: usize = 500_000;
/// What the worker copies between other calls, in about a third of a millisecond.
const RECORDS_PER_STEP: usize = 500;
const TIME_LIMIT: Duration = Duration::from_secs(8);
const YIELD_INTERVAL: Duration = Duration::from_micros(50);
/// Even an unchanged cluster is forecast again after this long, since its pods may have outrun their expected ends.
const LONGEST_REUSE: Duration = Duration::from_secs(10);
/// A forecast that took less than this is never reused once the cluster has changed.
const CHEAP: Duration = Duration::from_millis(200);
/// How many of the latest runs tell how long like pods take.
const RUNS_REMEMBERED: usize = 10_000;
/// With more records than this, the last minute's runs would tell little more, and counting them first would delay calls.
const LARGE_CLUSTER: usize = 5_000;

/// Bounds the copies that a replica has in memory.
static SLOTS: Semaphore = Semaphore::const_new(2);

/// A copy under way, and the cluster as it was at the latest step.
struct Copying {
    copy: RecordCopy,
    time: Time,
    revision: u64,
    config: Arc<Config>,
}

impl Copying {
    fn step(mut copy: RecordCopy, cx: &CallContext) -> Self {
        copy.step(cx.cluster(), RECORDS_PER_STEP);
        Self { copy, time: cx.now(), revision: cx.revision(), config: cx.shared_config().0 }
    }
}

impl OwnedCluster {
    /// For every waiting job, though a job that came a moment ago to a large cluster may be missing. Empty if the cluster
    /// takes no new work, or is too large.
    pub async fn forecast_backlog(&self) -> Result<Arc<Estimates>> {
        // Callers that come while a forecast runs wait for it, and share it.
        let _turn = self.worker.forecasting.lock().await;
        let last = lock(&self.worker.last_forecast).clone();
        let state =
            |cx: &mut CallContext| Ok::<_, Error>((cx.revision(), cx.shared_config().1, cx.accepts_work().is_ok()));
        let (revision, version, is_open) = self.run(state).await?;
        // A changing cluster then spends at most half of one core on forecasts.
        let is_recent = |made: &LastForecast| made.took > CHEAP && made.ended.elapsed() < made.took;
        let is_current = |made: &LastForecast| made.of == (revision, version) && made.ended.elapsed() < LONGEST_REUSE;
        match last.as_ref() {
            _ if !is_open => return Ok(Arc::default()),
            Some(made) if is_current(made) || is_recent(made) => return Ok(made.estimates.clone()),
            _ => {}
        }
        let began = Instant::now();
        let estimates = Arc::new(self.forecast(false, |forecast| Ok(forecast.of_backlog())).await?);
        let (of, ended) = ((revision, version), Instant::now());
        *lock(&self.worker.last_forecast) =
            Some(LastForecast { estimates: estimates.clone(), of, ended, took: ended - began });
        Ok(estimates)
    }

    /// As [`Self::forecast_backlog`], for a caller that cannot wait. After `patience` it gives the last forecast, if there
    /// is one, with its age. The new one goes on, for the next caller.
    pub async fn forecast_backlog_within(self, patience: Duration) -> Option<(Arc<Estimates>, Duration)> {
        let worker = self.worker.clone();
        if worker.forecasting.try_lock().is_ok() {
            let refresh = tokio::spawn(async move { self.forecast_backlog().await });
            if let Ok(Ok(Ok(estimates))) = tokio::time::timeout(patience, refresh).await {
                return Some((estimates, Duration::ZERO));
            }
        }
        lock(&worker.last_forecast).as_ref().map(|last| (last.estimates.clone(), last.ended.elapsed() + last.took))
    }

    /// For the jobs of a request that need a node, if it were made now and queued.
    pub async fn forecast_request(&self, request: Schedule) -> Result<Estimates> {
        self.forecast(true, move |forecast| Ok(forecast.of_request(request)?)).await
    }

    async fn forecast(
        &self,
        has_request: bool,
        ask: impl FnOnce(Forecast) -> Result<Estimates> + Send + 'static,
    ) -> Result<Estimates> {
        let slot = SLOTS.acquire().await.map_err(|_| Error::ShuttingDown)?;
        let Some((Copying { copy, time, revision, config }, meanwhile)) = self.copy(has_request).await? else {
            return Ok(Estimates::default());
        };
        let (needs_run_times, is_large, snapshot, slot) = at_low_priority(move |_| {
            let records = copy.finish(meanwhile);
            let (is_large, snapshot) = (records.len() > LARGE_CLUSTER, Snapshot::new(records, time, revision));
            (has_request || snapshot.needs_run_times(), is_large, snapshot, slot)
        })
        .await?;
        let runs = if needs_run_times { self.finished_runs(is_large).await } else { Vec::new() };
        at_low_priority(move |is_wanted| {
            let (_slot, run_times, deadline) = (slot, run_times(runs), Instant::now() + TIME_LIMIT);
            let yielded = Cell::new(Instant::now());
            let may_go_on = || {
                // A priority counts only within a process's group, and Postgres may be waiting for this core.
                if yielded.get().elapsed() > YIELD_INTERVAL {
                    std::thread::yield_now();
                    yielded.set(Instant::now());
                }
                is_wanted() && yielded.get() < deadline
            };
            ask(Forecast::new(snapshot, &config, &run_times, &may_go_on))
        })
        .await?
    }

    /// A complete copy, and what changed while it was taken. `None` if the cluster gets no forecast, or needs none.
    async fn copy(&self, has_request: bool) -> Result<Option<(Copying, Vec<Changes>)>> {
        let begin = move |cx: &mut CallContext| {
            let is_possible = cx.cluster().record_count() <= MOST_RECORDS && cx.accepts_work().is_ok();
            let is_wanted = has_request || cx.cluster().queued_pods() > 0;
            Ok::<_, Error>((is_possible && is_wanted).then(|| Copying::step(RecordCopy::default(), cx)))
        };
        let Some(mut copying) = self.run(begin).await? else { return Ok(None) };
        let mut followed = copying.revision;
        while !copying.copy.is_complete() {
            copying = self.run(move |cx| Ok::<_, Error>(Copying::step(copying.copy, cx))).await?;
        }
        let mut meanwhile = Vec::new();
        while followed < copying.revision {
            let changes;
            (changes, followed) = self.logged_changes(followed + 1..=copying.revision).await?;
            meanwhile.extend(changes);
        }
        Ok(Some((copying, meanwhile)))
    }

    /// None if they cannot be read: declared run times still give estimates.
    async fn finished_runs(&self, is_large: bool) -> Vec<Run> {
        let counted = if is_large { Ok(()) } else { self.count_usage().await };
        let runs = self.database.query(self.database.store.finished_runs(&self.name, RUNS_REMEMBERED)).await;
        let failed = |error| tracing::debug!(cluster = self.name, %error, "could not read the latest runs");
        counted.unwrap_or_else(failed);
        runs.map_err(failed).unwrap_or_default()
    }
}

/// `work` is given a test of whether its result is still wanted.
async fn at_low_priority<T: Send + 'static>(work: impl FnOnce(&dyn Fn() -> bool) -> T + Send + 'static) -> Result<T> {
    let (give, answer) = oneshot::channel();
    let run = move || {
        // Scheduling comes first. Linux gives each thread a priority of its own.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::setpriority_process(None, 19);
        let result = work(&|| !give.is_closed());
        drop(give.send(result));
    };
    std::thread::Builder::new().name("berth-forecast".into()).spawn(run).map_err(|_| Error::ShuttingDown)?;
    answer.await.map_err(|_| Error::Panicked)
}

fn run_times(runs: Vec<Run>) -> RunTimes {
    let run_time = |Run { key, pod, terms, end, .. }: Run| {
        let queue = Some(terms.queue).filter(|queue| !queue.is_empty());
        Some((Likeness { namespace: pod.namespace, queue, requests: terms.requests }, end?.0.since(key.started)))
    };
    runs.into_iter().filter_map(run_time).collect()
}
