//! Short forms of the calls that most tests make. Each panics if the call fails.

use berth_proto::v1::replay_response::Event;
use berth_proto::v1::{
    ApplyRequest, Decision, ListDecisionsRequest, ListPodsRequest, Outcome, Pod, PutProfileRequest, ReplayReport,
    ReplayRequest, ScheduleRequest, VerifyRequest,
};

use crate::{Objects, Server, manifests};

pub const EVERY_OUTCOME: [i32; 12] = [
    Outcome::Placed as i32,
    Outcome::Nominated as i32,
    Outcome::Unschedulable as i32,
    Outcome::Evicted as i32,
    Outcome::Released as i32,
    Outcome::Expired as i32,
    Outcome::PhaseChanged as i32,
    Outcome::RoomHeld as i32,
    Outcome::Cancelled as i32,
    Outcome::Suspended as i32,
    Outcome::Resumed as i32,
    Outcome::Reprioritised as i32,
];

const PAGE_SIZE: i32 = 1000;

/// The pod and node of each placement.
pub fn placed(decisions: &[Decision]) -> Vec<(&str, &str)> {
    let placements = decisions.iter().filter(|decision| decision.outcome() == Outcome::Placed);
    placements.map(|decision| (decision.pod.as_str(), decision.node.as_str())).collect()
}

impl Server {
    pub async fn apply(&self, objects: impl Objects) {
        self.apply_in("default", objects).await;
    }

    pub async fn apply_in(&self, cluster: &str, objects: impl Objects) {
        let request = ApplyRequest { cluster: cluster.into(), manifests: manifests(objects), ..Default::default() };
        self.client().apply(request).await.unwrap();
    }

    pub async fn schedule(&self, objects: impl Objects) -> Vec<Decision> {
        self.schedule_in("default", objects).await
    }

    pub async fn schedule_in(&self, cluster: &str, objects: impl Objects) -> Vec<Decision> {
        let request = ScheduleRequest { cluster: cluster.into(), manifests: manifests(objects), ..Default::default() };
        self.client().schedule(request).await.unwrap().decisions
    }

    /// Schedules, and leaves what is not placed in the backlog.
    pub async fn submit(&self, objects: impl Objects) -> Vec<Decision> {
        let request = ScheduleRequest { manifests: manifests(objects), queue: true, ..Default::default() };
        self.client().schedule(request).await.unwrap().decisions
    }

    /// Runs the `berth` command, whose arguments have no spaces in them, and gives what it printed.
    pub async fn run(&self, command: &str) -> String {
        self.cli(command.split(' ')).run().await.success().stdout
    }

    /// Gives a cluster these arguments of BatchQueue, as YAML.
    pub async fn configure_backlog(&self, cluster: &str, args: &str) {
        let config = format!(
            "{{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration,
              profiles: [{{pluginConfig: [{{name: BatchQueue, args: {{{args}}}}}]}}]}}"
        );
        let config = Some(berth_client::manifest("config.yaml", config));
        self.client().put_profile(PutProfileRequest { cluster: cluster.into(), config }).await.unwrap();
    }

    /// The names of the pods that have a node and are not being evicted.
    pub async fn running(&self, cluster: &str) -> Vec<String> {
        let pods = self.pods(cluster).await.into_iter().filter(|pod| !pod.node.is_empty() && !pod.evicted);
        pods.map(|pod| pod.pod.trim_start_matches("default/").into()).collect()
    }

    pub async fn pods(&self, cluster: &str) -> Vec<Pod> {
        let (client, mut pods) = (self.client(), Vec::new());
        let mut request = ListPodsRequest { cluster: cluster.into(), page_size: PAGE_SIZE, ..Default::default() };
        loop {
            let page = client.list_pods(request.clone()).await.unwrap();
            pods.extend(page.pods);
            if page.next_page_token.is_empty() {
                return pods;
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Every kind of record, oldest first.
    pub async fn history(&self, cluster: &str) -> Vec<Decision> {
        self.history_of(cluster, &EVERY_OUTCOME).await
    }

    pub async fn history_of(&self, cluster: &str, outcomes: &[i32]) -> Vec<Decision> {
        let (client, mut decisions) = (self.client(), Vec::new());
        let mut request = ListDecisionsRequest {
            cluster: cluster.into(),
            outcomes: outcomes.into(),
            page_size: PAGE_SIZE,
            ..Default::default()
        };
        loop {
            let page = client.list_decisions(request.clone()).await.unwrap();
            decisions.extend(page.decisions);
            if page.next_page_token.is_empty() {
                decisions.reverse();
                return decisions;
            }
            request.page_token = page.next_page_token;
        }
    }

    pub async fn replay(&self, request: ReplayRequest) -> ReplayReport {
        let mut events = self.client().replay(request).await.unwrap();
        loop {
            if let Some(Event::Report(report)) = events.message().await.unwrap().expect("a report comes last").event {
                return report;
            }
        }
    }

    /// Asserts that every cluster passes verification.
    pub async fn verify(&self) {
        let report = self.client().verify(VerifyRequest::default()).await.unwrap();
        assert!(report.ok, "{report:#?}");
    }
}
