//! History, explanations, replay, verification, retention and backups.

mod backup;
mod explain;
mod history;
mod replay;
mod verify;

use berth_proto::v1::{
    Decision, DeleteRequest, ExplainRequest, ExplainResponse, Manifest, ObjectReference, Outcome, PodReference,
    PutProfileRequest, ReconcileRequest, ReplayRequest, ScheduleRequest,
};
use berth_tests::*;
use tonic::Code;

/// Fills the fullest node first, where the default fills the emptiest.
const PACKING: &str = "
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: default-scheduler
  plugins:
    score:
      disabled: [{name: NodeResourcesBalancedAllocation}]
  pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: MostAllocated
        resources: [{name: cpu, weight: 1}, {name: nvidia.com/gpu, weight: 1}]
";

const DEFAULTS: &str = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}";

fn config(text: &str) -> Option<Manifest> {
    Some(Manifest { name: "config.yaml".into(), content: text.as_bytes().to_vec().into() })
}

async fn put_profile(server: &Server, text: &str) {
    server.client().put_profile(PutProfileRequest { config: config(text), ..Default::default() }).await.unwrap();
}

async fn observe(server: &Server, pods: impl Objects) {
    server.client().reconcile(ReconcileRequest { observed: manifests(pods), ..Default::default() }).await.unwrap();
}

async fn report_gone(server: &Server, pods: &[String]) {
    let removed = pods.iter().map(|pod| PodReference { pod: pod.clone(), ..Default::default() }).collect();
    server.client().reconcile(ReconcileRequest { removed, ..Default::default() }).await.unwrap();
}

async fn delete(server: &Server, kind: &str, name: &str) {
    let objects = vec![ObjectReference { kind: kind.into(), name: name.into(), ..Default::default() }];
    server.client().delete(DeleteRequest { objects, ..Default::default() }).await.unwrap();
}

async fn explain(server: &Server, decision: &Decision, node: &str) -> ExplainResponse {
    let request = ExplainRequest { decision_id: decision.id.clone(), node: node.into(), ..Default::default() };
    server.client().explain(request).await.unwrap()
}

/// Takes a checkpoint now, as a worker does once enough has changed.
async fn checkpoint(server: &Server) {
    let store = berth_store::Store::connect(&server.database().url()).await.unwrap();
    store.checkpoint("default", &store.existing_cluster("default").await.unwrap().head).await.unwrap();
}

/// A refusal's code and message.
fn refusal<T: std::fmt::Debug>(result: Result<T, berth_client::Error>) -> (Code, String) {
    let error = result.unwrap_err();
    (error.code(), error.to_string())
}
