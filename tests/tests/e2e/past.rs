//! The past as state: lists at a time, simulations of history, and SQL.

use berth_proto::v1::*;
use berth_tests::*;

use crate::calendar::time_of;
use crate::fleet::training;

/// To the microsecond.
fn text_of(time: Option<berth_proto::Timestamp>) -> String {
    time_of(time).to_string().replace('Z', &format!(".{:06}Z", time_of(time).0 % 1_000_000))
}

#[tokio::test]
async fn a_list_at_a_time_says_what_ran_and_waited_then() {
    let server = Server::start().await;
    server.apply(node("a").gpus(8)).await;
    let first = text_of(server.submit(pod("first").gpus(8)).await[0].time);
    let second = text_of(server.submit(pod("second").gpus(4)).await[0].time);
    server.run("report succeeded pod/default/first").await;

    let on_node = server.run(&format!("get pods --node a --at {second}")).await;
    assert!(on_node.contains("default/first") && !on_node.contains("second"), "{on_node}");
    assert_eq!(server.run(&format!("get queue --at {first}")).await, "");
    assert!(server.run(&format!("get queue --at {second}")).await.contains("pod/default/second"));
    assert!(server.run(&format!("get nodes --at {second}")).await.contains("8/8"));
    assert_eq!(server.run("get nodes --at 2020-01-01").await, "");
    assert!(server.cli("get pods --at 2999-01-01".split(' ')).run().await.stderr.contains("is in the future"));
}

#[tokio::test]
async fn a_time_that_has_been_pruned_is_an_error_and_not_an_empty_list() {
    let server = Server::builder().args(["--retention", "1s"]).start().await;
    server.apply(node("a").gpus(8)).await;
    let first = text_of(server.submit(pod("first").gpus(8)).await[0].time);
    server.submit(pod("second")).await;
    eventually("it is pruned", async || server.history("default").await.is_empty()).await;
    let output = server.cli(["get", "pods", "--at", &first]).run().await;
    assert!(output.code == 1 && output.stderr.contains("pruned"), "{output:?}");
}

#[tokio::test]
async fn real_arrivals_are_simulated_on_the_real_nodes_or_on_others() {
    let (server, home) = (Server::start().await, scratch());
    server.apply(([node("a").gpus(8), node("b").gpus(8)], queue("vision"), quota("lab").min_gpus(8))).await;
    server.submit((training("train", 2).queue("vision"), pod("notebook").namespace("lab").gpus(1).priority(-1))).await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    for pod in server.pods("default").await.into_iter().filter(|pod| pod.evicted) {
        server.run(&format!("report failed pod/{}", pod.pod)).await;
    }
    server.apply(node("c").gpus(8)).await;
    server.submit(training("train", 2).queue("vision")).await;
    eventually("all run", async || server.running("default").await.len() == 3).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    server.run("report succeeded podgroup/default/train").await;

    let saved = home.path().join("jobs.csv");
    let simulate = ["simulate", "--from-history", "-o", "json"];
    let same = server.cli(simulate.into_iter().chain(["--save-jobs", saved.to_str().unwrap()])).run().await.success();
    let queues = &same.json()["baseline"]["queues"];
    assert_eq!((&queues["vision"]["jobs"], &queues["lab.quota"]["jobs"]), (&1.into(), &1.into()), "{queues}");
    assert!(same.stderr.contains("1 job(s) had not finished"));
    assert!(std::fs::read_to_string(saved).unwrap().lines().any(|row| row.starts_with("train,")));

    let smaller = server.cli(simulate.into_iter().chain(["-f", "-"])).stdin(text(node("only").gpus(8))).run().await;
    assert_eq!((smaller.code, &smaller.json()["baseline"]["neverStarted"][0]["job"]), (3, &"train".into()));
}

#[tokio::test]
async fn sql_reads_the_private_database_with_or_without_a_server_and_cannot_write() {
    let home = scratch();
    let dir = home.path().join("data");
    let sql = async |query: &str| cli(["sql", "--csv", "--data-dir", dir.to_str().unwrap(), query]).run().await;
    assert!(sql("SELECT 1").await.stderr.contains("cannot find a private database in"));

    let mut server = Server::builder().data_dir(&dir).start().await;
    assert_eq!(server.schedule((node("a"), pod("web"))).await[0].outcome(), Outcome::Placed);
    assert_eq!(sql("SELECT pod, node FROM placements").await.success().stdout, "pod,node\ndefault/web,a\n");
    assert_eq!(sql("SELECT count(*) FROM usage_totals WHERE hours < 0").await.success().stdout, "count\n0\n");
    for write in ["DELETE FROM berth.batches", "SET transaction_read_only = off; DELETE FROM berth.batches"] {
        assert_eq!(sql(write).await.code, 1);
    }
    server.stop().await;
    assert_eq!(sql("SELECT count(*) FROM decisions").await.success().stdout, "count\n1\n");
}
