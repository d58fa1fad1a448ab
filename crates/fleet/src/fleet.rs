use std::sync::Arc;
use std::time::Duration;

use berth_runtime::requests::Requests;
use berth_runtime::{Caller, ClusterCall, Database, Router};
use futures::StreamExt;

use crate::error::{Error, Result};
use crate::queue_limit::QueueLimit;
use crate::rows::Rows;

/// Long enough for a cluster to get a new owner.
pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(15);

/// What the fleet's calls on one replica share.
pub struct Fleet {
    pub(crate) database: Arc<Database>,
    pub(crate) router: Arc<Router>,
    pub(crate) requests: Arc<Requests>,
    pub(crate) rows: Arc<Rows>,
    pub(crate) queue_limit: QueueLimit,
}

impl Fleet {
    pub fn new(database: Arc<Database>, router: Arc<Router>, requests: Arc<Requests>) -> Self {
        let rows = Arc::new(Rows::new(&database.store));
        Self { database, router, requests, rows, queue_limit: QueueLimit::default() }
    }

    /// Makes one call in each of these clusters, a few at a time, and gives the answers in their order.
    pub(crate) async fn ask_each<C: ClusterCall<Error = Error>>(
        &self,
        clusters: Vec<String>,
        caller: &Caller,
        call: C,
    ) -> Vec<(String, Result<C::Reply>)> {
        const AT_ONCE: usize = 16;
        let call = Arc::new(call);
        let ask = |cluster: String| {
            let call = call.clone();
            async move {
                let answer = tokio::time::timeout(PROBE_TIMEOUT, self.router.call_shared(&cluster, caller, call)).await;
                (cluster, answer.unwrap_or(Err(Error::ProbeTimedOut)))
            }
        };
        let calls: Vec<_> = clusters.into_iter().map(ask).collect();
        futures::stream::iter(calls).buffered(AT_ONCE).collect().await
    }

    pub(crate) async fn cluster_names(&self) -> Result<Vec<String>> {
        Ok(self.rows.clusters().await?.iter().map(|row| row.name.clone()).collect())
    }
}
