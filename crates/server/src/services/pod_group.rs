//! `PodGroupService`.

use berth_engine::{Command, GroupReport, Input, Job, Key, Kind, Object, ObjectRef, PodGroup, Removal};
use berth_proto::v1;
use berth_proto::v1::pod_group_service_server::PodGroupService;
use tonic::{Request, Status};

use super::lists::queue_entries;
use super::paging::Paging;
use super::{Read, Reply, Services, Write};
use crate::limits::check_text;
use crate::worker::Turn;
use crate::{convert, status};

#[tonic::async_trait]
impl PodGroupService for Services {
    async fn create_pod_group(&self, request: Request<v1::CreatePodGroupRequest>) -> Reply<v1::CreatePodGroupResponse> {
        self.write(request).await
    }

    async fn update_pod_group(&self, request: Request<v1::UpdatePodGroupRequest>) -> Reply<v1::UpdatePodGroupResponse> {
        self.write(request).await
    }

    async fn delete_pod_group(&self, request: Request<v1::DeletePodGroupRequest>) -> Reply<v1::DeletePodGroupResponse> {
        self.write(request).await
    }

    async fn get_pod_group(&self, request: Request<v1::GetPodGroupRequest>) -> Reply<v1::GetPodGroupResponse> {
        self.route(request, |request| &request.cluster).await
    }

    async fn list_pod_groups(&self, request: Request<v1::ListPodGroupsRequest>) -> Reply<v1::ListPodGroupsResponse> {
        self.route(request, |request| &request.cluster).await
    }
}

pub(super) fn describe(turn: &Turn, key: &Key) -> Result<v1::PodGroup, Status> {
    Ok(describe_all(turn, &[find(turn, key)?]).remove(0))
}

fn find(turn: &Turn, key: &Key) -> Result<GroupReport, Status> {
    turn.cluster().group(key).ok_or_else(|| status::not_found("PodGroup", key))
}

fn describe_all(turn: &Turn, reports: &[GroupReport]) -> Vec<v1::PodGroup> {
    let job = |report: &GroupReport| Job::Gang(report.group.key.clone());
    let may_wait = |report: &&GroupReport| report.status.placed < report.status.members;
    let entries = queue_entries(turn, reports.iter().filter(may_wait).map(job));
    reports
        .iter()
        .map(|report| convert::pod_group(report, entries.get(&job(report)).and_then(Option::as_ref)))
        .collect()
}

fn parse(given: Option<&v1::PodGroup>) -> Result<PodGroup, Status> {
    Ok(convert::parse_pod_group("pod_group", given.ok_or_else(|| status::invalid("pod_group", "is required"))?)?)
}

fn store(turn: &mut Turn, group: PodGroup) -> Result<Option<v1::PodGroup>, Status> {
    let key = group.key.clone();
    turn.execute(Command::Apply(Input { objects: vec![Object::PodGroup(group)], pods: Vec::new() }))?;
    describe(turn, &key).map(Some)
}

impl Write for v1::CreatePodGroupRequest {
    type Reply = v1::CreatePodGroupResponse;
    type Plan = PodGroup;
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

    fn plan(&self) -> Result<PodGroup, Status> {
        parse(self.pod_group.as_ref())
    }

    fn apply(&self, group: PodGroup, turn: &mut Turn) -> Result<Self::Reply, Status> {
        if turn.cluster().group(&group.key).is_some() {
            return Err(status::already_exists("PodGroup", &group.key));
        }
        Ok(v1::CreatePodGroupResponse { pod_group: store(turn, group)? })
    }
}

impl Write for v1::UpdatePodGroupRequest {
    type Reply = v1::UpdatePodGroupResponse;
    type Plan = PodGroup;
    const NAME: &str = "UpdatePodGroup";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    fn plan(&self) -> Result<PodGroup, Status> {
        parse(self.pod_group.as_ref())
    }

    fn apply(&self, mut group: PodGroup, turn: &mut Turn) -> Result<Self::Reply, Status> {
        let stored = find(turn, &group.key)?.group;
        if group.uid.is_empty() {
            group.uid = stored.uid;
        } else if !stored.uid.is_empty() && stored.uid != group.uid {
            let problem = format!("pod_group.uid: PodGroup {} has the UID {}", group.key, stored.uid);
            return Err(status::precondition("UID_MISMATCH", problem));
        }
        // The typed spec cannot express these, so an update does not drop them.
        (group.schedule_start_time, group.min_per_task) = (stored.schedule_start_time, stored.min_per_task);
        Ok(v1::UpdatePodGroupResponse { pod_group: store(turn, group)? })
    }
}

impl Write for v1::DeletePodGroupRequest {
    type Reply = v1::DeletePodGroupResponse;
    type Plan = Key;
    const NAME: &str = "DeletePodGroup";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    fn plan(&self) -> Result<Key, Status> {
        Ok(convert::parse_key("group", &self.group)?)
    }

    fn apply(&self, key: Key, turn: &mut Turn) -> Result<Self::Reply, Status> {
        find(turn, &key)?;
        let object = ObjectRef { kind: Kind::PodGroup, key };
        turn.execute(Command::Delete(vec![Removal { object, uid: Default::default() }]))?;
        Ok(v1::DeletePodGroupResponse {})
    }
}

impl Read for v1::GetPodGroupRequest {
    type Reply = v1::GetPodGroupResponse;
    const NAME: &str = "GetPodGroup";

    fn read(&self, turn: &mut Turn) -> Result<Self::Reply, Status> {
        Ok(v1::GetPodGroupResponse { pod_group: Some(describe(turn, &convert::parse_key("group", &self.group)?)?) })
    }
}

impl Read for v1::ListPodGroupsRequest {
    type Reply = v1::ListPodGroupsResponse;
    const NAME: &str = "ListPodGroups";

    fn read(&self, turn: &mut Turn) -> Result<Self::Reply, Status> {
        check_text("namespace", &self.namespace)?;
        let paging = Paging::new("podgroups", self.page_size, &self.page_token)?;
        let after = paging.after_key()?.max(Key::new(&self.namespace, ""));
        let is_listed =
            |report: &GroupReport| self.namespace.is_empty() || report.group.key.namespace == self.namespace;
        let (reports, next_page_token) =
            paging.cut(turn.cluster().groups(&after).take_while(is_listed), |report| report.group.key.clone());
        Ok(v1::ListPodGroupsResponse { pod_groups: describe_all(turn, &reports), next_page_token })
    }
}
