//! One test's part of the cluster: a namespace, nodes and a scheduler name, with a Berth and an agent of its own.

use std::fs::{self, File};
use std::net::TcpListener;

use berth_proto::v1::{GetClusterRequest, PodState};
use berth_tests::*;
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Child;
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::control_plane::ControlPlane;

const AGENT_TOKEN: &str = "the-token-of-the-agent";
const DISPATCHER_TOKEN: &str = "the-token-of-the-dispatcher";
const ADMIN_TOKEN: &str = "the-token-of-the-admin";

/// Tests share this lock, but one that disturbs the whole control plane takes it exclusively.
static CONTROL_PLANE: RwLock<()> = RwLock::const_new(());

pub(crate) async fn share_control_plane() -> RwLockReadGuard<'static, ()> {
    CONTROL_PLANE.read().await
}

pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) plane: &'static ControlPlane,
    agent: Option<Child>,
    pub(crate) berth: Server,
    client: kube::Client,
    home: TempDir,
    _guard: Box<dyn Send>,
}

impl Scenario {
    pub(crate) async fn start(name: &'static str) -> Self {
        let mut scenario = Self::without_agent(name).await;
        scenario.start_agent(&[]);
        scenario
    }

    pub(crate) async fn without_agent(name: &'static str) -> Self {
        Self::on(&Database::fresh().await, name).await
    }

    /// The agent is not started.
    pub(crate) async fn on(database: &Database, name: &'static str) -> Self {
        Self::prepare(name, database, Box::new(share_control_plane().await)).await
    }

    /// No other test runs meanwhile. The agent is not started.
    pub(crate) async fn alone(name: &'static str) -> Self {
        Self::prepare(name, &Database::fresh().await, Box::new(CONTROL_PLANE.write().await)).await
    }

    async fn prepare(name: &'static str, database: &Database, guard: Box<dyn Send>) -> Self {
        let (plane, home) = (ControlPlane::shared().await, scratch());
        let caller = |role, token| json!({"name": role, "token": token, "roles": [role], "clusters": ["*"]});
        let callers =
            [caller("agent", AGENT_TOKEN), caller("scheduler", DISPATCHER_TOKEN), caller("admin", ADMIN_TOKEN)];
        let access = home.path().join("access.json");
        fs::write(&access, json!({"replicaToken": "the-token-of-the-replicas", "callers": callers}).to_string())
            .unwrap();
        let berth = Server::builder().database(database).env("BERTH_ACCESS_FILE", access).token(ADMIN_TOKEN);
        let (berth, client) = (berth.start().await, plane.client().await);
        let scenario = Self { name, plane, agent: None, berth, client, home, _guard: guard };
        scenario.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        scenario
    }

    /// It has only the chart's RBAC in Kubernetes, and only the role `agent` in Berth.
    pub(crate) fn start_agent(&mut self, flags: &[&str]) {
        self.agent = Some(self.spawn_agent("agent", flags));
    }

    /// Under one of the chart's service accounts. All that a scenario starts share one log.
    pub(crate) fn spawn_agent(&self, account: &str, flags: &[&str]) -> Child {
        self.spawn(account, AGENT_TOKEN, &[&["agent", "--scheduler-name", self.name], flags].concat())
    }

    pub(crate) fn spawn_dispatcher(&self, flags: &[&str]) -> Child {
        self.spawn("extra-multikueue", DISPATCHER_TOKEN, &[&["multikueue"], flags].concat())
    }

    fn spawn(&self, account: &str, token: &str, arguments: &[&str]) -> Child {
        let log = File::options().create(true).append(true).open(self.home.path().join("agent.log")).unwrap();
        let mut command = supervised(berth_binary());
        command.args(arguments).args(["--server", self.berth.address()]).env("BERTH_TOKEN", token);
        command.arg("--kubeconfig").arg(self.plane.kubeconfig(account)).stderr(log).spawn().unwrap()
    }

