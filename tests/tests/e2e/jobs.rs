//! A job's life in typed calls, and the loss of its node.

use berth_proto::v1::*;
use berth_tests::*;
use serde_json::json;
use tonic::Code;

use crate::fleet::{cluster, send, training};
use crate::fleet_queue::{names, queued};

async fn failure(server: &Server, command: &str) -> String {
    let output = server.cli(command.split(' ')).run().await;
    assert_eq!(output.code, 1, "{output:?}");
    output.stderr
}

#[tokio::test]
async fn each_verb_finds_its_job_in_whichever_cluster_has_it() {
    let server = Server::start().await;
    cluster(&server, "east", &[8]).await;
    cluster(&server, "west", &[8]).await;
    server.apply_in("west", ["first", "second", "third"].map(|name| pod(name).gpus(8))).await;
    server.run("report started pod/default/first").await;
    server.run("suspend pod/default/second").await;
    server.run("report succeeded pod/default/first").await;
    eventually("the third goes past the second", async || server.running("west").await == ["third"]).await;

    server.run("resume pod/default/second").await;
    server.run("reprioritise pod/default/second 10").await;
    eventually("it preempts", async || server.running("west").await.is_empty()).await;
    server.run("report failed pod/default/third").await;
    server.run("cancel pod/default/second").await;
    assert!(server.pods("west").await[0].evicted);

    assert!(failure(&server, "cancel pod/default/first").await.contains("is in no cluster"));
    assert!(failure(&server, "cancel pod/default/second --cluster east").await.contains("east does not have"));
    server.apply_in("east", pod("twin").gpus(64)).await;
    server.apply_in("west", pod("twin").gpus(64)).await;
    assert!(failure(&server, "suspend pod/default/twin").await.contains("both east and west have pod/default/twin"));
    assert_eq!(server.replay(ReplayRequest { cluster: "west".into(), ..Default::default() }).await.different, 0);
    server.verify().await;
}

#[tokio::test]
async fn the_verbs_reach_a_job_in_the_fleet_queue() {
    let server = Server::start().await;
    cluster(&server, "a", &[0]).await;
    for name in ["first", "second", "third", "fourth"] {
        send(&server, queued(pod(name).gpus(8))).await;
    }
    server.run("suspend pod/default/first").await;
    server.run("cancel pod/default/second").await;
    server.run("reprioritise pod/default/fourth 5").await;
    assert_eq!(names(&server).await, ["pod/default/fourth", "pod/default/first", "pod/default/third"]);
    assert!(failure(&server, "report started pod/default/third").await.contains("waits in the fleet queue"));

    cluster(&server, "a", &[8, 8, 8]).await;
    eventually("two are placed", async || server.running("a").await == ["fourth", "third"]).await;
    assert_eq!(server.pods("a").await[0].priority, 5);
    server.run("resume pod/default/first").await;
    eventually("the first is too", async || server.running("a").await.len() == 3).await;
}

#[tokio::test]
async fn explain_says_that_a_job_was_cancelled_until_it_comes_again() {
    let server = Server::start().await;
    cluster(&server, "default", &[8]).await;
    let jobs = |gpus| (pod("lone").gpus(gpus), gang("train").members(2, pod("member").gpus(gpus)));
    let says_cancelled = async |job| server.cli(["explain", job]).run().await.stderr.contains("was cancelled at");
    server.apply_in("default", jobs(64)).await;
    for job in ["pod/default/lone", "podgroup/default/train"] {
        server.run(&format!("cancel {job}")).await;
        assert!(says_cancelled(job).await, "{job}");
    }
    server.apply_in("default", jobs(1)).await;
    eventually("all are placed", async || server.running("default").await.len() == 3).await;
    assert!(!says_cancelled("pod/default/lone").await && !says_cancelled("podgroup/default/train").await);
}

#[tokio::test]
async fn a_repeated_verb_gets_its_first_answer() {
    let server = Server::start().await;
    server.submit(pod("huge").gpus(8)).await;
    let cancel = async |request_id: &str| {
        let request =
            CancelJobRequest { job: "pod/default/huge".into(), request_id: request_id.into(), ..<_>::default() };
        server.client().cancel_job(request).await.map_err(|error| error.code())
    };
    let first = cancel("once").await.unwrap();
    assert_eq!(first.decisions[0].outcome(), Outcome::Cancelled);
    assert_eq!((cancel("once").await, cancel("again").await), (Ok(first), Err(Code::NotFound)));
}

#[tokio::test]
async fn an_array_of_gangs_runs_no_more_than_its_cap() {
    let server = Server::start().await;
    cluster(&server, "default", &[8; 8]).await;
    let submit = server.cli("schedule -f - --array 4 --max-running 2".split(' ')).stdin(text(training("sweep", 2)));
    assert_eq!(submit.run().await.code, 3);
    let groups = async || {
        let mut groups: Vec<_> =
            server.pods("default").await.into_iter().filter(|it| !it.node.is_empty()).map(|it| it.group).collect();
        groups.dedup();
        groups
    };
    assert_eq!(groups().await, ["default/sweep-0", "default/sweep-1"]);
    assert_eq!(server.run("get queue").await.matches("unknown").count(), 2);
    server.run("report succeeded podgroup/default/sweep-0").await;
    eventually("the next starts", async || groups().await == ["default/sweep-1", "default/sweep-2"]).await;
    server.run("cancel array/default/sweep").await;
    assert_eq!((server.running("default").await, server.run("get queue").await), (vec![], String::new()));
}

#[tokio::test]
async fn a_gang_survives_the_loss_of_a_node() {
    let server = Server::start().await;
    server.apply(["a", "b", "c"].map(|name| node(name).gpus(8))).await;
    server.configure_backlog("default", "nodeLossTimeoutSeconds: 1").await;
    server.submit(training("train", 2)).await;
    server.run("report started podgroup/default/train").await;
    server.apply(node("a").gpus(8).set("/status/conditions", json!([{"type": "Ready", "status": "Unknown"}]))).await;

    let nodes = async || server.pods("default").await.into_iter().map(|pod| pod.node).collect::<Vec<_>>();
    eventually("the member has another node", async || nodes().await == ["c", "b"]).await;
    let history = server.history("default").await;
    let release = history.iter().find(|it| it.outcome() == Outcome::Released).unwrap();
    assert_eq!((release.reason(), release.node.as_str()), (Reason::NodeLost, "a"));
    assert!(history.iter().all(|it| it.outcome() != Outcome::Evicted));
    let mut placements = history.iter().filter(|it| it.outcome() == Outcome::Placed).flat_map(|it| &it.terms);
    assert_eq!(placements.next().unwrap().submit_time, placements.next_back().unwrap().submit_time);
    server.verify().await;
}
