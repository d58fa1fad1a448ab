//! Pod specs, and the selectors and taints that other objects share with them.

use berth_engine::{self as engine, Name};
use serde::Serializer;

use super::amounts::Resources;
use super::form::{Form, Labels};
use super::macros::{enums, structs};

enums! {
    enum PreemptionPolicy { PreemptLowerPriority, Never, }

    enum ContainerRole = Main { Main, Init, Sidecar, }

    enum TaintEffect { NoSchedule, PreferNoSchedule, NoExecute, }

    enum WhenUnsatisfiable { DoNotSchedule, ScheduleAnyway, }

    enum QueueRef { Berth(name: Name), Local(name: Name), Volcano(name: Name), Kai(name: Name), }

    enum Inclusion { Honor, Ignore, }

    enum Operator { In(values: Vec<Name>), NotIn(values: Vec<Name>), Exists, DoesNotExist, Gt(bound: i64), Lt(bound: i64), }

    enum ClaimSource { Claim(name: Name), Template(name: Name), }

    enum Volume {
        Claim(name: Name),
        Ephemeral(name: Name),
        Disk { id: Name, shareable: bool, csi: Option<CsiVolume> },
    }
}

structs! {
    struct PodSpec {
        labels: Labels = optional,
        group: Option<Name> = optional,
        task: Option<Name> = optional,
        sub_groups: Vec<SubGroup> = optional,
        array: Option<JobArray> = optional,
        owners: Vec<Owner> = optional,
        scheduler_name: Name = optional,
        priority: Option<i32> = optional,
        preemption_policy: Option<PreemptionPolicy> = optional,
        priority_class: Option<Name> = optional,
        runtime_class: Option<Name> = optional,
        containers: Vec<Container> = optional,
        requests: Resources = optional,
        overhead: Resources = optional,
        host_ports: Vec<HostPort> = optional,
        tolerations: Vec<Toleration> = optional,
        stays_on_lost_node: bool = optional,
        node_features: Vec<Name> = optional,
        node_selector: Labels = optional,
        node_affinity: NodeAffinity = optional,
        affinity: PodAffinity = optional,
        anti_affinity: PodAffinity = optional,
        spread: Vec<SpreadConstraint> = optional,
        volumes: Vec<Volume> = optional,
        claims: Vec<PodClaim> = optional,
        gpu_fraction: Option<GpuFraction> = optional,
        gates: Vec<Name> = optional,
        run_seconds: Option<u64> = optional,
        queue: Option<QueueRef> = optional,
        preemptible: Option<bool> = optional,
        checkpoint_seconds: Option<u32> = optional,
        unsupported: Vec<Name> = optional,
    }

    struct SubGroup {
        name: Name,
        minimum: u32 = optional,
        topology: Option<Topology> = optional,
    }

    struct Topology {
        levels: Vec<Name>,
        required: bool,
    }

    struct JobArray {
        name: Name,
        max_running: Option<u32> = optional,
    }

    struct PodClaim {
        name: Name,
        source: ClaimSource,
    }

    struct GpuFraction {
        resource: Name,
        share: u16,
        count: u16,
    }

    struct Owner {
        api_version: Name,
        kind: Name,
        name: Name,
        controller: bool,
    }

    struct Container {
        role: ContainerRole = optional,
        image: Name = optional,
        requests: Resources = optional,
    }

    struct HostPort {
        port: u16,
        protocol: Name,
        ip: Option<Name>,
    }

    struct Taint {
        key: Name,
        value: Name,
        effect: TaintEffect,
    }

    struct Toleration {
        key: Option<Name>,
        value: Option<Name>,
        effect: Option<TaintEffect>,
    }

    struct Requirement {
        key: Name,
        operator: Operator,
    }

    #[derive(Default)]
    struct NodeAffinity {
        required: Option<Vec<NodeTerm>> = optional,
        preferred: Vec<WeightedNodeTerm> = optional,
    }

    struct NodeTerm {
        labels: Selector = optional,
        name: Vec<Operator> = optional,
    }

    struct WeightedNodeTerm for engine::Weighted<engine::NodeTerm> {
        weight: i32,
        term: NodeTerm,
    }

    #[derive(Default)]
    struct PodAffinity {
        required: Vec<PodTerm> = optional,
        preferred: Vec<WeightedPodTerm> = optional,
    }

    struct PodTerm {
        topology_key: Name,
        selector: Option<Selector>,
        namespaces: Vec<Name> = optional,
        namespace_selector: Option<Selector> = optional,
    }

    struct WeightedPodTerm for engine::Weighted<engine::PodTerm> {
        weight: i32,
        term: PodTerm,
    }

    struct SpreadConstraint {
        topology_key: Name,
        selector: Option<Selector>,
        max_skew: i32,
        min_domains: i32,
        when_unsatisfiable: WhenUnsatisfiable,
        node_affinity: Inclusion,
        node_taints: Inclusion,
    }

    struct CsiVolume {
        driver: Name,
        handle: Name,
    }
}

pub(super) type Selector = Vec<Requirement>;

impl Form<engine::Selector> for Selector {
    fn write<S: Serializer>(selector: &engine::Selector, serializer: S) -> Result<S::Ok, S::Error> {
        Self::write(&selector.0, serializer)
    }

    fn into_engine(self) -> engine::Selector {
        engine::Selector(self.into_engine())
    }

    fn is_default(selector: &engine::Selector) -> bool {
        selector.0.is_empty()
    }
}
