//! How pods ask for devices.

use std::sync::Arc;

use super::{DeviceAllocation, Key, Name, Quantities, Toleration};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceClaim {
    pub key: Key,
    pub spec: Arc<ClaimSpec>,
    /// `status.allocation`.
    pub allocation: Option<Arc<DeviceAllocation>>,
    /// The pods in `status.reservedFor`, by name.
    pub reserved_for: Vec<Name>,
    /// `status.reservedFor` has something other than a pod.
    pub has_other_consumer: bool,
    /// It has a `deletionTimestamp`.
    pub terminating: bool,
}

impl ResourceClaim {
    /// Kubernetes' limits for one claim.
    pub const MOST_DEVICES: usize = 32;
    pub const MOST_CONSUMERS: usize = 256;
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceClaimTemplate {
    pub key: Key,
    pub spec: Arc<ClaimSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimSpec {
    /// Each request is its alternatives, best first: one for `exactly`, and those of `firstAvailable`.
    pub requests: Vec<Vec<DeviceRequest>>,
    pub constraints: Vec<DeviceConstraint>,
    /// Constraints that Berth cannot honour, each a whole clause. A pod that needs the claim allocated is not placed.
    pub unsupported: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceRequest {
    /// `REQUEST`, or `REQUEST/SUBREQUEST`.
    pub name: Name,
    pub class: Name,
    /// CEL expressions, all of which a device must pass.
    pub selectors: Vec<Name>,
    /// From 1 to [`ResourceClaim::MOST_DEVICES`]. `None` is `allocationMode: All`.
    pub count: Option<u32>,
    pub admin_access: bool,
    pub tolerations: Vec<Toleration>,
    pub capacity: Quantities,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceConstraint {
    /// The requests and subrequests that it is about. Empty for all.
    pub requests: Vec<Name>,
    /// By full name.
    pub attribute: Name,
    pub rule: AttributeRule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AttributeRule {
    Match,
    Distinct,
}

/// An entry of a pod's `spec.resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodClaim {
    pub name: Name,
    pub source: ClaimSource,
}

impl PodClaim {
    /// Stands for the claim that serves a pod's extended resources. No entry can have this name.
    pub const EXTENDED_RESOURCES: &str = "(extended-resources)";
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClaimSource {
    Claim(Name),
    Template(Name),
}

/// The same part of each of `count` GPUs that a node offers as an extended resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GpuFraction {
    /// A GPU resource, of which the pod's containers request none.
    pub resource: Name,
    /// In thousandths, from 1 to 1,000.
    pub share: u16,
    /// From 1 to [`ResourceClaim::MOST_DEVICES`].
    pub count: u16,
}
