//! How a gang, a set of its pods, or slices of that set ask to be kept close together.

use berth_engine::{Name, PodSpec, SubGroup, Topology};

use crate::error::{Result, quoted};
use crate::gang_markers::{VOLCANO_MINIMUM, count, lenient};
use crate::markers::{PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY, TOPOLOGY_TIERS, for_each_entry};
use crate::names::{validate_label_key, validate_path_segment};
use crate::syntax::{self, Field};

const MAX_LEVELS: usize = 8;
const KUEUE: &str = "kueue.x-k8s.io/";

pub fn check_levels(levels: &[Name]) -> Result<(), String> {
    if !(1..=MAX_LEVELS).contains(&levels.len()) {
        return Err(format!("a topology has 1 to {MAX_LEVELS} levels"));
    }
    for (index, level) in levels.iter().enumerate() {
        validate_label_key(level)?;
        if levels[..index].contains(level) {
            return Err(format!("the level {} is given twice", quoted(level)));
        }
    }
    Ok(())
}

fn levels(annotation: Field) -> Result<Vec<Name>> {
    let levels: Vec<Name> = annotation.text()?.split(',').map(|level| level.trim().into()).collect();
    annotation.check(check_levels(&levels))?;
    Ok(levels)
}

/// From Berth's own annotations, on a PodGroup or a workload.
pub(crate) fn annotated(annotations: Field) -> Result<Option<Topology>> {
    let mut topology = None;
    for (key, field) in annotations.entries()?.filter(|(key, _)| [REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY].contains(key))
    {
        if topology.replace(Topology { levels: levels(field)?, required: key == REQUIRED_TOPOLOGY }).is_some() {
            return Err(field.invalid("a topology is either required or preferred"));
        }
    }
    Ok(topology)
}

/// Of one level. `None` where the field is empty.
pub(crate) fn at_level(label: Field, required: bool) -> Result<Option<Topology>> {
    Ok(label.optional_name(validate_label_key)?.map(|level| Topology { levels: vec![level], required }))
}

/// Kubernetes' own `schedulingConstraints`.
pub(crate) fn native(constraints: Field, topology: &mut Option<Topology>) -> Result<()> {
    for constraint in constraints.known(&["topology"])?.get("topology").items()? {
        let levels = vec![constraint.known(&["key"])?.get("key").name(validate_label_key)?];
        if topology.replace(Topology { levels, required: true }).is_some() {
            return Err(constraint.invalid("a group has one topology, from this list or from an annotation"));
        }
    }
    Ok(())
}

/// Volcano's `networkTopology`. Berth reads no HyperNodes, so one of the owner's `annotations` must say which node
/// labels the tiers stand for. A hard one that cannot be honoured is added to `unsupported`.
pub(crate) fn network(field: Field, annotations: Field, unsupported: &mut Vec<Name>) -> Result<Option<Topology>> {
    if !field.known(&["mode", "highestTierAllowed", "highestTierName"])?.is_set() {
        return Ok(None);
    }
    let required = field.get("mode").choice(&[("hard", true), ("soft", false)])?.unwrap_or(true);
    let tiers = annotations.get(TOPOLOGY_TIERS).optional(levels)?.unwrap_or_default();
    let highest = match (field.get("highestTierName").text()?, field.get("highestTierAllowed").integer(0..=u32::MAX)?) {
        ("", tier) => tier.map(|tier| tier as usize).or(Some(if required { 1 } else { tiers.len() })),
        (name, _) => {
            tiers.iter().position(|label| label == name || label.rsplit('/').next() == Some(name)).map(|at| at + 1)
        }
    };
    if let Some(levels) = highest.and_then(|highest| tiers.get(..highest)).filter(|levels| !levels.is_empty()) {
        return Ok(Some(Topology { levels: levels.to_vec(), required }));
    }
    let advice = format!("list the node labels of its tiers in the annotation {TOPOLOGY_TIERS}");
    match required {
        true => unsupported.push(format!("networkTopology is unsupported as it is; {advice}").into()),
        false => field.warn(format!("is not used; {advice}")),
    }
    Ok(None)
}

/// What a set of pods asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Layout {
    pub(crate) topology: Option<Topology>,
    /// Sets with the same one share their domain.
    pub(crate) shared_as: Option<Name>,
    /// Largest first.
    pub(crate) slices: Vec<Slices>,
}

/// Runs of `size` pods, by their index. Each starts whole.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Slices {
    pub(crate) size: u32,
    pub(crate) topology: Option<Topology>,
}

impl Layout {
    /// From Kueue's annotations on a pod or a template.
    pub(crate) fn read(metadata: Field) -> Self {
        let (mut layout, annotations) = (Self::default(), metadata.get("annotations"));
        for_each_entry(annotations, |key, field| {
            let Some(name) = key.strip_prefix(KUEUE).and_then(|name| name.strip_prefix("podset-")) else { return };
            lenient(field, layout.read_marker(name, field, annotations));
        });
        layout
    }