    pub(crate) fn signal_agent(&self, signal: Signal) {
        let pid = self.agent.as_ref().and_then(Child::id).unwrap();
        nix::sys::signal::kill(Pid::from_raw(pid as i32), signal).unwrap();
    }

    pub(crate) async fn end_agent(&mut self, signal: Signal) -> std::process::ExitStatus {
        self.signal_agent(signal);
        self.agent.take().unwrap().wait().await.unwrap()
    }

    pub(crate) fn agent_log(&self) -> String {
        fs::read_to_string(self.home.path().join("agent.log")).unwrap_or_default()
    }

    /// With 8 GPUs, and named `<scenario>-<name>`.
    pub(crate) fn node(&self, name: &str) -> Node {
        node(&format!("{}-{name}", self.name)).gpus(8).label("scenario", self.name)
    }

    /// For this scenario's agent and nodes.
    pub(crate) fn pod(&self, name: &str) -> Pod {
        let pod = pod(name).namespace(self.name).set("/spec/schedulerName", self.name);
        pod.set("/spec/nodeSelector/scenario", self.name)
    }

    /// Each member, named `<name>-worker-<index>`, fills a node.
    pub(crate) fn gang(&self, name: &str, members: u32) -> Gang {
        gang(name).namespace(self.name).members(members, self.pod("worker").gpus(8))
    }

    #[track_caller]
    pub(crate) fn apply(&self, objects: impl Objects) {
        self.plane.kubectl(&format!("apply --validate=false -n {} -f -", self.name), &text(objects)).unwrap();
    }

    #[track_caller]
    pub(crate) fn kubectl(&self, arguments: &str) -> String {
        self.plane.kubectl(&format!("{arguments} -n {}", self.name), "").unwrap()
    }

    /// As a kubelet does once the containers have stopped.
    pub(crate) fn remove_pods(&self, names: &str) {
        self.kubectl(&format!("delete pod {names} --force --grace-period=0"));
    }

