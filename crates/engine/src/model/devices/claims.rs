//! Which claims have devices, and which pods keep them.
//!
//! A claim has the allocation in its status, or the one that Berth gave the pods that are on nodes. One that has no name
//! yet is its pod's alone, and needs no entry here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::Inventory;
use super::inventory::Scope;
use crate::model::{Model, NodeId, PodId, PodSlot, Signature};
use crate::*;

#[derive(Default)]
pub(crate) struct Claims(HashMap<Key, Claim>);

#[derive(Default)]
struct Claim {
    /// The pods that name it and have no placement, and those that have one.
    unplaced: BTreeSet<PodId>,
    placed: BTreeMap<Name, PodId>,
    /// How many of them are on a node, in the trial as it stands.
    users: usize,
    /// What Berth gave those, with how many have each.
    given: Vec<(Given, usize)>,
    /// What the inventory counts for it.
    counted: Vec<Arc<DeviceAllocation>>,
}

#[derive(PartialEq)]
struct Given {
    allocation: Arc<DeviceAllocation>,
    /// It is a nominee's, so its devices may still be a victim's.
    is_ahead: bool,
}

impl Claims {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Lists a pod under the claims that it names, or takes it out when `sign` is -1. Returns those claims.
    pub(in crate::model) fn list(&mut self, id: PodId, PodSlot { record, .. }: &PodSlot, sign: i32) -> Vec<Key> {
        let keys = if record.state == PodState::Finished { Vec::new() } else { named_claims(&record.pod) };
        for key in &keys {
            let (claim, name) = (self.0.entry(key.clone()).or_default(), &record.pod.key.name);
            match (record.state.placement().is_some(), sign > 0) {
                (true, true) => drop(claim.placed.insert(name.clone(), id)),
                (true, false) => drop(claim.placed.remove(name)),
                (false, true) => drop(claim.unplaced.insert(id)),
                (false, false) => drop(claim.unplaced.remove(&id)),
            }
        }
        keys
    }

    /// In no particular order.
    pub(crate) fn unplaced(&self, claim: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        self.0.get(claim).into_iter().flat_map(|claim| &claim.unplaced).copied()
    }

    /// By name.
    pub(crate) fn placed(&self, claim: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        self.0.get(claim).into_iter().flat_map(|claim| claim.placed.values()).copied()
    }

    pub(crate) fn is_shared(&self, claim: &Key) -> bool {
        self.0.get(claim).is_some_and(|claim| claim.unplaced.len() + claim.placed.len() > 1)
    }

    pub(crate) fn users(&self, claim: &Key) -> usize {
        self.0.get(claim).map_or(0, |claim| claim.users)
    }

    /// What Berth gave the pods that have the claim already.
    pub(crate) fn given(&self, claim: &Key) -> Option<&Arc<DeviceAllocation>> {
        let given = self.0.get(claim)?.given.iter().filter(|(given, _)| !given.is_ahead);
        // There is one, unless the claim was made anew while in use.
        given.map(|(given, _)| &given.allocation).min_by_key(|allocation| Signature::of(allocation))
    }

    pub(crate) fn is_promised(&self, claim: &Key) -> bool {
        self.0.get(claim).is_some_and(|claim| claim.given.iter().any(|(given, _)| given.is_ahead))
    }

    pub(crate) fn counted(&self, claim: &Key) -> &[Arc<DeviceAllocation>] {
        self.0.get(claim).map_or(&[], |claim| &claim.counted)
    }
}

/// The name of the claim for one of the pod's entries, if it has one yet.
fn claim_name<'a>(pod: &'a Pod, entry: &str) -> Option<&'a Name> {
    match pod.spec.claims.iter().find(|claim| claim.name == entry).map(|claim| &claim.source) {
        Some(ClaimSource::Claim(name)) => Some(name),
        _ => pod.generated_claims.get(entry).filter(|name| !name.is_empty()),
    }
}

