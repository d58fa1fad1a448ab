//! The `berth` command as people and scripts use it.

use berth_tests::*;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt as _, BufReader};
use tokio::net::TcpSocket;

async fn run(server: &Server, line: &str) -> Output {
    server.cli(line.split(' ')).run().await
}

async fn run_with(server: &Server, line: &str, objects: impl Objects) -> Output {
    server.cli(line.split(' ')).stdin(text(objects)).run().await
}

async fn plan(flags: &str, objects: impl Objects) -> Output {
    cli(["plan", "-f", "-"].into_iter().chain(flags.split_whitespace())).stdin(text(objects)).run().await
}

/// An address that refuses connections for as long as the socket lives.
fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

/// One field of each item in a list of the JSON output.
fn column(output: &Output, list: &str, field: &str) -> Vec<Value> {
    output.json()[list].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

fn has_row(output: &Output, cells: &str) -> bool {
    output.stdout.lines().any(|line| line.split_whitespace().collect::<Vec<_>>().join(" ").contains(cells))
}

#[tokio::test]
async fn plan_prints_the_fixed_json_and_exits_3_when_a_pod_is_not_placed() {
    let objects = (node("a").gpus(1), node("b").gpus(1).cpu("8"), pod("fits").gpus(1).cpu("4"), pod("huge").gpus(2));
    let output = plan("-o json", objects).await;
    assert_eq!(output.code, 3);
    let [fits, huge] = [0, 1].map(|index| output.json()["decisions"][index].clone());
    assert_eq!([&fits["cluster"], &fits["pod"], &fits["outcome"]], ["default", "default/fits", "OUTCOME_PLACED"]);
    assert_eq!([&fits["node"], &fits["candidates"][0]["node"], &fits["candidates"][1]["node"]], ["a", "a", "b"]);
    assert_eq!(fits["candidates"][0]["scores"]["TaintToleration"], "300");
    assert_eq!([&huge["node"], &huge["victims"], &huge["candidates"]], [&json!(""), &json!([]), &json!([])]);
    assert!(huge["message"].as_str().unwrap().starts_with("0/2 nodes are available: 2 Insufficient nvidia.com/gpu"));
}

#[tokio::test]
async fn plan_each_judges_every_pod_alone_and_lists_every_candidate() {
    let nodes = || (node("gpu").gpus(1), ["a", "b", "c", "d"].map(node));
    let pods = || [pod("first").gpus(1), pod("second").gpus(1), pod("any")];
    assert_eq!(column(&plan("-o json", (nodes(), pods())).await, "decisions", "node")[..2], ["gpu", ""]);

    let each = plan("--each --candidates all -o json", (nodes(), pods())).await.success();
    assert_eq!(column(&each, "decisions", "node")[..2], ["gpu", "gpu"]);
    assert_eq!(column(&each, "decisions", "candidates")[2].as_array().unwrap().len(), 5);
}

#[tokio::test]
async fn plan_prints_a_table_or_yaml() {
    assert!(has_row(&plan("", (node("a"), pod("p"))).await.success(), "default/p placed a"));
    assert!(has_row(&plan("-o yaml", (node("a"), pod("p"))).await.success(), "outcome: OUTCOME_PLACED"));
}

#[tokio::test]
async fn a_bad_manifest_exits_1_naming_file_object_and_field() {
    let output = plan("", pod("p").memory("500MB")).await;
    assert_eq!((output.code, output.stdout.as_str()), (1, ""));
    for part in ["standard input", "Pod default/p", "memory", "500M"] {
        assert!(output.stderr.contains(part), "{output:?}");
    }
    assert_eq!(cli(["plan", "-f", "no/such/file.yaml"]).run().await.code, 1);
}

#[tokio::test]
async fn wrong_usage_exits_2() {
    let (_socket, address) = closed_port();
    for line in [
        "schedule",
        "get gadgets",
        "delete gadget/a",
        "reconcile pod/a/b",
        "history --limit many",
        "history --since whenever",
        "history --outcome happy",
        "schedule -f - --policy pack",
        "schedule -f - --cluster a --cluster-selector b",
        "cluster set a --cordon --uncordon",
    ] {
        let output = cli(line.split(' ')).env("BERTH_SERVER", &address).run().await;
        assert_eq!((output.code, output.stdout.as_str()), (2, ""), "{line}");
    }
}

#[tokio::test]
async fn an_unreachable_server_gets_a_message_that_says_how_to_start_one() {
    let (_socket, address) = closed_port();
    let output = cli(["get", "pods", "--server", &address, "--retry-for", "1h"]).run().await;
    assert_eq!(output.code, 1);
    assert!(output.stderr.contains(&address) && output.stderr.contains("berth serve"), "{output:?}");
}

#[tokio::test]
async fn a_closed_pipe_is_no_error_and_leaves_the_exit_status() {
    let folder = scratch();
    let pods: Vec<_> = (0..1000).map(|index| pod(&format!("p{index}"))).collect();
    std::fs::write(folder.path().join("pods.json"), text(pods)).unwrap();
    let mut process = cli(["plan", "-f", ".", "-o", "json"]).current_dir(folder.path()).spawn();
    drop(process.stdout.take());
    let output = process.wait_with_output().await.unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(3), Vec::new()));
}

