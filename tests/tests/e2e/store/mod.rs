//! The store on its own, fed with made-up entries.

mod blocks;
mod clock;
mod commits;
mod embedded;
mod formats;
mod history;
mod leases;
mod loading;
mod schema;

mod settings;
mod usage;

use std::time::Duration;

use berth_engine::*;
use berth_store::{Batch, Claim, Entry, Filter, Head, Lease, Origin, Record, Replica, Store};
use berth_tests::Database;

const LONG: Duration = Duration::from_secs(600);
const SECOND: i64 = 1_000_000;

/// The owner of one cluster.
struct Writer {
    database: Database,
    store: Store,
    replica: Replica,
    lease: Lease,
    head: Head,
}

impl Writer {
    async fn start() -> Self {
        Self::of(&Database::fresh().await, "default").await
    }

    async fn of(database: &Database, cluster: &str) -> Self {
        let store = Store::connect(&database.url()).await.unwrap();
        let head = store.ensure_cluster(cluster).await.unwrap().head;
        let replica = Replica::new("127.0.0.1:7420");
        let lease = store.acquire(cluster, &replica, LONG).await.unwrap().unwrap();
        Self { database: database.clone(), store, replica, lease, head }
    }

    /// One entry for each list of decisions. Revision N happens at second N.
    fn entries(&self, commands: impl IntoIterator<Item = Vec<Decision>>) -> Vec<Entry> {
        commands
            .into_iter()
            .zip(self.head.revision + 1..)
            .map(|(decisions, revision)| entry(revision, decisions))
            .collect()
    }

    async fn try_commit(&mut self, entries: &[Entry], claims: &[Claim]) -> berth_store::Result<()> {
        let batch = Batch::encode(&self.lease.cluster, entries, claims, None);
        self.head = self.store.commit(&self.lease, &self.head, &batch).await?;
        Ok(())
    }

    async fn commit(&mut self, commands: impl IntoIterator<Item = Vec<Decision>>) {
        self.try_commit(&self.entries(commands), &[]).await.unwrap();
    }

    /// Newest first.
    async fn records(&self, filter: Filter) -> Vec<Record> {
        let filter = Filter { clusters: vec![self.lease.cluster.clone()], ..filter };
        self.store.history(&filter, None, 10_000).await.unwrap().records
    }

    async fn pods_found(&self, filter: Filter) -> Vec<String> {
        self.records(filter).await.iter().map(pod_name).collect()
    }

    async fn sql(&self, statement: &str) {
        let statement = sqlx::raw_sql(sqlx::AssertSqlSafe(statement));
        statement.execute(&mut self.database.connect().await).await.unwrap();
    }
}

fn pod_name(record: &Record) -> String {
    record.decision.pod.as_ref().unwrap().name.to_string()
}

/// Its changes are those that its placements and releases imply.
fn entry(revision: u64, mut decisions: Vec<Decision>) -> Entry {
    let time = Time(revision as i64 * SECOND);
    let mut changes = Changes::default();
    for (decision, position) in decisions.iter_mut().zip(0..) {
        decision.id = Some(DecisionId { revision, position });
        match (decision.outcome, decision.pod.clone(), decision.node.clone()) {
            (Outcome::Placed, Some(key), Some(node)) => changes.pods.push(PodRecord {
                charges: Default::default(),
                submitter: Name::default(),
                pod: Pod { key, ..Pod::default() },
                state: PodState::Reserved(Assignment { node, since: time, ..Assignment::default() }),
                priority: 0,
                decision: decision.id,
                evicted: false,
                after_eviction: Default::default(),
                unseen: false,
                stuck: false,
                superseded: false,
                bind_refusals: None,
            }),
            (Outcome::Released, Some(key), _) => changes.removed.push(ObjectRef { kind: Kind::Pod, key }),
            _ => {}
        }
    }
    Entry {
        revision,
        origin: Origin { time, ..Origin::default() },
        engine_version: ENGINE_VERSION,
        command: Command::Retry(Job::Pod(Key::new("default", format!("job-{revision}")))),
        effects: Effects { decisions, changes, ..Effects::default() },
        passed_over: Vec::new(),
    }
}

fn placed(pod: &str, node: &str) -> Decision {
    let pod = Some(Key::new("default", pod));
    Decision { outcome: Outcome::Placed, pod, node: Some(node.into()), ..Decision::default() }
}

fn released(pod: &str, node: &str) -> Decision {
    Decision { outcome: Outcome::Released, reason: Reason::Requested, ..placed(pod, node) }
}

fn many_placed(count: usize) -> Vec<Decision> {
    (0..count).map(|index| placed(&format!("pod-{index}"), "a")).collect()
}

fn request(id: &str, revision: u64) -> berth_store::Request {
    berth_store::Request { id: id.into(), body_hash: [7; 32], revision: Some(revision), reply: "the reply".into() }
}
