//! What a pod's containers ask of a node, with the API server's defaults applied.

use berth_engine::{CPU, Container, ContainerRole, HostPort, MEMORY, Name, PodSpec, Resources, format_amount};
use foldhash::{HashMap, HashSet};

use super::claims;
use crate::common::resources;
use crate::error::{Result, quoted};
use crate::limits::MAX_RESOURCES;
use crate::names::{any_text, validate_label_key};
use crate::quantity::validate_resource_name;
use crate::syntax::Field;

#[rustfmt::skip]
const CONTAINER_FIELDS: &[&str] = &[
    "name", "image", "resources", "args", "command", "env", "envFrom", "imagePullPolicy", "lifecycle", "livenessProbe",
    "ports", "readinessProbe", "resizePolicy", "restartPolicy", "restartPolicyRules", "securityContext", "startupProbe",
    "stdin", "stdinOnce", "terminationMessagePath", "terminationMessagePolicy", "tty", "volumeDevices", "volumeMounts",
    "workingDir",
];

pub(super) fn read(spec: Field, pod: &mut PodSpec) -> Result<()> {
    let host_network = spec.get("hostNetwork").flag()?;
    for (list, role) in [("initContainers", ContainerRole::Init), ("containers", ContainerRole::Main)] {
        for field in spec.get(list).items()? {
            let container = container(field, role)?;
            claims::check_uses(field.get("resources").get("claims"), &pod.claims)?;
            if container.role != ContainerRole::Init {
                for port in field.get("ports").items()? {
                    pod.host_ports.extend(host_port(port, host_network)?);
                }
            }
            pod.containers.push(container);
        }
    }
    if pod.containers.last().is_none_or(|last| last.role != ContainerRole::Main) {
        return Err(spec.get("containers").invalid("a pod needs at least one container"));
    }
    pod.containers.shrink_to_fit();
    check_variety(spec, &pod.containers)?;
    if spec.get("resources").is_set() {
        pod.requests = pod_level_requests(spec.get("resources"), &pod.containers)?;
    }
    Ok(())
}

fn check_variety(spec: Field, containers: &[Container]) -> Result<()> {
    let names = containers.iter().flat_map(|container| container.requests.iter().map(|(name, _)| name));
    if names.clone().count() > MAX_RESOURCES && names.collect::<HashSet<_>>().len() > MAX_RESOURCES {
        return Err(spec.get("containers").past_limit(format!("name more than {MAX_RESOURCES} resources")));
    }
    Ok(())
}

pub(crate) fn container(field: Field, role: ContainerRole) -> Result<Container> {
    field.known(CONTAINER_FIELDS)?;
    let is_sidecar = role == ContainerRole::Init && always_restarts(field.get("restartPolicy"))?;
    let (mut requests, limits) = requests_and_limits(field.get("resources"))?;
    for (name, limit) in limits.iter() {
        if !requests.contains(name) {
            requests.insert(name.clone(), *limit);
        }
    }
    Ok(Container {
        role: if is_sidecar { ContainerRole::Sidecar } else { role },
        image: field.get("image").name(any_text)?,
        requests,
    })
}

fn always_restarts(policy: Field) -> Result<bool> {
    Ok(policy.choice(&[("Always", true), ("OnFailure", false), ("Never", false)])?.unwrap_or(false))
}

fn requests_and_limits(field: Field) -> Result<(Resources, Resources)> {
    field.known(&["requests", "limits", "claims"])?;
    let requests = resources(field.get("requests"), validate_resource_name)?;
    let limits = resources(field.get("limits"), validate_resource_name)?;
    if let Some((name, limit)) = limits.iter().find(|(name, limit)| requests.amount(name) > **limit) {
        let problem = format!("is more than the limit of {}", format_amount(name, *limit));
        return Err(field.get("requests").get(name).invalid(problem));
    }
    Ok((requests, limits))
}

