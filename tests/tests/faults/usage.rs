//! Compares the usage that the server reports with a sum of the checker's own.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use berth_proto::v1::GetUsageRequest;
use berth_tests::{GPU, WAIT_LIMIT};
use tokio::time::timeout;

use crate::check::{Breach, Findings};
use crate::fault::CLOCK_STEP;
use crate::job::{self, CLUSTER_GPUS, CLUSTERS, Job};
use crate::run::Run;

/// In GPU-seconds: what rounding may lose.
const TOLERANCE: f64 = 0.001;

/// A pod, what happened to it, and when, in microseconds.
type Moment = (String, String, i64);

impl Run {
    /// For the time since the clocks were last put right.
    pub(crate) async fn compare_usage(&self, findings: &mut Findings) {
        const MOMENTS: &str = "SELECT cluster || '/' || pod, outcome, (extract(epoch FROM time) * 1e6)::bigint
            FROM berth.decisions WHERE outcome IN ('placed', 'released', 'expired') ORDER BY revision, position";
        let span = [self.clocks_right_since, SystemTime::now()];
        let reported = self.gpu_seconds(Some(span)).await;
        let moments = sqlx::query_as(MOMENTS).fetch_all(&mut self.rig.database.connect().await).await.unwrap();
        let micros = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap().as_micros() as i64;
        let summed = sum(&self.clients.ledger().jobs, &moments, span.map(micros));
        if (reported - summed).abs() > TOLERANCE {
            findings.note(Breach::UsageDiffers, ("reported", reported, "summed", summed, span));
        }
        self.check_no_step_is_billed(findings).await;
    }

    pub(crate) async fn check_no_step_is_billed(&self, findings: &mut Findings) {
        let billed = self.gpu_seconds(None).await;
        let possible = self.started.elapsed().as_secs_f64() * f64::from(CLUSTER_GPUS) * CLUSTERS.len() as f64;
        if billed > possible {
            findings.note(Breach::UsageDiffers, ("billed", billed, "possible", possible));
        }
    }

    async fn gpu_seconds(&self, span: Option<[SystemTime; 2]>) -> f64 {
        let timestamp = |time| {
            let prost_types::Timestamp { seconds, nanos } = prost_types::Timestamp::from(time);
            berth_proto::Timestamp { seconds, nanos }
        };
        let (start_time, end_time) = span.map(|[start, end]| (timestamp(start), timestamp(end))).unzip();
        let request = &GetUsageRequest { start_time, end_time, ..Default::default() };
        let usage = self.clients.insist(|client| async move { client.get_usage(request.clone()).await });
        let rows = timeout(WAIT_LIMIT, usage).await.expect("usage cannot be read").unwrap_or_default().rows;
        rows.iter().filter_map(|row| row.hours.get(GPU)).sum::<f64>() * 3600.0
    }
}

fn sum(jobs: &[Job], moments: &[Moment], [start, end]: [i64; 2]) -> f64 {
    // A clock that was ahead wrote such a time, before the span.
    let is_ahead = |time: i64| time > end + (CLOCK_STEP / 2).as_micros() as i64;
    let gpu_seconds = |pod: &str, micros: i64| {
        f64::from(jobs[job::number_of(pod)].gpus) * Duration::from_micros(micros as u64).as_secs_f64()
    };
    let (mut running, mut total) = (BTreeMap::new(), 0.0);
    for (pod, outcome, time) in moments {
        let time = if is_ahead(*time) { start } else { (*time).clamp(start, end) };
        if outcome == "placed" {
            running.insert(pod, time);
        } else if let Some(since) = running.remove(pod) {
            total += gpu_seconds(pod, time - since);
        }
    }
    total + running.into_iter().map(|(pod, since)| gpu_seconds(pod, end - since)).sum::<f64>()
}
