//! Other projects' job kinds, and those that a user describes.

use berth_engine::{CPU, MEMORY, Object, QueueRef};

use crate::{read, refusal, warned_fields};

/// `TEMPLATE` in the spec stands for a pod template.
fn job(type_: &str, spec: &str) -> String {
    let (version, kind) = type_.split_once(' ').unwrap();
    let spec = spec.replace("TEMPLATE", "template: {spec: {containers: [{}]}}");
    format!("---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: j}}, spec: {{{spec}}}}}\n")
}

/// The minimum of each gang, and then the size of each run of pods with one name.
fn shape(text: &str) -> String {
    let input = read(text).input;
    let minimum = |object: &Object| match object {
        Object::PodGroup(group) => Some(format!("{} of", group.min_member)),
        _ => None,
    };
    let stems: Vec<_> = input.pods.iter().map(|pod| pod.key.name.rsplit_once('-').unwrap().0).collect();
    let sets = stems.chunk_by(PartialEq::eq).map(|run| format!("{}:{}", run[0], run.len()));
    input.objects.iter().filter_map(minimum).chain(sets).collect::<Vec<_>>().join(" ")
}

const JOB_SET: &str = "jobset.x-k8s.io/v1alpha2 JobSet";
const VOLCANO: &str = "batch.volcano.sh/v1alpha1 Job";
const SPARK: &str = "sparkoperator.k8s.io/v1beta2 SparkApplication";

#[test]
fn each_kind_has_the_pods_and_the_minimum_of_its_own_operator() {
    let workers = "{groupName: w, replicas: 9, minReplicas: 1, maxReplicas: 3, numOfHosts: 2, TEMPLATE}";
    let ray = format!("headGroupSpec: {{TEMPLATE}}, workerGroupSpecs: [{workers}]");
    let lws = "replicas: 2, leaderWorkerTemplate: {size: 3, workerTemplate: {spec: {containers: [{}]}}}";
    let tasks = "tasks: [{name: ps, replicas: 1, TEMPLATE}, {name: w, replicas: 4, minAvailable: 2, TEMPLATE}]";
    let replicas = "{Master: {TEMPLATE}, Worker: {replicas: 3, TEMPLATE}}";
    for (type_, spec, expected) in [
        (
            JOB_SET,
            "replicatedJobs: [{name: w, replicas: 2, template: {spec: {parallelism: 4, completions: 3, TEMPLATE}}}]",
            "6 of j-w:6",
        ),
        (
            "leaderworkerset.x-k8s.io/v1 LeaderWorkerSet",
            lws,
            "3 of 3 of j-0-leader:1 j-0-worker:2 j-1-leader:1 j-1-worker:2",
        ),
        ("ray.io/v1 RayCluster", &ray, "7 of j-head:1 j-w:6"),
        ("ray.io/v1 RayCluster", &format!("enableInTreeAutoscaling: true, {ray}"), "3 of j-head:1 j-w:6"),
        ("ray.io/v1 RayJob", &format!("rayClusterSpec: {{{ray}}}"), "7 of j-head:1 j-w:6 j-submitter:1"),
        ("ray.io/v1 RayService", &format!("rayClusterConfig: {{{ray}}}"), "7 of j-head:1 j-w:6"),
        ("kubeflow.org/v1 PyTorchJob", &format!("pytorchReplicaSpecs: {replicas}"), "4 of j-master:1 j-worker:3"),
        (
            "kubeflow.org/v1 TFJob",
            &format!("tfReplicaSpecs: {replicas}, runPolicy: {{schedulingPolicy: {{minAvailable: 2}}}}"),
            "2 of j-master:1 j-worker:3",
        ),
        (
            "kubeflow.org/v2beta1 MPIJob",
            &format!("mpiReplicaSpecs: {}", replicas.replace("Master", "Launcher")),
            "4 of j-launcher:1 j-worker:3",
        ),
        (VOLCANO, tasks, "3 of j-ps:1 j-w:4"),
        (VOLCANO, &format!("minAvailable: 5, {tasks}"), "5 of j-ps:1 j-w:4"),
        (
            "kueue.x-k8s.io/v1beta2 Workload",
            "podSets: [{name: main, count: 4, minCount: 2, TEMPLATE}]",
            "2 of j-main:4",
        ),
        (SPARK, "image: spark, driver: {}, executor: {instances: 2}", "3 of j-driver:1 j-executor:2"),
    ] {
        assert_eq!(shape(&job(type_, spec)), expected, "{type_}");
    }
}

#[test]
fn a_jobs_queue_and_priority_class_go_to_its_pods() {
    let input = read(&job(VOLCANO, "queue: ml, priorityClassName: high, tasks: [{replicas: 1, TEMPLATE}]")).input;
    let pod = &input.pods[0].spec;
    assert_eq!((&pod.queue, pod.priority_class.as_deref()), (&Some(QueueRef::Volcano("ml".into())), Some("high")));
}

