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
