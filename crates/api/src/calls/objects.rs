//! Apply and Delete.

use std::collections::BTreeSet;

use berth_engine::{Command, Input, Kind, Name, Object};
use berth_memory::Footprint;
use berth_proto::v1;
use berth_runtime::CallContext;
use berth_wire::{self as wire, Workloads};

use super::write::{Work, Write, expands, parse_each};
use crate::error::Result;

impl Write for v1::ApplyRequest {
    type Reply = v1::ApplyResponse;
    const NAME: &str = "Apply";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    fn creates_cluster(&self) -> bool {
        true
    }

    fn manifests(&mut self) -> &mut [v1::Manifest] {
        &mut self.manifests
    }

    fn input(&self, footprint: &Footprint) -> Result<Input> {
        Ok(read_objects(&self.manifests, &self.gangs, self.skip_invalid, footprint)?.input)
    }

    fn expands(&self) -> bool {
        expands(&self.manifests, &self.gangs)
    }

    fn plan(&self, footprint: &Footprint) -> Result<Work<Self::Reply>> {
        let read = read_objects(&self.manifests, &self.gangs, self.skip_invalid, footprint)?;
        let applied = wire::applied(&read.input);
        let mut reply = v1::ApplyResponse { applied, warnings: read.warnings, skipped: read.skipped };
        let (queues, command) = (queue_names(&read.input), Command::Apply(read.input));
        let sync_id = self.sync_id.clone();
        Ok(Box::new(move |cx| {
            cx.follows_sync(&sync_id)?;
            cx.execute(command)?;
            reply.warnings.extend(cx.cluster().doubts_about(&queues));
            Ok(reply)
        }))
    }
}

pub(super) fn queue_names(input: &Input) -> Vec<Name> {
    input
        .objects
        .iter()
        .filter_map(|it| if let Object::Queue(queue) = it { Some(queue.name.clone()) } else { None })
        .collect()
}

pub(super) fn read_objects(
    manifests: &[v1::Manifest],
    gangs: &[v1::Gang],
    skip_invalid: bool,
    footprint: &Footprint,
) -> Result<wire::Read, wire::Invalid> {
    match skip_invalid {
        true => wire::read_valid(manifests, gangs, footprint),
        false => wire::read_input(manifests, gangs, Workloads::Keep, footprint),
    }
}

impl Write for v1::DeleteRequest {
    type Reply = v1::DeleteResponse;
    const NAME: &str = "Delete";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    fn plan(&self, _: &Footprint) -> Result<Work<Self::Reply>> {
        let removals = parse_each("objects", &self.objects, wire::parse_removal)?;
        let sync_id = self.sync_id.clone();
        Ok(Box::new(move |cx| {
            cx.follows_sync(&sync_id)?;
            let named: BTreeSet<_> = removals.iter().map(|removal| removal.object.clone()).collect();
            let count = |cx: &CallContext| {
                let exists = |object: &&berth_engine::ObjectRef| match object.kind {
                    Kind::Pod => cx.cluster().pod(&object.key).is_some(),
                    _ => cx.cluster().object(object).is_some(),
                };
                named.iter().filter(exists).count() as u32
            };
            let before = count(cx);
            cx.execute(Command::Delete(removals))?;
            Ok(v1::DeleteResponse { deleted: before.saturating_sub(count(cx)) })
        }))
    }
}
