//! A pod's volumes, and the CSI drivers that took over the in-tree sources.

use berth_engine::{CsiVolume, Volume};

use crate::error::Result;
use crate::names::{any_text, validate_name, validate_namespace};
use crate::syntax::Field;

const MAX_MONITORS: usize = 16;

/// An in-tree source, its field that names the disk, its provisioner and its CSI driver.
const MIGRATED: &[(&str, &str, &str, &str)] = &[
    ("gcePersistentDisk", "pdName", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("awsElasticBlockStore", "volumeID", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azureDisk", "diskURI", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "volumeID", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("portworxVolume", "volumeID", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
];

#[rustfmt::skip]
const VOLUME_FIELDS: &[&str] = &[
    "name", "projected", "configMap", "secret", "emptyDir", "hostPath", "persistentVolumeClaim", "ephemeral", "image",
    "awsElasticBlockStore", "azureDisk", "azureFile", "cephfs", "cinder", "csi", "downwardAPI", "fc", "flexVolume",
    "flocker", "gcePersistentDisk", "gitRepo", "glusterfs", "iscsi", "nfs", "photonPersistentDisk", "portworxVolume",
    "quobyte", "rbd", "scaleIO", "storageos", "vsphereVolume",
];

pub(crate) fn read(list: Field) -> Result<Vec<Volume>> {
    let mut volumes = Vec::new();
    for volume in list.items()? {
        for (sort, source) in volume.known(VOLUME_FIELDS)?.entries()?.filter(|(_, source)| source.is_set()) {
            let read_only = || source.get("readOnly").flag();
            let text = |key| source.get(key).required()?.text();
            let disk = |id: String, shareable, csi| Volume::Disk { id: id.into(), shareable, csi };
            match sort {
                "persistentVolumeClaim" => volumes.push(Volume::Claim(source.get("claimName").name(validate_name)?)),
                "ephemeral" => volumes.push(Volume::Ephemeral(volume.get("name").name(validate_namespace)?)),
                "iscsi" => volumes.push(disk(format!("iscsi/{}", text("iqn")?), read_only()?, None)),
                "rbd" => {
                    // Two pods conflict if they share any monitor, so each monitor stands for a disk.
                    let pool = source.get("pool").optional_name(any_text)?.unwrap_or_else(|| "rbd".into());
                    if source.get("monitors").size() > MAX_MONITORS {
                        return Err(source
                            .get("monitors")
                            .past_limit(format!("must have fewer than {MAX_MONITORS} entries")));
                    }
                    for monitor in source.get("monitors").items()? {
                        let id = format!("rbd/{}/{pool}/{}", monitor.text()?, text("image")?);
                        volumes.push(disk(id, read_only()?, None));
                    }
                }
                _ => {
                    let Some(csi) = migrated(sort, source)? else { continue };
                    let shareable = match sort {
                        "awsElasticBlockStore" => false,
                        "gcePersistentDisk" => read_only()?,
                        _ => true,
                    };
                    volumes.push(disk(format!("{sort}/{}", csi.handle), shareable, Some(csi)));
                }
            }
        }
    }
    Ok(volumes)
}

/// The CSI volume that a PersistentVolume's in-tree source stands for, if it has one.
pub(crate) fn migrated_volume(spec: Field) -> Result<Option<CsiVolume>> {
    let mut sources = spec.entries()?.filter(|(_, source)| source.is_set());
    sources.find_map(|(sort, source)| migrated(sort, source).transpose()).transpose()
}

/// The CSI driver that does an in-tree provisioner's work, or else the provisioner itself.
pub(crate) fn migrated_provisioner(name: &str) -> &str {
    MIGRATED.iter().find(|known| known.2 == name).map_or(name, |known| known.3)
}

fn migrated(sort: &str, source: Field) -> Result<Option<CsiVolume>> {
    let Some(&(_, key, _, driver)) = MIGRATED.iter().find(|known| known.0 == sort) else { return Ok(None) };
    let id = source.get(key).required()?.text()?;
    // An EBS volume is `vol-1`, with or without `aws://zone/` before it.
    let handle = if id.starts_with("aws://") { id.rsplit('/').next().unwrap_or(id) } else { id };
    Ok(Some(CsiVolume { driver: driver.into(), handle: handle.into() }))
}
