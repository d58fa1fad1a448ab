//! The API server's defaults and checks.

use berth_engine::{Object, Resources, Volume};

use crate::{object, pod, read, refusal, spec};

fn amounts(resources: &Resources) -> Vec<(&str, i64)> {
    resources.iter().map(|(name, amount)| (name.as_str(), *amount)).collect()
}

#[test]
fn limits_become_requests_but_an_explicit_zero_stays() {
    let spec = spec("containers: [{resources: {requests: {cpu: 0}, limits: {cpu: 2, memory: 1Ki}}}]");
    assert_eq!(amounts(&spec.containers[0].requests), [("cpu", 0), ("memory", 1024)]);
}

#[test]
fn a_pod_that_the_api_server_has_defaulted_reads_as_it_was_written() {
    let written = spec(
        "hostNetwork: yes, containers: [{ports: [{containerPort: 80}], resources: {limits: {cpu: 1}}}],
         topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule,
           matchLabelKeys: [rev, absent], labelSelector: {matchLabels: {app: web}}}]",
    );
    let dumped = spec(
        "hostNetwork: true, schedulerName: default-scheduler, dnsPolicy: ClusterFirst, affinity: {},
         containers: [{ports: [{containerPort: 80, hostPort: 80, protocol: TCP}],
           resources: {limits: {cpu: '1'}, requests: {cpu: '1'}}}],
         topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule,
           matchLabelKeys: [rev, absent],
           labelSelector: {matchLabels: {app: web}, matchExpressions: [{key: rev, operator: In, values: [a]}]}}]",
    );
    assert_eq!(written, dumped);
    assert_eq!(written.host_ports[0].port, 80);
    assert_eq!(written.spread[0].selector.as_ref().unwrap().0.len(), 2);
}

#[test]
fn a_misspelt_constraint_gets_a_warning_with_the_nearest_name() {
    for (fields, path, nearest) in [
        ("nodeselector: {a: b}", "spec.nodeselector", "nodeSelector"),
        ("affinity: {podAntiAfinity: {}}", "spec.affinity.podAntiAfinity", "podAntiAffinity"),
        ("tolerations: [{key: a, efect: NoSchedule}]", "spec.tolerations[0].efect", "effect"),
        ("initContainers: [{resources: {request: {cpu: 1}}}]", "spec.initContainers[0].resources.request", "requests"),
    ] {
        let warning = format!("in.yaml: Pod default/web: {path}: unknown field; the nearest valid name is {nearest:?}");
        assert_eq!(read(&pod(&format!("containers: [{{}}], {fields}"))).warnings, [warning]);
    }
}

#[test]
fn a_missing_field_points_at_its_misspelling() {
    let fields =
        "containers: [{}], topologySpreadConstraints: [{maxskew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule}]";
    assert_eq!(refusal(&pod(fields)).problem, "is required (is spec.topologySpreadConstraints[0].maxskew misspelt?)");
}

#[test]
fn what_the_api_server_refuses_is_refused() {
    let required =
        |term| format!("affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {term}}}}}");
    let expression = |it| required(format!("{{nodeSelectorTerms: [{{matchExpressions: [{it}]}}]}}"));
    for (fields, path_end) in [
        ("nodeSelector: {version: 1}".into(), "nodeSelector.version"),
        ("nodeSelector: [a]".into(), "nodeSelector"),
        ("affinity: none".into(), "affinity"),
        ("priority: 2147483648".into(), "priority"),
        ("nodeName: \"a\\0\"".into(), "nodeName"),
        ("tolerations: [{value: a}]".into(), "operator"),
        ("tolerations: [{key: a, operator: Exists, value: b}]".into(), "value"),
        ("tolerations: [{key: a, effect: noschedule}]".into(), "effect"),
        ("initContainers: [{resources: {requests: {gpu: 1}}}]".into(), "gpu"),
        ("initContainers: [{resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]".into(), "requests.cpu"),
        ("resources: {limits: {nvidia.com/gpu: 1}}".into(), "gpu\"]"),
        ("volumes: [{name: a, persistentVolumeClaim: {}}]".into(), "claimName"),
        (required("{nodeSelectorTerms: []}".into()), "nodeSelectorTerms"),
        (expression("{key: a, operator: In}"), "values"),
        (expression("{key: a, operator: Exists, values: [b]}"), "values"),
        (expression("{key: a, operator: Equals, values: [b]}"), "operator"),
    ] {
        let error = refusal(&pod(&format!("containers: [{{}}], {fields}")));
        assert!(error.field.ends_with(path_end) && !error.past_limit, "{fields}: {error}");
    }
    assert_eq!(refusal(&pod("initContainers: [{}]")).field, "spec.containers");
}