/// Once a pod has limits of its own, a missing request is what its containers ask for, or else the limit.
fn pod_level_requests(field: Field, containers: &[Container]) -> Result<Resources> {
    let (mut requests, limits) = requests_and_limits(field)?;
    if field.get("claims").items()?.next().is_some() {
        return Err(field.get("claims").invalid("cannot be set for a whole pod"));
    }
    let needed = peak_requests(containers);
    for (part, amounts) in [("requests", &requests), ("limits", &limits)] {
        for (name, amount) in amounts.iter() {
            let field = field.get(part).get(name);
            if name != CPU && name != MEMORY && !name.starts_with("hugepages-") {
                return Err(field.invalid("only cpu, memory and huge pages can be set for a whole pod"));
            }
            if *amount < needed.amount(name) {
                let needed = format_amount(name, needed.amount(name));
                return Err(field.invalid(format!("is less than the {needed} that the containers ask for")));
            }
        }
    }
    if !limits.is_empty() {
        let of_containers = needed.iter().filter(|(name, _)| *name == CPU || *name == MEMORY);
        for (name, amount) in of_containers.chain(limits.iter()) {
            if !requests.contains(name) {
                requests.insert(name.clone(), *amount);
            }
        }
    }
    Ok(requests)
}

/// The most that the containers need at any one time.
fn peak_requests(containers: &[Container]) -> Resources {
    let (mut running, mut peak) = (Resources::default(), Resources::default());
    for container in containers {
        if container.role == ContainerRole::Init {
            let mut during = running.clone();
            during.add(&container.requests);
            peak.raise_to(&during);
        } else {
            running.add(&container.requests);
        }
    }
    peak.raise_to(&running);
    peak
}

fn host_port(field: Field, host_network: bool) -> Result<Option<HostPort>> {
    field.known(&["containerPort", "hostPort", "hostIP", "protocol", "name"])?;
    let inside = field.get("containerPort").required_integer(1..=u16::MAX)?;
    let protocol = field.get("protocol").choice(&[("TCP", "TCP"), ("UDP", "UDP"), ("SCTP", "SCTP")])?;
    let port = match field.get("hostPort").integer(0..=u16::MAX)?.unwrap_or(0) {
        0 if host_network => inside,
        0 => return Ok(None),
        port if host_network && port != inside => {
            return Err(field.get("hostPort").invalid("must equal containerPort when hostNetwork is true"));
        }
        port => port,
    };
    let ip = field.get("hostIP").optional_name(any_text)?.filter(|ip| ip != "0.0.0.0");
    if let Some(ip) = ip.as_ref().filter(|ip| ip.parse::<std::net::IpAddr>().is_err()) {
        field.get("hostIP").warn(format!("{} is not an IP address", quoted(ip)));
    }
    Ok(Some(HostPort { port, protocol: protocol.unwrap_or("TCP").into(), ip }))
}

/// While a running pod is resized, it takes the largest of its desired, allocated and actual requests. A resize that
/// the node has found infeasible does not count.
pub(super) fn count_resize(pod: &mut PodSpec, object: Field) -> Result<()> {
    let (spec, status) = (object.get("spec"), object.get("status"));
    let mut reports = HashMap::default();
    for report in status.get("containerStatuses").items()?.chain(status.get("initContainerStatuses").items()?) {
        if report.get("resources").is_set() {
            reports.insert(report.get("name").text()?, report);
        }
    }
    let is_sized_whole = !pod.requests.is_empty() && status.get("resources").is_set();
    if reports.is_empty() && !is_sized_whole {
        return Ok(());
    }
    let mut infeasible = false;
    for condition in status.get("conditions").items()? {
        infeasible |=
            condition.get("type").text()? == "PodResizePending" && condition.get("reason").text()? == "Infeasible";
    }
    if is_sized_whole {
        let mut reported = resources(status.get("resources").get("requests"), validate_label_key)?;
        reported.raise_to(&resources(status.get("allocatedResources"), validate_label_key)?);
        let resized = |(name, desired): (&Name, &i64)| {
            let least = if infeasible && reported.contains(name) { 0 } else { *desired };
            (name.clone(), reported.amount(name).max(least))
        };
        pod.requests = pod.requests.iter().map(resized).collect();
    }
    let fields = spec.get("initContainers").items()?.chain(spec.get("containers").items()?);
    for (container, field) in pod.containers.iter_mut().zip(fields) {
        let Some(report) = reports.remove(field.get("name").text()?) else { continue };
        if container.role != ContainerRole::Init {
            if infeasible {
                container.requests = Resources::default();
            }
            container.requests.raise_to(&resources(report.get("resources").get("requests"), validate_label_key)?);
            container.requests.raise_to(&resources(report.get("allocatedResources"), validate_label_key)?);
        }
    }
    check_variety(spec, &pod.containers)
}
