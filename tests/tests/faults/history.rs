//! Decisions, as SQL shows them and as clients are told them.

use std::collections::{BTreeMap, BTreeSet};

use berth_proto::v1::Decision;
use berth_tests::Database;

use crate::job;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Event {
    pub cluster: String,
    pub revision: i64,
    pub position: i32,
    pub outcome: String,
    pub pod: String,
    pub node: String,
}

impl Event {
    /// `None` for an answer that claims no record.
    pub(crate) fn of(decision: &Decision) -> Option<Self> {
        let (revision, position) = decision.id.rsplit_once(':')?.1.split_once('.')?;
        Some(Self {
            cluster: decision.cluster.clone(),
            revision: revision.parse().unwrap(),
            position: position.parse().unwrap(),
            outcome: decision.outcome().as_str_name().trim_start_matches("OUTCOME_").to_lowercase(),
            pod: decision.pod.clone(),
            node: decision.node.clone(),
        })
    }
}

/// What the database has at one moment. A restore ends one timeline and begins another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Timeline {
    /// Each cluster's whole history, oldest first.
    pub events: BTreeMap<String, Vec<Event>>,
    /// The numbers of the jobs in the fleet queue.
    pub fleet_queue: BTreeSet<usize>,
}

impl Timeline {
    pub(crate) async fn read(database: &Database) -> Self {
        const ALL: &str = "SELECT cluster, revision, position, outcome, coalesce(pod, ''), coalesce(node, '')
                           FROM berth.decisions ORDER BY 1, 2, 3";
        const WAITING: &str = "SELECT unnest(jobs) FROM berth.fleet_queue WHERE standing <> 'sent'";
        let mut connection = database.connect().await;
        sqlx::raw_sql("BEGIN ISOLATION LEVEL REPEATABLE READ").execute(&mut connection).await.unwrap();
        let rows: Vec<(String, _, _, _, _, _)> = sqlx::query_as(ALL).fetch_all(&mut connection).await.unwrap();
        let waiting: Vec<String> = sqlx::query_scalar(WAITING).fetch_all(&mut connection).await.unwrap();
        let mut timeline =
            Self { fleet_queue: waiting.iter().map(|it| job::number_of(it)).collect(), ..Self::default() };
        for (cluster, revision, position, outcome, pod, node) in rows {
            timeline.events.entry(cluster.clone()).or_default().push(Event {
                cluster,
                revision,
                position,
                outcome,
                pod,
                node,
            });
        }
        timeline
    }

    pub(crate) fn of(&self, cluster: &str) -> &[Event] {
        self.events.get(cluster).map_or(&[], Vec::as_slice)
    }

    /// The numbers of the jobs whose pods have such a decision.
    pub(crate) fn jobs_with(&self, is_such: impl Fn(&Event) -> bool) -> BTreeSet<usize> {
        let events = self.events.values().flatten().filter(|event| !event.pod.is_empty() && is_such(event));
        events.map(|event| job::number_of(&event.pod)).collect()
    }

    pub(crate) fn has(&self, event: &Event) -> bool {
        let events = self.of(&event.cluster);
        let first =
            events.partition_point(|stored| (stored.revision, stored.position) < (event.revision, event.position));
        events[first..].iter().take_while(|stored| stored.revision == event.revision).any(|stored| stored == event)
    }
}
