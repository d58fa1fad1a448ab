//! Decisions, as SQL shows them and as clients are told them.

use std::collections::BTreeMap;

use berth_proto::v1::Decision;
use berth_tests::Database;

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

/// Each cluster's whole history, oldest first. A restore ends one timeline and begins another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Timeline(pub BTreeMap<String, Vec<Event>>);

impl Timeline {
    pub(crate) async fn read(database: &Database) -> Self {
        const ALL: &str = "SELECT cluster, revision, position, outcome, coalesce(pod, ''), coalesce(node, '')
                           FROM berth.decisions ORDER BY 1, 2, 3";
        let rows: Vec<(String, _, _, _, _, _)> =
            sqlx::query_as(ALL).fetch_all(&mut database.connect().await).await.unwrap();
        let mut timeline = Self::default();
        for (cluster, revision, position, outcome, pod, node) in rows {
            timeline.0.entry(cluster.clone()).or_default().push(Event {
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
        self.0.get(cluster).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn has(&self, event: &Event) -> bool {
        let events = self.of(&event.cluster);
        let first =
            events.partition_point(|stored| (stored.revision, stored.position) < (event.revision, event.position));
        events[first..].iter().take_while(|stored| stored.revision == event.revision).any(|stored| stored == event)
    }
}
