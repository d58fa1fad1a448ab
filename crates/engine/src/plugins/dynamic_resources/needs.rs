//! A pod's claims, looked up: those that have their devices, and the requests of those that do not.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::model::{Model, NodeId, Request, Signature, Source};
use crate::text::list;
use crate::*;

/// Kubernetes lets only a namespace with this label ask for admin access.
const ADMIN_ACCESS_LABEL: &str = "resource.kubernetes.io/admin-access";

pub(crate) struct Needs<'a> {
    pub(super) model: &'a Model,
    pod: &'a Pod,
    pub(super) allocated: Vec<Allocated<'a>>,
    pub(super) claims: Vec<Unallocated<'a>>,
    /// Of all those claims, in order.
    pub(crate) steps: Vec<Step<'a>>,
}

pub(super) struct Allocated<'a> {
    entry: Name,
    pub(super) key: Key,
    pub(super) allocation: &'a Arc<DeviceAllocation>,
    /// The allocation is in the claim's status, as against given to another pod.
    is_observed: bool,
}

pub(super) struct Unallocated<'a> {
    entry: Name,
    name: Option<&'a Name>,
    /// The object that has its spec. `None` for extended resources.
    source: Option<(Kind, &'a Key)>,
    pub(super) constraints: &'a [DeviceConstraint],
}

/// One request.
pub(crate) struct Step<'a> {
    /// A position in [`Needs::claims`].
    pub(super) claim: usize,
    pub(crate) alternatives: Vec<Request<'a>>,
    /// The extended resource that it serves.
    resource: Option<&'a Name>,
}

impl Step<'_> {
    /// A node that offers the extended resource itself serves it without a claim.
    pub(crate) fn applies_on(&self, model: &Model, node: NodeId) -> bool {
        self.resource.is_none_or(|resource| model.nodes[node].allocatable.amount(resource) == 0)
    }
}

impl<'a> Needs<'a> {
    /// The error says why no node could do.
    pub(crate) fn of(model: &'a Model, pod: &'a Pod) -> Result<Self, String> {
        let mut needs = Self { model, pod, allocated: Vec::new(), claims: Vec::new(), steps: Vec::new() };
        for entry in &pod.spec.claims {
            let (name, source, spec) = match model.claim_source(pod, entry) {
                Source::Claim(claim) if claim.terminating => {
                    return Err(format!("resourceclaim {:?} is being deleted", claim.key.name));
                }
                Source::Claim(claim) => (Some(&claim.key.name), (Kind::ResourceClaim, &claim.key), &claim.spec),
                Source::Template(template, name) => {
                    (name, (Kind::ResourceClaimTemplate, &template.key), &template.spec)
                }
                Source::Missing(ObjectRef { kind, key }) => {
                    return Err(format!("could not find {kind} {:?}", key.to_string()));
                }
                Source::Unneeded => continue,
            };
            if needs.must_allocate(&entry.name, name)? {
                let constraints = &spec.constraints;
                needs.add_requests(
                    Unallocated { entry: entry.name.clone(), name, source: Some(source), constraints },
                    spec,
                )?;
            }
        }
        if model.devices.has_classes() {
            needs.add_extended_resources()?;
        }
        Ok(needs)
    }

    /// Whether the claim has yet to get its devices. One that has them is noted.
    fn must_allocate(&mut self, entry: &Name, name: Option<&Name>) -> Result<bool, String> {
        let Some(key) = name.map(|name| self.pod.key.sibling(name)) else { return Ok(true) };
        if self.allocated.iter().any(|it| it.key == key) || self.claims.iter().any(|it| it.name == name) {
            return Ok(false);
        }
        let (claims, most) = (&self.model.devices.claims, ResourceClaim::MOST_CONSUMERS);
        if claims.users(&key) >= most {
            return Err(format!("resourceclaim {:?} is in use by {most} pods, which is the limit", key.name));
        }
        let observed = self.model.catalog.device_claim(&key).and_then(|claim| claim.allocation.as_ref());
        let allocation = match observed.or_else(|| claims.given(&key)) {
            Some(allocation) => allocation,
            None if claims.is_promised(&key) => {
                return Err(format!("resourceclaim {:?} is promised devices that evicted pods still have", key.name));
            }
            None => return Ok(true),
        };
        self.allocated.push(Allocated { entry: entry.clone(), key, allocation, is_observed: observed.is_some() });
        Ok(false)
    }

