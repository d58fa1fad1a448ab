//! Every call to Berth.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use berth_client::Client;
use berth_proto::v1::*;
use futures::stream;
use tokio::sync::watch;
use tonic::Code;
use tracing::{debug, warn};

use crate::mirror::sources::POD;
use crate::mirror::{Object, Removed};

/// A message is closed once it has this many bytes of objects.
const MESSAGE_BYTES: usize = 1 << 20;
/// Items in a page, or in a Delete.
const PAGE: u16 = 1000;
const MOST_WARNINGS: usize = 1000;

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

    pub(crate) async fn requeue(
        &self,
        pods: impl Iterator<Item = &Pod>,
        cause: &str,
        avoid_nodes: Vec<String>,
    ) -> Result<(), Interrupted> {
        let request = ReleaseRequest {
            cluster: self.cluster.into(),
            sync_id: self.sync_id.clone(),
            pods: pods.map(|pod| PodReference { pod: pod.pod.clone(), uid: pod.uid.clone() }).collect(),
            requeue: true,
            cause: cause.into(),
            avoid_nodes,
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
        all_pages("ListPodGroups", |page_token| async {
            let (cluster, page_size) = (self.cluster.into(), PAGE.into());
            let request = ListPodGroupsRequest { cluster, page_size, page_token, ..Default::default() };
            self.client.list_pod_groups(request).await.map(|page| (page.pod_groups, page.next_page_token))
        })
        .await
    }

    pub(crate) async fn quotas(&self) -> Result<Vec<Quota>, Interrupted> {
        all_pages("ListQuotas", |page_token| async {
            let request = ListQuotasRequest { cluster: self.cluster.into(), page_size: PAGE.into(), page_token };
            self.client.list_quotas(request).await.map(|page| (page.quotas, page.next_page_token))
        })
        .await
    }

    pub(crate) async fn queues(&self) -> Result<Vec<Queue>, Interrupted> {
        all_pages("ListQueues", |page_token| async {
            let request = ListQueuesRequest { cluster: self.cluster.into(), page_size: PAGE.into(), page_token };
            self.client.list_queues(request).await.map(|page| (page.queues, page.next_page_token))
        })
        .await
    }

    async fn pods(&self, filter: ListPodsRequest) -> Result<Vec<Pod>, Interrupted> {
        all_pages("ListPods", |page_token| async {
            let request =
                ListPodsRequest { cluster: self.cluster.into(), page_size: PAGE.into(), page_token, ..filter.clone() };
            self.client.list_pods(request).await.map(|page| (page.pods, page.next_page_token))
        })
        .await
    }
}

/// `page` takes a page's token, and gives its items and the next one's.
async fn all_pages<T, F>(call: &'static str, page: impl Fn(String) -> F) -> Result<Vec<T>, Interrupted>
where
    F: Future<Output = Result<(Vec<T>, String), berth_client::Error>>,
{
    let (mut all, mut token) = page(String::new()).await.map_err(during(call))?;
    while !token.is_empty() {
        let (items, next) = page(token).await.map_err(during(call))?;
        all.extend(items);
        token = next;
    }
    Ok(all)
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

/// Most are logged at debug level: they repeat with every change to an object, and a pod that waits because of one has
/// the reason in its status. But a marker that is not honoured shows nowhere else, so the first of each sort is a warning.
fn log(warnings: &[String]) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    for warning in warnings {
        let mut said = SAID.lock().unwrap_or_else(PoisonError::into_inner);
        let marker = warning.find(": metadata.").map(|at| &warning[at..]).filter(|_| said.len() < MOST_WARNINGS);
        match marker.is_some_and(|marker| said.insert(marker.into())) {
            true => warn!(warning, "Berth took the objects with a warning"),
            false => debug!(warning, "Berth took the objects with a warning"),
        }
    }
}
