//! Volumes, claims, and what limits them.

use berth_engine::{
    AccessMode, CsiDriver, CsiNode, CsiVolume, Key, Name, Operator, PersistentVolume, PersistentVolumeClaim,
    Requirement, Selector, StorageCapacity, StorageClass, VolumeAttachment, VolumeMode,
};

use crate::common::{label_selector, labels, node_selector, quantity};
use crate::error::Result;
use crate::names::{
    any_text, validate_label_key, validate_label_value, validate_name, validate_namespace, validate_path_segment,
    validate_uid,
};
use crate::pod::{migrated_provisioner, migrated_volume, owner};
use crate::syntax::Field;

fn bytes(field: Field) -> Result<i64> {
    quantity(field.required()?, "storage")
}

/// The beta annotation wins, as it does in Kubernetes.
fn class_name(object: Field<'_>) -> Field<'_> {
    let annotation = object.get("metadata").get("annotations").get("volume.beta.kubernetes.io/storage-class");
    annotation.or(object.get("spec").get("storageClassName"))
}

fn name_or_empty(field: Field) -> Result<Name> {
    Ok(field.optional_name(validate_name)?.unwrap_or_default())
}

fn access_modes(spec: Field) -> Result<Vec<AccessMode>> {
    const MODES: &[(&str, AccessMode)] = &[
        ("ReadWriteOnce", AccessMode::ReadWriteOnce),
        ("ReadOnlyMany", AccessMode::ReadOnlyMany),
        ("ReadWriteMany", AccessMode::ReadWriteMany),
        ("ReadWriteOncePod", AccessMode::ReadWriteOncePod),
    ];
    spec.get("accessModes").required()?.list(|mode| mode.required_choice(MODES))
}

fn volume_mode(spec: Field) -> Result<VolumeMode> {
    let modes = [("Filesystem", VolumeMode::Filesystem), ("Block", VolumeMode::Block)];
    Ok(spec.get("volumeMode").choice(&modes)?.unwrap_or_default())
}

pub(super) fn volume(name: Name, object: Field) -> Result<PersistentVolume> {
    let (metadata, spec) = (object.get("metadata"), object.get("spec"));
    let csi = spec.get("csi").optional(|csi| {
        let driver = csi.get("driver").name(validate_path_segment)?;
        Ok(CsiVolume { driver, handle: csi.get("volumeHandle").required()?.name(any_text)? })
    })?;
    let claim = spec.get("claimRef");
    let claim_key = |claim: Field| {
        let namespace = claim.get("namespace").optional_name(validate_namespace)?.unwrap_or_default();
        Ok(Key::new(namespace, name_or_empty(claim.get("name"))?))
    };
    Ok(PersistentVolume {
        name,
        labels: labels(metadata.get("labels"))?,
        class: name_or_empty(class_name(object))?,
        attributes_class: name_or_empty(spec.get("volumeAttributesClassName"))?,
        capacity: bytes(spec.get("capacity").get("storage"))?,
        access_modes: access_modes(spec)?,
        mode: volume_mode(spec)?,
        node_affinity: spec.get("nodeAffinity").known(&["required"])?.get("required").optional(node_selector)?,
        csi: if csi.is_some() { csi } else { migrated_volume(spec)? },
        claim: claim.optional(claim_key)?,
        claim_uid: claim.get("uid").name(validate_uid)?,
        taken: matches!(object.get("status").get("phase").text()?, "Bound" | "Released" | "Failed"),
        terminating: metadata.get("deletionTimestamp").time()?.is_some(),
    })
}

pub(crate) fn claim(key: Key, object: Field) -> Result<PersistentVolumeClaim> {
    let (metadata, spec) = (object.get("metadata"), object.get("spec"));
    #[rustfmt::skip]
    spec.known(&[
        "accessModes", "resources", "storageClassName", "volumeName", "volumeMode", "selector", "dataSource",
        "dataSourceRef", "volumeAttributesClassName",
    ])?;
    let annotations = metadata.get("annotations");
    let owners = metadata.get("ownerReferences").list(owner)?;
    Ok(PersistentVolumeClaim {
        key,
        uid: metadata.get("uid").name(validate_uid)?,
        class: class_name(object).optional(name_or_empty)?,
        attributes_class: name_or_empty(spec.get("volumeAttributesClassName"))?,
        request: bytes(spec.get("resources").get("requests").get("storage"))?,
        access_modes: access_modes(spec)?,
        mode: volume_mode(spec)?,
        selector: spec.get("selector").optional(label_selector)?,
        volume: spec.get("volumeName").optional_name(validate_path_segment)?,
        bind_completed: annotations.get("pv.kubernetes.io/bind-completed").is_set(),
        selected_node: annotations.get("volume.kubernetes.io/selected-node").optional_name(validate_name)?,
        owner_pod: owners.into_iter().find(|owner| owner.controller && owner.kind == "Pod").map(|owner| owner.name),
        lost: object.get("status").get("phase").text()? == "Lost",
        terminating: metadata.get("deletionTimestamp").time()?.is_some(),
    })
}

pub(super) fn class(name: Name, object: Field) -> Result<StorageClass> {
    #[rustfmt::skip]
    object.known(&[
        "apiVersion", "kind", "metadata", "provisioner", "volumeBindingMode", "allowedTopologies", "parameters",
        "reclaimPolicy", "mountOptions", "allowVolumeExpansion",
    ])?;
    let requirement = |field: Field| {
        field.known(&["key", "values"])?;
        let values = field.get("values").required()?.list(|value| value.name(validate_label_value))?;
        Ok(Requirement { key: field.get("key").name(validate_label_key)?, operator: Operator::In(values) })
    };
    let topology = |term: Field| {
        let list = term.known(&["matchLabelExpressions"])?.get("matchLabelExpressions");
        let requirements = list.list(requirement)?;
        if requirements.is_empty() {
            Err(list.invalid("needs at least one expression"))
        } else {
            Ok(Selector(requirements))
        }
    };
    let says_default = |key| object.get("metadata").get("annotations").get(key).text().map(|value| value == "true");
    let modes = [("Immediate", false), ("WaitForFirstConsumer", true)];
    Ok(StorageClass {
        name,
        provisioner: migrated_provisioner(object.get("provisioner").required()?.text()?).into(),
        wait_for_first_consumer: object.get("volumeBindingMode").choice(&modes)?.unwrap_or(false),
        is_default: says_default("storageclass.kubernetes.io/is-default-class")?
            || says_default("storageclass.beta.kubernetes.io/is-default-class")?,
        allowed_topologies: object.get("allowedTopologies").list(topology)?,
    })
}

pub(super) fn csi_node(name: Name, object: Field) -> Result<CsiNode> {
    let mut node = CsiNode { name, ..CsiNode::default() };
    for driver in object.get("spec").get("drivers").items()? {
        let name = driver.get("name").name(validate_path_segment)?;
        match driver.get("allocatable").get("count").integer(0..=i64::from(i32::MAX))? {
            Some(count) => node.limits.insert(name, count),
            None => node.other_drivers.push(name),
        }
    }
    Ok(node)
}

pub(super) fn csi_driver(name: Name, object: Field) -> Result<CsiDriver> {
    let flag = |key| object.get("spec").get(key).flag();
    let (storage_capacity, must_be_installed) = (flag("storageCapacity")?, flag("preventPodSchedulingIfMissing")?);
    Ok(CsiDriver { name, storage_capacity, must_be_installed })
}

pub(super) fn capacity(key: Key, object: Field) -> Result<StorageCapacity> {
    object.known(&[
        "apiVersion",
        "kind",
        "metadata",
        "storageClassName",
        "nodeTopology",
        "capacity",
        "maximumVolumeSize",
    ])?;
    Ok(StorageCapacity {
        key,
        class: object.get("storageClassName").name(validate_name)?,
        node_topology: object.get("nodeTopology").optional(label_selector)?,
        largest: object.get("maximumVolumeSize").or(object.get("capacity")).optional(bytes)?,
    })
}

pub(super) fn attachment(name: Name, object: Field) -> Result<VolumeAttachment> {
    let spec = object.get("spec");
    Ok(VolumeAttachment {
        name,
        node: spec.get("nodeName").name(validate_name)?,
        volume: spec.get("source").get("persistentVolumeName").optional_name(validate_path_segment)?,
    })
}
