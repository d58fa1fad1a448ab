use berth_proto::v1::{self, SyncRequest};
use berth_tests::*;
use futures::{StreamExt, stream};
use tonic::Code;

use super::{cluster, pod_nodes, release};

fn part(objects: impl Objects) -> SyncRequest {
    SyncRequest { manifests: manifests(objects), ..Default::default() }
}

fn last(objects: impl Objects) -> SyncRequest {
    SyncRequest { complete: true, ..part(objects) }
}

#[tokio::test]
async fn a_snapshot_replaces_the_state_at_its_end_and_keeps_reservations_that_it_cannot_know_of() {
    let server = Server::start().await;
    server.apply((node("a"), node("gone").taint("old"), pod("deleted").uid("1").on("gone"))).await;
    server.schedule(pod("reserved")).await;
    let revision = cluster(&server, "default").await.revision;
    let (finish, finished) = tokio::sync::oneshot::channel();
    let end = stream::once(async { finished.await.unwrap() });
    let parts = stream::iter([part(pod("seen").uid("2").on("b")), part(node("a"))]).chain(end);

    let client = server.client();
    let (reply, ()) = tokio::join!(client.sync(parts), async {
        assert_eq!(pod_nodes(&server).await, ["deleted@gone", "reserved@a"]);
        finish.send(last(node("b"))).unwrap();
    });

    assert_eq!(reply.unwrap().applied, [("Node".into(), 2), ("Pod".into(), 1)].into());
    assert_eq!(pod_nodes(&server).await, ["reserved@a", "seen@b"]);
    let after = cluster(&server, "default").await;
    assert_eq!((after.revision, after.summary.unwrap().nodes), (revision + 1, 2));
}

#[tokio::test]
async fn a_snapshot_that_is_cut_short_or_invalid_changes_nothing_unless_it_skips_what_is_invalid() {
    let server = Server::start().await;
    server.apply((node("a"), pod("p").uid("1").on("a"))).await;
    let client = server.client();
    let flawed = || last((node("b"), pod("bad").cpu("lots")));

    let cut_short = client.sync(stream::iter([part(node("b"))])).await.unwrap_err();
    assert_eq!(cut_short.invalid_fields(), ["complete"]);
    assert_eq!(client.sync(stream::iter([flawed()])).await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(pod_nodes(&server).await, ["p@a"]);

    let reply = client.sync(stream::iter([SyncRequest { skip_invalid: true, ..flawed() }])).await.unwrap();
    assert_eq!(reply.skipped[0].object.as_ref().unwrap().name, "bad");
    assert_eq!(pod_nodes(&server).await, [""; 0]);
}

#[tokio::test]
async fn deltas_of_a_superseded_snapshot_are_refused_even_after_a_restart() {
    let mut server = Server::start().await;
    let client = server.client();
    let old = client.sync(stream::iter([last(node("a"))])).await.unwrap().sync_id;
    let new = client.sync(stream::iter([last(node("a"))])).await.unwrap().sync_id;
    let codes = async |id: &str| {
        let apply = v1::ApplyRequest { sync_id: id.into(), manifests: manifests(node("b")), ..Default::default() };
        [
            client.apply(apply).await.err(),
            client.delete(v1::DeleteRequest { sync_id: id.into(), ..Default::default() }).await.err(),
            client.reconcile(v1::ReconcileRequest { sync_id: id.into(), ..Default::default() }).await.err(),
            client.release(v1::ReleaseRequest { sync_id: id.into(), ..release("default/p") }).await.err(),
            client.heartbeat(v1::HeartbeatRequest { sync_id: id.into(), ..Default::default() }).await.err(),
        ]
        .map(|error| error.map_or(Code::Ok, |error| error.code()))
    };

    assert_eq!(codes(&old).await, [Code::FailedPrecondition; 5]);
    server.restart().await;
    assert_eq!(codes(&old).await, [Code::FailedPrecondition; 5]);
    assert_eq!(cluster(&server, "default").await.summary.unwrap().nodes, 1);
    assert_eq!(codes(&new).await, [Code::Ok; 5]);
}

#[tokio::test]
async fn a_snapshot_or_an_apply_stores_only_its_news_and_is_still_replayed() {
    let server = Server::start().await;
    let client = server.client();
    let world = |cordoned: bool| {
        let running = |index| pod(&format!("p-{index}")).uid(&format!("{:x}", fastrand::Rng::with_seed(index).u64(..)));
        let pods: Vec<_> = (0..1_000).map(|index| running(index).on("a")).collect();
        (node("a").set("/spec/unschedulable", cordoned), node("b"), pods)
    };
    let stored = || server.database().count("SELECT sum(length(entries)) FROM berth.batches");
    client.sync(stream::iter([last(world(true))])).await.unwrap();
    server.schedule([pod("ends").uid("1"), pod("goes").uid("2")]).await;
    server.apply(pod("goes").uid("2").on("b")).await;
    let first = stored().await;
    assert!(first > 10_000, "{first}");

    let ended = pod("ends").uid("1").on("b").phase("Succeeded");
    client.sync(stream::iter([last((world(false), ended))])).await.unwrap();
    server.apply(world(true)).await;
    let news = stored().await;
    assert!(news - first < 2_000, "{first} bytes became {news}");
    client.sync(stream::iter([last(world(true))])).await.unwrap();
    assert_eq!(stored().await, news);

    let releases = server.history("default").await.into_iter().filter(|it| it.outcome() == v1::Outcome::Released);
    assert_eq!(releases.map(|it| it.reason()).collect::<Vec<_>>(), [v1::Reason::Removed, v1::Reason::Finished]);
    let report = server.replay(Default::default()).await;
    assert_eq!((report.decisions, report.different), (4, 0));
    server.verify().await;
}
