//! Where Berth means to differ from kube-scheduler, or does what kube-scheduler cannot be asked about.

use berth_engine::{Config, Decision};

use crate::{input, judge_each};

fn node(name: &str, room: &str) -> String {
    format!("- {{kind: Node, metadata: {{name: {name}}}, status: {{capacity: {{pods: 110, {room}}}}}}}\n")
}

fn pod(name: &str, requests: &str, spec: &str) -> String {
    let container = format!("{{resources: {{requests: {{{requests}}}}}}}");
    format!("- {{kind: Pod, metadata: {{name: {name}}}, spec: {{containers: [{container}], {spec}}}}}\n")
}

fn judge(config: &Config, cluster: &str, pod: &str) -> Decision {
    judge_each(config, input(cluster.as_bytes()), input(pod.as_bytes())).remove(0)
}

#[test]
fn a_request_of_50e_never_fits_a_small_node() {
    let cluster = node("small", "cpu: 4, memory: 8Gi");
    for resource in ["cpu", "memory"] {
        let decision = judge(&Config::default(), &cluster, &pod("huge", &format!("{resource}: 50E"), ""));
        assert!(decision.message.starts_with(&format!("0/1 nodes are available: 1 Insufficient {resource}")));
    }
}

#[test]
fn huge_placed_pods_never_wrap_a_nodes_total() {
    let mut cluster = node("small", "memory: 8Gi");
    for index in 0..5 {
        cluster += &pod(&format!("huge-{index}"), "memory: 4Ei", "nodeName: small");
        assert_eq!(judge(&Config::default(), &cluster, &pod("tiny", "memory: 1Mi", "")).node, None);
    }
}

#[test]
fn node_resources_allocatable_scores_from_the_smallest_node_to_the_largest() {
    let cluster = node("a", "cpu: 2") + &node("b", "cpu: 4") + &node("c", "cpu: 10");
    let scores = |mode| {
        let text = format!(
            "{{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{{
               plugins: {{score: {{disabled: [{{name: '*'}}], enabled: [{{name: NodeResourcesAllocatable}}]}}}},
               pluginConfig: [{{name: NodeResourcesAllocatable, args: {{mode: {mode}, resources: [{{name: cpu}}]}}}}]}}]}}"
        );
        let (config, _) = berth_manifest::read_config("", text.as_bytes()).unwrap();
        let candidates = judge(&config, &cluster, &pod("any", "", "")).candidates;
        candidates.iter().map(|it| format!("{} {}", it.node, it.total)).collect::<Vec<_>>()
    };
    assert_eq!(scores("Least"), ["a 100", "b 75", "c 0"]);
    assert_eq!(scores("Most"), ["c 100", "b 25", "a 0"]);
}
