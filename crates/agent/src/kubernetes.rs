//! Every request to the API server but list and watch. Each write names its object's UID, so that none can reach a
//! successor of the same name.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Binding, ObjectReference};
use k8s_openapi::api::events::v1 as events;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tracing::warn;

use crate::mirror::Object;
use crate::mirror::sources::{POD_GROUP, Source, VOLCANO};

pub(crate) const FIELD_MANAGER: &str = "berth";
/// Requests in flight at once.
pub(crate) const CONCURRENCY: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(15);
/// The API server's limit for an event's note, in bytes.
const NOTE_LIMIT: usize = 1024;

/// Why a request failed, by what can be done about it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The object is gone or has changed. The mirror's watch will bring the change.
    #[error("{0}")]
    Outdated(String),
    /// The same request would be refused again.
    #[error("{0}")]
    Refused(String),
    /// It may or may not have taken effect.
    #[error("{0}")]
    Unknown(String),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => match status.code {
                404 | 409 => Self::Outdated(status.message),
                401 | 408 | 429 => Self::Unknown(status.message),
                400..500 => Self::Refused(status.message),
                _ => Self::Unknown(status.message),
            },
            other => Self::Unknown(other.to_string()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Run {
    /// Passes authorisation and admission, and stores nothing.
    Dry,
    Real,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Event {
    Scheduled,
    /// A cluster has been nominated for a Workload.
    Dispatched,
    /// It is recorded anew in each `period`.
    FailedScheduling {
        period: u64,
    },
    Preempted,
    GangBelowMinimum,
    NodeLost,
    StoppedOnRequest,
    /// Berth cannot read the object, or refuses it.
    Rejected,
}

impl Event {
    pub(crate) fn failed_scheduling(repeated_every: Duration) -> Self {
        Self::FailedScheduling { period: Timestamp::now().as_second().unsigned_abs() / repeated_every.as_secs().max(1) }
    }
}

pub(crate) struct Kubernetes {
    client: kube::Client,
    slots: Semaphore,
    scheduler_name: String,
}

impl Kubernetes {
    pub(crate) async fn connect(kubeconfig: Option<&Path>, scheduler_name: &str) -> Result<Self, crate::Error> {
        let config = match kubeconfig {
            Some(path) => {
                kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default())
                    .await?
            }
            None => kube::Config::infer().await?,
        };
        let client = kube::Client::try_from(config)?;
        Ok(Self { client, slots: Semaphore::new(CONCURRENCY), scheduler_name: scheduler_name.into() })
    }

    pub(crate) fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Not counted against [`CONCURRENCY`], so that a heartbeat never waits behind a large gang's binds.
    pub(crate) async fn ping(&self) -> Result<(), Failure> {
        in_time(self.client.apiserver_version()).await.map(drop)
    }

    /// `None` if the cluster does not serve the source.
    pub(crate) async fn discover(&self, source: &Source) -> Result<Option<ApiResource>, Failure> {
        for version in source.versions {
            let resource = source.at(version);
            if !source.optional {
                return Ok(Some(resource));
            }
            match self.send(self.client.list_api_group_resources(&resource.api_version)).await {
                Ok(served) if served.resources.iter().any(|it| it.name == source.plural) => return Ok(Some(resource)),
                Ok(_) | Err(Failure::Outdated(_)) => {}
                Err(failure) => return Err(failure),
            }
        }
        Ok(None)
    }

    /// The pod gets the annotations in the same write as its node.
    pub(crate) async fn bind(
        &self,
        pod: &Object,
        node: &str,
        annotations: Option<BTreeMap<String, String>>,
        run: Run,
    ) -> Result<(), Failure> {
        let ObjectReference { namespace, name, uid, .. } = pod.reference();
        let binding = Binding {
            metadata: ObjectMeta { namespace, name, uid, annotations, ..Default::default() },
            target: ObjectReference { kind: Some("Node".into()), name: Some(node.into()), ..Default::default() },
        };
        let params = PostParams { dry_run: run == Run::Dry, field_manager: Some(FIELD_MANAGER.into()) };
        let api = self.api(pod);
        self.send(api.create_subresource::<_, Value>("binding", &pod.key.name, &params, &binding)).await.map(drop)
    }

    /// Whatever has its name now.
    pub(crate) async fn get(&self, object: &Object) -> Result<DynamicObject, Failure> {
        self.send(self.api(object).get(&object.key.name)).await
    }

    pub(crate) async fn create(&self, resource: &ApiResource, namespace: &str, object: Value) -> Result<(), Failure> {
        let object = serde_json::from_value(object).map_err(|error| Failure::Refused(error.to_string()))?;
        let params = PostParams { dry_run: false, field_manager: Some(FIELD_MANAGER.into()) };
        let api = Api::<DynamicObject>::namespaced_with(self.client(), namespace, resource);
        self.send(api.create(&params, &object)).await.map(drop)
    }

    pub(crate) async fn delete(&self, object: &Object) -> Result<(), Failure> {
        let preconditions = Preconditions { uid: Some(object.uid.clone()), resource_version: None };
        let params = DeleteParams::default().preconditions(preconditions);
        self.send(self.api(object).delete(&object.key.name, &params)).await.map(drop)
    }

    /// Merges `patch` into the object, if that is still as the mirror shows it.
    pub(crate) async fn patch(&self, object: &Object, patch: Value) -> Result<DynamicObject, Failure> {
        let patch = Patch::Merge(if_unchanged(object, patch));
        self.send(self.api(object).patch(&object.key.name, &patch_params(), &patch)).await
    }

    /// As [`Self::patch`], for the status.
    pub(crate) async fn patch_status(&self, object: &Object, status: Value) -> Result<DynamicObject, Failure> {
        let patch = Patch::Merge(if_unchanged(object, json!({"status": status})));
        self.send(self.api(object).patch_status(&object.key.name, &patch_params(), &patch)).await
    }

    /// As [`Self::patch_status`], for a custom resource. Volcano's PodGroup has no `status` subresource.
    pub(crate) async fn patch_custom_status(&self, object: &Object, status: Value) -> Result<(), Failure> {
        let (api, params) = (self.api(object), patch_params());
        let patch = Patch::Merge(if_unchanged(object, json!({"status": status})));
        let is_volcanos = (&*object.resource.group, &*object.resource.kind) == (VOLCANO, POD_GROUP);
        let write = async {
            match api.patch_status(&object.key.name, &params, &patch).await {
                Err(kube::Error::Api(status)) if status.code == 404 && is_volcanos => {
                    api.patch(&object.key.name, &params, &patch).await.map(|_| true)
                }
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
                written => written.map(|_| true),
            }
        };
        let problem = "its CustomResourceDefinition has no status subresource, or it has just been deleted";
        if self.send(write).await? { Ok(()) } else { Err(Failure::Refused(problem.into())) }
    }

    /// Records an event, or logs why it could not. The name comes from the content, so a repeat adds nothing.
    pub(crate) async fn record(&self, object: &Object, event: Event, note: &str) {
        self.record_about(object.reference(), event, note).await;
    }

    pub(crate) async fn record_about(&self, object: ObjectReference, event: Event, note: &str) {
        let (severity, reason, action) = match event {
            Event::Scheduled => ("Normal", "Scheduled", "Binding"),
            Event::Dispatched => ("Normal", "Dispatched", "Dispatching"),
            Event::FailedScheduling { .. } => ("Warning", "FailedScheduling", "Scheduling"),
            Event::Preempted => ("Normal", "Preempted", "Preempting"),
            Event::GangBelowMinimum => ("Warning", "GangBelowMinimum", "Evicting"),
            Event::NodeLost => ("Warning", "NodeLost", "Evicting"),
            Event::StoppedOnRequest => ("Normal", "StoppedOnRequest", "Evicting"),
            Event::Rejected => ("Warning", "RejectedByScheduler", "Mirroring"),
        };
        let mut content = DefaultHasher::new();
        (event, note).hash(&mut content);
        let name = format!("{}.{:x}", object.uid.as_deref().unwrap_or_default(), content.finish());
        let event = events::Event {
            metadata: ObjectMeta { name: Some(name), ..Default::default() },
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some(self.scheduler_name.clone()),
            reporting_instance: Some("berth-agent".into()),
            type_: Some(severity.into()),
            reason: Some(reason.into()),
            action: Some(action.into()),
            note: Some(note[..note.floor_char_boundary(NOTE_LIMIT)].into()),
            regarding: Some(object.clone()),
            ..Default::default()
        };
        let namespace = object.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or("default");
        let (api, params) = (Api::namespaced(self.client(), namespace), PostParams::default());
        if let Err(error @ (Failure::Refused(_) | Failure::Unknown(_))) = self.send(api.create(&params, &event)).await {
            warn!(namespace, object = object.name, reason, %error, "cannot record an event");
        }
    }

    fn api(&self, object: &Object) -> Api<DynamicObject> {
        match object.key.namespace.as_str() {
            "" => Api::all_with(self.client(), object.resource.as_ref()),
            namespace => Api::namespaced_with(self.client(), namespace, object.resource.as_ref()),
        }
    }

    pub(crate) async fn send<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
        let _slot = self.slots.acquire().await;
        in_time(request).await
    }
}

async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    match tokio::time::timeout(TIMEOUT, request).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(Failure::Unknown("the API server did not answer in time".into())),
    }
}

/// The time as Kubernetes keeps it in conditions, in whole seconds.
pub(crate) fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

/// A resourceVersion is never shared by two objects of one name, so this checks the UID too.
fn if_unchanged(object: &Object, mut patch: Value) -> Value {
    patch["metadata"]["resourceVersion"] = object.resource_version.as_str().into();
    patch
}
