//! Every call to Berth.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use berth_client::Client;
use berth_proto::v1::*;
use futures::stream;
use tokio::sync::watch;
use tonic::Code;
use tracing::debug;

use crate::mirror::sources::POD;
use crate::mirror::{Object, Removed};

/// A message is closed once it has this many bytes of objects.
const MESSAGE_BYTES: usize = 1 << 20;
/// Items in a page, or in a Delete.
const PAGE: u16 = 1000;

/// A call failed, and the client's own retries did not help.
#[derive(Debug, thiserror::Error)]
#[error("{call}: {error}")]
pub(crate) struct Interrupted {
    call: &'static str,
    error: Box<berth_client::Error>,
}

impl Interrupted {
    /// `Ok` if Berth refused what was sent, and may take it later. A superseded session is refused in the same way, and
    /// ends with its next call of another kind.
    pub(crate) fn into_refusal(self) -> Result<Self, Self> {
        if matches!(self.error.code(), Code::InvalidArgument | Code::FailedPrecondition) { Ok(self) } else { Err(self) }
    }

    pub(crate) fn blames(&self, field: &str) -> bool {
        self.error.invalid_fields().iter().any(|it| it == field)
    }

    pub(crate) fn message(&self) -> String {
        self.error.to_string()
    }
}

/// Why a pod is evicted.
pub(crate) enum Cause {
    Preemption,
    /// Its gang stayed below its minimum. It has Berth's message.
    BelowMinimum(String),
    /// Its node, or that of another member, was lost for too long.
    NodeLost(String),
    /// Its job was cancelled, suspended or recalled.
    Request(String),
}

fn during(call: &'static str) -> impl Fn(berth_client::Error) -> Interrupted {
    move |error| Interrupted { call, error: error.into() }
}

/// What follows one Sync. Berth refuses its writes once a later Sync has superseded it.
pub(crate) struct Session<'a> {
    client: &'a Client,
    cluster: &'a str,
    sync_id: String,
    /// By decision id. A list of pods does not have them, and the role `agent` may not read the history.
    causes: Mutex<HashMap<String, Cause>>,
}

impl<'a> Session<'a> {
    pub(crate) async fn begin(
        client: &'a Client,
        cluster: &'a str,
        snapshot: Vec<Arc<Object>>,
    ) -> Result<(Self, Vec<SkippedObject>), Interrupted> {
        let part = SyncRequest { cluster: cluster.into(), skip_invalid: true, ..Default::default() };
        let last = SyncRequest { complete: true, ..part.clone() };
        let parts = lists(snapshot).map(move |list| SyncRequest { manifests: vec![list], ..part.clone() });
        let response = client.sync(stream::iter(parts.chain([last]))).await.map_err(during("Sync"))?;
        log(&response.warnings);
        Ok((Self { client, cluster, sync_id: response.sync_id, causes: Mutex::default() }, response.skipped))
    }

    pub(crate) async fn apply(&self, objects: Vec<Arc<Object>>) -> Result<Vec<SkippedObject>, Interrupted> {
        let mut skipped = Vec::new();
        for list in lists(objects) {
            let request = ApplyRequest {
                cluster: self.cluster.into(),
                sync_id: self.sync_id.clone(),
                manifests: vec![list],
                skip_invalid: true,
                ..Default::default()
            };
            let response = self.client.apply(request).await.map_err(during("Apply"))?;
            log(&response.warnings);
            skipped.extend(response.skipped);
        }
        Ok(skipped)
    }

    pub(crate) async fn delete(&self, removed: &[Removed]) -> Result<(), Interrupted> {
        for page in removed.chunks(PAGE.into()) {
            let objects = page.iter().map(|Removed { kind, key, uid }| ObjectReference {
                kind: (*kind).into(),
                namespace: key.namespace.clone(),
                name: key.name.clone(),
                // Someone may have reserved room for the pod's successor already.
                uid: if *kind == POD { uid.clone() } else { String::new() },
            });
            let request = DeleteRequest {
                cluster: self.cluster.into(),
                sync_id: self.sync_id.clone(),
                objects: objects.collect(),
                ..Default::default()
            };
            self.client.delete(request).await.map_err(during("Delete"))?;
        }
        Ok(())
    }

    pub(crate) async fn heartbeat(&self, stale_after: Duration) -> Result<(), Interrupted> {
        let request = HeartbeatRequest {
            cluster: self.cluster.into(),
            sync_id: self.sync_id.clone(),
            stale_after: Some(stale_after.into()),
        };
        self.client.heartbeat(request).await.map(drop).map_err(during("Heartbeat"))
    }

    pub(crate) async fn requeue(&self, pods: impl Iterator<Item = &Pod>, cause: &str) -> Result<(), Interrupted> {
        let request = ReleaseRequest {
            cluster: self.cluster.into(),
            sync_id: self.sync_id.clone(),
            pods: pods.map(|pod| PodReference { pod: pod.pod.clone(), uid: pod.uid.clone() }).collect(),
            requeue: true,
            cause: cause.into(),
            ..Default::default()
        };
        match self.client.release(request).await.map_err(during("Release")) {
            // Berth has seen them bound meanwhile, so there is nothing to give back.
            Err(error) if error.blames("spec.nodeName") => Ok(()),
            released => released.map(drop),
        }
    }