#[test]
fn sparks_pods_ask_for_the_heap_and_its_overhead() {
    let spec = "type: Python, image: spark, driver: {memory: 512m}, executor: {cores: 2, memory: 10g}";
    let pods = read(&job(SPARK, spec)).input.pods;
    let requests = pods.iter().map(|pod| &pod.spec.containers[0].requests);
    let sizes: Vec<_> = requests.map(|it| (it.amount(CPU), it.amount(MEMORY) >> 20)).collect();
    assert_eq!(sizes, [(1000, 512 + 384), (2000, 14 * 1024)]);
    assert_eq!(refusal(&job(SPARK, &spec.replace("10g", "10Gi"))).field, "spec.executor.memory");
}

#[test]
fn an_exclusive_topology_gives_each_job_of_a_set_a_domain_of_its_own() {
    let set = job(JOB_SET, "replicatedJobs: [{name: w, replicas: 2, template: {spec: {parallelism: 2, TEMPLATE}}}]");
    let exclusive = "{name: j, annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack}}";
    let pods = read(&set.replace("{name: j}", exclusive)).input.pods;
    let names: Vec<_> = pods.iter().map(|pod| pod.spec.sub_groups[0].name.as_str()).collect();
    assert_eq!(names, ["j-w[0..2]", "j-w[0..2]", "j-w[2..4]", "j-w[2..4]"]);
    let tenant = |index: usize| pods[index].spec.labels.get("jobset.sigs.k8s.io/job-key").unwrap();
    assert!(tenant(0) == tenant(1) && tenant(1) != tenant(2));
    assert_eq!(pods[0].spec.anti_affinity.required[0].topology_key, "rack");
}

#[test]
fn a_job_that_has_ended_or_has_its_pods_in_the_input_adds_none() {
    let job = job(VOLCANO, "tasks: [{name: w, replicas: 2, TEMPLATE}]");
    assert_eq!(shape(&job.replace(", spec: {tasks", ", status: {state: {phase: Completed}}, spec: {tasks")), "");
    let pod = "---\n{kind: Pod, metadata: {name: own-0, labels: {volcano.sh/job-name: j}}, spec: {containers: [{}]}}";
    assert_eq!(shape(&(job + pod)), "own:1");
}

#[test]
fn a_fault_or_an_ignored_field_is_named_where_it_stands() {
    assert_eq!(refusal(&job(VOLCANO, "tasks: [{replicas: -1, TEMPLATE}]")).field, "spec.tasks[0].replicas");
    assert_eq!(refusal(&job(VOLCANO, "tasks: [{replicas: 1}]")).field, "spec.tasks[0].template");
    assert_eq!(refusal(&job(VOLCANO, "")).field, "spec.tasks");
    assert!(refusal(&job(VOLCANO, "tasks: [{replicas: 2000000000, TEMPLATE}]")).problem.contains("200000"));
    let ordered = job(VOLCANO, "tasks: [{replicas: 1, dependsOn: {name: [a]}, TEMPLATE}]");
    assert_eq!(warned_fields(&ordered), ["spec.tasks[0].dependsOn"]);
}

fn description(pod_sets: &str) -> String {
    job("berth.dev/v1 WorkloadKind", &format!("group: example.com, kind: Sweep, podSets: [{pod_sets}]"))
}

#[test]
fn an_unknown_kind_with_a_template_is_undecided_until_it_is_described() {
    let sweep = job("example.com/v1 Sweep", "trials: 3, seeds: 2, trial: {TEMPLATE}");
    assert_eq!(read(&sweep).undecided, ["Sweep default/j"]);
    assert!(read(&sweep).warnings[0].contains("WorkloadKind"));

    let kind = description("{name: trial, template: spec.trial.template, count: {product: [spec.trials, spec.seeds]}}");
    for text in [kind.clone() + &sweep, sweep + &kind] {
        assert_eq!(shape(&text), "6 of j-trial:6");
        assert_eq!((read(&text).undecided, read(&text).warnings), (Vec::new(), Vec::new()));
    }
}

#[test]
fn a_faulty_description_is_refused_by_field() {
    for (pod_set, field) in [
        ("{count: 1}", "spec.podSets[0].template"),
        ("{template: 'spec..a'}", "spec.podSets[0].template"),
        ("{template: a, cuont: 1}", "spec.podSets[0].cuont"),
        ("{template: a, count: {sum: [1], max: [2]}}", "spec.podSets[0].count"),
    ] {
        assert_eq!(refusal(&description(pod_set)).field, field, "{pod_set}");
    }
}

#[test]
fn a_path_of_a_users_kind_that_finds_nothing_gets_a_warning() {
    let sweep = job("example.com/v1 Sweep", "trials: 3, TEMPLATE");
    let sets = "{name: a, template: spec.template, count: {product: [spec.trails, {first: [spec.seeds, 1]}]}},
        {from: 'spec.stage[*]', template: .template}";
    assert_eq!(warned_fields(&(description(sets) + &sweep)), ["spec.trails", "spec.stage"]);
}
