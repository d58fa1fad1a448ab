//! NodeVolumeLimits: a CSI driver can attach only so many volumes to a node.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::model::{Catalog, Model, NodeId};
use crate::pipeline::{Events, Faults, Filter, Filtering, Reads, Subject, Without};
use crate::{Key, Kind, Name, PodSpec, Volume};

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
    if model.catalog.count(Kind::CSINode) == 0 {
        return Filtering::Skip;
    }
    let wanted: BTreeSet<_> = attachables(&model.catalog, pod.key, pod.spec).collect();
    if wanted.is_empty() {
        Filtering::Skip
    } else {
        Filtering::run(Limits { model, wanted, attached: OnceCell::new() })
    }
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
        Faults::unless(self.excess(node, without).is_none())
    }

    fn wake_on(&self) -> Events {
        Events::POD_LEFT | Events::STORAGE
    }

    fn reason(&self, _: usize) -> Name {
        Name::new_static("node(s) exceed max volume count")
    }

    fn detail(&self, node: NodeId) -> String {
        let describe = |(driver, count, limit)| format!("would have {count} volumes of {driver}, and allows {limit}");
        self.excess(node, Without::NOBODY).map_or_else(String::new, describe)
    }

    fn eviction_could_help(&self, _: Faults) -> bool {
        true
    }
}