#[test]
fn an_in_tree_disk_is_the_same_csi_volume_inline_and_as_a_persistent_volume() {
    let inline = spec(
        "containers: [{}], volumes: [{name: a, awsElasticBlockStore: {volumeID: vol-1}}, {name: b, emptyDir: {}}]",
    );
    let stored = object(
        "{kind: PersistentVolume, metadata: {name: a}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce],
          awsElasticBlockStore: {volumeID: 'aws://eu-west-1a/vol-1'}}}",
    );
    let (Object::PersistentVolume(stored), [Volume::Disk { csi, .. }]) = (stored, &*inline.volumes) else { panic!() };
    assert_eq!(stored.csi, *csi);
    assert_eq!(stored.csi.unwrap().driver, "ebs.csi.aws.com");
}

#[test]
fn a_node_without_room_for_pods_gets_a_warning() {
    let read = read("{kind: Node, metadata: {name: a}, status: {capacity: {cpu: 4}}}");
    assert_eq!(read.warnings, [r#"in.yaml: Node a: status.capacity: has no "pods", so the node takes no pods"#]);
}

#[test]
fn a_template_may_be_a_pod_a_template_or_a_bare_spec() {
    let template = |text: &str| berth_manifest::read_pod_template("", text.as_bytes()).map(|(spec, _)| spec);
    let bare = template("containers: [{image: app}]").unwrap();
    assert_eq!(bare.containers[0].image, "app");
    assert_eq!(template(r#"{"spec": {"containers": [{"image": "app"}]}}"#), Ok(bare.clone()));
    assert_eq!(template("{kind: Pod, metadata: {name: a}, spec: {containers: [{image: app}]}}"), Ok(bare));
    assert_eq!(template("{containers: [{}], nodeName: a}").unwrap_err().field, "nodeName");
}

#[test]
fn a_pod_that_is_resized_whole_counts_for_the_larger_of_what_it_has_and_wants() {
    let counted = |wanted: u32, has: u32, conditions: &str| {
        let spec = format!("{{nodeName: a, resources: {{requests: {{cpu: {wanted}}}}}, containers: [{{name: c}}]}}");
        let status = format!("{{resources: {{requests: {{cpu: {has}}}}}, conditions: [{conditions}]}}");
        let text = format!("{{kind: Pod, metadata: {{name: web}}, spec: {spec}, status: {status}}}");
        crate::read(&text).input.pods[0].spec.requests.amount("cpu")
    };
    let infeasible = "{type: PodResizePending, reason: Infeasible}";
    assert_eq!([counted(1, 4, ""), counted(4, 1, ""), counted(4, 1, infeasible)], [4000, 4000, 1000]);
}

#[test]
fn a_pod_needs_the_node_features_that_its_fields_call_for() {
    let restarts = crate::spec("containers: [{restartPolicyRules: [{action: RestartAllContainers}]}]");
    assert_eq!(restarts.node_features, ["RestartAllContainersOnContainerExits"]);
    assert_eq!(crate::spec("hostUsers: false, containers: [{}]").node_features, [""; 0]);
}

#[test]
fn a_running_pod_that_cannot_be_read_still_occupies_its_node() {
    let mirrored = |node: &str| {
        let text = crate::pod(&format!("{node} tolerations: 7, containers: [{{resources: {{limits: {{cpu: 3}}}}}}]"));
        let options = berth_manifest::Options { skip_invalid: true, ..Default::default() };
        berth_manifest::read(&[berth_manifest::Source { name: "", bytes: text.as_bytes() }], options).unwrap()
    };
    let running = mirrored("nodeName: a,");
    let pod = &running.input.pods[0];
    assert_eq!((pod.node.as_deref(), pod.spec.containers[0].requests.amount("cpu")), (Some("a"), 3000));
    assert_eq!((running.refused[0].error.field.as_str(), pod.spec.preemptible), ("spec.tolerations", Some(false)));
    assert_eq!(mirrored("").input.pods, []);
}
