use berth_proto::v1::{PodState, PutProfileRequest};
use berth_tests::*;
use serde_json::json;

use crate::scenario::{Scenario, condition};

#[tokio::test]
async fn other_schedulers_pods_take_room_and_are_otherwise_left_alone() {
    let s = Scenario::start("others").await;
    let foreign = |name| s.pod(name).gpus(8).set("/spec/schedulerName", "default-scheduler");
    s.apply((s.node("a"), foreign("theirs-waiting"), foreign("theirs-bound").on("others-a"), s.pod("ours").gpus(8)));

    s.until_unscheduled("ours", "Insufficient nvidia.com/gpu").await;
    assert_eq!(s.state_in_berth("theirs-waiting").await, None);

    s.remove_pods("theirs-bound");
    s.until_bound(&["ours"]).await;
}

#[tokio::test]
async fn a_gated_pod_keeps_its_reason_and_is_bound_once_the_gate_is_removed() {
    let s = Scenario::start("gated").await;
    s.apply((s.node("a"), s.pod("gated").set("/spec/schedulingGates", json!([{"name": "approval"}]))));
    s.until_in_berth("gated", Some(PodState::Queued)).await;
    s.apply(s.pod("large").gpus(9));
    s.until_unscheduled("large", "Insufficient").await;
    assert_eq!(condition(&s.get_pod("gated").await, "PodScheduled")["reason"], "SchedulingGated");

    s.kubectl(r#"patch pod gated --type=merge -p {"spec":{"schedulingGates":null}}"#);
    s.until_bound(&["gated"]).await;
}

#[tokio::test]
async fn the_agents_scheduler_name_maps_to_a_profile() {
    let mut s = Scenario::without_agent("profile").await;
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"schedulerName": "batch"}, {"schedulerName": "serving"}],
    });
    s.berth
        .client()
        .put_profile(PutProfileRequest {
            config: Some(berth_client::manifest("config", config.to_string())),
            ..Default::default()
        })
        .await
        .unwrap();
    s.apply((s.node("a"), s.pod("job")));

    s.start_agent(&[]);
    s.until_unscheduled("job", "batch").await;
    assert!(s.end_agent(Signal::SIGTERM).await.success());

    s.start_agent(&["--profile=batch"]);
    s.until_bound(&["job"]).await;
}

#[tokio::test]
async fn an_object_that_berth_cannot_read_gets_an_event_and_stops_nothing_else() {
    let mut s = Scenario::without_agent("unreadable").await;
    let unreadable = |name| s.gang(name, 0).min_member(1).annotation("berth.dev/required-topology", "not a label");
    let (early, late) = (unreadable("early"), unreadable("late"));
    s.apply((s.node("a"), early, s.pod("first")));
    s.start_agent(&[]);
    s.until_bound(&["first"]).await;
    s.apply((late, s.pod("second")));
    s.until_bound(&["first", "second"]).await;

    for group in ["early", "late"] {
        assert!(s.until_event(group, "RejectedByScheduler").await.contains("required-topology"));
    }
}

#[tokio::test]
async fn the_agents_account_can_do_no_more_than_its_work_needs() {
    let _guard = crate::scenario::share_control_plane().await;
    let plane = crate::control_plane::ControlPlane::shared().await;
    let may = |action| plane.kubectl(&format!("auth can-i {action} --as system:serviceaccount:berth:berth-agent"), "");

    assert!(may("create pods --subresource=binding").is_ok());
    for action in ["list secrets", "list configmaps", "create pods", "patch pods", "patch nodes", "delete nodes"] {
        assert!(may(action).is_err(), "{action}");
    }
}

#[tokio::test]
async fn a_second_quota_in_a_namespace_stops_nothing() {
    let mut s = Scenario::alone("quotas").await;
    s.start_agent(&[]);
    s.apply((s.node("a"), quota(s.name).min_gpus(8), s.pod("first")));
    s.until_bound(&["first"]).await;

    s.apply((quota(s.name).min_gpus(8).set("/metadata/name", "second"), s.pod("second")));

    s.until_bound(&["first", "second"]).await;
    s.kubectl("delete elasticquota --all");
}

#[tokio::test]
async fn one_agent_serves_several_names_and_repeats_a_waiting_pods_event() {
    let mut s = Scenario::without_agent("names").await;
    s.start_agent(&["--scheduler-name=names-ray,names-spark", "--event-period=1s"]);
    let of = |name: &str| s.pod(name).set("/spec/schedulerName", format!("names-{name}"));
    s.apply((s.node("a"), [of("ray"), of("spark"), of("other"), s.pod("large").gpus(9)]));

    s.until_bound(&["ray", "spark"]).await;
    eventually("the event is repeated", async || {
        let events = s.get("api/v1", "events?fieldSelector=involvedObject.name=large,reason=FailedScheduling").await;
        events["items"].as_array().unwrap().len() >= 3
    })
    .await;
}

#[tokio::test]
async fn a_running_pod_that_berth_cannot_read_keeps_its_room() {
    let s = Scenario::start("occupant").await;
    let in_two_groups =
        s.pod("odd").label("scheduling.x-k8s.io/pod-group", "a").annotation("scheduling.k8s.io/group-name", "b");
    s.apply((s.node("a"), in_two_groups.gpus(8).on("occupant-a")));
    s.until_event("odd", "RejectedByScheduler").await;

    s.apply(s.pod("next").gpus(8));
    s.until_unscheduled("next", "Insufficient nvidia.com/gpu").await;
    s.remove_pods("odd");
    s.until_bound(&["next"]).await;
}
