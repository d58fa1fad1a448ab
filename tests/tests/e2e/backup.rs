//! The backup and restore of docs/operations.md.

use berth_tests::*;

async fn run(program: &str, arguments: &[&str]) {
    let output = supervised(postgres_program(program)).args(arguments).output().await.unwrap();
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn a_dump_taken_while_serving_restores_placements_the_queue_and_history() {
    let original = Server::start().await;
    original.schedule((node("a").gpus(8), pod("running").gpus(8))).await;
    original.apply(gang("waiting").members(2, pod("worker").gpus(8))).await;
    eventually("the gang has been refused", async || {
        original.pods("default").await.iter().filter(|pod| !pod.message.is_empty()).count() == 2
    })
    .await;
    let (pods, history) = (original.pods("default").await, original.history("default").await);
    let folder = scratch();
    let dump = folder.path().join("berth.dump");
    let dump = dump.to_str().unwrap();

    run("pg_dump", &["--format=custom", "--schema=berth", "--file", dump, &original.database().direct_url()]).await;
    original.schedule(pod("too-late")).await;
    let copy = Database::fresh().await;
    run("pg_restore", &["--single-transaction", "--no-owner", "--dbname", &copy.direct_url(), dump]).await;
    // The dump names the original as the holder, so it must be gone before its copy starts.
    drop(original);
    let restored = Server::builder().database(&copy).start().await;

    assert_eq!(restored.pods("default").await, pods);
    assert_eq!(restored.history("default").await, history);
    restored.apply([node("b").gpus(8), node("c").gpus(8)]).await;
    eventually("the gang is placed", async || restored.pods("default").await.iter().all(|pod| !pod.node.is_empty()))
        .await;
    restored.verify().await;
}
