//! How `database.sql` was made. Only the released binary touches the database.

use berth_tests::{Objects, eventually, gang, manifests, node, pod, postgres_program, quota, supervised};
use serde_json::json;

use super::*;

const TEN_YEARS: u32 = 10 * 365 * 86_400;

fn configuration(strategy: &str) -> Option<Manifest> {
    let plugins = json!([
        {"name": "BatchQueue", "args": {"holdAfterSeconds": 0}},
        {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": strategy}}},
    ]);
    let configuration = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": plugins}],
    });
    Some(berth_client::manifest("config.json", configuration.to_string()))
}

pub(super) fn request_with_an_id() -> ScheduleRequest {
    ScheduleRequest { manifests: manifests(pod("once").cpu("1")), request_id: "once".into(), ..Default::default() }
}

struct Filler<'a> {
    server: &'a Server,
    cluster: &'a str,
}

impl Filler<'_> {
    fn queueing(&self, objects: impl Objects) -> ScheduleRequest {
        ScheduleRequest {
            cluster: self.cluster.into(),
            manifests: manifests(objects),
            queue: true,
            ..Default::default()
        }
    }

    async fn submit(&self, objects: impl Objects) -> Vec<Decision> {
        self.server.client().schedule(self.queueing(objects)).await.unwrap().decisions
    }

    async fn observe(&self, pods: impl Objects) {
        let request =
            ReconcileRequest { cluster: self.cluster.into(), observed: manifests(pods), ..Default::default() };
        self.server.client().reconcile(request).await.unwrap();
    }

    async fn run(&self, command: &str) {
        ask_with_released_client(self.server, &format!("{command} --cluster {}", self.cluster)).await.success();
    }

    async fn until_recorded(&self, outcome: Outcome) {
        let is_recorded = async || self.server.history(self.cluster).await.iter().any(|it| it.outcome() == outcome);
        eventually(outcome.as_str_name(), is_recorded).await;
    }

    async fn objects(&self) {
        let manifests = vec![berth_client::manifest("objects.yaml", std::fs::read(fixture("objects.yaml")).unwrap())];
        let snapshot = SyncRequest { cluster: self.cluster.into(), manifests, complete: true, ..Default::default() };
        self.server.client().sync(futures::stream::iter([snapshot])).await.unwrap();
        self.server.apply_in(self.cluster, (quota("team").min_gpus(2).max_gpus(4), node("gone"))).await;
        self.run("delete node/gone").await;
    }

    /// Pods that need no GPU, in every state but Nominated.
    async fn lone_pods(&self) {
        let selector = json!({"matchLabels": {"app": "web"}});
        let claim = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
        let spread = json!({"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector});
        let web = pod("web")
            .cpu("2")
            .label("app", "web")
            .tolerate("spot")
            .set("/spec/runtimeClassName", "sandbox")
            .set("/spec/containers/0/ports", json!([{"containerPort": 80, "hostPort": 8080}]))
            .set("/spec/volumes", json!([claim("small"), claim("large")]))
            .set("/spec/topologySpreadConstraints", json!([spread]))
            .set(
                "/spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution",
                json!([{"topologyKey": "zone", "labelSelector": selector}]),
            );
        self.submit(web).await;
        self.submit(pod("gated").set("/spec/schedulingGates", json!([{"name": "example.com/review"}]))).await;
        self.observe([pod("foreign").cpu("1").uid("uid-1").on("d").phase("Running"), pod("seen").group("done")]).await;

        let done = gang("done").members(1, pod("step"));
        let node = self.submit(done.clone()).await.remove(0).node;
        self.observe(done.pods().remove(0).on(&node).phase("Succeeded")).await;

        let reservation_timeout = Some(berth_proto::Duration { seconds: 1, nanos: 0 });
        let request = ScheduleRequest { reservation_timeout, ..self.queueing(pod("unconfirmed")) };
        self.server.client().schedule(request).await.unwrap();
        self.until_recorded(Outcome::Expired).await;
        self.run("release pod/unconfirmed").await;

        self.submit(pod("unbindable")).await;
        self.run("release pod/unbindable --requeue refused").await;
    }

    /// A running gang with a topology, a refusal by quota, a nomination and a hold.
    async fn gpu_jobs(&self) {
        let worker = pod("worker").gpus(8).set("/spec/activeDeadlineSeconds", TEN_YEARS);
        let train = gang("train")
            .annotation("berth.dev/required-topology", "rack, zone")
            .members(2, worker.set("/spec/priorityClassName", "high"));
        let decisions = self.submit(train.clone()).await;
        let running = train.pods().into_iter().zip(decisions).map(|(pod, it)| pod.on(&it.node).phase("Running"));
        self.observe(running.collect::<Vec<_>>()).await;

        self.server.schedule_in(self.cluster, pod("greedy").namespace("team").gpus(8)).await;
        self.submit(pod("victim").gpus(8)).await;
        self.submit(pod("urgent").gpus(8).priority(5)).await;
        self.submit(gang("big").members(2, pod("worker").gpus(8).priority(1))).await;
        self.until_recorded(Outcome::RoomHeld).await;
    }

    async fn fill(&self) {
        self.objects().await;
        self.lone_pods().await;
        self.gpu_jobs().await;
    }
}

/// One job goes to a cluster, and one waits for any.
async fn fleet_jobs(server: &Server) {
    server.apply_in("west", node("w").gpus(4)).await;
    for job in [pod("travels").gpus(4), pod("roams").gpus(32)] {
        let clusters = Some(ClusterChoice { names: vec!["default".into(), "west".into()], ..Default::default() });
        let request = ScheduleRequest { manifests: manifests(job), clusters, queue: true, ..Default::default() };
        server.client().schedule(request).await.unwrap();
    }
}

async fn dump(database: &Database) -> String {
    let arguments = ["--schema=berth", "--inserts", "--no-owner", "--no-privileges", &database.direct_url()];
    let output = supervised(postgres_program("pg_dump")).args(arguments).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // Leaves out comments, psql's commands and a setting that only newer servers know.
    let is_portable = |line: &&str| {
        !line.is_empty() && !["--", "\\", "SET transaction_timeout"].iter().any(|start| line.starts_with(start))
    };
    String::from_utf8(output.stdout).unwrap().lines().filter(is_portable).flat_map(|line| [line, "\n"]).collect()
}

#[tokio::test]
#[ignore = "writes the fixture"]
async fn write_the_fixture() {
    let database = Database::fresh().await;
    let released = || Server::builder().binary(released_binary()).database(&database);

    // Pruning leaves all that is written here in a checkpoint.
    let mut server = released().start().await;
    let global = PutProfileRequest { config: configuration("LeastAllocated"), ..Default::default() };
    server.client().put_profile(global).await.unwrap();
    Filler { server: &server, cluster: "pruned" }.fill().await;
    server.stop().await;
    let mut server = released().args(["--retention", "1s"]).start().await;
    eventually("history is pruned", async || database.count("SELECT count(*) FROM berth.batches").await == 0).await;
    server.stop().await;

    let mut server = released().start().await;
    server.schedule_in("pruned", pod("after-pruning").cpu("1")).await;
    Filler { server: &server, cluster: "default" }.fill().await;
    let own = PutProfileRequest { cluster: "default".into(), config: configuration("MostAllocated") };
    server.client().put_profile(own).await.unwrap();
    server.client().schedule(request_with_an_id()).await.unwrap();
    fleet_jobs(&server).await;
    // So that no version that opens the fixture retries the jobs that wait.
    for cluster in ["default", "pruned"] {
        ask_with_released_client(&server, &format!("cluster set {cluster} --cordon --label site=east")).await.success();
    }
    server.stop().await;

    let header = "-- Every kind of record, as Berth 0.1 wrote it. Every later version must open it.";
    std::fs::write(fixture("database.sql"), format!("{header}\n{}", dump(&database).await)).unwrap();
}
