//! The calls of `PodGroupService`.

use berth_engine::{Command, GroupReport, Input, Job, Key, Kind, Object, ObjectRef, PodGroup, QueueRef, Removal};
use berth_memory::Footprint;
use berth_proto::v1;
use berth_runtime::CallContext;
use berth_wire::{self as wire, check_text};

use super::read::Read;
use super::write::{Work, Write};
use crate::error::{Error, Result};
use crate::paging::Paging;

pub(super) fn describe(cx: &CallContext, key: &Key) -> Result<v1::PodGroup> {
    Ok(describe_report(cx, &find(cx, key)?))
}

fn find(cx: &CallContext, key: &Key) -> Result<GroupReport> {
    cx.cluster().group(key).ok_or_else(|| Error::not_found("PodGroup", key))
}

fn describe_report(cx: &CallContext, report: &GroupReport) -> v1::PodGroup {
    let entry = cx.cluster().queue_entry(cx.config(), &Job::Gang(report.group.key.clone()));
    let mut group = wire::pod_group(report, entry.as_ref());
    if let Some(waiting) = group.status.as_mut().and_then(|status| status.waiting.as_mut()) {
        super::closed::restate(cx.closed(), waiting.reason, &mut waiting.message);
    }
    group
}

fn parse(given: Option<&v1::PodGroup>) -> Result<PodGroup> {
    Ok(wire::parse_pod_group("pod_group", given.ok_or_else(|| Error::invalid("pod_group", "is required"))?)?)
}

fn input_of(group: PodGroup) -> Input {
    Input { objects: vec![Object::PodGroup(group)], pods: Vec::new() }
}

fn store(cx: &mut CallContext, group: PodGroup) -> Result<Option<v1::PodGroup>> {
    let key = group.key.clone();
    // The engine objects only once the group has a member, since a mirror may send a group before its queue.
    if let Some(QueueRef::Berth(name)) = &group.queue
        && cx.cluster().object(&ObjectRef { kind: Kind::Queue, key: Key::global(name.clone()) }).is_none()
    {
        let problem = format!("PodGroup {key} names the Queue {name}, which does not exist");
        return Err(Error::invalid("pod_group.spec.queue", problem));
    }
    cx.execute(Command::Apply(input_of(group)))?;
    describe(cx, &key).map(Some)
}

impl Write for v1::CreatePodGroupRequest {
    type Reply = v1::CreatePodGroupResponse;
    const NAME: &str = "CreatePodGroup";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    fn creates_cluster(&self) -> bool {
        true
    }

    fn input(&self, _: &Footprint) -> Result<Input> {
        parse(self.pod_group.as_ref()).map(input_of)
    }

    fn plan(&self, _: &Footprint) -> Result<Work<Self::Reply>> {
        let group = parse(self.pod_group.as_ref())?;
        Ok(Box::new(move |cx| {
            if cx.cluster().group(&group.key).is_some() {
                return Err(Error::already_exists("PodGroup", &group.key));
            }
            Ok(v1::CreatePodGroupResponse { pod_group: store(cx, group)? })
        }))
    }
}

impl Write for v1::UpdatePodGroupRequest {
    type Reply = v1::UpdatePodGroupResponse;
    const NAME: &str = "UpdatePodGroup";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    fn input(&self, _: &Footprint) -> Result<Input> {
        parse(self.pod_group.as_ref()).map(input_of)
    }

    fn plan(&self, _: &Footprint) -> Result<Work<Self::Reply>> {
        let mut group = parse(self.pod_group.as_ref())?;
        let keeps_queue = self.pod_group.iter().flat_map(|it| &it.spec).all(|spec| spec.queue.is_none());
        Ok(Box::new(move |cx| {
            let stored = find(cx, &group.key)?.group;
            if group.uid.is_empty() {
                group.uid = stored.uid;
            } else if !stored.uid.is_empty() && stored.uid != group.uid {
                let problem = format!("pod_group.uid: PodGroup {} has the UID {}", group.key, stored.uid);
                return Err(Error::precondition("UID_MISMATCH", problem));
            }
            // The typed spec cannot express these, so an update does not drop them.
            (group.schedule_start_time, group.min_per_task) = (stored.schedule_start_time, stored.min_per_task);
            (group.sub_group_policies, group.preemption_policy) = (stored.sub_group_policies, stored.preemption_policy);
            // A client that does not know these must not take a gang out of its queue, or its protection away.
            group.preemptible = group.preemptible.or(stored.preemptible);
            if keeps_queue {
                group.queue = stored.queue;
            }
            Ok(v1::UpdatePodGroupResponse { pod_group: store(cx, group)? })
        }))
    }
}

impl Write for v1::DeletePodGroupRequest {
    type Reply = v1::DeletePodGroupResponse;
    const NAME: &str = "DeletePodGroup";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    fn plan(&self, _: &Footprint) -> Result<Work<Self::Reply>> {
        let key = wire::parse_key("group", &self.group)?;
        Ok(Box::new(move |cx| {
            find(cx, &key)?;
            let object = ObjectRef { kind: Kind::PodGroup, key };
            cx.execute(Command::Delete(vec![Removal { object, uid: Default::default() }]))?;
            Ok(v1::DeletePodGroupResponse {})
        }))
    }
}

impl Read for v1::GetPodGroupRequest {
    type Reply = v1::GetPodGroupResponse;
    const NAME: &str = "GetPodGroup";

    fn read(&self, cx: &mut CallContext) -> Result<Self::Reply> {
        Ok(v1::GetPodGroupResponse { pod_group: Some(describe(cx, &wire::parse_key("group", &self.group)?)?) })
    }
}

impl Read for v1::ListPodGroupsRequest {
    type Reply = v1::ListPodGroupsResponse;
    const NAME: &str = "ListPodGroups";

    fn read(&self, cx: &mut CallContext) -> Result<Self::Reply> {
        check_text("namespace", &self.namespace)?;
        let paging = Paging::new("podgroups", self.page_size, &self.page_token)?;
        let after = paging.after_key()?.max(Key::new(&self.namespace, ""));
        let is_listed =
            |report: &GroupReport| self.namespace.is_empty() || report.group.key.namespace == self.namespace;
        let reports = cx.cluster().groups(&after).take_while(is_listed);
        let (pod_groups, next_page_token) =
            paging.cut(reports, |report| report.group.key.clone(), |report| describe_report(cx, &report));
        Ok(v1::ListPodGroupsResponse { pod_groups, next_page_token })
    }
}
