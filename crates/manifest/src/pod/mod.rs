//! Pods and pod templates.

mod claims;
mod containers;
mod features;
mod gpus;
mod placement;
mod unreadable;
pub(crate) mod volumes;

use std::sync::Arc;

use berth_engine::{Key, Labels, Name, Owner, Pod, PodPhase, PodSpec, PreemptionPolicy};
pub(crate) use containers::container;
use foldhash::HashSet;
pub use gpus::Requests;
pub(crate) use placement::spread_constraints;
pub(crate) use unreadable::occupant;
pub(crate) use volumes::{migrated_provisioner, migrated_volume};

use crate::common::{labels, node_affinity, resources, toleration};
use crate::error::Result;
use crate::gang_markers::{self, Membership};
use crate::markers::Markers;
use crate::names::{any_text, validate_label_key, validate_name, validate_path_segment, validate_uid};
use crate::quantity::validate_resource_name;
use crate::syntax::Field;
use crate::topology_markers;

pub(crate) const PREEMPTION_POLICIES: &[(&str, PreemptionPolicy)] =
    &[("PreemptLowerPriority", PreemptionPolicy::PreemptLowerPriority), ("Never", PreemptionPolicy::Never)];

/// For how long the API server has every pod tolerate its node's loss.
const DEFAULT_TOLERATION_SECONDS: i64 = 300;

const PHASES: &[(&str, PodPhase)] = &[
    ("Pending", PodPhase::Pending),
    ("Running", PodPhase::Running),
    ("Succeeded", PodPhase::Succeeded),
    ("Failed", PodPhase::Failed),
    ("Unknown", PodPhase::Unknown),
];

const OBJECT_FIELDS: &[&str] = &["apiVersion", "kind", "metadata", "spec", "status"];

#[rustfmt::skip]
const SPEC_FIELDS: &[&str] = &[
    "containers", "activeDeadlineSeconds", "affinity", "automountServiceAccountToken", "dnsConfig", "dnsPolicy",
    "enableServiceLinks", "ephemeralContainers", "evictionResponders", "hostAliases", "hostIPC", "hostNetwork",
    "hostPID", "hostUsers", "hostname", "hostnameOverride", "imagePullSecrets", "initContainers", "nodeName",
    "nodeSelector", "os", "overhead", "preemptionPolicy", "priority", "priorityClassName", "readinessGates",
    "resourceClaims", "resources", "restartPolicy", "runtimeClassName", "schedulerName", "schedulingGates",
    "schedulingGroup", "securityContext", "serviceAccount", "serviceAccountName", "setHostnameAsFQDN",
    "shareProcessNamespace", "subdomain", "terminationGracePeriodSeconds", "tolerations", "topologySpreadConstraints",
    "volumes", "workloadRef",
];

/// Hands out one copy of each distinct spec.
#[derive(Default)]
pub(crate) struct Specs {
    all: HashSet<Arc<PodSpec>>,
    /// The spec of the last pod and the fingerprint of its source. Replicas come in runs, and need reading only once.
    last: Option<Arc<PodSpec>>,
    last_source: Vec<u8>,
    source: Vec<u8>,
}

impl Specs {
    pub(crate) fn share(&mut self, spec: PodSpec) -> Arc<PodSpec> {
        self.all.get(&spec).cloned().unwrap_or_else(|| {
            let spec = Arc::new(spec);
            self.all.insert(spec.clone());
            spec
        })
    }

    fn read(&mut self, object: Field, is_placed: bool) -> Result<Arc<PodSpec>> {
        let (metadata, spec) = (object.get("metadata"), object.get("spec").required()?);
        if is_placed {
            let mut pod = own_spec(metadata, spec)?;
            containers::count_resize(&mut pod, object)?;
            return Ok(self.share(pod));
        }
        self.source.clear();
        for part in [metadata.get("labels"), metadata.get("annotations"), metadata.get("ownerReferences"), spec] {
            part.fingerprint(&mut self.source);
        }
        if let Some(last) = self.last.as_ref().filter(|_| self.source == self.last_source) {
            return Ok(last.clone());
        }
        let shared = self.share(own_spec(metadata, spec)?);
        // Each pod gets its own warnings.
        self.last = (!object.has_warnings()).then(|| shared.clone());
        std::mem::swap(&mut self.source, &mut self.last_source);
        Ok(shared)
    }
}

pub(crate) fn read(key: Key, object: Field, specs: &mut Specs, is_report: bool) -> Result<Pod> {
    let (metadata, status) = (object.get("metadata"), object.get("status"));
    object.known(OBJECT_FIELDS)?;
    let node = object.get("spec").get("nodeName").optional_name(validate_name)?;
    let spec = match is_report && !object.get("spec").get("containers").is_set() {
        true => specs.share(identity(metadata, object.get("spec"))?),
        false => specs.read(object, node.is_some())?,
    };
    Ok(Pod {
        key,
        uid: metadata.get("uid").name(validate_uid)?,
        spec,
        node,
        phase: status.get("phase").choice(PHASES)?.unwrap_or_default(),
        terminating: metadata.get("deletionTimestamp").time()?.is_some(),
        created: metadata.get("creationTimestamp").time()?,
        started: status.get("startTime").time()?,
        generated_claims: claims::generated(status)?,
    })
}