#[tokio::test]
async fn config_check_prints_plugins_and_weights_by_extension_point() {
    let table = cli(["config", "check", "examples/config/pack.yaml"]).run().await.success();
    assert!(has_row(&table, "score NodeResourcesFit 5") && has_row(&table, "filter NodeResourcesFit"), "{table:?}");
    assert!(!has_row(&table, "score NodeResourcesBalancedAllocation"));
    let json = cli(["config", "check", "examples/config/pack.yaml", "-o", "json"]).run().await.json();
    assert_eq!(json["profiles"][0]["plugins"]["score"][0], json!({"name": "NodeResourcesFit", "weight": 5}));
    assert!(has_row(&table, "maxHolds 4") && has_row(&table, "usageHalfLifeSeconds off"), "{table:?}");
    assert_eq!(json["queue"]["lendHeldRoomTo"], "LowerPriority");
    assert_eq!(cli(["config", "check", "examples/cluster.yaml"]).run().await.code, 1);
}

#[tokio::test]
async fn a_gang_is_scheduled_reconciled_and_deleted() {
    let server = Server::start().await;
    run_with(&server, "apply -f -", node("a").gpus(8)).await.success();
    assert_eq!(run(&server, "get pods -o json").await.json()["pods"], json!([]));
    let train = || gang("train").members(2, pod("w").gpus(4));

    run_with(&server, "schedule -f - --dry-run", train()).await.success();
    assert_eq!(run(&server, "history -o json").await.json()["decisions"], json!([]));
    run_with(&server, "schedule -f -", train()).await.success();
    assert_eq!(column(&run(&server, "get pods -o json").await, "pods", "node"), ["a", "a"]);
    assert!(has_row(&run(&server, "get nodes").await, "a 2/110 0/64 0/256Gi 8/8"));

    let status = |output: Output| ["phase", "running"].map(|field| output.json()["podGroup"]["status"][field].clone());
    let idle = run(&server, "reconcile podgroup/default/train -o json").await;
    assert_eq!(status(idle), [json!("GROUP_PHASE_SCHEDULING"), json!(0)]);
    let running: Vec<_> = train().pods().into_iter().map(|pod| pod.on("a").phase("Running")).collect();
    let started = run_with(&server, "reconcile podgroup/default/train -f - -o json", running).await;
    assert_eq!(status(started), [json!("GROUP_PHASE_RUNNING"), json!(2)]);
    assert!(has_row(&run(&server, "get podgroups").await, "default/train Running 2 2 2 2 0 0"));

    run(&server, "delete pod/default/train-w-0 podgroup/default/train node/a").await.success();
    assert_eq!(column(&run(&server, "get pods -o json").await, "pods", "pod"), ["default/train-w-1"]);
    assert!(run(&server, "delete node/a").await.success().stderr.contains("Node a was not found"));
    assert!(has_row(&run(&server, "verify").await.success(), "default ok"));
}

#[tokio::test]
async fn lists_and_history_cross_pages() {
    let server = Server::start().await;
    let pods: Vec<_> = (0..1100).map(|index| pod(&format!("p{index:04}"))).collect();
    server.schedule((node("a").resource("pods", "2000"), pods)).await;

    assert_eq!(column(&run(&server, "get pods -o json").await, "pods", "pod").len(), 1100);
    let all = column(&run(&server, "history --limit all -o json").await, "decisions", "pod");
    assert_eq!((all.len(), &all[0], &all[1099]), (1100, &json!("default/p1099"), &json!("default/p0000")));
    let some = run(&server, "history --limit 1001 -o jsonl").await;
    assert_eq!(some.stdout.lines().filter(|line| serde_json::from_str::<Value>(line).is_ok()).count(), 1001);
    assert!(some.stderr.contains("--limit all"));
}

