//! Berth as a batch platform's scheduler: the queue, gangs, holds, preemption and quotas.

use berth_proto::v1::{
    Decision, DeleteRequest, ListQueueRequest, ObjectReference, Outcome, PodState, QueueEntry, Reason, ScheduleRequest,
};
use berth_tests::*;

const HOLD_AT_ONCE: &str = "
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - pluginConfig:
      - {name: BatchQueue, args: {holdAfterSeconds: 0}}
";

async fn server_that_holds_room_at_once() -> Server {
    let server = Server::start().await;
    server.cli(["profile", "put", "-"]).stdin(HOLD_AT_ONCE).run().await.success();
    server
}

fn running_for(seconds: u32, pod: Pod) -> Pod {
    pod.set("/spec/activeDeadlineSeconds", seconds)
}

/// Decides now, and queues what is not placed.
async fn submit(server: &Server, objects: impl Objects) -> Vec<Decision> {
    let request = ScheduleRequest { manifests: manifests(objects), queue: true, ..Default::default() };
    server.client().schedule(request).await.unwrap().decisions
}

async fn delete(server: &Server, kind: &str, name: &str) {
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    let object =
        ObjectReference { kind: kind.into(), namespace: namespace.into(), name: name.into(), ..Default::default() };
    let reply = server.client().delete(DeleteRequest { objects: vec![object], ..Default::default() }).await.unwrap();
    assert_eq!(reply.deleted, 1);
}

async fn queue(server: &Server) -> Vec<QueueEntry> {
    server.client().list_queue(ListQueueRequest::default()).await.unwrap().entries
}

/// The pods that have a node, by name.
async fn assigned(server: &Server) -> Vec<String> {
    server.pods("default").await.into_iter().filter(|pod| !pod.node.is_empty()).map(|pod| pod.pod).collect()
}

async fn until_assigned(server: &Server, pods: &[&str]) {
    eventually(&format!("exactly {pods:?} have a node"), async || assigned(server).await == pods).await;
}

async fn until_room_is_held(server: &Server) {
    eventually("room is held", async || queue(server).await.iter().any(|entry| entry.holds_room)).await;
}

async fn evicted(server: &Server) -> Vec<String> {
    let history = server.history("default").await;
    history.into_iter().filter(|it| it.outcome() == Outcome::Evicted).map(|it| it.pod).collect()
}

fn outcomes(decisions: &[Decision]) -> Vec<Outcome> {
    decisions.iter().map(Decision::outcome).collect()
}

#[tokio::test]
async fn of_two_interleaved_gangs_with_room_for_one_one_runs_whole_and_the_other_gets_nothing() {
    let server = Server::start().await;
    server.apply((node("a").gpus(8), node("b").gpus(4), gang("x").min_member(3), gang("y").min_member(3))).await;
    for member in ["x-0", "y-0", "x-1", "y-1", "x-2", "y-2"] {
        server.apply(pod(member).gpus(4).group(&member[..1])).await;
    }

    eventually(
        "one gang runs and one is refused",
        async || matches!(&queue(&server).await[..], [waiting] if waiting.reason() == Reason::GangCannotFit),
    )
    .await;
    assert_eq!(assigned(&server).await, ["default/x-0", "default/x-1", "default/x-2"]);
    let pods = server.pods("default").await;
    assert!(pods[3..].iter().all(|pod| pod.state() == PodState::Queued), "{pods:#?}");

    server.cli(["release", "podgroup/default/x"]).run().await.success();
    until_assigned(&server, &["default/y-0", "default/y-1", "default/y-2"]).await;
    server.verify().await;
}

#[tokio::test]
async fn groups_of_the_same_name_in_two_namespaces_do_not_mix() {
    let server = Server::start().await;
    let half = |namespace| gang("train").namespace(namespace).members(1, pod("worker").gpus(1)).min_member(2);
    let decisions = submit(&server, (node("a").gpus(8), half("red"), half("blue"))).await;
    assert_eq!(decisions.iter().map(Decision::reason).collect::<Vec<_>>(), [Reason::GroupIncomplete; 2]);

    server.apply(pod("late").namespace("red").group("train").gpus(1)).await;
    until_assigned(&server, &["red/late", "red/train-worker-0"]).await;
    assert_eq!(queue(&server).await.iter().map(|entry| &entry.job).collect::<Vec<_>>(), ["podgroup/blue/train"]);
}

