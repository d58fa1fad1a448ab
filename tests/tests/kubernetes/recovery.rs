use berth_proto::v1::{PodState, Reason};
use berth_tests::*;

use crate::scenario::Scenario;

/// Stops a gang of three with one member bound, by refusing the others' binds after their dry runs have passed.
async fn bind_half_a_gang(s: &Scenario) {
    s.refuse_bindings("request.name != 'train-worker-0' && !request.dryRun").await;
    s.apply(([s.node("a"), s.node("b"), s.node("c")], s.gang("train", 3)));
    s.until_bound(&["train-worker-0"]).await;
}

#[tokio::test]
async fn an_agent_killed_mid_gang_ends_with_the_gang_whole() {
    let mut s = Scenario::start("killed").await;
    bind_half_a_gang(&s).await;

    s.end_agent(Signal::SIGKILL).await;
    s.allow_bindings();
    s.until_in_berth("train-worker-2", Some(PodState::Reserved)).await;
    assert_eq!(s.bound().await, ["train-worker-0"]);
    s.apply(s.pod("rival").gpus(8));
    s.start_agent(&[]);

    s.until_unscheduled("rival", "Insufficient").await;
    s.until_bound(&["train-worker-0", "train-worker-1", "train-worker-2"]).await;
    s.berth.verify().await;
}

#[tokio::test]
async fn a_member_deleted_mid_way_delays_the_rest_until_it_is_replaced() {
    let s = Scenario::start("deleted").await;
    bind_half_a_gang(&s).await;

    s.remove_pods("train-worker-1");
    s.until_in_berth("train-worker-1", None).await;
    s.allow_bindings();
    s.until_in_berth("train-worker-2", Some(PodState::Queued)).await;
    assert_eq!(s.bound().await, ["train-worker-0"]);

    s.apply(s.gang("train", 3));
    s.until_bound(&["train-worker-0", "train-worker-1", "train-worker-2"]).await;
}

#[tokio::test]
async fn a_refused_bind_goes_on_the_record_and_is_tried_again() {
    let s = Scenario::start("refused").await;
    s.refuse_bindings("true").await;
    s.apply((s.node("a"), s.pod("job")));

    assert_eq!(s.until_unscheduled("job", "not this pod").await["reason"], "SchedulerError");
    eventually("the history has the cause", async || {
        let history = s.berth.history("default").await;
        history.iter().any(|record| record.reason() == Reason::Requeued && record.message.contains("not this pod"))
    })
    .await;

    s.allow_bindings();
    s.until_bound(&["job"]).await;
}

#[tokio::test]
async fn a_bind_with_no_clear_answer_keeps_its_room_and_is_repeated() {
    let s = Scenario::start("unclear").await;
    let _webhook = s.stall_bindings("true").await;
    s.apply((s.node("a"), s.pod("job")));

    eventually("the bind has failed twice", async || s.agent_log().matches("will try again").count() > 1).await;
    s.kubectl("delete validatingwebhookconfiguration unclear");

    s.until_bound(&["job"]).await;
    assert!(s.berth.history("default").await.iter().all(|record| record.reason() != Reason::Requeued));
}

#[tokio::test]
async fn what_changes_while_berth_is_down_reaches_it_when_it_is_back() {
    let mut s = Scenario::start("restart").await;
    s.apply((s.node("a"), s.pod("first").gpus(8)));
    s.until_bound(&["first"]).await;

    s.berth.kill().await;
    s.remove_pods("first");
    s.apply(s.pod("second").gpus(8));
    s.berth.restart().await;

    s.until_bound(&["second"]).await;
    s.berth.verify().await;
}

#[tokio::test]
async fn a_restored_database_is_brought_up_to_date() {
    let postgres = Postgres::start().await;
    let mut s = Scenario::on(&postgres.database().await, "restored").await;
    s.start_agent(&[]);
    s.apply((s.node("a"), s.pod("early")));
    s.until_in_berth("early", Some(PodState::Bound)).await;
    postgres.crash().await;
    postgres.back_up().await;
    postgres.resume().await;
    s.apply(s.pod("late").gpus(8));
    s.until_in_berth("late", Some(PodState::Bound)).await;

    let snapshots = || s.agent_log().matches("synced").count();
    let before = snapshots();
    postgres.crash().await;
    postgres.restore();
    postgres.resume().await;

    eventually("the agent has sent another snapshot", async || snapshots() > before).await;
    s.apply(s.pod("rival").gpus(8));
    s.until_unscheduled("rival", "Insufficient").await;
    assert_eq!(s.state_in_berth("late").await, Some(PodState::Bound));
}

#[tokio::test]
async fn a_pod_deleted_while_the_watch_had_expired_frees_its_room() {
    let mut s = Scenario::alone("expired").await;
    s.start_agent(&[]);
    s.apply((s.node("a"), s.pod("first").gpus(8)));
    s.until_in_berth("first", Some(PodState::Bound)).await;

    s.signal_agent(Signal::SIGSTOP);
    s.plane.restart_api_server().await;
    s.remove_pods("first");
    s.apply(s.pod("second").gpus(8));
    s.signal_agent(Signal::SIGCONT);

    s.until_bound(&["second"]).await;
    assert!(s.agent_log().contains("too old resource version"));
}

#[tokio::test]
async fn a_cluster_is_stale_while_its_agent_cannot_see_it() {
    let mut s = Scenario::alone("stale").await;
    s.start_agent(&["--stale-after=2s"]);
    s.until_stale(false).await;

    s.plane.signal_api_server(Signal::SIGSTOP);
    s.until_stale(true).await;
    s.plane.signal_api_server(Signal::SIGCONT);

    s.until_stale(false).await;
    s.apply((s.node("a"), s.pod("job")));
    s.until_bound(&["job"]).await;
}
