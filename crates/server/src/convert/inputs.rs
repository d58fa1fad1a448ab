//! A request's manifests and typed gangs, read into one engine input.

use std::collections::BTreeMap;

use berth_engine::{IfUnplaced, Input, Kind, Schedule};
use berth_manifest::limits::MAX_PODS;
use berth_manifest::{Options, Source};
use berth_proto::v1;

use super::values::parse_time_limit;
use super::{Invalid, gangs};

/// What a Deployment, StatefulSet or Job in a manifest stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workloads {
    /// Its pods, unless the input holds them already.
    Expand,
    /// Only itself.
    Keep,
}

#[derive(Clone, Debug, Default)]
pub struct Read {
    pub input: Input,
    pub warnings: Vec<String>,
}

/// The gangs' members follow the manifests' pods.
pub fn read_input(manifests: &[v1::Manifest], gangs: &[v1::Gang], workloads: Workloads) -> Result<Read, Invalid> {
    let members = gangs::count_members(gangs)?;
    let sources: Vec<_> =
        manifests.iter().map(|manifest| Source { name: &manifest.name, bytes: &manifest.content }).collect();
    let options = Options {
        expand_workloads: workloads == Workloads::Expand,
        max_pods: MAX_PODS - members,
        ..Options::default()
    };
    let mut read = Read::default();
    if !sources.is_empty() {
        let manifests = berth_manifest::read(&sources, options)?;
        read = Read { input: manifests.input, warnings: manifests.warnings };
    }
    gangs::add_gangs(gangs, &mut read)?;
    Ok(read)
}

/// The command that a request stands for, and the warnings for its caller.
pub fn read_schedule(request: &v1::ScheduleRequest) -> Result<(Schedule, Vec<String>), Invalid> {
    let reservation_seconds = parse_time_limit("reservation_timeout", request.reservation_timeout.as_ref())?;
    let read = read_input(&request.manifests, &request.gangs, Workloads::Expand)?;
    let schedule = Schedule {
        input: read.input,
        if_unplaced: if request.queue { IfUnplaced::Queue } else { IfUnplaced::Refuse },
        forbid_preemption: request.forbid_preemption,
        reservation_seconds,
    };
    Ok((schedule, read.warnings))
}

/// How many objects an input holds, by kind.
pub fn applied(input: &Input) -> BTreeMap<String, u32> {
    let mut counts = BTreeMap::from([(Kind::Pod, input.pods.len() as u32)]);
    for object in &input.objects {
        *counts.entry(object.reference().kind).or_default() += 1;
    }
    counts.into_iter().filter(|(_, count)| *count > 0).map(|(kind, count)| (kind.name().into(), count)).collect()
}
