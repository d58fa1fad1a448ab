//! ResourceClaims and their templates.

use std::sync::Arc;

use berth_engine::{
    AllocatedDevice, AttributeRule, ClaimSpec, DeviceAllocation, DeviceConstraint, DeviceRequest, Key, Name,
    ResourceClaim, ResourceClaimTemplate, Toleration,
};

use super::slice::EFFECTS;
use super::values::{
    Unsupported, opaque_configs, quantities, quantity, validate_driver, validate_pool, validate_qualified_name,
};
use super::{DeviceReader, OBJECT_FIELDS};
use crate::common::{METADATA_FIELDS, named_list, node_selector};
use crate::error::{Result, quoted};
use crate::names::{
    any_text, validate_label_key, validate_label_value, validate_name, validate_namespace, validate_path_segment,
};
use crate::syntax::Field;

const MOST_REQUESTS: usize = 32;
const MOST_ALTERNATIVES: usize = 8;
const MOST_CONSTRAINTS: usize = 32;
const MOST_TOLERATIONS: usize = 16;

const EXACTLY_FIELDS: &[&str] =
    &["deviceClassName", "selectors", "allocationMode", "count", "tolerations", "capacity", "adminAccess"];
const ALTERNATIVE_FIELDS: &[&str] =
    &["name", "deviceClassName", "selectors", "allocationMode", "count", "tolerations", "capacity"];

impl DeviceReader {
    pub(in crate::kinds) fn claim(&mut self, key: Key, object: Field) -> Result<ResourceClaim> {
        let (spec, requests) = self.spec(object.known(OBJECT_FIELDS)?.get("spec"))?;
        let status = object.get("status").known(&["allocation", "reservedFor", "devices"])?;
        let mut claim = ResourceClaim {
            key,
            spec,
            allocation: status.get("allocation").optional(|field| self.allocation(field, &requests))?.map(Arc::new),
            terminating: object.get("metadata").get("deletionTimestamp").time()?.is_some(),
            ..ResourceClaim::default()
        };
        for consumer in status.get("reservedFor").at_most(ResourceClaim::MOST_CONSUMERS)?.items()? {
            if claim.allocation.is_none() {
                return Err(status.get("reservedFor").invalid("needs status.allocation"));
            }
            consumer.known(&["apiGroup", "resource", "name", "uid"])?;
            let name = consumer.get("name").required()?.name(any_text)?;
            match (consumer.get("apiGroup").text()?, consumer.get("resource").required()?.text()?) {
                ("", "pods") => claim.reserved_for.push(name),
                _ => claim.has_other_consumer = true,
            }
        }
        Ok(claim)
    }

    pub(in crate::kinds) fn template(&mut self, key: Key, object: Field) -> Result<ResourceClaimTemplate> {
        let template = object.known(OBJECT_FIELDS)?.get("spec").known(&["metadata", "spec"])?;
        template.get("metadata").known(METADATA_FIELDS)?;
        Ok(ResourceClaimTemplate { key, spec: self.spec(template.get("spec"))?.0 })
    }

    /// Also gives the names by which its requests may be referred to.
    fn spec(&mut self, field: Field) -> Result<(Arc<ClaimSpec>, Vec<Name>)> {
        let (mut unsupported, mut names) = (Unsupported::default(), Vec::new());
        let devices = unsupported.known(field, &["devices"])?.get("devices");
        unsupported.known(devices, &["requests", "constraints", "config"])?;
        let requests = named_list(devices.get("requests").at_most(MOST_REQUESTS)?, "name", |name, request| {
            let alternatives = self.alternatives(&name, request, &mut unsupported)?;
            names.extend(alternatives.iter().map(|it| it.name.clone()).filter(|it| *it != name));
            names.push(name);
            Ok(possible(alternatives, &mut unsupported))
        })?;
        let constraints = devices.get("constraints").at_most(MOST_CONSTRAINTS)?;
        let constraints = constraints.list(|field| constraint(field, &names, &mut unsupported))?;
        opaque_configs(devices.get("config"), &["opaque", "requests"])?;
        for config in devices.get("config").items()? {
            request_names(config.get("requests"), &names)?;
        }

        let spec = ClaimSpec { requests, constraints, unsupported: unsupported.0.into_iter().collect() };
        let shared = self.claim_specs.get(&spec).cloned().unwrap_or_else(|| {
            let spec = Arc::new(spec);
            self.claim_specs.insert(spec.clone());
            spec
        });
        Ok((shared, names))
    }

    fn alternatives(&mut self, name: &Name, field: Field, unsupported: &mut Unsupported) -> Result<Vec<DeviceRequest>> {
        unsupported.known(field, &["name", "exactly", "firstAvailable"])?;
        let (exactly, list) = (field.get("exactly"), field.get("firstAvailable").at_most(MOST_ALTERNATIVES)?);
        match (exactly.is_set(), list.items()?.next()) {
            (true, None) => {
                let request = self.request(name.clone(), unsupported.known(exactly, EXACTLY_FIELDS)?, unsupported)?;
                Ok(vec![DeviceRequest { admin_access: exactly.get("adminAccess").flag()?, ..request }])
            }
            (false, Some(_)) => named_list(list, "name", |own, field| {
                self.request(format!("{name}/{own}").into(), unsupported.known(field, ALTERNATIVE_FIELDS)?, unsupported)
            }),
            _ => Err(field.invalid("needs exactly one of exactly and firstAvailable")),
        }
    }