    /// Signals each decision, and notes evictions' causes. The cursor expires when Berth's database is restored. That ends the
    /// session, and the next snapshot replaces the deltas that the restore lost.
    pub(crate) async fn follow_decisions(&self, changed: &watch::Sender<()>) -> Result<Infallible, Interrupted> {
        use Outcome::*;
        let outcomes = [Placed, Nominated, Unschedulable, Evicted, Released, Expired, PhaseChanged].map(i32::from);
        let request =
            WatchPlacementsRequest { cluster: self.cluster.into(), outcomes: outcomes.into(), ..Default::default() };
        let mut decisions = self.client.watch(request);
        loop {
            let news = decisions.next().await.map_err(during("WatchPlacements"))?.decisions;
            self.causes().extend(news.into_iter().filter(|it| it.outcome() == Evicted).map(|it| match it.reason() {
                Reason::Timeout => (it.id, Cause::BelowMinimum(it.message)),
                Reason::NodeLost => (it.id, Cause::NodeLost(it.message)),
                Reason::Cancelled | Reason::Suspended | Reason::Recalled => (it.id, Cause::Request(it.message)),
                _ => (it.id, Cause::Preemption),
            }));
            changed.send_replace(());
        }
    }

    /// `None` if the decision is older than the session, or has not arrived yet.
    pub(crate) fn take_cause(&self, victim: &Pod) -> Option<Cause> {
        self.causes().remove(&victim.decision_id)
    }

    fn causes(&self) -> MutexGuard<'_, HashMap<String, Cause>> {
        self.causes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn reserved_and_evicted(&self) -> Result<Vec<Pod>, Interrupted> {
        let states = vec![PodState::Reserved.into()];
        self.pods(ListPodsRequest { states, include_evicted: true, ..Default::default() }).await
    }

    pub(crate) async fn reserved_in(&self, group: &str) -> Result<Vec<Pod>, Interrupted> {
        let states = vec![PodState::Reserved.into()];
        self.pods(ListPodsRequest { states, group: group.into(), ..Default::default() }).await
    }

    pub(crate) async fn waiting(&self) -> Result<Vec<Pod>, Interrupted> {
        let states = vec![PodState::Queued.into(), PodState::Nominated.into()];
        self.pods(ListPodsRequest { states, ..Default::default() }).await
    }

    pub(crate) async fn group(&self, group: &str) -> Result<Option<PodGroup>, Interrupted> {
        let request = GetPodGroupRequest { cluster: self.cluster.into(), group: group.into() };
        match self.client.get_pod_group(request).await {
            Ok(response) => Ok(response.pod_group),
            Err(error) if error.code() == Code::NotFound => Ok(None),
            Err(error) => Err(during("GetPodGroup")(error)),
        }
    }

    pub(crate) async fn groups(&self) -> Result<Vec<PodGroup>, Interrupted> {
        let mut request =
            ListPodGroupsRequest { cluster: self.cluster.into(), page_size: PAGE.into(), ..Default::default() };
        let mut groups = Vec::new();
        loop {
            let page = self.client.list_pod_groups(request.clone()).await.map_err(during("ListPodGroups"))?;
            groups.extend(page.pod_groups);
            if page.next_page_token.is_empty() {
                return Ok(groups);
            }
            request.page_token = page.next_page_token;
        }
    }

    async fn pods(&self, filter: ListPodsRequest) -> Result<Vec<Pod>, Interrupted> {
        let mut request = ListPodsRequest { cluster: self.cluster.into(), page_size: PAGE.into(), ..filter };
        let mut pods = Vec::new();
        loop {
            let page = self.client.list_pods(request.clone()).await.map_err(during("ListPods"))?;
            pods.extend(page.pods);
            if page.next_page_token.is_empty() {
                return Ok(pods);
            }
            request.page_token = page.next_page_token;
        }
    }
}

/// Packs objects into JSON Lists, one at a time, so that a snapshot is never in memory twice.
pub(crate) fn lists(objects: Vec<Arc<Object>>) -> impl Iterator<Item = Manifest> {
    let mut objects = objects.into_iter();
    std::iter::from_fn(move || {
        let mut list = format!(r#"{{"apiVersion":"v1","kind":"List","items":[{}"#, objects.next()?.json);
        while list.len() < MESSAGE_BYTES
            && let Some(object) = objects.next()
        {
            list.extend([",", &object.json]);
        }
        Some(berth_client::manifest("cluster", list + "]}"))
    })
}

/// Warnings are logged at debug level: they repeat with every change to an object, and a pod that waits because of one
/// has the reason in its status.
fn log(warnings: &[String]) {
    for warning in warnings {
        debug!(warning, "Berth took the objects with a warning");
    }
}
