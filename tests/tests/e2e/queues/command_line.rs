use berth_tests::*;
use serde_json::json;

use super::job;

const FILES: [&str; 3] = ["-f", "examples/cluster.yaml", "examples/queues/tree.yaml"];

#[tokio::test]
async fn get_queues_prints_the_tree_and_get_queue_the_waiting_jobs() {
    let server = Server::start().await;
    assert_eq!(server.cli(["get", "queues"]).run().await.success().stderr, "No queues.\n");
    let resources = json!([
        {"name": "memory", "deserved": "512Gi"},
        {"name": GPU, "nodeLabels": {"example.com/gpu-model": "h100"}, "reserved": "2", "limit": "6"},
    ]);
    let vision = queue("vision").parent("research").set("/spec/resources", resources).set("/spec/weight", 2.5);
    let h100 = node("n").gpus(8).label("example.com/gpu-model", "h100");
    let objects = (h100, queue("research"), vision, queue("serving").set("/spec/paused", true));
    server.cli(["apply", "-f", "-"]).stdin(text(objects)).run().await.success();
    server.schedule(job("runs", "vision").gpus(4).memory("1Gi")).await;
    server.apply(job("waits", "vision").gpus(4)).await;

    let expected = "\
QUEUE     WEIGHT  RESOURCE           RESERVED  DESERVED  LIMIT  USED  SHARE  WAITING
research  1       memory             0         512Gi     -      1Gi   1Gi    0 (1 job)
                  nvidia.com/gpu[1]  0         2         -      4     6      4
  vision  2.5     memory             0         512Gi     -      1Gi   1Gi    0 (1 job)
                  nvidia.com/gpu[1]  2         2         6      4     6      4
serving   1       -                  -         -         -      -     -      -

[1] on nodes with example.com/gpu-model=h100
Queue serving is paused.
";
    let table = server.cli(["get", "queues"]).run().await.success().stdout;
    assert!(table == expected, "{table}");
    let tree = server.cli(["get", "queues", "-o", "json"]).run().await.success().json();
    assert_eq!(tree["queues"][1]["status"]["resources"][1]["used"], "4");
    assert!(server.cli(["get", "queues", "-o", "yaml"]).run().await.success().stdout.contains("name: vision"));

    let waiting = server.cli(["get", "queue", "-o", "json"]).run().await.success().json();
    assert_eq!([&waiting["entries"][0]["job"], &waiting["entries"][0]["queue"]], ["pod/default/waits", "vision"]);
    assert!(server.cli(["get", "queue"]).run().await.success().stdout.contains("pod/default/waits  vision"));
}

#[tokio::test]
async fn the_example_tree_is_applied_and_deleted_from_its_leaves_up() {
    let server = Server::start().await;
    server.cli(["apply"].iter().chain(&FILES)).run().await.success();
    let table = server.cli(["get", "queues"]).run().await.success().stdout;
    assert!(table.lines().count() == 5 && table.lines().all(|line| line.len() <= 100), "{table}");

    let refused = server.cli(["delete", "queue/training"]).run().await;
    assert!(refused.code == 1 && refused.stderr.contains("parent of 2"), "{refused:?}");
    let deleted = server.cli(["delete", "queue/training", "queue/vision", "queues/research"]).run().await.success();
    assert_eq!(deleted.stdout, "Deleted 3 objects\n");
}

#[tokio::test]
async fn plan_keeps_a_job_within_its_queues_limit() {
    let jobs = text((node("n").gpus(8), queue("a").gpus("limit", 1), job("one", "a"), job("two", "a").gpus(2)));
    for flags in [&[][..], &["--each"]] {
        let output = cli(["plan", "-o", "json", "-f", "-"].iter().chain(flags)).stdin(jobs.clone()).run().await;
        let decisions = &output.json()["decisions"];
        assert_eq!([&decisions[0]["outcome"], &decisions[1]["reason"]], ["OUTCOME_PLACED", "REASON_QUOTA"]);
        assert_eq!(output.code, 3);
    }
    let unknown = cli(["plan", "-f", "-"]).stdin(text(job("one", "a"))).run().await;
    assert!(unknown.code == 1 && unknown.stderr.contains("Queue a does not exist"), "{unknown:?}");
}

#[tokio::test]
async fn a_refused_request_creates_no_cluster() {
    let server = Server::start().await;
    let cycle = text((queue("a").parent("b"), queue("b").parent("a")));
    for (verb, input, problem) in [("apply", cycle, "cycle"), ("schedule", text(job("p", "typo")), "typo")] {
        let output = server.cli([verb, "--cluster", "new", "-f", "-"]).stdin(input).run().await;
        assert!(output.stderr.contains(problem), "{}", output.stderr);
    }
    assert!(!server.cli(["get", "clusters"]).run().await.success().stdout.contains("new"));
}

#[tokio::test]
async fn amounts_that_the_nodes_cannot_meet_get_a_warning() {
    let server = Server::start().await;
    server.apply(node("n").gpus(8)).await;
    let misspelt = queue("a").set("/spec/resources", json!([{"name": "nvidia.com/gpus", "limit": "2"}]));
    let queues = (misspelt, queue("b").gpus("reserved", 80), queue("c").gpus("limit", 80));
    let warnings = server.cli(["apply", "-f", "-"]).stdin(text(queues)).run().await.success().stderr;
    assert!(warnings.contains("Queue a: spec.resources: no node offers nvidia.com/gpus"), "{warnings}");
    assert!(
        warnings.contains("Queue b: spec.resources: queues reserve or use 80 nvidia.com/gpu, and the nodes have 8")
    );
    assert!(!warnings.contains("Queue c"), "{warnings}");
}

#[tokio::test]
async fn explain_tells_of_a_gangs_lost_member() {
    let server = Server::start().await;
    let train = gang("train").members(2, pod("w").gpus(8));
    let lost = train.pods().remove(0).phase("Failed");
    server.apply((node("a").gpus(8), node("b").gpus(8))).await;
    server.schedule(train).await;
    server.cli(["reconcile", "-f", "-"]).stdin(text(lost)).run().await.success();
    let said = server.cli(["explain", "podgroup/train"]).run().await.success().stdout;
    assert!(
        said.contains("has 1 of the 2 members that it needs. Room on a is held for replacements for 300 s"),
        "{said}"
    );
}