    fn read_marker(&mut self, name: &str, field: Field, annotations: Field) -> Result<()> {
        let [level, size] = ["kueue.x-k8s.io/podset-slice-required-topology", "kueue.x-k8s.io/podset-slice-size"]
            .map(|key| annotations.get(key));
        match name {
            "required-topology" => self.topology = at_level(field, true)?,
            "preferred-topology" => self.topology = self.topology.take().or(at_level(field, false)?),
            "group-name" => self.shared_as = field.optional_name(validate_path_segment)?,
            "slice-required-topology" if !size.is_set() => return Err(field.invalid("it needs podset-slice-size")),
            "slice-required-topology" => {
                let topology = at_level(field, true)?;
                self.slices.extend(count(size).map(|size| Slices { size, topology }));
            }
            "slice-size" if !level.is_set() => return Err(field.invalid("it needs podset-slice-required-topology")),
            "slice-required-topology-constraints" => {
                self.add_layers(Field::root(&syntax::only_document(field.text()?.as_bytes())?, 0))?
            }
            "slice-size" | "unconstrained-topology" => {}
            _ => return Err(field.invalid("Berth does not know it")),
        }
        Ok(())
    }

    /// From the `topologyRequest` of a Workload's pod set.
    pub(crate) fn requested(request: Field) -> Result<Self> {
        let mut layout = Self {
            topology: at_level(request.get("required"), true)?.or(at_level(request.get("preferred"), false)?),
            shared_as: request.get("podSetGroupName").optional_name(validate_path_segment)?,
            slices: Vec::new(),
        };
        if let Some(topology) = at_level(request.get("podSetSliceRequiredTopology"), true)? {
            let size = request.get("podSetSliceSize").required_integer(1..=u32::MAX)?;
            layout.slices.push(Slices { size, topology: Some(topology) });
        }
        layout.add_layers(request.get("podsetSliceRequiredTopologyConstraints"))?;
        Ok(layout)
    }

    fn add_layers(&mut self, layers: Field) -> Result<()> {
        let layer = |layer: Field| {
            let size = layer.get("size").required_integer(1..=u32::MAX)?;
            Ok(Slices { size, topology: at_level(layer.get("topology"), true)? })
        };
        self.slices.extend(layers.at_most(MAX_LEVELS)?.list(layer)?);
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.topology.is_none() && self.slices.is_empty()
    }

    /// The sub-groups of the pod with this index, in a set of `count`.
    pub(crate) fn sub_groups(&self, set: &str, index: u32, count: u32) -> Vec<SubGroup> {
        let whole = self.topology.clone().map(|topology| SubGroup {
            name: self.shared_as.clone().unwrap_or_else(|| set.into()),
            minimum: 0,
            topology: Some(topology),
        });
        let slice = |Slices { size, topology }: &Slices| {
            let first = index - index % size;
            let minimum = (*size).min(count.saturating_sub(first));
            let name = format!("{set}[{first}..{}]", u64::from(first) + u64::from(minimum)).into();
            SubGroup { name, minimum, topology: topology.clone() }
        };
        whole.into_iter().chain(self.slices.iter().map(slice)).collect()
    }
}

/// Gives a pod that stands for itself the sub-groups that it asks for.
pub(crate) fn apply_to_pod(metadata: Field, pod: &mut PodSpec) {
    let (labels, annotations) = (metadata.get("labels"), metadata.get("annotations"));
    if !annotations.is_set() {
        return;
    }
    let mut layout = Layout::read(metadata);
    if pod.group.is_none() {
        for_each_entry(annotations, |key, field| {
            if key == VOLCANO_MINIMUM || (!layout.is_empty() && key.starts_with("kueue.x-k8s.io/podset-")) {
                field.warn("is not used: the pod is in no gang");
            }
        });
        return;
    }
    let named = annotations.get("kueue.x-k8s.io/pod-group-pod-index-label").text().unwrap_or_default();
    let index_labels = [named, "kueue.x-k8s.io/pod-group-pod-index", "batch.kubernetes.io/job-completion-index"];
    let index = index_labels.iter().find_map(|key| pod.labels.get(key)?.parse().ok());
    if index.is_none() && !std::mem::take(&mut layout.slices).is_empty() {
        labels.get(index_labels[1]).warn("is missing, so the pod is in no slice");
    }
    let role = annotations.get("kueue.x-k8s.io/role-hash").text().ok().filter(|role| !role.is_empty());
    pod.sub_groups = layout.sub_groups(role.or(pod.task.as_deref()).unwrap_or("main"), index.unwrap_or(0), u32::MAX);
}
