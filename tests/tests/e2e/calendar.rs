//! Advance reservations and budgets, on the real clock.

use std::time::Duration;

use berth_engine::Time;
use berth_proto::v1::*;
use berth_tests::*;
use serde_json::{Value, json};

pub(crate) fn now() -> Time {
    Time(0) + std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

pub(crate) fn time_of(time: Option<berth_proto::Timestamp>) -> Time {
    Time(time.map(|time| time.seconds * 1_000_000 + i64::from(time.nanos / 1000)).unwrap())
}

/// On a whole second.
fn in_seconds(seconds: u64) -> Time {
    Time(now().0 / 1_000_000 * 1_000_000) + Duration::from_secs(seconds)
}

fn reservation(start: Time, mut spec: Value) -> Value {
    spec["start"] = start.to_string().into();
    json!({"apiVersion": "berth.dev/v1", "kind": "Reservation", "metadata": {"name": "window"}, "spec": spec})
}

/// Plays the platform: every victim leaves.
async fn stop_victims(server: &Server) {
    for victim in server.pods("default").await.into_iter().filter(|pod| pod.evicted) {
        server.run(&format!("report failed pod/{}", victim.pod)).await;
    }
}

async fn decided(server: &Server, pod: &str, outcome: Outcome) -> Option<Decision> {
    server.history("default").await.into_iter().find(|it| it.pod == format!("default/{pod}") && it.outcome() == outcome)
}

#[tokio::test]
async fn a_maintenance_window_finds_its_nodes_empty_while_short_jobs_used_them_until_then() {
    let mut server = Server::builder().args(["--lease-duration", "1s"]).start().await;
    server.apply(node("a").gpus(8)).await;
    let (start, steady) = (in_seconds(12), |pod: berth_tests::Pod| pod.annotation("berth.dev/preemptible", "false"));
    let jobs = [steady(pod("short")).runs_for(2), steady(pod("long")).runs_for(600), pod("open-ended")];
    server.submit((reservation(start, json!({"duration": "3s", "nodes": ["a"], "drainSeconds": 3})), jobs)).await;
    assert_eq!(server.running("default").await, ["open-ended", "short"]);
    assert!(server.run("get reservations").await.contains("maintenance"));
    server.run("report succeeded pod/default/short").await;
    server.restart().await;

    let eviction = eventually("the node drains", async || decided(&server, "open-ended", Outcome::Evicted).await).await;
    assert_eq!(eviction.reason(), Reason::AdvanceReservation);
    stop_victims(&server).await;
    server.submit(pod("during")).await;
    eventually("the window ends", async || server.running("default").await == ["during", "long"]).await;
    for pod in ["during", "long"] {
        assert!(time_of(decided(&server, pod, Outcome::Placed).await.unwrap().time) >= start + Duration::from_secs(3));
    }
    assert_eq!(server.replay(ReplayRequest::default()).await.different, 0);
    server.verify().await;
}

#[tokio::test]
async fn a_reserved_gang_starts_in_a_full_cluster_and_a_second_reservation_is_refused() {
    let server = Server::start().await;
    server.apply(([node("a").gpus(8), node("b").gpus(8)], queue("vision"), queue("speech").gpus("deserved", 16))).await;
    server.submit(["x", "y", "next"].map(|name| pod(name).gpus(8).queue("speech"))).await;
    let start = in_seconds(4);
    server
        .apply(reservation(start, json!({"duration": "1h", "queues": ["vision"], "nodeCount": 2, "drainSeconds": 2})))
        .await;
    server.submit(gang("train").queue("vision").members(2, pod("w").gpus(8))).await;

    let mut rival = reservation(in_seconds(60), json!({"duration": "1h", "nodes": ["a"]}));
    rival["metadata"]["name"] = "rival".into();
    let refusal = server.client().apply(ApplyRequest { manifests: manifests(rival), ..Default::default() }).await;
    assert!(refusal.unwrap_err().to_string().contains("Reservation rival: spec.nodes: Reservation window has a"));

    eventually("the gang starts", async || {
        stop_victims(&server).await;
        server.running("default").await == ["train-w-0", "train-w-1"]
    })
    .await;
    let evicted = time_of(decided(&server, "x", Outcome::Evicted).await.unwrap().time);
    assert!(evicted + Duration::from_secs(2) >= start, "others keep the nodes until the drain");
}

#[tokio::test]
async fn a_spent_budget_blocks_and_the_next_period_frees() {
    let server = Server::start().await;
    // 3.6 GPU-seconds, which eight GPUs spend in under half a second.
    let budgets = json!([{"resource": GPU, "hours": "1m", "period": "5s"}]);
    server.apply((node("a").gpus(64), queue("vision").set("/spec/budgets", budgets))).await;
    server.submit(pod("train").gpus(8).queue("vision")).await;
    let mut names = (0..).map(|index| format!("next-{index}"));
    let (name, refusal) = eventually("the budget runs out", async || {
        let name = names.next().unwrap();
        let answer = server.submit(pod(&name).gpus(1).queue("vision")).await.remove(0);
        if answer.outcome() == Outcome::Placed {
            server.run(&format!("report succeeded pod/default/{name}")).await;
        }
        (answer.reason() == Reason::BudgetSpent).then_some((name, answer))
    })
    .await;
    let placement = eventually("the next period", async || decided(&server, &name, Outcome::Placed).await).await;
    let period = |decision: &Decision| decision.time.unwrap().seconds / 5;
    assert!(period(&placement) > period(&refusal));
    assert!(refusal.message.starts_with("Queue vision has used its budget of"), "{}", refusal.message);
    assert!(decided(&server, "train", Outcome::Evicted).await.is_none());
}
