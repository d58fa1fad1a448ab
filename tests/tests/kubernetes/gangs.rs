use berth_proto::v1::PodState;
use berth_tests::*;
use serde_json::{Value, json};

use crate::control_plane::CHART;
use crate::definitions::{VOLCANO, volcano_pod_group};
use crate::scenario::{Scenario, condition};

const COSCHEDULING: &str = "apis/scheduling.x-k8s.io/v1alpha1";

async fn until_phase(s: &Scenario, api: &str, group: &str, phase: &str) -> Value {
    eventually(&format!("{group} is {phase}"), async || {
        Some(s.get(api, &format!("podgroups/{group}")).await["status"].take()).filter(|status| status["phase"] == phase)
    })
    .await
}

#[tokio::test]
async fn an_applied_gang_is_bound_and_its_status_follows_its_pods() {
    let s = Scenario::start("whole").await;
    s.apply(([s.node("a"), s.node("b")], s.gang("train", 2)));

    let members = ["train-worker-0", "train-worker-1"];
    s.until_bound(&members).await;
    assert_ne!(s.get_pod(members[0]).await["spec"]["nodeName"], s.get_pod(members[1]).await["spec"]["nodeName"]);
    assert!(s.until_event(members[0], "Scheduled").await.contains("assigned whole/train-worker-0 to whole-"));
    s.until_in_berth(members[0], Some(PodState::Bound)).await;
    until_phase(&s, COSCHEDULING, "train", "Scheduling").await;

    members.iter().for_each(|pod| s.report_phase(pod, "Running"));
    assert_eq!(until_phase(&s, COSCHEDULING, "train", "Running").await["running"], 2);

    members.iter().for_each(|pod| s.report_phase(pod, "Succeeded"));
    assert_eq!(until_phase(&s, COSCHEDULING, "train", "Finished").await["succeeded"], 2);
    s.berth.verify().await;
}

#[tokio::test]
async fn a_gang_that_half_fits_binds_none_until_a_node_is_added() {
    let s = Scenario::start("half").await;
    s.apply((s.node("a"), s.gang("train", 2)));

    for member in ["train-worker-0", "train-worker-1"] {
        assert_eq!(s.until_unscheduled(member, "Insufficient nvidia.com/gpu").await["reason"], "Unschedulable");
        s.until_event(member, "FailedScheduling").await;
    }
    assert_eq!(s.bound().await, [""; 0]);

    s.apply(s.node("b"));
    s.until_bound(&["train-worker-0", "train-worker-1"]).await;
    assert_eq!(condition(&s.get_pod("train-worker-0").await, "PodScheduled")["status"], "True");
}

#[tokio::test]
async fn a_gang_of_higher_priority_evicts_a_lower_one() {
    let s = Scenario::start("evict").await;
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass",
        "metadata": {"name": "urgent"}, "value": 1000});
    s.apply((class, [s.node("a"), s.node("b")], s.gang("low", 2)));
    let victims = ["low-worker-0", "low-worker-1"];
    s.until_bound(&victims).await;

    s.apply(
        gang("high").namespace(s.name).members(2, s.pod("worker").gpus(8).set("/spec/priorityClassName", "urgent")),
    );

    for victim in victims {
        let terminating =
            async || Some(s.get_pod(victim).await).filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
        let pod = eventually("the victim is deleted", terminating).await;
        assert_eq!(condition(&pod, "DisruptionTarget")["reason"], "PreemptionByScheduler");
        s.until_event(victim, "Preempted").await;
    }
    s.until_unscheduled("high-worker-0", "preempted pods to leave").await;
    assert!(s.get_pod("high-worker-0").await["status"]["nominatedNodeName"].is_string());
    assert_eq!(s.bound().await, victims, "victims keep their room until they are gone");

    s.remove_pods(&victims.join(" "));
    s.until_bound(&["high-worker-0", "high-worker-1"]).await;
    s.berth.verify().await;
}

