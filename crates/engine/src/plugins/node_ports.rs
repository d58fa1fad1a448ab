//! NodePorts: no two pods on a node may use the same host port.

use crate::model::{NodeId, PodId};
use crate::pipeline::{Events, Faults, Filter, Filtering, Reads, Subject, Without};
use crate::{HostPort, Name};

pub(super) fn filter<'a>(pod: &Subject<'a>) -> Filtering<'a> {
    if pod.spec.host_ports.is_empty() { Filtering::Skip } else { Filtering::run(Ports(*pod)) }
}

struct Ports<'a>(Subject<'a>);

impl Ports<'_> {
    fn clash(&self, node: NodeId, without: &Without) -> Option<(&HostPort, PodId)> {
        let Subject { model, spec, .. } = self.0;
        without.remaining(model, node).find_map(|other| {
            let taken = &model.template(other).spec.host_ports;
            let port = spec.host_ports.iter().find(|wanted| taken.iter().any(|taken| overlap(wanted, taken)))?;
            Some((port, other))
        })
    }
}

fn overlap(a: &HostPort, b: &HostPort) -> bool {
    a.port == b.port && a.protocol == b.protocol && (a.ip.is_none() || b.ip.is_none() || a.ip == b.ip)
}

impl Filter for Ports<'_> {
    fn reads(&self) -> Reads {
        Reads::load(&self.0.spec.host_ports)
    }

    fn check(&self, node: NodeId, without: &Without) -> Faults {
        Faults::unless(self.clash(node, without).is_none())
    }

    fn wake_on(&self) -> Events {
        Events::POD_LEFT
    }

    fn reason(&self, _: usize) -> Name {
        Name::new_static("node(s) didn't have free ports for the requested pod ports")
    }

    fn detail(&self, node: NodeId) -> String {
        self.clash(node, Without::NOBODY).map_or_else(String::new, |(HostPort { port, protocol, .. }, user)| {
            format!("host port {port}/{protocol} is used by {}", self.0.model.pods[user].key())
        })
    }

    fn eviction_could_help(&self, _: Faults) -> bool {
        true
    }

    fn copies(&self, _: NodeId) -> Option<(u64, usize)> {
        Some((1, 0))
    }
}