/// `added` are the labels that a controller gives the pods, which `matchLabelKeys` may name.
pub(crate) fn template(object: Field, added: &Labels) -> Result<PodSpec> {
    object.known(OBJECT_FIELDS)?;
    spec(object.get("metadata"), object.get("spec").required()?, added)
}

/// Whatever this reads of `metadata` must be part of the fingerprint in [`Specs::read`].
fn own_spec(metadata: Field, spec: Field) -> Result<PodSpec> {
    let mut pod = self::spec(metadata, spec, &Labels::default())?;
    topology_markers::apply_to_pod(metadata, &mut pod);
    Ok(pod)
}

/// The pod's identity, without its spec.
pub(crate) fn identity(metadata: Field, spec: Field) -> Result<PodSpec> {
    let Markers { queue, preemptible, checkpoint_seconds } = Markers::read(metadata);
    let labels = labels(metadata.get("labels"))?;
    let Membership { group, task, .. } = gang_markers::read(metadata, spec)?;
    Ok(PodSpec {
        queue,
        preemptible,
        checkpoint_seconds,
        labels,
        group,
        task,
        owners: metadata.get("ownerReferences").list(owner)?,
        ..PodSpec::default()
    })
}

pub(crate) fn spec(metadata: Field, spec: Field, added: &Labels) -> Result<PodSpec> {
    spec.known(SPEC_FIELDS)?;
    let name = |key| spec.get(key).optional_name(validate_name);
    let gate = |gate: Field| gate.known(&["name"])?.get("name").name(validate_label_key);
    let mut pod = PodSpec {
        scheduler_name: spec.get("schedulerName").optional_name(validate_path_segment)?.unwrap_or_default(),
        priority: spec.get("priority").integer(i32::MIN..=i32::MAX)?,
        preemption_policy: spec.get("preemptionPolicy").choice(PREEMPTION_POLICIES)?,
        priority_class: name("priorityClassName")?,
        runtime_class: name("runtimeClassName")?,
        overhead: resources(spec.get("overhead"), validate_resource_name)?,
        volumes: volumes::read(spec.get("volumes"))?,
        claims: claims::read(spec.get("resourceClaims"))?,
        gates: spec.get("schedulingGates").list(gate)?,
        run_seconds: spec.get("activeDeadlineSeconds").integer(1..=i32::MAX as u64)?,
        ..identity(metadata, spec)?
    };
    added.iter().for_each(|(key, value)| pod.labels.insert(key.clone(), value.clone()));
    if pod.scheduler_name == berth_engine::DEFAULT_SCHEDULER_NAME {
        pod.scheduler_name = Name::default();
    }
    containers::read(spec, &mut pod)?;
    let is_placed = spec.get("nodeName").text().is_ok_and(|node| !node.is_empty());
    gpus::read(metadata.get("annotations"), is_placed, &mut pod)?;
    pod.node_features = features::needed(spec);
    constraints(spec, &mut pod)?;
    pod.spread = spread_constraints(spec.get("topologySpreadConstraints"), &pod.labels)?;

    if spec.get("workloadRef").is_set() {
        pod.unsupported.push("spec.workloadRef is unsupported; name a PodGroup in spec.schedulingGroup".into());
    }
    Ok(pod)
}

/// Adds the `nodeSelector`, `tolerations` and `affinity` that `spec` has.
pub(crate) fn constraints(spec: Field, pod: &mut PodSpec) -> Result<()> {
    labels(spec.get("nodeSelector"))?
        .iter()
        .for_each(|(key, value)| pod.node_selector.insert(key.clone(), value.clone()));
    tolerations(spec.get("tolerations"), pod)?;
    let affinity = spec.get("affinity");
    if affinity.is_set() {
        affinity.known(&["nodeAffinity", "podAffinity", "podAntiAffinity"])?;
        pod.node_affinity = node_affinity(affinity.get("nodeAffinity"))?;
        pod.affinity = placement::pod_affinity(affinity.get("podAffinity"), &pod.labels)?;
        pod.anti_affinity = placement::pod_affinity(affinity.get("podAntiAffinity"), &pod.labels)?;
    }
    Ok(())
}

fn tolerations(list: Field, pod: &mut PodSpec) -> Result<()> {
    let mut compares = false;
    for field in list.items()? {
        // Later releases of Kubernetes have these, and a pod that they placed must still count.
        match field.get("operator").text()? {
            "Gt" | "Lt" => compares = true,
            _ => {
                let toleration = toleration(field)?;
                let seconds = field.get("tolerationSeconds").integer(i64::MIN..=i64::MAX)?;
                pod.stays_on_lost_node |=
                    toleration.tolerates_node_loss() && seconds.is_none_or(|it| it > DEFAULT_TOLERATION_SECONDS);
                pod.tolerations.push(toleration);
            }
        }
    }
    pod.unsupported.extend(compares.then(|| "the toleration operators Gt and Lt are unsupported".into()));
    Ok(())
}

pub(crate) fn owner(field: Field) -> Result<Owner> {
    Ok(Owner {
        api_version: field.get("apiVersion").name(any_text)?,
        kind: field.get("kind").name(validate_path_segment)?,
        name: field.get("name").name(validate_path_segment)?,
        controller: field.get("controller").flag()?,
    })
}
