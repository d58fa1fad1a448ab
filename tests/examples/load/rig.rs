//! The server under load, the requests that load it, and the instruments.

use std::path::Path;
use std::time::{Duration, Instant};

use berth_client::Client;
use berth_embedded::Embedded;
use berth_proto::v1::{self, Outcome};
use berth_tests::{Objects, Server, manifests, node, pod, scratch};
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

/// Objects in one Apply while a cluster is set up.
const CHUNK: usize = 10_000;
pub(crate) const RACK: &str = "example.com/rack";
pub(crate) const BLOCK: &str = "example.com/block";
pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";

pub(crate) struct Rig {
    pub(crate) server: Server,
    pub(crate) client: Client,
    database: Embedded,
    shrink: usize,
    _home: TempDir,
}

impl Rig {
    pub(crate) async fn start(berth: &Path, shrink: usize) -> Self {
        let home = scratch();
        let database = Embedded::start(&home.path().join("data")).await.unwrap();
        let server = Server::builder().binary(berth).database_url(database.url()).start().await;
        Self { client: server.client(), server, database, shrink, _home: home }
    }

    pub(crate) async fn stop(mut self) {
        self.server.stop().await;
        self.database.stop().await;
    }

    pub(crate) fn scaled(&self, count: usize) -> usize {
        count.div_ceil(self.shrink)
    }

    /// Nodes of 64 CPUs and 8 GPUs, in 4 zones of 5 blocks of 10 racks.
    pub(crate) async fn add_nodes(&self, cluster: &str, count: usize) {
        let build = |index: usize| {
            let domain = |domains: usize| (index * domains / count).to_string();
            let node = node(&format!("node-{index}")).gpus(8);
            node.label(ZONE, &domain(4)).label(BLOCK, &domain(20)).label(RACK, &domain(200))
        };
        self.add(cluster, count, build).await;
    }

    pub(crate) async fn add<T: Objects>(&self, cluster: &str, count: usize, build: impl Fn(usize) -> T) {
        for start in (0..count).step_by(CHUNK) {
            self.server.apply_in(cluster, (start..count.min(start + CHUNK)).map(&build).collect::<Vec<_>>()).await;
        }
    }

    /// The server's own, without Postgres. Only Linux tells it.
    pub(crate) fn memory(&self) -> Value {
        let mib = |name| self.server.process_status(name).map(|kib| kib / 1024);
        json!({"rss_mib": mib("VmRSS"), "peak_rss_mib": mib("VmHWM")})
    }

    /// Of the server's live threads whose names begin with `prefix`. Only Linux tells it.
    pub(crate) fn cpu_time(&self, prefix: &str) -> Duration {
        let of_thread = |thread: std::fs::DirEntry| {
            let read = |file| std::fs::read_to_string(thread.path().join(file)).ok();
            read("comm").filter(|name| name.starts_with(prefix))?;
            Some(Duration::from_nanos(read("schedstat")?.split(' ').next()?.parse().ok()?))
        };
        std::fs::read_dir(format!("/proc/{}/task", self.server.pid())).unwrap().flatten().filter_map(of_thread).sum()
    }

    /// Until the backlog has had its first tries: the workers have gone a second with next to nothing to do.
    pub(crate) async fn wait_until_idle(&self) {
        loop {
            let before = self.cpu_time("berth-worker");
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.cpu_time("berth-worker").abs_diff(before) < Duration::from_millis(200) {
                return;
            }
        }
    }

    pub(crate) async fn store(&self) -> berth_store::Store {
        berth_store::Store::connect(&self.database.url()).await.unwrap()
    }

    pub(crate) async fn sql(&self, query: &'static str) -> f64 {
        let mut connection = PgConnection::connect(&self.database.url()).await.unwrap();
        sqlx::query_scalar(query).fetch_one(&mut connection).await.expect(query)
    }
}

/// Small pods of one app.
pub(crate) fn pods(cluster: &str, names: impl IntoIterator<Item = String>) -> v1::ScheduleRequest {
    let pods = names.into_iter().map(|name| pod(&name).label("app", "web").cpu("100m").memory("500Mi"));
    v1::ScheduleRequest {
        cluster: cluster.into(),
        manifests: manifests(pods.collect::<Vec<_>>()),
        ..Default::default()
    }
}

/// How long a call takes. Every pod of it must be placed, or the time would mean nothing.
pub(crate) async fn time(client: &Client, request: v1::ScheduleRequest) -> Duration {
    let started = Instant::now();
    let decisions = client.schedule(request).await.unwrap().decisions;
    let elapsed = started.elapsed();
    assert!(!decisions.is_empty());
    assert_eq!(decisions.iter().find(|decision| decision.outcome() != Outcome::Placed), None);
    elapsed
}

pub(crate) fn latencies(mut samples: Vec<Duration>) -> Value {
    samples.sort();
    let ms = |percent: usize| rounded(samples[(samples.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3);
    json!({"calls": samples.len(), "p50_ms": ms(50), "p99_ms": ms(99), "max_ms": ms(100)})
}

pub(crate) fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}
