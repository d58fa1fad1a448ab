//! NodeVolumeLimits: a CSI driver can attach only so many volumes to a node, and may insist on being installed there.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::model::{Catalog, Model, NodeId};
use crate::pipeline::{Events, Faults, Filter, Filtering, Reads, Subject, Without};
use crate::{Key, Kind, Name, PodSpec, Volume};

const MISSING_DRIVER: usize = 1;

/// A driver, and what tells one of its volumes from another.
type Attachable<'a> = (&'a Name, Identity<'a>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Identity<'a> {
    Handle(&'a Name),
    /// A volume that is yet to be provisioned for this claim.
    Claim(&'a Key),
}

pub(super) fn filter<'a>(pod: &Subject<'a>) -> Filtering<'a> {
    let model = pod.model;
    if model.catalog.count(Kind::CSINode) == 0 && model.catalog.count(Kind::CSIDriver) == 0 {
        return Filtering::Skip;
    }
    let wanted: BTreeSet<_> = attachables(&model.catalog, pod.key, pod.spec).collect();
    if wanted.is_empty() {
        return Filtering::Skip;
    }
    let mut required: Vec<&Name> = wanted.iter().map(|(driver, _)| *driver).collect();
    required.dedup();
    required.retain(|name| model.catalog.csi_driver(name).is_some_and(|driver| driver.must_be_installed));
    Filtering::run(Limits { model, wanted, required, attached: OnceCell::new() })
}

fn attachables<'a>(catalog: &'a Catalog, pod: &Key, spec: &'a PodSpec) -> impl Iterator<Item = Attachable<'a>> {
    spec.volumes.iter().filter_map(move |volume| {
        let csi = if let Volume::Disk { csi, .. } = volume {
            csi
        } else {
            let claim = catalog.claim(&volume.claim(pod)?)?;
            match claim.volume.as_ref().and_then(|name| catalog.volume(name)) {
                Some(volume) => &volume.csi,
                None => return Some((&catalog.class_of(claim)?.provisioner, Identity::Claim(&claim.key))),
            }
        };
        csi.as_ref().map(|csi| (&csi.driver, Identity::Handle(&csi.handle)))
    })
}

struct Limits<'a> {
    model: &'a Model,
    wanted: BTreeSet<Attachable<'a>>,
    /// The drivers that a node must have.
    required: Vec<&'a Name>,
    /// From VolumeAttachments, by node name.
    attached: OnceCell<HashMap<&'a Name, Vec<Attachable<'a>>>>,
}

impl<'a> Limits<'a> {
    fn attached(&self, node: &Name) -> &[Attachable<'a>] {
        let by_node = self.attached.get_or_init(|| {
            let catalog = &self.model.catalog;
            let mut by_node = HashMap::<_, Vec<_>>::default();
            for attachment in catalog.attachments() {
                let csi = attachment.volume.as_ref().and_then(|name| catalog.volume(name)?.csi.as_ref());
                by_node
                    .entry(&attachment.node)
                    .or_default()
                    .extend(csi.map(|it| (&it.driver, Identity::Handle(&it.handle))));
            }
            by_node
        });
        by_node.get(node).map_or(&[], Vec::as_slice)
    }

    fn missing_driver(&self, node: NodeId) -> Option<&Name> {
        let is_installed = |driver: &Name| {
            let installed = self.model.catalog.csi_node(&self.model.nodes[node].name);
            installed.is_some_and(|it| it.limits.contains(driver) || it.other_drivers.contains(driver))
        };
        self.required.iter().copied().find(|driver| !is_installed(driver))
    }

    /// The driver whose limit the pod would pass, the volumes that it would then have, and the limit.
    fn excess(&self, node: NodeId, without: &Without) -> Option<(&Name, usize, i64)> {
        let (model, name) = (self.model, &self.model.nodes[node].name);
        let limits = &model.catalog.csi_node(name)?.limits;
        let volumes_of = |pod| attachables(&model.catalog, model.pods[pod].key(), &model.template(pod).spec);
        let mut in_use: BTreeSet<_> = without.remaining(model, node).flat_map(volumes_of).collect();
        let new: Vec<_> = self.wanted.difference(&in_use).copied().collect();
        in_use.extend(self.attached(name));
        new.iter().find_map(|(driver, _)| {
            let count = in_use.iter().chain(&new).filter(|(other, _)| other == driver).count();
            Some((*driver, count, *limits.get(driver).filter(|limit| count as i64 > **limit)?))
        })
    }
}

impl Filter for Limits<'_> {
    fn reads(&self) -> Reads {
        Reads::load((self.model.catalog.version, &self.wanted))
    }

    fn check(&self, node: NodeId, without: &Without) -> Faults {
        match self.missing_driver(node) {
            Some(_) => Faults::of(MISSING_DRIVER),
            None => Faults::unless(self.excess(node, without).is_none()),
        }
    }

    fn wake_on(&self) -> Events {
        Events::POD_LEFT | Events::STORAGE
    }

    fn reason(&self, reason: usize) -> Name {
        match (reason, &self.required[..]) {
            (MISSING_DRIVER, [driver]) => format!("{driver} CSI driver is not installed on the node").into(),
            (MISSING_DRIVER, _) => Name::new_static("a required CSI driver is not installed on the node"),
            _ => Name::new_static("node(s) exceed max volume count"),
        }
    }

    fn detail(&self, node: NodeId) -> String {
        if let Some(driver) = self.missing_driver(node) {
            return format!("the node's CSINode does not list {driver}");
        }
        let describe = |(driver, count, limit)| format!("would have {count} volumes of {driver}, and allows {limit}");
        self.excess(node, Without::NOBODY).map_or_else(String::new, describe)
    }

    fn eviction_could_help(&self, faults: Faults) -> bool {
        faults != Faults::of(MISSING_DRIVER)
    }
}
