//! The ways in which a pod asks for a part of a GPU without a resource claim.

use berth_engine::{GpuFraction, Name, PodSpec, ResourceClaim, Resources, is_gpu, unit_of};

use crate::error::{Result, quoted};
use crate::quantity::{parse_fractional_quantity, parse_quantity};
use crate::syntax::Field;

/// The resource that KAI's annotations are about.
const GPU: &str = "nvidia.com/gpu";
const FRACTION: &str = "gpu-fraction";
const COUNT: &str = "gpu-fraction-num-devices";
const INSTEAD: &str = "use a fraction of a GPU or a ResourceClaim";

/// By their default names. Its counts of whole devices are left out where the maker's own plugin has the same name.
#[rustfmt::skip]
const HAMI: &[&str] = &[
    "nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores", "nvidia.com/priority",
    "cambricon.com/vmlu", "cambricon.com/mlu.smlu.vmemory", "cambricon.com/mlu.smlu.vcore",
    "enflame.com/drs-gcu", "enflame.com/gcu-memory", "enflame.com/gcu-core",
    "hygon.com/dcunum", "hygon.com/dcumem", "hygon.com/dcucores",
    "hygon.com/hcunum", "hygon.com/hcumem", "hygon.com/hcucores",
    "kunlunxin.com/vxpu", "kunlunxin.com/vxpu-memory",
    "metax-tech.com/sgpu", "metax-tech.com/vcore", "metax-tech.com/vmemory",
];

#[rustfmt::skip]
const VOLCANO: &[&str] = &[
    "volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/vgpu-memory-percentage", "volcano.sh/vgpu-cores",
    "volcano.sh/gpu-number", "volcano.sh/gpu-memory",
];

/// What a pod that is not given as a manifest requests. Unlike a container, it may ask for a part of one GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    pub amounts: Resources,
    pub gpu_fraction: Option<GpuFraction>,
}

impl Requests {
    pub fn add(&mut self, resource: &str, text: &str) -> Result<(), String> {
        match parse_quantity(resource, text) {
            Err(_) if is_gpu(resource) => {
                let share = share(resource, parse_fractional_quantity(resource, text)?)
                    .ok_or_else(|| format!("{} is neither a whole number nor a fraction below 1", quoted(text)))?;
                if let Some(other) = &self.gpu_fraction {
                    return Err(format!("only one resource may be a fraction, and {} is one", other.resource));
                }
                self.gpu_fraction = Some(GpuFraction { resource: resource.into(), share, count: 1 });
            }
            amount => self.amounts.insert(resource, amount?),
        }
        Ok(())
    }

    /// For [`PodSpec::unsupported`].
    pub fn unsupported(&self) -> Vec<Name> {
        unsupported_resource(&self.amounts).into_iter().collect()
    }
}

/// `None` unless the amount is above 0 and at most one GPU.
fn share(resource: &str, amount: i64) -> Option<u16> {
    (1..=unit_of(resource)).contains(&amount).then_some(amount as u16)
}

/// The pod's containers must have been read.
pub(super) fn read(annotations: Field, is_placed: bool, pod: &mut PodSpec) -> Result<()> {
    pod.unsupported.extend(pod.containers.iter().find_map(|container| unsupported_resource(&container.requests)));
    let Some(entries) = annotations.is_set().then(|| annotations.entries().ok()).flatten() else { return Ok(()) };
    let has_fraction = annotations.get(FRACTION).is_set();
    let mut keys = entries.filter(|(_, field)| field.is_set()).map(|(key, _)| key);
    // KAI adds the newer form to a pod whose fraction it has placed.
    let is_newer = |key: &str| key.starts_with("nvidia.com/container.") && key.ends_with(".gpu-memory.request");
    let by_memory = keys.any(|key| key == "gpu-memory" || (!has_fraction && is_newer(key)));
    if by_memory {
        let clause = format!("KAI's gpu-memory is unsupported, since Berth does not know a GPU's memory; {INSTEAD}");
        pod.unsupported.push(clause.into());
    }
    if has_fraction || (annotations.get(COUNT).is_set() && !by_memory) {
        match annotated_fraction(annotations, pod) {
            Ok(fraction) => pod.gpu_fraction = Some(fraction),
            // Kubernetes accepts any text in an annotation, and a pod that runs must still count.
            Err((key, problem)) if is_placed => annotations.get(key).warn(format!("is not used: {problem}")),
            Err((key, problem)) => return Err(annotations.get(key).invalid(problem)),
        }
    }
    Ok(())
}

/// Fails with the annotation at fault and its problem.
fn annotated_fraction(annotations: Field, pod: &PodSpec) -> Result<GpuFraction, (&'static str, String)> {
    let text = |key| annotations.get(key).optional(Field::numeral).map_err(|error| (key, error.problem));
    let fraction = text(FRACTION)?.ok_or_else(|| (COUNT, format!("needs the annotation {FRACTION}")))?;
    let share = parse_fractional_quantity(GPU, fraction).ok().and_then(|amount| share(GPU, amount));
    let share =
        share.ok_or_else(|| (FRACTION, format!("must be a number above 0 and at most 1, not {}", quoted(fraction))))?;

    let (given, most) = (text(COUNT)?.unwrap_or("1"), ResourceClaim::MOST_DEVICES);
    let count = given.trim().parse::<u16>().ok().filter(|count| (1..=most).contains(&usize::from(*count)));
    let count =
        count.ok_or_else(|| (COUNT, format!("must be a whole number from 1 to {most}, not {}", quoted(given))))?;

    if pod.containers.iter().any(|container| container.requests.amount(GPU) > 0) {
        return Err((FRACTION, format!("cannot be given beside a container's request for {GPU}")));
    }
    Ok(GpuFraction { resource: GPU.into(), share, count })
}

/// Their device plugins give a pod only the device that their own scheduler has written on it.
fn unsupported_resource(requests: &Resources) -> Option<Name> {
    requests.iter().filter(|(resource, amount)| **amount > 0 && resource.contains('/')).find_map(|(resource, _)| {
        let projects = [("HAMi", HAMI), ("Volcano", VOLCANO)];
        let (project, _) = projects.into_iter().find(|(_, resources)| resources.contains(&resource.as_str()))?;
        let why = format!("its device plugin needs {project}'s scheduler to choose the device");
        Some(format!("{resource} is unsupported, since {why}; {INSTEAD}").into())
    })
}
