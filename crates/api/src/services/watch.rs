//! WatchPlacements. A stream reads committed decisions from Postgres, and only when its reader has taken the last
//! ones, so any replica can serve it and a slow reader costs no more than its cursor.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::Outcome;
use berth_proto::v1;
use berth_runtime::{Caller, DEFAULT_CLUSTER, Database, Workers};
use berth_store::{Cursor, Store};
use berth_wire as wire;
use futures::stream::{self, BoxStream, StreamExt};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::error::{Error, Result};

const DEFAULT_OUTCOMES: [Outcome; 5] =
    [Outcome::Placed, Outcome::Nominated, Outcome::Evicted, Outcome::Released, Outcome::Expired];
/// The most decisions in one response.
const PAGE: u32 = 500;
/// A quiet stream gets a bookmark this often, which also shows its reader that it is alive.
const BOOKMARK_PERIOD: Duration = Duration::from_secs(5);
/// How often to look when the cluster is owned by another replica, whose commits this one does not hear of.
const POLL_PERIOD: Duration = Duration::from_millis(100);
/// Lets commits gather, so that a busy cluster does not cost a query per commit and watcher.
const LEAST_PAUSE: Duration = Duration::from_millis(10);

pub(super) async fn watch(
    database: &Arc<Database>,
    workers: &Arc<Workers>,
    shutdown: &CancellationToken,
    caller: &Caller,
    request: v1::WatchPlacementsRequest,
) -> Result<BoxStream<'static, Result<v1::WatchPlacementsResponse, Status>>> {
    let cluster = wire::cluster_name(&request.cluster)?.to_owned();
    caller.check(&cluster)?;
    let outcomes = match request.outcomes.is_empty() {
        true => DEFAULT_OUTCOMES.into(),
        false => wire::parse_outcomes("outcomes", &request.outcomes)?,
    };
    let given = (!request.cursor.is_empty()).then(|| request.cursor.parse::<Cursor>()).transpose();
    let given = given.map_err(|error| Error::invalid("cursor", error))?;
    let cursor = database.query(start(&database.store, &cluster, given, request.from_start)).await?;

    let watcher = Watcher {
        database: database.clone(),
        workers: workers.clone(),
        shutdown: shutdown.clone(),
        cluster,
        outcomes,
        cursor,
        caught_up: false,
    };
    let first = watcher.response(Vec::new());
    let rest = stream::try_unfold(watcher, |mut watcher| async move {
        let (database, shutdown) = (watcher.database.clone(), watcher.shutdown.clone());
        let response = shutdown.run_until_cancelled(database.while_connected(watcher.next())).await;
        Ok(Some((response.ok_or_else(Error::shutting_down)??, watcher)))
    });
    Ok(stream::iter([Ok(first)]).chain(rest).boxed())
}

async fn start(store: &Store, cluster: &str, given: Option<Cursor>, from_start: bool) -> berth_store::Result<Cursor> {
    let row = match (store.existing_cluster(cluster).await, given) {
        // The cluster existed when the cursor was made, so the database has been restored to an earlier time.
        (Err(berth_store::Error::ClusterNotFound(_)), Some(_)) => return Err(berth_store::Error::CursorExpired),
        (Err(berth_store::Error::ClusterNotFound(_)), None) if cluster == DEFAULT_CLUSTER => {
            store.ensure_cluster(cluster).await?
        }
        (row, _) => row?,
    };
    match given {
        Some(cursor) => store.feed(cluster, &cursor, 1).await.map(|_| cursor),
        None if from_start => store.oldest_cursor(cluster).await,
        None => Ok(Cursor::at(&row.head)),
    }
}

struct Watcher {
    database: Arc<Database>,
    workers: Arc<Workers>,
    shutdown: CancellationToken,
    cluster: String,
    outcomes: Vec<Outcome>,
    cursor: Cursor,
    caught_up: bool,
}

impl Watcher {
    async fn next(&mut self) -> Result<v1::WatchPlacementsResponse> {
        let bookmark_at = Instant::now() + BOOKMARK_PERIOD;
        loop {
            if self.caught_up {
                drop(tokio::time::timeout_at(bookmark_at.into(), self.may_have_news()).await);
            }
            let feed = match self.database.store.feed(&self.cluster, &self.cursor, PAGE).await {
                Err(berth_store::Error::ClusterNotFound(_)) => Err(berth_store::Error::CursorExpired),
                feed => feed,
            };
            let feed = feed?;
            (self.cursor, self.caught_up) = (feed.next, feed.caught_up);
            let records = feed.events.iter().map(|(_, record)| record);
            let decisions: Vec<_> = records
                .filter(|record| self.outcomes.contains(&record.decision.outcome))
                .map(|record| wire::decision(&self.cluster, &record.decision, Some(record.origin.time)))
                .collect();
            if !decisions.is_empty() || Instant::now() >= bookmark_at {
                return Ok(self.response(decisions));
            }
        }
    }

    async fn may_have_news(&self) {
        let Some(worker) = self.workers.get(&self.cluster) else {
            return tokio::time::sleep(POLL_PERIOD).await;
        };
        tokio::time::sleep(LEAST_PAUSE).await;
        let mut committed = worker.committed();
        tokio::select! {
            _ = committed.wait_for(|head| head.as_ref().is_some_and(|head| Cursor::at(head) != self.cursor)) => {}
            () = worker.ended() => {}
        }
    }

    fn response(&self, decisions: Vec<v1::Decision>) -> v1::WatchPlacementsResponse {
        v1::WatchPlacementsResponse { decisions, cursor: self.cursor.to_string() }
    }
}