#[tokio::test]
async fn small_jobs_do_not_starve_a_large_gang_and_a_short_one_backfills_without_delaying_it() {
    let server = server_that_holds_room_at_once().await;
    let first = ["old-0", "old-1", "old-2", "old-3"].map(|name| running_for(3600, pod(name).gpus(2)));
    server.schedule((node("a").gpus(8), first)).await;
    submit(&server, gang("big").members(2, pod("worker").gpus(4))).await;
    until_room_is_held(&server).await;

    // Each time room comes free, a small job that would fit in it arrives.
    for index in 0..3 {
        delete(&server, "Pod", &format!("default/old-{index}")).await;
        assert_eq!(placed(&submit(&server, pod(&format!("small-{index}")).gpus(2)).await), []);
    }
    assert_eq!(placed(&server.schedule(running_for(7200, pod("long").gpus(2))).await), []);
    let short = server.schedule(running_for(600, pod("short").gpus(2))).await;
    assert_eq!((short[0].outcome(), short[0].reason()), (Outcome::Placed, Reason::Backfill));

    delete(&server, "Pod", "default/short").await;
    delete(&server, "Pod", "default/old-3").await;
    until_assigned(&server, &["default/big-worker-0", "default/big-worker-1"]).await;
    assert_eq!(queue(&server).await.len(), 3);
    server.verify().await;
}

#[tokio::test]
async fn a_preemption_that_would_not_make_the_gang_fit_evicts_nobody() {
    let server = Server::start().await;
    let running = [pod("low").gpus(8).priority(1).on("a"), pod("high").gpus(8).priority(1000).on("b")];
    server.apply((node("a").gpus(8), node("b").gpus(8), running)).await;
    let urgent = |name, members| gang(name).members(members, pod("worker").gpus(8).priority(100));

    assert_eq!(outcomes(&submit(&server, urgent("two", 2)).await), [Outcome::Unschedulable; 2]);
    assert_eq!(evicted(&server).await, [""; 0]);

    // The same priority does evict when that is enough.
    assert_eq!(outcomes(&submit(&server, urgent("one", 1)).await), [Outcome::Nominated]);
    assert_eq!(evicted(&server).await, ["default/low"]);
}

#[tokio::test]
async fn an_owner_gets_its_minimum_back_from_a_borrower_that_uses_every_gpu() {
    let server = Server::start().await;
    server.apply((node("a").gpus(8), quota("owner").min_gpus(4), quota("borrower").min_gpus(4))).await;
    let borrowed = ["b0", "b1", "b2", "b3"].map(|name| pod(name).namespace("borrower").gpus(2).priority(1000));
    assert_eq!(placed(&server.schedule(borrowed).await).len(), 4);

    let claim = submit(&server, gang("train").namespace("owner").members(2, pod("worker").gpus(2))).await;
    assert_eq!(outcomes(&claim), [Outcome::Nominated; 2]);
    assert_eq!(claim[0].reason(), Reason::Reclaim);
    let victims = evicted(&server).await;
    assert_eq!(victims.len(), 2, "the borrower keeps its own minimum");
    assert!(assigned(&server).await.iter().all(|pod| pod.starts_with("borrower/")), "victims keep their room");

    for victim in &victims {
        delete(&server, "Pod", victim).await;
    }
    let owned = async || assigned(&server).await.iter().filter(|pod| pod.starts_with("owner/")).count() == 2;
    eventually("the owner's gang is placed", owned).await;
    let quotas = server.cli(["get", "quotas", "-o", "json"]).run().await.json();
    assert_eq!([0, 1].map(|index| quotas["quotas"][index]["used"][GPU].clone()), ["4", "4"]);
    server.verify().await;
}

#[tokio::test]
async fn a_pod_is_moved_for_a_gang_and_finds_its_room_when_it_comes_back() {
    let config = HOLD_AT_ONCE.replace("holdAfterSeconds: 0", "maxMovedPods: 1");
    let cluster = || (node("a").gpus(8), node("b").gpus(4), pod("small").gpus(4).on("a"));
    let train = || gang("train").members(1, pod("worker").gpus(8));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &config).unwrap();
    let plan = cli(["plan", "-o", "json", "-f", "-", "--config", file.path().to_str().unwrap()]);
    let planned = plan.stdin(text((cluster(), train()))).run().await.json();
    assert_eq!(planned["decisions"][0]["reason"], "REASON_CONSOLIDATION");

    let server = Server::start().await;
    server.cli(["profile", "put", "-"]).stdin(config).run().await.success();
    server.apply(cluster()).await;
    let answer = &submit(&server, train()).await[0];
    assert_eq!((answer.outcome(), answer.reason()), (Outcome::Nominated, Reason::Consolidation));
    let explained = server.cli(["explain", "pod/small", "-o", "json"]).run().await.success().json();
    let eviction = &explained["eviction"];
    assert_eq!([&eviction["reason"], &eviction["preemptor"]], ["REASON_CONSOLIDATION", "default/train-worker-0"]);
    assert!(eviction["message"].as_str().unwrap().ends_with("Room is held for it on b."), "{eviction}");

    delete(&server, "Pod", "default/small").await;
    assert_eq!(outcomes(&submit(&server, pod("later").gpus(4)).await), [Outcome::Unschedulable]);
    assert_eq!(submit(&server, pod("small").gpus(4)).await[0].node, "b");
    until_assigned(&server, &["default/small", "default/train-worker-0"]).await;
    server.verify().await;
}

