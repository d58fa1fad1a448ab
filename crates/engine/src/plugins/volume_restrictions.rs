//! VolumeRestrictions: disks that pods on a node cannot share, and claims that only one pod may use.

use crate::model::{NodeId, PodId};
use crate::pipeline::{Events, Faults, Filter, Filtering, Reads, Subject, Without};
use crate::{AccessMode, Name, Volume};

const DISK_IN_USE: usize = 0;
const CLAIM_IN_USE: usize = 1;

pub(super) fn filter<'a>(pod: &Subject<'a>) -> Filtering<'a> {
    let model = pod.model;
    let mut other_users = Vec::new();
    for volume in &pod.spec.volumes {
        let Volume::Claim(name) = volume else { continue };
        let Some(claim) = model.catalog.claim(&pod.key.sibling(name)) else {
            return Filtering::Reject(format!("persistentvolumeclaim {name:?} not found"), Events::STORAGE);
        };
        if claim.access_modes.contains(&AccessMode::ReadWriteOncePod) {
            let on_known_node =
                |user: &PodId| model.pods[*user].node.is_some_and(|it| model.nodes.present.contains(it));
            other_users
                .extend(model.claim_users(&claim.key).into_iter().filter(on_known_node).map(|user| (name, user)));
        }
    }
    if other_users.is_empty() && disks(&pod.spec.volumes).next().is_none() {
        return Filtering::Skip;
    }
    Filtering::run(Restrictions { pod: *pod, other_users })
}

fn disks(volumes: &[Volume]) -> impl Iterator<Item = (&Name, bool)> {
    volumes.iter().filter_map(|volume| match volume {
        Volume::Disk { id, shareable, .. } => Some((id, *shareable)),
        _ => None,
    })
}

struct Restrictions<'a> {
    pod: Subject<'a>,
    /// The pods that use one of this pod's ReadWriteOncePod claims.
    other_users: Vec<(&'a Name, PodId)>,
}

impl Restrictions<'_> {
    fn clash(&self, node: NodeId, without: &Without) -> Option<(usize, &Name, PodId)> {
        let model = self.pod.model;
        let disk = disks(&self.pod.spec.volumes).find_map(|(disk, shareable)| {
            let clashes = |other: &PodId| {
                disks(&model.template(*other).spec.volumes).any(|theirs| theirs.0 == disk && !(shareable && theirs.1))
            };
            Some((DISK_IN_USE, disk, without.remaining(model, node).find(clashes)?))
        });
        let user = self.other_users.iter().find(|(_, user)| !without.pods().contains(user));
        disk.or(user.map(|(claim, user)| (CLAIM_IN_USE, *claim, *user)))
    }
}

impl Filter for Restrictions<'_> {
    fn reads(&self) -> Reads {
        if self.other_users.is_empty() { Reads::load(&self.pod.spec.volumes) } else { Reads::Cluster }
    }

    fn check(&self, node: NodeId, without: &Without) -> Faults {
        self.clash(node, without).map_or(Faults::NONE, |(reason, ..)| Faults::of(reason))
    }

    fn wake_on(&self) -> Events {
        Events::POD_LEFT | Events::STORAGE
    }

    fn reason(&self, reason: usize) -> Name {
        Name::new_static(match reason {
            DISK_IN_USE => "node(s) had no available disk",
            _ => {
                "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by \
                 another pod"
            }
        })
    }

    fn detail(&self, node: NodeId) -> String {
        let describe = |(_, volume, user)| format!("{volume} is used by {}", self.pod.model.pods[user].key());
        self.clash(node, Without::NOBODY).map_or_else(String::new, describe)
    }

    fn eviction_could_help(&self, _: Faults) -> bool {
        true
    }
}
