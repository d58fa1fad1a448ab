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
async fn a_standby_finishes_the_gang_of_a_leader_that_is_killed() {
    let mut s = Scenario::start("leader").await;
    bind_half_a_gang(&s).await;
    let monitor = format!("127.0.0.1:{}", free_port());
    let _standby = s.spawn_agent("agent", &["--monitor-listen", &monitor]);
    let page =
        async |path: &str| Some(Get::new(&monitor, None, path).send().await.ok().filter(|it| it.status == 200)?.body);
    eventually("the standby is ready", async || page("/readyz").await).await;
    assert!(page("/healthz").await.is_some() && page("/metrics").await.unwrap().contains("berth_agent_leader 0"));
    let term = "get lease berth-agent-default-leader -n berth -o jsonpath={.spec.leaseDurationSeconds}";
    // A standby looks twice a second, so the term bounds how long the cluster goes without an agent.
    assert_eq!(s.plane.kubectl(term, "").unwrap(), "10");

    s.end_agent(Signal::SIGKILL).await;
    s.allow_bindings();
    s.apply(s.pod("rival").gpus(8));

    s.until_unscheduled("rival", "Insufficient").await;
    s.until_bound(&["train-worker-0", "train-worker-1", "train-worker-2"]).await;
    assert!(page("/metrics").await.unwrap().contains("berth_agent_leader 1"));
    s.berth.verify().await;
}

#[tokio::test]
async fn a_node_that_refuses_a_bind_is_passed_over() {
    let s = Scenario::start("avoided").await;
    s.refuse_bindings("object.target.name == 'avoided-roomy'").await;
    s.apply(([s.node("roomy").cpu("64"), s.node("tight").cpu("2")], s.pod("job").cpu("1")));

    s.until_bound(&["job"]).await;
    assert_eq!(s.get_pod("job").await["spec"]["nodeName"], "avoided-tight");
    assert!(s.berth.history("default").await.iter().any(|record| record.reason() == Reason::Requeued));
}

#[tokio::test]
async fn a_pod_that_can_never_bind_gives_its_room_to_another() {
    let s = Scenario::start("never").await;
    s.refuse_bindings("request.name == 'refused'").await;
    s.apply((s.node("a"), s.pod("refused").gpus(8)));
    s.until_unscheduled("refused", "not this pod").await;

    s.apply(s.pod("next").gpus(8));
    s.until_bound(&["next"]).await;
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

    s.until_unscheduled("job", "not this pod").await;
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

#[tokio::test]
async fn watches_whose_connections_break_are_resumed_without_a_list() {
    let s = Scenario::alone("resumed").await;
    let (relay, monitor) = (s.plane.relay("agent", "relayed").await, format!("127.0.0.1:{}", free_port()));
    let _agent = s.spawn_agent("relayed", &["--monitor-listen", &monitor]);
    s.apply((s.node("a"), s.pod("first").gpus(8)));
    s.until_in_berth("first", Some(PodState::Bound)).await;
    let lists = async || {
        let metrics = Get::new(&monitor, None, "/metrics").await.body;
        metrics.lines().find(|line| line.starts_with("berth_agent_lists_total")).unwrap().to_owned()
    };
    let before = lists().await;

    relay.notify_waiters();
    eventually("a watch has broken", async || s.agent_log().contains("cannot watch; resuming")).await;
    s.remove_pods("first");
    s.apply(s.pod("second").gpus(8));

    s.until_bound(&["second"]).await;
    assert_eq!(lists().await, before);
}