    fn add_requests(&mut self, claim: Unallocated<'a>, spec: &'a ClaimSpec) -> Result<(), String> {
        if !spec.unsupported.is_empty() {
            return Err(format!("{claim}: {}", list(&spec.unsupported, "; ")));
        }
        let (model, namespace) = (self.model, &self.pod.key.namespace);
        let prepare = |spec: &'a DeviceRequest| {
            let lacks_label = |it: &Namespace| it.labels.get(ADMIN_ACCESS_LABEL).is_none_or(|value| value != "true");
            if spec.admin_access && model.catalog.namespace(namespace).is_some_and(lacks_label) {
                return Err(format!(
                    "{claim}: admin access needs the label {ADMIN_ACCESS_LABEL}: true on its namespace"
                ));
            }
            let missing = || format!("request {}: device class {} does not exist", spec.name, spec.class);
            model.devices.request(spec).ok_or_else(missing)
        };
        for alternatives in &spec.requests {
            let alternatives = alternatives.iter().map(prepare).collect::<Result<_, _>>()?;
            self.steps.push(Step { claim: self.claims.len(), alternatives, resource: None });
        }
        self.claims.push(claim);
        Ok(())
    }

    /// As in kube-scheduler, each container gets devices of its own, init containers too.
    fn add_extended_resources(&mut self) -> Result<(), String> {
        let (devices, mut steps) = (&self.model.devices, Vec::new());
        for (container, requests) in self.pod.spec.containers.iter().map(|it| &it.requests).enumerate() {
            for (index, (resource, amount)) in requests.iter().enumerate().filter(|(_, (_, amount))| **amount > 0) {
                let Some(class) = devices.class_serving(resource) else { continue };
                let mut request = devices.request_of(class, &[]);
                request.spec.to_mut().name = format!("container-{container}-request-{index}").into();
                request.spec.to_mut().count = Some((amount / unit_of(resource)).try_into().unwrap_or(u32::MAX));
                steps.push(Step { claim: self.claims.len(), alternatives: vec![request], resource: Some(resource) });
            }
        }
        let entry = Name::new_static(PodClaim::EXTENDED_RESOURCES);
        let name = self.pod.generated_claims.get(&entry).filter(|name| !name.is_empty());
        if !steps.is_empty() && self.must_allocate(&entry, name)? {
            self.steps.append(&mut steps);
            self.claims.push(Unallocated { entry, name, source: None, constraints: &[] });
        }
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.allocated.is_empty() && self.claims.is_empty()
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = (&Step<'a>, &Request<'a>)> {
        self.steps.iter().flat_map(|step| step.alternatives.iter().map(move |request| (step, request)))
    }

    /// Whether it could be given a device that other nodes reach too.
    pub(crate) fn is_networked(&self) -> bool {
        self.requests().any(|(_, request)| request.class.is_networked)
    }

    /// The claims that it would allocate for other pods too.
    fn shared(&self) -> impl Iterator<Item = &Name> {
        let names = self.claims.iter().filter_map(|claim| claim.name);
        names.filter(|name| self.model.devices.claims.is_shared(&self.pod.key.sibling(name)))
    }

    /// Whether placing the pod bears on other nodes than its own.
    pub(crate) fn binds_others(&self) -> bool {
        self.is_networked() || self.shared().next().is_some()
    }

    /// Whether a copy of the pod would use the same claim, and not one like it.
    pub(super) fn names_a_claim(&self) -> bool {
        self.pod.spec.claims.iter().any(|claim| matches!(claim.source, ClaimSource::Claim(_)))
    }

    /// Equal for pods that can stand in for each other as far as devices go.
    pub(crate) fn likeness(&self) -> Signature {
        Signature::of((self, self.shared().collect::<Vec<_>>()))
    }

    /// What the pod is to be given, if these are the devices for its unallocated claims.
    pub(super) fn bindings(&self, allocations: Vec<DeviceAllocation>) -> Vec<Allocation> {
        let given = self.allocated.iter().filter(|it| !it.is_observed).map(|it| ClaimBinding {
            entry: it.entry.clone(),
            claim: it.key.name.clone(),
            allocation: it.allocation.clone(),
        });
        let new =
            self.claims.iter().zip(allocations).filter(|(claim, it)| claim.source.is_some() || !it.devices.is_empty());
        let new = new.map(|(Unallocated { entry, name, .. }, allocation)| {
            let made_up = || format!("{}-{}", self.pod.key.name, entry.trim_matches(['(', ')'])).into();
            ClaimBinding {
                entry: entry.clone(),
                claim: name.cloned().unwrap_or_else(made_up),
                allocation: allocation.into(),
            }
        });
        given.chain(new).map(Allocation::Claim).collect()
    }
}

/// Covers all that decides which nodes can serve it, but for the nodes' devices and their use.
impl Hash for Needs<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.allocated.len(), self.claims.len()).hash(state);
        self.allocated.iter().for_each(|it| (&it.key, &it.allocation.nodes).hash(state));
        self.claims.iter().for_each(|claim| claim.constraints.hash(state));
        for (step, request) in self.requests() {
            (step.claim, step.resource, step.alternatives.len(), &request.spec, &request.class.object.selectors)
                .hash(state);
        }
    }
}

impl std::fmt::Display for Unallocated<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.source {
            Some((kind, key)) => write!(f, "{kind} {key}"),
            None => f.write_str("the pod's extended resources"),
        }
    }
}