#[tokio::test]
async fn a_needed_member_that_cannot_bind_keeps_the_whole_gang_unbound() {
    let s = Scenario::start("needed").await;
    s.refuse_bindings("request.name == 'train-worker-1'").await;
    s.apply(([s.node("a"), s.node("b")], s.gang("train", 2)));

    s.until_unscheduled("train-worker-1", "not this pod").await;
    s.until_unscheduled("train-worker-0", "Member train-worker-1 of its gang cannot be bound").await;
    assert_eq!(s.bound().await, [""; 0]);

    s.allow_bindings();
    s.until_bound(&["train-worker-0", "train-worker-1"]).await;
}

#[tokio::test]
async fn a_spare_member_that_cannot_bind_does_not_stop_its_gang() {
    let s = Scenario::start("spare").await;
    s.refuse_bindings("request.name == 'train-worker-0'").await;
    s.apply(([s.node("a"), s.node("b"), s.node("c")], s.gang("train", 3).min_member(2)));

    s.until_bound(&["train-worker-1", "train-worker-2"]).await;
}

#[tokio::test]
async fn a_group_as_volcanos_controller_makes_it_is_admitted_and_its_later_pods_are_bound() {
    let (mut s, api) = (Scenario::alone("volcano").await, format!("apis/{VOLCANO}"));
    s.define(volcano_pod_group());
    s.start_agent(&[]);
    let group =
        |name, spec| json!({"apiVersion": VOLCANO, "kind": "PodGroup", "metadata": {"name": name}, "spec": spec});
    let minimum =
        json!({"minMember": 2, "minTaskMember": {"worker": 2}, "minResources": {GPU: "16", "count/pods": "2"}});
    s.apply(([s.node("a"), s.node("b")], [group("job", minimum), group("spark", json!({}))]));
    until_phase(&s, &api, "job", "Inqueue").await;
    until_phase(&s, &api, "spark", "Inqueue").await;

    let members = ["job-worker-0", "job-worker-1"];
    let member = |name| s.pod(name).gpus(8).annotation("scheduling.k8s.io/group-name", "job");
    s.apply(members.map(|name| member(name).annotation("volcano.sh/task-spec", "worker")));
    s.until_bound(&members).await;
    members.iter().for_each(|pod| s.report_phase(pod, "Running"));
    assert_eq!(until_phase(&s, &api, "job", "Running").await["running"], 2);
    s.undefine();
}

#[tokio::test]
async fn the_agent_runs_without_definitions_and_finds_those_installed_later() {
    let mut s = Scenario::alone("later").await;
    s.kubectl(&format!("delete -f {CHART}/crds"));
    s.start_agent(&[]);
    s.apply(([s.node("a"), s.node("b"), s.node("c")], s.pod("lone")));
    s.until_bound(&["lone"]).await;

    s.kubectl(&format!("apply -f {CHART}/crds"));
    s.define(volcano_pod_group());
    let volcano = json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup",
        "metadata": {"name": "lava"}, "spec": {"minMember": 1}});
    let member = s.pod("lava-0").annotation("scheduling.k8s.io/group-name", "lava");
    s.apply((volcano, member, s.gang("train", 2)));
    s.until_bound(&["lava-0", "lone", "train-worker-0", "train-worker-1"]).await;
    s.report_phase("lava-0", "Succeeded");
    until_phase(&s, "apis/scheduling.volcano.sh/v1beta1", "lava", "Completed").await;

    s.apply(quota(s.name).min_gpus(16).max_gpus(16));
    eventually("Berth has the quota", async || {
        !s.berth.client().list_quotas(Default::default()).await.unwrap().quotas.is_empty()
    })
    .await;
    s.apply(s.pod("over").gpus(8));
    s.until_unscheduled("over", "uota").await;
    eventually("the quota has its status", async || {
        s.get(COSCHEDULING, "elasticquotas/quota").await["status"]["used"][GPU] == "16"
    })
    .await;
    s.kubectl("delete elasticquota quota");
    s.undefine();
}
