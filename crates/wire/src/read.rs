use std::collections::BTreeMap;

use berth_engine::{Input, Node, Object};
use berth_manifest::DaemonSet;
use berth_manifest::limits::{MAX_PODS, MAX_WARNINGS};
use berth_memory::{Footprint, Part};
use berth_proto::v1;

use crate::invalid::Invalid;

/// How many times a request's DaemonSets may be compared with a node.
const MOST_COMPARISONS: usize = 10 * MAX_PODS;

/// What was read from a request.
#[derive(Clone, Debug, Default)]
pub struct Read {
    pub input: Input,
    pub warnings: Vec<String>,
    /// Only from `read_valid`.
    pub skipped: Vec<v1::SkippedObject>,
    /// As in the reply to Schedule.
    pub undecided: Vec<String>,
    pub(crate) daemon_sets: Vec<DaemonSet>,
}

impl Read {
    pub fn has_daemon_sets(&self) -> bool {
        !self.daemon_sets.is_empty()
    }

    /// Makes the DaemonSets' pods, for the input's nodes and for those that are `stored`.
    pub(crate) fn add_daemon_pods(&mut self, stored: &[Node], footprint: &Footprint) -> Result<(), Invalid> {
        if !self.has_daemon_sets() {
            return Ok(());
        }
        let given =
            self.input.objects.iter().filter_map(|it| if let Object::Node(node) = it { Some(node) } else { None });
        let nodes: BTreeMap<_, _> = stored.iter().chain(given).map(|node| (&node.name, node)).collect();
        let too_many =
            || Invalid::past_limit("manifests", format!("with its DaemonSets' pods, a request may hold {MAX_PODS}"));
        if self.daemon_sets.len() * nodes.len() > MOST_COMPARISONS {
            return Err(too_many());
        }
        let mut bytes = 0;
        for set in std::mem::take(&mut self.daemon_sets) {
            let selected: Vec<_> = nodes.values().filter(|node| set.selects(node)).collect();
            if self.input.pods.len() + selected.len() > MAX_PODS {
                return Err(too_many());
            }
            if selected.is_empty() && self.undecided.len() < MAX_WARNINGS {
                self.warnings.push(format!(
                    "DaemonSet {}: it selects none of {} nodes, so it has no pods",
                    set.key,
                    nodes.len()
                ));
                self.undecided.push(format!("DaemonSet {}", set.key));
            }
            bytes += selected.len() * set.pod_bytes();
            footprint.set(Part::Reply, bytes)?;
            self.input.pods.extend(selected.into_iter().map(|node| set.pod_for(node)));
        }
        Ok(())
    }
}
