//! A request's manifests and typed gangs, read into one engine input.
//!
//! Each reader counts the input, and the decisions that it will lead to, into the call's footprint.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};

use berth_engine::{IfUnplaced, Input, Kind, Node, Schedule};
use berth_manifest::limits::MAX_PODS;
use berth_manifest::{Manifests, Meter, Options, Refusal, Source};
use berth_memory::Footprint;
use berth_proto::v1;

use crate::invalid::Invalid;
use crate::read::Read;
use crate::values::parse_time_limit;
use crate::{arrays, gangs};

/// What a workload in a manifest stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workloads {
    /// Its pods, unless the input has them already.
    Expand,
    /// Only itself.
    Keep,
}

/// The gangs' members follow the manifests' pods.
pub fn read_input(
    manifests: &[v1::Manifest],
    gangs: &[v1::Gang],
    workloads: Workloads,
    footprint: &Footprint,
) -> Result<Read, Invalid> {
    let options = Options { expand_workloads: workloads == Workloads::Expand, ..Options::default() };
    let mut read = read(manifests, gangs, &Meter::new(footprint), options)?;
    read.add_daemon_pods(&[], footprint)?;
    Ok(read)
}

/// As [`read_input`], but a manifest's invalid object is left out and reported. Workloads are not expanded.
pub fn read_valid(manifests: &[v1::Manifest], gangs: &[v1::Gang], footprint: &Footprint) -> Result<Read, Invalid> {
    read(manifests, gangs, &Meter::new(footprint), Options { skip_invalid: true, ..Options::default() })
}

/// Pods as observed, which may give their status alone.
pub fn read_reports(manifests: &[v1::Manifest], footprint: &Footprint) -> Result<Read, Invalid> {
    read(manifests, &[], &Meter::new(footprint), Options { reports: true, ..Options::default() })
}

fn read(manifests: &[v1::Manifest], gangs: &[v1::Gang], meter: &Meter, options: Options) -> Result<Read, Invalid> {
    let max_pods = MAX_PODS - gangs::count_members(gangs)?;
    let sources: Vec<_> =
        manifests.iter().map(|manifest| Source { name: &manifest.name, bytes: &manifest.content }).collect();
    let Manifests { input, warnings, refused, daemon_sets, undecided } =
        berth_manifest::read(&sources, Options { max_pods, meter: Some(meter), ..options })?;
    let mut read = Read { input, warnings, undecided, daemon_sets, skipped: refused.iter().map(skipped).collect() };
    gangs::add_gangs(gangs, meter, &mut read)?;
    Ok(read)
}

fn skipped(refusal: &Refusal) -> v1::SkippedObject {
    let object = refusal.object.as_ref().map(|object| v1::ObjectReference {
        kind: object.kind.name().into(),
        namespace: object.key.namespace.as_str().into(),
        name: object.key.name.as_str().into(),
        uid: String::new(),
    });
    v1::SkippedObject { object, message: refusal.error.to_string() }
}

/// A Schedule request that has been read, but for what depends on its cluster's nodes.
pub struct Submission {
    pub read: Read,
    /// With no input.
    terms: Schedule,
}

impl Submission {
    pub fn of(request: &v1::ScheduleRequest, footprint: &Footprint) -> Result<Self, Invalid> {
        let reservation_seconds = parse_time_limit("reservation_timeout", request.reservation_timeout.as_ref())?;
        // Each request gets names of its own, and a repeat the same.
        let name_seed = match request.request_id.as_str() {
            "" => RandomState::new().hash_one(()),
            id => BuildHasherDefault::<DefaultHasher>::new().hash_one(id),
        };
        let (meter, options) =
            (&Meter::new(footprint), Options { expand_workloads: true, name_seed, ..Options::default() });
        let mut read = read(&request.manifests, &request.gangs, meter, options)?;
        request.array.iter().try_for_each(|array| arrays::expand(array, meter, &mut read.input))?;
        let terms = Schedule {
            input: Input::default(),
            if_unplaced: if request.queue || request.array.is_some() { IfUnplaced::Queue } else { IfUnplaced::Refuse },
            forbid_preemption: request.forbid_preemption,
            reservation_seconds,
        };
        Ok(Self { read, terms })
    }

    /// The command, and a reply that has what there is to say of the input. Only DaemonSets need the `stored` nodes.
    pub fn on_nodes(
        mut self,
        stored: &[Node],
        footprint: &Footprint,
    ) -> Result<(Schedule, v1::ScheduleResponse), Invalid> {
        self.read.add_daemon_pods(stored, footprint)?;
        let Read { input, warnings, undecided, .. } = self.read;
        Ok((Schedule { input, ..self.terms }, v1::ScheduleResponse { warnings, undecided, ..Default::default() }))
    }
}

/// The command that a request stands for in any cluster, and the warnings for its caller.
pub fn read_schedule(request: &v1::ScheduleRequest, footprint: &Footprint) -> Result<(Schedule, Vec<String>), Invalid> {
    let (schedule, reply) = Submission::of(request, footprint)?.on_nodes(&[], footprint)?;
    Ok((schedule, reply.warnings))
}

/// How many objects an input has, by kind.
pub fn applied(input: &Input) -> BTreeMap<String, u32> {
    let mut counts = BTreeMap::from([(Kind::Pod, input.pods.len() as u32)]);
    for object in &input.objects {
        *counts.entry(object.reference().kind).or_default() += 1;
    }
    counts.into_iter().filter(|(_, count)| *count > 0).map(|(kind, count)| (kind.name().into(), count)).collect()
}

/// Checks a scheduler configuration, and gives the text to store and its warnings.
pub fn read_profile(name: &str, bytes: &[u8]) -> Result<(String, Vec<String>), Invalid> {
    let (_, warnings) = berth_manifest::read_config(name, bytes)?;
    Ok((berth_manifest::config_text(name, bytes)?.into_owned(), warnings))
}
