//! How the reader's costs grow, with the number of objects and with the lists and maps within one.

#[path = "../../engine/benches/growth/ratio.rs"]
mod ratio;

use std::time::Duration;

use berth_manifest::{Options, Source};
use ratio::{Case, timed};

/// Stands for the index of an item.
const INDEX: &str = "%";
const POD: &str =
    r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p%"}, "spec": {"containers": [{"image": "i%"}]}}"#;

const CASES: &[Case] = &[
    ("JSON objects, one a line", 2000, |count| read(&repeated(POD, "\n", count))),
    ("JSON objects in an array", 2000, |count| read(&format!("[{}]", repeated(POD, ",", count)))),
    ("YAML documents", 2000, |count| read(&format!("---\n{}", repeated(POD, "\n---\n", count)))),
    ("YAML objects in a list", 2000, |count| read(&format!("- {}", repeated(POD, "\n- ", count)))),
    ("YAML objects on one line", 2000, |count| read(&format!("--- [{}]", repeated(POD, ",", count)))),
    ("YAML anchors", 2000, |count| read(&repeated(&format!("- &a% {POD}\n- *a%"), "\n", count))),
    ("objects that are refused", 2000, refused),
    ("labels of a pod", 1000, |count| pod_with("nodeSelector: {...}", "k%: v", count)),
    ("tolerations of a pod", 1000, |count| pod_with("tolerations: [...]", "{key: k%}", count)),
    ("gates of a pod", 1000, |count| pod_with("schedulingGates: [...]", "{name: g%}", count)),
    ("volumes of a pod", 1000, |count| pod_with("volumes: [...]", "{name: v%, ephemeral: {}}", count)),
    ("containers of a pod", 1000, |count| pod_with("initContainers: [...]", "{name: c%}", count)),
    ("host ports of a pod", 1000, ports),
    ("spread constraints of a pod", 1000, spread),
    ("replicas and their shared claims", 2000, replicas),
];

fn main() -> std::process::ExitCode {
    ratio::compare(CASES)
}

fn repeated(item: &str, separator: &str, count: usize) -> String {
    (1..=count).map(|index| item.replace(INDEX, &index.to_string())).collect::<Vec<_>>().join(separator)
}

fn read(text: &str) -> Duration {
    let options = Options { expand_workloads: true, ..Options::default() };
    timed(|| berth_manifest::read(&[Source { name: "", bytes: text.as_bytes() }], options).expect("it is valid"))
}

fn refused(count: usize) -> Duration {
    let text = repeated(&POD.replace("containers", "container"), "\n", count);
    let options = Options { skip_invalid: true, ..Options::default() };
    let read = || berth_manifest::read(&[Source { name: "", bytes: text.as_bytes() }], options);
    timed(|| assert_eq!(read().map(|read| read.refused.len()), Ok(count)))
}

fn pod_with(field: &str, item: &str, count: usize) -> Duration {
    let field = field.replace("...", &repeated(item, ", ", count));
    read(&format!("{{apiVersion: v1, kind: Pod, metadata: {{name: web}}, spec: {{containers: [{{}}], {field}}}}}"))
}

fn ports(count: usize) -> Duration {
    pod_with("initContainers: [{restartPolicy: Always, ports: [...]}]", "{containerPort: %, hostPort: %}", count)
}

fn spread(count: usize) -> Duration {
    pod_with(
        "topologySpreadConstraints: [...]",
        "{topologyKey: k%, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}",
        count,
    )
}

fn replicas(count: usize) -> Duration {
    let volumes = repeated("{name: v%, persistentVolumeClaim: {claimName: c%}}", ", ", count / 20);
    let template = format!("{{spec: {{containers: [{{}}], nodeName: a, volumes: [{volumes}]}}}}");
    let spec = format!("{{replicas: {count}, selector: {{}}, template: {template}}}");
    read(&format!("{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web}}, spec: {spec}}}"))
}