/// Each once.
pub(crate) fn named_claims(pod: &Pod) -> Vec<Key> {
    let given = pod.spec.claims.iter().filter_map(|claim| match &claim.source {
        ClaimSource::Claim(name) => Some(name),
        ClaimSource::Template(_) => None,
    });
    let generated = pod.generated_claims.iter().map(|(_, name)| name).filter(|name| !name.is_empty());
    let mut keys: Vec<Key> = given.chain(generated).map(|name| pod.key.sibling(name)).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

/// What one of a pod's entries stands for.
pub(crate) enum Source<'a> {
    Claim(&'a ResourceClaim),
    /// With the name that the claim has, if the pod's status has told it before the claim itself came.
    Template(&'a ResourceClaimTemplate, Option<&'a Name>),
    Missing(ObjectRef),
    /// The pod's status says that the entry needs no claim.
    Unneeded,
}

impl<'a> Source<'a> {
    pub(crate) fn spec(&self) -> Option<&'a ClaimSpec> {
        match self {
            Self::Claim(claim) => Some(&claim.spec),
            Self::Template(template, _) => Some(&template.spec),
            Self::Missing(_) | Self::Unneeded => None,
        }
    }
}

impl Model {
    pub(crate) fn claim_source<'a>(&'a self, pod: &'a Pod, entry: &'a PodClaim) -> Source<'a> {
        let missing = |kind, name| Source::Missing(ObjectRef { kind, key: pod.key.sibling(name) });
        let claim = |name| self.catalog.device_claim(&pod.key.sibling(name)).map(Source::Claim);
        match (&entry.source, pod.generated_claims.get(&entry.name)) {
            (ClaimSource::Claim(name), _) => claim(name).unwrap_or_else(|| missing(Kind::ResourceClaim, name)),
            (_, Some(generated)) if generated.is_empty() => Source::Unneeded,
            (ClaimSource::Template(name), generated) => {
                let template = || self.catalog.claim_template(&pod.key.sibling(name));
                let found = generated.and_then(claim).or_else(|| Some(Source::Template(template()?, generated)));
                found.unwrap_or_else(|| missing(Kind::ResourceClaimTemplate, name))
            }
        }
    }

    /// Whether the claim's status has other devices than the pod was given.
    pub(crate) fn is_overruled(&self, pod: &Pod, binding: &ClaimBinding) -> bool {
        let claim = claim_name(pod, &binding.entry).and_then(|name| self.catalog.device_claim(&pod.key.sibling(name)));
        claim.and_then(|it| it.allocation.as_ref()).is_some_and(|it| !has_same_devices(it, &binding.allocation))
    }

    /// Counts the devices of a pod that has come onto a node, or that has left it when `sign` is -1.
    pub(in crate::model) fn use_claims(&mut self, id: PodId, node: NodeId, allocations: &[Allocation], sign: i32) {
        for ClaimBinding { entry, allocation, .. } in allocations.iter().filter_map(Allocation::claim) {
            let pod = &self.pods[id].record.pod;
            let Some(name) = claim_name(pod, entry) else {
                self.count_devices(allocation, Some(node), sign);
                continue;
            };
            let given = &mut self.devices.claims.0.entry(pod.key.sibling(name)).or_default().given;
            let own = Given { allocation: allocation.clone(), is_ahead: self.pods[id].is_charged_ahead };
            match given.iter_mut().find(|(other, _)| *other == own) {
                Some((_, pods)) => *pods = pods.saturating_add_signed(sign as isize),
                None => given.push((own, 1)),
            }
            given.retain(|(_, pods)| *pods > 0);
        }
        for key in named_claims(&self.pods[id].record.pod) {
            let claim = self.devices.claims.0.entry(key.clone()).or_default();
            claim.users = claim.users.saturating_add_signed(sign as isize);
            self.recount_claim(&key, Some(node));
        }
    }

    /// Brings the inventory in line with the claim. `logged` is a node that is already on record as changed.
    pub(in crate::model) fn recount_claim(&mut self, key: &Key, logged: Option<NodeId>) {
        let mut claim = self.devices.claims.0.remove(key).unwrap_or_default();
        let object = self.catalog.device_claim(key);
        let is_left = |object: &&ResourceClaim| {
            claim.users == 0 && self.ends_with_its_pods(object, &claim, |pod| self.pods[pod].node.is_none())
        };
        let observed = object.filter(|object| !is_left(object)).and_then(|object| object.allocation.as_ref());
        let mut current: Vec<_> = observed.into_iter().cloned().collect();
        for (Given { allocation, .. }, _) in &claim.given {
            if !current.iter().any(|other| has_same_devices(other, allocation)) {
                current.push(allocation.clone());
            }
        }
        if current != claim.counted {
            claim.counted.iter().for_each(|allocation| self.count_devices(allocation, logged, -1));
            current.iter().for_each(|allocation| self.count_devices(allocation, logged, 1));
            claim.counted = current;
        }
        if claim.users + claim.unplaced.len() + claim.placed.len() + claim.counted.len() > 0 {
            self.devices.claims.0.insert(key.clone(), claim);
        }
    }

    /// Called once the claim has been written. Who could free its devices may have changed even if they have not.
    pub(super) fn reread_claim(&mut self, key: &Key) {
        let counted = self.devices.claims.0.get_mut(key).map(|claim| std::mem::take(&mut claim.counted));
        counted.iter().flatten().for_each(|allocation| self.count_devices(allocation, None, -1));
        self.recount_claim(key, None);
    }

    /// Whether the allocation in a claim's status is only for placed pods that are all `gone`. One that nobody has ever
    /// used stays.
    fn ends_with_its_pods(&self, object: &ResourceClaim, claim: &Claim, gone: impl Fn(PodId) -> bool) -> bool {
        let is_bound = |pod: &PodId| matches!(self.pods[*pod].record.state, PodState::Bound(_));
        !object.has_other_consumer
            && object.reserved_for.iter().all(|name| claim.placed.get(name).is_some_and(|pod| gone(*pod)))
            && (!object.reserved_for.is_empty() || claim.placed.values().any(is_bound))
    }

    fn count_devices(&mut self, allocation: &DeviceAllocation, mut logged: Option<NodeId>, sign: i32) {
        for device in allocation.devices.iter().filter(|device| !device.admin_access) {
            if let Scope::Node(name) = self.devices.inventory.allocate(device, sign)
                && let Some(node) = self.nodes.id(name).filter(|node| Some(*node) != logged)
            {
                self.nodes.load_log.push(node);
                logged = Some(node);
            }
        }
    }

    /// The allocations that would end if these pods left their nodes, other than those of the claims that are `kept`.
    pub(crate) fn freed_by(&self, pods: &[PodId], kept: &[Key]) -> Vec<&DeviceAllocation> {
        let (mut freed, mut leavers) = (Vec::new(), BTreeMap::<Key, usize>::new());
        for &id in pods {
            let (pod, bindings) =
                (&self.pods[id].record.pod, self.allocations.of(id).iter().filter_map(Allocation::claim));
            freed.extend(bindings.filter(|it| claim_name(pod, &it.entry).is_none()).map(|it| &*it.allocation));
            named_claims(pod).into_iter().for_each(|key| *leavers.entry(key).or_default() += 1);
        }
        for (key, leavers) in leavers.into_iter().filter(|(key, _)| !kept.contains(key)) {
            let Some(claim) = self.devices.claims.0.get(&key).filter(|claim| claim.users == leavers) else { continue };
            let gone = |pod: PodId| pods.contains(&pod) || self.pods[pod].node.is_none();
            let object = self.catalog.device_claim(&key).filter(|object| object.allocation.is_some());
            let stays = object.is_some_and(|object| !self.ends_with_its_pods(object, claim, gone));
            // The one in its status comes first.
            freed.extend(claim.counted.iter().skip(stays.into()).map(Arc::as_ref));
        }
        freed
    }

    /// Whether the inventory's running counts differ from those that are made afresh from the records.
    pub(crate) fn miscounts_devices(&self) -> bool {
        let (mut named, mut all) = (HashMap::<Key, Vec<&DeviceAllocation>>::default(), Vec::new());
        for claim in self.catalog.device_claims() {
            named.entry(claim.key.clone()).or_default().extend(claim.allocation.as_deref());
        }
        for (_, slot) in self.pods.iter() {
            let allocations = slot.record.state.assignment().into_iter().flat_map(|it| &it.allocations);
            for ClaimBinding { entry, allocation, .. } in allocations.filter_map(Allocation::claim) {
                match claim_name(&slot.record.pod, entry).map(|name| named.entry(slot.key().sibling(name)).or_default())
                {
                    Some(known) if known.iter().any(|other| has_same_devices(other, allocation)) => {}
                    Some(known) => known.push(allocation),
                    None => all.push(&**allocation),
                }
            }
        }
        let mut fresh = Inventory::default();
        let devices = all.iter().chain(named.values().flatten()).flat_map(|allocation| &allocation.devices);
        for device in devices.filter(|device| !device.admin_access) {
            fresh.allocate(device, 1);
        }
        fresh.allocated() != self.devices.inventory.allocated()
    }
}

/// The node selector that was written for an allocation may be worded otherwise than Berth's.
fn has_same_devices(a: &DeviceAllocation, b: &DeviceAllocation) -> bool {
    a.devices.len() == b.devices.len() && a.devices.iter().all(|device| b.devices.contains(device))
}
