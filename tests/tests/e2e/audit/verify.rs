use berth_proto::v1::{ClusterVerification, VerifyRequest};

use super::*;

async fn verification(server: &Server) -> ClusterVerification {
    let mut report = server.client().verify(VerifyRequest::default()).await.unwrap();
    assert_eq!(report.ok, report.clusters[0].problems.is_empty());
    report.clusters.remove(0)
}

#[tokio::test]
async fn verify_prints_a_head_hash_that_moves_with_history_and_fails_on_an_altered_record() {
    let server = Server::start().await;
    server.schedule(([node("a"), node("b")], pod("first"))).await;
    let before = verification(&server).await;
    server.schedule(pod("second")).await;
    let after = verification(&server).await;
    assert_eq!((after.decisions, after.head_hash.len(), after.problems.len()), (2, 64, 0));
    assert_ne!(before.head_hash, after.head_hash);
    let kept = format!("SELECT revision FROM berth.chain WHERE hash = '{}'", before.head_hash);
    assert_eq!(server.database().count(&kept).await.unsigned_abs(), before.revision);
    assert!(server.cli(["verify"]).run().await.success().stdout.contains(&after.head_hash));

    server.database().execute("UPDATE berth.decision_rows SET node = 'b' WHERE pod = 'default/first'").await;
    assert!(verification(&server).await.problems[0].contains("do not match their hash"));
    assert_eq!(server.cli(["verify"]).run().await.code, 1);
}

#[tokio::test]
async fn a_checkpoint_that_is_not_what_the_log_gives_is_found_before_and_after_it_is_loaded() {
    let mut server = Server::start().await;
    server.schedule((node("a"), pod("first"))).await;
    checkpoint(&server).await;
    server.schedule(pod("second")).await;
    let stale_state = "
        INSERT INTO berth.checkpoints SELECT cluster, h.revision, h.time, h.hash, format, chunks
        FROM berth.checkpoints JOIN berth.heads h USING (cluster);
        INSERT INTO berth.checkpoint_chunks SELECT cluster, revision + 1, number, records FROM berth.checkpoint_chunks";
    server.database().execute(stale_state).await;

    assert_eq!(verification(&server).await.problems, ["memory differs from a fresh load, first at Pod default/second"]);
    server.restart().await;
    assert_eq!(
        verification(&server).await.problems,
        ["memory differs from the whole log, first at Pod default/second"]
    );
}

#[tokio::test]
async fn a_cluster_too_damaged_to_load_is_reported_and_not_just_unavailable() {
    let mut server = Server::start().await;
    server.apply(node("a")).await;
    server.schedule(pod("job")).await;
    server.stop().await;
    server.database().execute("DELETE FROM berth.batches WHERE last_revision = 1").await;
    server.restart().await;

    assert_eq!(verification(&server).await.problems[0], "the log jumps from revision 0 to 2");
}

#[tokio::test]
async fn verify_reads_memory_in_steps_while_the_cluster_changes() {
    let server = Server::start().await;
    let running = |index: usize| pod(&format!("p-{index}")).on("a");
    server.apply((node("a"), node("b"), (0..6_000).map(running).collect::<Vec<_>>())).await;
    let calls = || server.metric(r#"berth_stage_duration_seconds_count{stage="engine"}"#);
    let before = calls().await;
    server.verify().await;
    assert!(calls().await - before >= 6.0, "neither of the two comparisons takes the cluster whole");

    let change = async {
        for round in 0.. {
            server.apply([0, 3_000, 5_999].map(|index| running(index).cpu(&format!("{}m", round + 1)))).await;
            server.schedule(pod(&format!("new-{round}"))).await;
        }
    };
    tokio::select! {
        () = server.verify() => {}
        () = change => {}
    }
}

#[tokio::test]
async fn a_log_of_many_bytes_and_few_records_gets_a_checkpoint_that_agrees_with_it() {
    let server = Server::start().await;
    server.schedule((node("a"), gang("train").members(2, pod("worker")))).await;
    let labelled = |round: usize| {
        let value = format!("{round:063}");
        let wide = (0..200).fold(node("wide"), |node, index| node.label(&format!("{index:063}"), &value));
        (0..50).map(|index| wide.clone().set("/metadata/name", format!("wide-{index}"))).collect::<Vec<_>>()
    };
    let checkpoints = || server.database().count("SELECT count(*) FROM berth.checkpoints");
    // Each round logs 50 records in 2.6 MB.
    for round in 0..8 {
        assert_eq!(checkpoints().await, 0);
        server.apply(labelled(round)).await;
    }
    eventually("a checkpoint is saved", async || checkpoints().await == 1).await;
    server.verify().await;
}