#[tokio::test]
async fn adding_a_toleration_to_a_queued_pod_wakes_it() {
    let server = Server::start().await;
    let refusal = submit(&server, (node("a").taint("dedicated"), pod("job"))).await;
    assert!(refusal[0].message.contains("untolerated taint"), "{refusal:?}");

    server.apply(pod("job").tolerate("dedicated")).await;
    until_assigned(&server, &["default/job"]).await;
}

#[tokio::test]
async fn a_node_deleted_and_created_again_keeps_its_pods_accounting() {
    let server = Server::start().await;
    assert_eq!(placed(&server.schedule((node("a").gpus(8), pod("first").gpus(6))).await).len(), 1);
    delete(&server, "Node", "a").await;
    server.apply(node("a").gpus(8)).await;

    let decisions = server.schedule([pod("too-big").gpus(3), pod("fits").gpus(2)]).await;
    assert_eq!(placed(&decisions), [("default/fits", "a")]);
    server.verify().await;
}

#[tokio::test]
async fn a_pod_created_again_with_a_new_uid_is_a_new_pod() {
    let server = Server::start().await;
    let job = |uid| pod("job").gpus(8).uid(uid);
    let first = server.schedule((node("a").gpus(8), job("one"))).await;
    assert_eq!(server.schedule(job("one")).await[0].id, first[0].id);

    let second = server.schedule(job("two")).await;
    assert_eq!(placed(&second), [("default/job", "a")]);
    let history = server.history("default").await;
    let story: Vec<_> = history.iter().map(|it| (it.uid.as_str(), it.outcome())).collect();
    assert_eq!(story, [("one", Outcome::Placed), ("one", Outcome::Released), ("two", Outcome::Placed)]);

    // A late report about the first must not remove the second.
    server.cli(["delete", "pod/default/job", "--uid", "one"]).run().await.success();
    assert_eq!(assigned(&server).await, ["default/job"]);
}

#[tokio::test]
async fn queue_order_and_holds_survive_a_restart() {
    let mut server = server_that_holds_room_at_once().await;
    server.schedule((node("a").gpus(8), ["old-0", "old-1"].map(|name| pod(name).gpus(4).priority(100)))).await;
    submit(&server, gang("big").members(2, pod("worker").gpus(4).priority(10))).await;
    // A pod that the gang could evict would borrow the held room.
    let unevictable = |name| pod(name).gpus(4).annotation("berth.dev/preemptible", "false");
    for (name, priority) in [("early", 0), ("also-early", 0), ("important", 5)] {
        submit(&server, unevictable(name).priority(priority)).await;
    }
    until_room_is_held(&server).await;
    delete(&server, "Pod", "default/old-0").await;
    let order = async |server: &Server| -> Vec<_> {
        queue(server).await.into_iter().map(|entry| (entry.job, entry.queue_time, entry.holds_room)).collect()
    };
    let before = order(&server).await;
    let jobs: Vec<_> = before.iter().map(|(job, ..)| job).collect();
    assert_eq!(jobs, ["podgroup/default/big", "pod/default/important", "pod/default/early", "pod/default/also-early"]);

    server.restart().await;
    assert_eq!(order(&server).await, before);
    assert_eq!(placed(&server.schedule(unevictable("newcomer")).await), []);
    delete(&server, "Pod", "default/old-1").await;
    until_assigned(&server, &["default/big-worker-0", "default/big-worker-1"]).await;
    server.verify().await;
}

#[tokio::test]
async fn time_limits_survive_a_restart() {
    let mut server = Server::start().await;
    let limited = |name, seconds| gang(name).members(2, pod("worker")).set("/spec/scheduleTimeoutSeconds", seconds);
    let decisions = server.schedule((node("a"), limited("patient", 3600), limited("slow", 2))).await;
    assert_eq!(placed(&decisions).len(), 4);
    server.restart().await;

    let expired = eventually("the short limit passes", async || {
        let mut history = server.history("default").await;
        history.retain(|decision| decision.outcome() == Outcome::Expired && !decision.pod.is_empty());
        (!history.is_empty()).then_some(history)
    })
    .await;
    assert_eq!([&expired[0].pod, &expired[1].pod], ["default/slow-worker-0", "default/slow-worker-1"]);
    let instant = |time: Option<berth_proto::Timestamp>| time.map(|time| (time.seconds, time.nanos)).unwrap();
    assert!(instant(expired[0].time) >= instant(decisions[2].expire_time));
    assert_eq!(instant(server.pods("default").await[0].expire_time), instant(decisions[0].expire_time));
}