    fn request(&mut self, name: Name, field: Field, unsupported: &mut Unsupported) -> Result<DeviceRequest> {
        let takes_all = field.get("allocationMode").choice(&[("ExactCount", false), ("All", true)])?.unwrap_or(false);
        // To the API server, zero is the same as none.
        let count = field.get("count").integer(0..=i64::MAX)?.filter(|count| *count > 0);
        if takes_all && count.is_some() {
            return Err(field.get("count").invalid("must be left out when allocationMode is All"));
        }
        let capacity = unsupported.known(field.get("capacity"), &["requests"])?.get("requests");
        let tolerations = field.get("tolerations").at_most(MOST_TOLERATIONS)?.list(toleration)?;
        Ok(DeviceRequest {
            name,
            class: field.get("deviceClassName").name(validate_name)?,
            selectors: self.selectors.read(field.get("selectors"))?,
            count: (!takes_all).then(|| count.unwrap_or(1).try_into().unwrap_or(u32::MAX)),
            admin_access: false,
            tolerations: tolerations.into_iter().flatten().collect(),
            capacity: quantities(capacity, validate_qualified_name, quantity)?,
        })
    }

    fn allocation(&mut self, field: Field, requests: &[Name]) -> Result<DeviceAllocation> {
        field.known(&["devices", "nodeSelector", "allocationTimestamp"])?;
        let results = field.get("devices").known(&["results", "config"])?.get("results");
        let devices = results.at_most(ResourceClaim::MOST_DEVICES)?.list(|result| {
            #[rustfmt::skip]
            result.known(&[
                "request", "driver", "pool", "device", "adminAccess", "shareID", "consumedCapacity", "tolerations",
                "bindingConditions", "bindingFailureConditions", "skipNodeOperations",
            ])?;
            let consumed = quantities(result.get("consumedCapacity"), validate_qualified_name, quantity)?;
            Ok(AllocatedDevice {
                request: request_name(result.get("request"), requests)?,
                driver: self.shared_name(&result.get("driver").name(validate_driver)?),
                pool: result.get("pool").name(validate_pool)?,
                device: result.get("device").name(validate_namespace)?,
                admin_access: result.get("adminAccess").flag()?,
                share: result.get("shareID").optional_name(validate_path_segment)?.map(|_| consumed),
            })
        })?;
        Ok(DeviceAllocation { devices, nodes: field.get("nodeSelector").optional(node_selector)? })
    }
}

/// The API server takes any count, but no allocation can have more devices than its limit.
fn possible(mut alternatives: Vec<DeviceRequest>, unsupported: &mut Unsupported) -> Vec<DeviceRequest> {
    const MOST: Option<u32> = Some(ResourceClaim::MOST_DEVICES as u32);
    if alternatives.iter().all(|it| it.count > MOST) {
        unsupported.note(&format!("more than {} devices in one claim are unsupported", ResourceClaim::MOST_DEVICES));
        alternatives.iter_mut().for_each(|it| it.count = MOST);
    }
    alternatives.retain(|it| it.count <= MOST);
    alternatives
}

fn constraint(field: Field, requests: &[Name], unsupported: &mut Unsupported) -> Result<DeviceConstraint> {
    unsupported.known(field, &["requests", "matchAttribute", "distinctAttribute"])?;
    let (name, rule) = match (field.get("matchAttribute"), field.get("distinctAttribute")) {
        (name, other) if name.is_set() && !other.is_set() => (name, AttributeRule::Match),
        (other, name) if name.is_set() && !other.is_set() => (name, AttributeRule::Distinct),
        _ => return Err(field.invalid("needs exactly one of matchAttribute and distinctAttribute")),
    };
    let attribute = name.name(validate_qualified_name)?;
    if !attribute.contains('/') {
        return Err(name.invalid(format!("needs its domain, as in gpu.example.com/{attribute}")));
    }
    Ok(DeviceConstraint { requests: request_names(field.get("requests"), requests)?, attribute, rule })
}

fn request_names(list: Field, requests: &[Name]) -> Result<Vec<Name>> {
    list.at_most(MOST_REQUESTS)?.list(|field| request_name(field, requests))
}

fn request_name(field: Field, requests: &[Name]) -> Result<Name> {
    let text = field.required()?.text()?;
    let known = requests.iter().find(|name| *name == text).cloned();
    known.ok_or_else(|| field.invalid(format!("{} is not a request of this claim", quoted(text))))
}

/// `None` for one that tolerates only taints that have no effect. Its rules are looser than those of a pod's.
fn toleration(field: Field) -> Result<Option<Toleration>> {
    field.known(&["key", "operator", "value", "effect", "tolerationSeconds"])?;
    let key = field.get("key").optional_name(validate_label_key)?;
    let value = field.get("value").name(validate_label_value)?;
    let any_value = field.get("operator").choice(&[("Equal", false), ("Exists", true)])?.unwrap_or(false);
    if any_value && !value.is_empty() {
        return Err(field.get("value").invalid("must be empty when the operator is Exists"));
    }
    let effect = field.get("effect").choice(EFFECTS)?;
    let toleration = Toleration { key, value: (!any_value).then_some(value), effect: effect.flatten() };
    Ok((effect != Some(None)).then_some(toleration))
}
