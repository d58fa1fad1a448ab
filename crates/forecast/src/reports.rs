//! The commands by which a platform tells the engine what has become of pods.

use berth_engine::{
    ClaimSource, Cluster, Command, Input, Kind, Name, Object, ObjectRef, Pod, PodPhase, PodRecord, Removal,
    ResourceClaim,
};

/// These pods run on their nodes.
pub(crate) fn started<'a>(records: impl Iterator<Item = &'a PodRecord>) -> Option<Command> {
    let running = |record: &PodRecord| {
        let node = Some(record.state.placement()?.node.clone());
        Some(Pod { node, phase: PodPhase::Running, ..record.pod.clone() })
    };
    let observed: Vec<_> = records.filter_map(running).collect();
    (!observed.is_empty()).then_some(Command::Reconcile { group: None, observed, removed: Vec::new() })
}

/// These pods have left their nodes. A member that has done its work stays in its gang, which would otherwise miss it.
pub(crate) fn left(records: &[PodRecord]) -> Command {
    let (mut observed, mut removed) = (Vec::new(), Vec::new());
    for PodRecord { pod, evicted, .. } in records {
        if pod.spec.group.is_some() && !evicted && !pod.terminating {
            observed.push(Pod { phase: PodPhase::Succeeded, ..pod.clone() });
        } else {
            removed.push(Removal { object: ObjectRef { kind: Kind::Pod, key: pod.key.clone() }, uid: Name::default() });
        }
    }
    Command::Reconcile { group: None, observed, removed }
}

/// What follows once these pods have [`left`]: their claims give up their devices, and the victims are made again.
pub(crate) fn aftermath(cluster: &Cluster, records: &[PodRecord]) -> Option<Command> {
    let objects: Vec<_> = records.iter().flat_map(|record| unused_claims(cluster, &record.pod)).collect();
    let pods: Vec<_> = records.iter().filter(|record| comes_back(record)).map(|record| remade(&record.pod)).collect();
    (!objects.is_empty() || !pods.is_empty()).then_some(Command::Apply(Input { objects, pods }))
}

/// Kubernetes does not make a pod again that has no controller.
fn comes_back(PodRecord { pod, evicted, .. }: &PodRecord) -> bool {
    *evicted && (pod.uid.is_empty() || pod.spec.owners.iter().any(|owner| owner.controller))
}

fn remade(Pod { key, uid, spec, created, .. }: &Pod) -> Pod {
    Pod { key: key.clone(), uid: uid.clone(), spec: spec.clone(), created: *created, ..Pod::default() }
}

/// Those of the pod's claims that have devices in their status and no consumer left, without that status.
fn unused_claims<'a>(cluster: &'a Cluster, pod: &'a Pod) -> impl Iterator<Item = Object> {
    let named = pod.spec.claims.iter().filter_map(|claim| match &claim.source {
        ClaimSource::Claim(name) => Some(name),
        ClaimSource::Template(_) => None,
    });
    named.chain(pod.generated_claims.iter().map(|(_, name)| name)).filter_map(move |name| {
        let reference = ObjectRef { kind: Kind::ResourceClaim, key: pod.key.sibling(name) };
        let Object::ResourceClaim(claim) = cluster.object(&reference)? else { return None };
        let is_placed = |user| cluster.pod(&pod.key.sibling(user)).is_some_and(|it| it.state.placement().is_some());
        let is_unused =
            claim.allocation.is_some() && !claim.has_other_consumer && !claim.reserved_for.iter().any(is_placed);
        let unallocated = || ResourceClaim { allocation: None, reserved_for: Vec::new(), ..claim.clone() };
        is_unused.then(|| Object::ResourceClaim(unallocated()))
    })
}