    pub(crate) fn report_phase(&self, pod: &str, phase: &str) {
        self.kubectl(&format!(r#"patch pod {pod} --subresource=status -p {{"status":{{"phase":"{phase}"}}}}"#));
    }

    /// `api` is such as `api/v1`, and `path` such as `pods/web`.
    pub(crate) async fn get(&self, api: &str, path: &str) -> Value {
        let request = http::Request::get(format!("/{api}/namespaces/{}/{path}", self.name));
        self.client.request(request.body(Vec::new()).unwrap()).await.unwrap()
    }

    pub(crate) async fn get_pod(&self, name: &str) -> Value {
        self.get("api/v1", &format!("pods/{name}")).await
    }

    /// The names of the pods that have a node.
    pub(crate) async fn bound(&self) -> Vec<String> {
        let pods = self.get("api/v1", "pods").await;
        let bound = pods["items"].as_array().unwrap().iter().filter(|pod| pod["spec"]["nodeName"].is_string());
        bound.map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    pub(crate) async fn until_bound(&self, pods: &[&str]) {
        eventually(&format!("exactly {pods:?} are bound"), async || self.bound().await == pods).await;
    }

    /// Until the pod's PodScheduled condition is false, with a message that contains `text`.
    pub(crate) async fn until_unscheduled(&self, pod: &str, text: &str) -> Value {
        eventually(&format!("{pod} is unscheduled, saying {text:?}"), async || {
            let condition = condition(&self.get_pod(pod).await, "PodScheduled");
            (condition["status"] == "False" && condition["message"].as_str()?.contains(text)).then_some(condition)
        })
        .await
    }

    /// Gives the event's message.
    pub(crate) async fn until_event(&self, object: &str, reason: &str) -> String {
        let query = format!("events?fieldSelector=involvedObject.name={object},reason={reason}");
        eventually(&format!("{object} has a {reason} event"), async || {
            self.get("api/v1", &query).await["items"][0]["message"].as_str().map(str::to_owned)
        })
        .await
    }

    /// `None` if Berth does not know the pod.
    pub(crate) async fn state_in_berth(&self, pod: &str) -> Option<PodState> {
        let request = berth_proto::v1::GetPodRequest { pod: format!("{}/{pod}", self.name), ..Default::default() };
        match self.berth.client().get_pod(request).await {
            Ok(response) => response.pod.map(|pod| pod.state()),
            Err(error) if error.code() == tonic::Code::NotFound => None,
            Err(error) => panic!("{error}"),
        }
    }

    pub(crate) async fn until_in_berth(&self, pod: &str, state: Option<PodState>) {
        eventually(&format!("{pod} is {state:?} in Berth"), async || self.state_in_berth(pod).await == state).await;
    }

    pub(crate) async fn until_stale(&self, stale: bool) {
        eventually(&format!("the cluster's staleness is {stale}"), async || {
            let cluster =
                self.berth.client().get_cluster(GetClusterRequest::default()).await.ok().and_then(|it| it.cluster);
            cluster.is_some_and(|cluster| cluster.stale_after.is_some() && cluster.stale == stale)
        })
        .await;
    }

    /// Has admission refuse the bindings of this namespace for which the CEL `condition` is true.
    pub(crate) async fn refuse_bindings(&self, condition: &str) {
        let (api, name) = ("admissionregistration.k8s.io/v1", self.name);
        let expression = format!("request.namespace != '{name}' || !(request.name == 'probe' || ({condition}))");
        self.apply([
            json!({"apiVersion": api, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": name}, "spec": {
                "matchConstraints": {"resourceRules": [binding_rule()]},
                "validations": [{"expression": expression, "message": "not this pod"}],
            }}),
            json!({"apiVersion": api, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": name}, "spec": {
                "policyName": name, "validationActions": ["Deny"],
            }}),
        ]);
        self.until_bindings_fail_with("not this pod").await;
    }

    /// As [`Self::refuse_bindings`], but they time out, at a webhook that never answers.
    pub(crate) async fn stall_bindings(&self, condition: &str) -> TcpListener {
        let webhook = TcpListener::bind("127.0.0.1:0").unwrap();
        self.apply(json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": self.name},
            "webhooks": [{
                "name": "never-answers.example.com",
                "clientConfig": {"url": format!("https://{}", webhook.local_addr().unwrap())},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}},
                "matchConditions": [{"name": "stalled", "expression": format!("request.name == 'probe' || ({condition})")}],
                "rules": [binding_rule()],
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 1,
            }],
        }));
        self.until_bindings_fail_with("failed calling webhook").await;
        webhook
    }

    /// Admission comes before the look-up, so the pod that this binds need not exist.
    async fn until_bindings_fail_with(&self, text: &str) {
        let name = self.name;
        eventually("admission has its new rule", async || {
            let binding = json!({"apiVersion": "v1", "kind": "Binding",
                "metadata": {"name": "probe"}, "target": {"name": "any"}});
            let request = http::Request::post(format!("/api/v1/namespaces/{name}/pods/probe/binding"));
            let refusal = self.client.request_text(request.body(binding.to_string().into()).unwrap()).await;
            refusal.unwrap_err().to_string().contains(text)
        })
        .await;
    }

    pub(crate) fn allow_bindings(&self) {
        self.kubectl(&format!("delete validatingadmissionpolicybinding {}", self.name));
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        let log = self.agent_log();
        if std::thread::panicking() {
            eprintln!("--- the agent's log:\n{log}");
        } else {
            assert!(!log.contains("system:serviceaccount"), "the chart's RBAC lacks something:\n{log}");
        }
    }
}

fn binding_rule() -> Value {
    json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]})
}

/// Null if the object has no such condition.
pub(crate) fn condition(object: &Value, kind: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
}