#[tokio::test]
async fn history_filters_and_exports_without_letting_text_become_a_formula() {
    let server = Server::start().await;
    run_with(&server, "schedule -f - --request-id =1+1", (node("a"), pod("p"))).await.success();
    assert_eq!(run_with(&server, "schedule -f -", pod("huge").namespace("ml").gpus(1)).await.code, 3);
    run(&server, "release pod/default/p").await.success();

    let pods = async |filter| column(&run(&server, &format!("history -o json {filter}")).await, "decisions", "pod");
    assert_eq!(pods("--since 1h").await, ["ml/huge", "default/p"]);
    assert_eq!(pods("--until 2001-01-01").await, [""; 0]);
    assert_eq!(pods("--outcome unschedulable").await, ["ml/huge"]);
    assert_eq!(pods("-n ml").await, ["ml/huge"]);
    assert_eq!(pods("--node a").await, ["default/p"]);
    assert_eq!(pods("--pod default/p --all-outcomes").await, ["default/p"; 2]);

    let csv = run(&server, "history --request-id =1+1 -o csv").await.success().stdout;
    assert!(csv.starts_with("id,time,cluster,pod,") && csv.lines().count() == 2, "{csv}");
    assert!(csv.contains(r#","'=1+1","#), "{csv}");
}

#[tokio::test]
async fn explain_covers_a_placement_a_rival_node_and_a_waiting_gang() {
    let server = Server::start().await;
    let decisions = server.schedule((node("a").gpus(4), node("b").gpus(1), pod("p").gpus(2))).await;
    let why = run(&server, "explain pod/default/p").await.success();
    assert!(has_row(&why, "default/p: placed on a") && has_row(&why, "TaintToleration 0 100 3 300"), "{why:?}");
    assert!(has_row(&why, "b NodeResourcesFit needs 2 nvidia.com/gpu, 1 free of 1"), "{why:?}");
    let rival = run(&server, &format!("explain --decision {} --node b -o json", decisions[0].id)).await.json();
    assert!(rival["comparison"].as_str().unwrap().contains("1 free of 1"), "{rival}");

    assert_eq!(run_with(&server, "schedule --queue -f -", gang("g").members(2, pod("w").gpus(2))).await.code, 3);
    assert!(has_row(&run(&server, "get queue").await, "1 podgroup/default/g 2"));
    let waiting = run(&server, "explain podgroup/default/g -o json").await.success().json();
    assert_eq!([&waiting["diagnosis"]["membersFit"], &waiting["diagnosis"]["membersNeeded"]], [1, 2]);
    assert_eq!(waiting["decision"]["outcome"], "OUTCOME_UNSCHEDULABLE");
    assert_eq!(run(&server, "explain pod/default/stranger").await.code, 1);
}

#[tokio::test]
async fn a_profile_is_tried_by_replay_then_put_and_read_back() {
    let server = Server::start().await;
    server.schedule((node("a"), node("b"), ["p", "q"].map(|name| pod(name).cpu("16")))).await;
    assert!(has_row(&run(&server, "replay").await.success(), "Reproduced 2 of 2"));
    let what_if = run(&server, "replay --config examples/config/pack.yaml").await.success();
    assert!(has_row(&what_if, "1 move") && has_row(&what_if, "nodes used 2 1"), "{what_if:?}");

    run(&server, "profile put examples/config/pack.yaml --cluster default").await.success();
    let stored = run(&server, "profile get --cluster default").await.success().stdout;
    assert_eq!(stored, std::fs::read_to_string(repository().join("examples/config/pack.yaml")).unwrap());
    assert_eq!(
        column(&run(&server, "profile list --cluster default -o json").await, "profiles", "cluster"),
        ["default"]
    );
    run(&server, "profile reset").await.success();
    assert_eq!(run(&server, "profile get --cluster default").await.success().stdout, "");
}

#[tokio::test]
async fn a_job_is_estimated_offered_to_labelled_clusters_and_cancelled() {
    let server = Server::start().await;
    for (cluster, gpus) in [("east", 8), ("west", 4)] {
        run(&server, &format!("cluster set {cluster} --label region=eu")).await.success();
        server.apply_in(cluster, node("a").gpus(gpus)).await;
    }
    let estimates = run_with(&server, "estimate -f - -o json", pod("p").gpus(2)).await;
    assert_eq!(column(&estimates, "estimates", "copies"), [4, 2]);

    run(&server, "cluster set east --cordon").await.success();
    assert!(has_row(&run(&server, "get clusters").await, "east cordoned"));
    let offer = "schedule -f - --queue --cluster-selector region=eu";
    let taken = run_with(&server, offer, pod("p").gpus(4)).await.success();
    assert!(has_row(&taken, "default/p placed west a") && has_row(&taken, "east cordoned"), "{taken:?}");

    assert_eq!(run_with(&server, offer, pod("q").gpus(4)).await.code, 3);
    assert!(has_row(&run(&server, "get fleetjobs").await, "1 pod/default/q"));
    run(&server, "cancel pod/default/q").await.success();
    assert_eq!(run(&server, "get fleetjobs -o json").await.json()["jobs"], json!([]));
}

#[tokio::test]
async fn watch_prints_each_decision_at_once_and_resumes_from_its_cursor() {
    let server = Server::start().await;
    server.apply(node("a")).await;
    let mut process = server.cli(["watch", "-o", "json"]).spawn();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let mut next = async || serde_json::from_str::<Value>(&lines.next_line().await.unwrap().unwrap()).unwrap();
    assert_eq!(next().await["decisions"], json!([]));

    server.schedule(pod("p")).await;
    let first = eventually("a decision", async || Some(next().await).filter(|it| it["decisions"] != json!([]))).await;
    assert_eq!(first["decisions"][0]["pod"], "default/p");

    run(&server, "release pod/default/p --requeue refused\x1b[2J").await.success();
    let resumed = run(&server, &format!("watch --count 1 --cursor {}", first["cursor"].as_str().unwrap())).await;
    let line = resumed.stdout.lines().next().unwrap();
    assert!(line.contains("released") && line.contains(r"refused\u{1b}[2J"), "{resumed:?}");
}

#[tokio::test]
async fn work_of_which_nothing_is_decided_does_not_look_like_success() {
    let template = json!({"spec": {"containers": [{"name": "main"}]}});
    let unknown = json!({"apiVersion": "example.com/v1", "kind": "Sweep", "metadata": {"name": "s"}, "spec": {"template": template}});
    let server = Server::start().await;
    server.apply(node("a")).await;
    for output in [plan("", (node("a"), unknown.clone())).await, run_with(&server, "schedule -f -", unknown).await] {
        assert_eq!(output.code, 3);
        assert!(
            output.stderr.contains("WorkloadKind") && output.stderr.contains("Nothing was decided"),
            "{}",
            output.stderr
        );
    }
    assert_eq!(plan("", node("a")).await.code, 0);
}

#[tokio::test]
async fn a_daemon_set_gets_a_pod_on_each_stored_node_that_it_selects() {
    let server = Server::start().await;
    server.apply([node("a"), node("b"), node("c").taint("dedicated")]).await;
    let template = json!({"metadata": {"labels": {"app": "logs"}}, "spec": {"containers": [{"name": "main"}]}});
    let spec = json!({"selector": {"matchLabels": {"app": "logs"}}, "template": template});
    let set = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "logs"}, "spec": spec});
    assert_eq!(
        column(&run_with(&server, "schedule -f - -o json", set).await.success(), "decisions", "node"),
        ["a", "b"]
    );
}

#[tokio::test]
async fn plan_notes_the_pods_of_other_schedulers_and_plans_the_rest() {
    let home = scratch();
    let config = home.path().join("config.yaml");
    std::fs::write(&config, "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}").unwrap();
    let objects = (node("a"), pod("ours"), pod("theirs").set("/spec/schedulerName", "other"));
    let output = plan(&format!("--config {} -o json", config.display()), objects).await.success();
    assert_eq!(column(&output, "decisions", "pod"), ["default/ours"]);
    assert!(output.json()["warnings"][0].as_str().unwrap().contains("default/theirs"));
}
