//! No container runs here. The binary is started with the settings of the chart and of the compose file, with only
//! their addresses and paths changed.

use std::fs;

use berth_tests::*;
use serde_json::{Value, json};
use tokio::process::Child;

use crate::control_plane::{CHART, ControlPlane};
use crate::scenario::{Scenario, share_control_plane};

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().unwrap().iter().map(|item| item.as_str().unwrap())
}

fn substitute(text: &str, changes: &[(&str, &str)]) -> String {
    let changed = changes.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
    assert!(!changed.contains("0.0.0.0"), "{changed} would listen beyond loopback");
    changed
}

fn loopback() -> String {
    format!("127.0.0.1:{}", free_port())
}

#[tokio::test]
async fn the_compose_files_settings_start_two_replicas_of_one_service() {
    let _guard = share_control_plane().await;
    let mut compose = supervised("docker-compose");
    let output = compose.args(["config", "--format=json"]).current_dir(repository()).output().await.unwrap();
    let services = serde_json::from_slice::<Value>(&output.stdout).unwrap()["services"].take();
    let database = Database::fresh().await;
    let mut replicas: Vec<(String, Child)> = Vec::new();

    for name in ["berth-1", "berth-2"] {
        let (service, [grpc, http, collector]) = (&services[name], [(); 3].map(|()| loopback()));
        let changes = [
            ("0.0.0.0:7420", grpc.as_str()),
            (&format!("{name}:7420"), &grpc),
            ("0.0.0.0:7421", &http),
            ("collector:4317", &collector),
            (service["environment"]["BERTH_DATABASE_URL"].as_str().unwrap(), &database.url()),
        ];
        let mut command = supervised(berth_binary());
        command.args(strings(&service["command"]).map(|argument| substitute(argument, &changes)));
        for (variable, value) in service["environment"].as_object().unwrap() {
            command.env(variable, substitute(value.as_str().unwrap(), &changes));
        }
        let process = command.stderr(std::process::Stdio::null()).spawn().unwrap();
        let health_check = || cli(strings(&service["healthcheck"]["test"]).skip(2)).env("BERTH_SERVER", &grpc);
        eventually("the health check passes", async || health_check().run().await.code == 0).await;
        replicas.push((grpc, process));
    }

    for ((address, _), objects) in replicas.iter().zip([text((node("a"), pod("first"))), text(pod("second"))]) {
        cli(["schedule", "-f", "-"]).env("BERTH_SERVER", address).stdin(objects).run().await.success();
    }
}

#[tokio::test]
async fn the_chart_with_every_option_meets_the_restricted_standard_and_its_flags_schedule_a_pod() {
    let s = Scenario::without_agent("chart").await;
    s.kubectl("label namespace chart pod-security.kubernetes.io/warn=restricted");
    let home = scratch();
    let config = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}";
    let values = json!({
        "server": {
            "databaseSecret": "database", "accessSecret": "access", "tlsSecret": "tls", "clientCertificates": true,
            "config": config, "otlpEndpoint": "http://collector:4317", "env": [{"name": "BERTH_LOG", "value": "warn"}],
        },
        "agent": {"tokenSecret": "token", "cluster": "east", "schedulerName": "chart", "profile": "default-scheduler"},
    });
    let write = |path: &str, content: &str| {
        let path = home.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    };
    write("values.json", &values.to_string());
    let folder = home.path().to_str().unwrap();
    let rendered = s.plane.helm(&format!("template full {CHART} -n chart -f {folder}/values.json")).unwrap();
    let accepted = s.plane.kubectl("apply --server-side --dry-run=server --warnings-as-errors -o json -f -", &rendered);
    let objects = serde_json::from_str::<Value>(&accepted.unwrap()).unwrap()["items"].take();
    s.kubectl("label namespace chart pod-security.kubernetes.io/warn-");

    let (authority, token) = (Authority::generate(), "the-token-of-the-agent");
    let certificate = authority.issue("berth", &["127.0.0.1"]);
    let callers = json!([{"name": "east", "token": token, "roles": ["agent"], "clusters": ["east"]}]);
    write("access/access.yaml", &json!({"replicaToken": "the-token-of-the-replicas", "callers": callers}).to_string());
    write("tls/tls.crt", &certificate.pem);
    write("tls/tls.key", &certificate.key);
    write("tls/ca.crt", &authority.pem());
    write("ca/ca.crt", &authority.pem());
    write("token/token", token);
    write("config/scheduler.yaml", config);
    let [grpc, http] = [(); 2].map(|()| loopback());
    let changes = [
        ("--monitor-listen=0.0.0.0:7421", "--monitor-listen=127.0.0.1:0"),
        ("0.0.0.0:7420", grpc.as_str()),
        ("$(POD_IP):7420", &grpc),
        ("full-berth.chart.svc:7420", &grpc),
        ("0.0.0.0:7421", &http),
        ("/etc/berth", folder),
    ];
    let database = Database::fresh().await;
    let deployments = objects.as_array().unwrap().iter().filter(|object| object["kind"] == "Deployment");
    let start = |deployment: &Value| {
        let arguments = strings(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]);
        let mut command = supervised(berth_binary());
        command.args(arguments.map(|argument| substitute(argument, &changes)));
        command.env("BERTH_DATABASE_URL", database.url()).env("KUBECONFIG", s.plane.kubeconfig("agent"));
        command.stderr(fs::File::create(home.path().join("log")).unwrap()).spawn().unwrap()
    };
    let _processes: Vec<_> = deployments.map(start).collect();

    s.apply((s.node("a"), s.pod("job")));
    s.until_bound(&["job"]).await;
}

#[tokio::test]
async fn the_chart_refuses_an_open_server_unless_asked_for_one() {
    let plane = ControlPlane::shared().await;
    let render = |values| plane.helm(&format!("template berth {CHART} --set server.databaseSecret=database{values}"));

    assert!(render("").unwrap_err().contains("set server.accessSecret"));
    assert!(render(",server.allowUnauthenticated=true").unwrap().contains("--allow-unauthenticated"));
}

#[tokio::test]
async fn the_dashboard_and_the_alerts_name_only_metrics_that_the_server_has() {
    let server = Server::start().await;
    server.schedule((node("a"), pod("job"))).await;
    let metrics = server.get("/metrics").await.body;
    let names = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("berth_")).map(str::to_owned).collect()
    };

    for file in ["deploy/dashboard.json", "deploy/alerts.yaml"] {
        let used = names(&fs::read_to_string(repository().join(file)).unwrap());
        assert!(!used.is_empty());
        for name in used {
            assert!(names(&metrics).contains(&name), "{file} names {name}");
        }
    }
}
