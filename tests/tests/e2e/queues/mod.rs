//! The tree of queues: its service, the command line, typed gangs, the fleet, and callers that are limited to queues.

mod access;
mod command_line;
mod fleet;
mod gangs;
mod service;

use berth_client::Error;
use berth_proto::v1::{GetQueueRequest, QueueStatus, ScheduleRequest};
use berth_tests::{Objects, Pod, Server, manifests, pod};
use tonic::Code;

/// With one GPU.
fn job(name: &str, queue: &str) -> Pod {
    pod(name).gpus(1).queue(queue)
}

fn schedule(objects: impl Objects) -> ScheduleRequest {
    ScheduleRequest { manifests: manifests(objects), ..Default::default() }
}

async fn status(server: &Server, queue: &str) -> QueueStatus {
    let request = GetQueueRequest { queue: queue.into(), ..Default::default() };
    server.client().get_queue(request).await.unwrap().queue.unwrap().status.unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, code: Code, text: &str) -> Error {
    let error = result.unwrap_err();
    assert!(error.code() == code && error.to_string().contains(text), "{:?}, {error}; wanted {text}", error.code());
    error
}
