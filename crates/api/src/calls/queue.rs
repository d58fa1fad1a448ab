//! The calls of `QueueService`.

use berth_engine::{Command, Input, Key, Kind, Name, Object, ObjectRef, Queue, QueueReport, Removal};
use berth_memory::Footprint;
use berth_proto::v1::{self, QueueSource};
use berth_runtime::CallContext;
use berth_wire::{self as wire, check_text};

use super::read::Read;
use super::write::{Work, Write};
use crate::error::{Error, Result};
use crate::paging::Paging;

/// No queue's name has it.
const PATH_SEPARATOR: &str = ",";

fn find(cx: &CallContext, name: &str) -> Result<QueueReport> {
    let found = cx.cluster().queues().into_iter().find(|report| report.name == name);
    found.ok_or_else(|| Error::not_found("Queue", name))
}

fn describe(cx: &CallContext, report: &QueueReport) -> v1::Queue {
    wire::queue(report, &cx.cluster().budgets(&report.name, cx.now()))
}

fn required(given: Option<&v1::Queue>) -> Result<&v1::Queue> {
    given.ok_or_else(|| Error::invalid("queue", "is required"))
}

fn check_name(field: &str, name: &str) -> Result<()> {
    // The longest is an ElasticQuota's: a namespace and a name.
    name.splitn(2, '/').try_for_each(|part| check_text(field, part))?;
    if name.is_empty() { Err(Error::invalid(field, "is required")) } else { Ok(()) }
}

fn input_of(queue: Queue) -> Input {
    Input { objects: vec![Object::Queue(queue)], pods: Vec::new() }
}

fn store(cx: &mut CallContext, queue: Queue) -> Result<Option<v1::Queue>> {
    let name = queue.name.clone();
    cx.execute(Command::Apply(input_of(queue)))?;
    Ok(Some(describe(cx, &find(cx, &name)?)))
}

/// A typed spec cannot say all that another project's object does, so it must not replace one.
fn not_berths_own(report: &QueueReport) -> Error {
    let problem = match wire::queue_source(report) {
        QueueSource::KueueClusterQueue => "is a Kueue ClusterQueue; apply its manifest instead",
        QueueSource::KueueCohort => "is a Kueue Cohort; apply its manifest instead",
        QueueSource::Volcano => "is Volcano's; apply its manifest instead",
        QueueSource::Kai => "is KAI's; apply its manifest instead",
        QueueSource::ElasticQuota => "is an ElasticQuota; apply or delete that instead",
        _ => "has no object of its own: it exists as long as its children do",
    };
    Error::precondition("QUEUE_SOURCE_MISMATCH", format!("Queue {} {problem}", report.name))
}

impl Write for v1::CreateQueueRequest {
    type Reply = v1::CreateQueueResponse;
    const NAME: &str = "CreateQueue";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    /// A new cluster would lack the parent.
    fn creates_cluster(&self) -> bool {
        self.queue.iter().flat_map(|queue| &queue.spec).all(|spec| spec.parent.is_empty())
    }

    fn input(&self, _: &Footprint) -> Result<Input> {
        Ok(input_of(wire::parse_queue("queue", required(self.queue.as_ref())?)?))
    }

    fn plan(&self, _: &Footprint) -> Result<Work<Self::Reply>> {
        let queue = wire::parse_queue("queue", required(self.queue.as_ref())?)?;
        Ok(Box::new(move |cx| {
            if find(cx, &queue.name).is_ok() {
                return Err(Error::already_exists("Queue", &queue.name));
            }
            Ok(v1::CreateQueueResponse { queue: store(cx, queue)? })
        }))
    }
}

impl Write for v1::UpdateQueueRequest {
    type Reply = v1::UpdateQueueResponse;
    const NAME: &str = "UpdateQueue";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    fn input(&self, _: &Footprint) -> Result<Input> {
        Ok(input_of(wire::parse_queue("queue", required(self.queue.as_ref())?)?))
    }

    fn plan(&self, _: &Footprint) -> Result<Work<Self::Reply>> {
        let given = required(self.queue.as_ref())?;
        check_name("queue.name", &given.name)?;
        // A parse error is reported last: for another project's queue, the useful error is that it cannot be updated.
        let (name, queue) = (given.name.clone(), wire::parse_queue("queue", given));
        Ok(Box::new(move |cx| {
            let stored = find(cx, &name)?;
            if wire::queue_source(&stored) != QueueSource::Berth {
                return Err(not_berths_own(&stored));
            }
            Ok(v1::UpdateQueueResponse { queue: store(cx, queue?)? })
        }))
    }
}

impl Write for v1::DeleteQueueRequest {
    type Reply = v1::DeleteQueueResponse;
    const NAME: &str = "DeleteQueue";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    fn plan(&self, _: &Footprint) -> Result<Work<Self::Reply>> {
        check_name("queue", &self.queue)?;
        let name = self.queue.clone();
        Ok(Box::new(move |cx| {
            let stored = find(cx, &name)?;
            if stored.queue.is_none() {
                return Err(not_berths_own(&stored));
            }
            let object = ObjectRef { kind: Kind::Queue, key: Key::global(stored.name) };
            cx.execute(Command::Delete(vec![Removal { object, uid: Name::default() }]))?;
            Ok(v1::DeleteQueueResponse {})
        }))
    }
}

impl Read for v1::GetQueueRequest {
    type Reply = v1::GetQueueResponse;
    const NAME: &str = "GetQueue";

    fn read(&self, cx: &mut CallContext) -> Result<Self::Reply> {
        check_name("queue", &self.queue)?;
        Ok(v1::GetQueueResponse { queue: Some(describe(cx, &find(cx, &self.queue)?)) })
    }
}

impl Read for v1::ListQueuesRequest {
    type Reply = v1::ListQueuesResponse;
    const NAME: &str = "ListQueues";

    /// The tree's order is that of the paths from its top, so a path is a key that outlasts its queue.
    fn read(&self, cx: &mut CallContext) -> Result<Self::Reply> {
        let paging = Paging::new("queues", self.page_size, &self.page_token)?;
        let mut path = Vec::new();
        let rest = cx.cluster().queues().into_iter().filter_map(|report| {
            path.truncate(report.depth as usize);
            path.push(report.name.clone());
            let is_later = path.iter().map(Name::as_str).gt(paging.after().split(PATH_SEPARATOR));
            is_later.then(|| (path.join(PATH_SEPARATOR), report))
        });
        let (queues, next_page_token) = paging.cut(rest, |(path, _)| path.clone(), |(_, report)| describe(cx, &report));
        Ok(v1::ListQueuesResponse { queues, next_page_token })
    }
}
