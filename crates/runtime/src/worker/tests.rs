//! What no request can bring about: an engine that panics or hangs, or calls that arrive in an exact order.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use berth_embedded::Embedded;
use berth_engine::{Command, Input, Key, Kind, Node, Object, ObjectRef, Removal, Schedule};
use berth_memory::{Budget, MIB};
use berth_store::Store;
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::{CallContext, CallOrder, Worker};
use crate::{Caller, Error, Result, Runtime};

/// The directory must outlive the database.
pub(super) async fn database() -> (Embedded, TempDir) {
    let home = tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o755)).tempdir().unwrap();
    (Embedded::start(&home.path().join("data")).await.unwrap(), home)
}

async fn replica(database: &Embedded) -> Runtime {
    let store = Store::connect(&database.url()).await.unwrap();
    let (credentials, readiness) = (tokio::sync::watch::channel(Default::default()).1, Default::default());
    Runtime::new(store, "127.0.0.1:7420".into(), Duration::from_secs(600), credentials, readiness, Budget::new(MIB))
}

async fn worker(runtime: &Runtime, cluster: &str) -> Arc<Worker> {
    runtime.database.store.ensure_cluster(cluster).await.unwrap();
    runtime.workers.get_or_start(cluster).unwrap()
}

fn add_node(cx: &mut CallContext, name: &str) -> Result<u32> {
    let objects = vec![Object::Node(Node { name: name.into(), ..Node::default() })];
    cx.execute(Command::Apply(Input { objects, pods: Vec::new() }))?;
    Ok(cx.cluster().summary().nodes)
}

#[tokio::test]
async fn a_cluster_that_hangs_and_then_panics_loses_only_that_call_and_stalls_no_other() {
    let (database, _home) = database().await;
    let runtime = replica(&database).await;
    let (broken, healthy) = (worker(&runtime, "broken").await, worker(&runtime, "healthy").await);
    let caller = Caller::system();
    let (hung, has_hung) = oneshot::channel();
    let (resume, resumed) = std::sync::mpsc::channel::<()>();

    let (before, faulty, behind, ()) = tokio::join!(
        biased;
        broken.run(&caller, CallOrder::Next, |cx| add_node(cx, "before")),
        broken.run::<(), Error>(&caller, CallOrder::Next, move |cx| {
            add_node(cx, "half-done")?;
            hung.send(()).unwrap();
            resumed.recv().unwrap();
            panic!("a bug in the engine");
        }),
        broken.run(&caller, CallOrder::Next, |cx| add_node(cx, "behind")),
        async {
            has_hung.await.unwrap();
            assert_eq!(healthy.run(&caller, CallOrder::Next, |cx| add_node(cx, "a")).await.unwrap().0, 1);
            resume.send(()).unwrap();
        },
    );

    assert_eq!(before.unwrap().0, 1);
    assert!(matches!(faulty, Err(Error::Panicked)));
    assert!(matches!(behind, Err(Error::OwnerChanging)));
    broken.ended().await;
    assert_eq!(
        worker(&runtime, "broken").await.run(&caller, CallOrder::Next, |cx| add_node(cx, "behind")).await.unwrap().0,
        2
    );
    database.stop().await;
}

pub(super) fn read(yaml: &str) -> Input {
    let source = berth_manifest::Source { name: "test.yaml", bytes: yaml.as_bytes() };
    berth_manifest::read(&[source], Default::default()).unwrap().input
}

pub(super) fn pod(name: &str) -> Input {
    read(&format!("{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{containers: [{{name: c}}]}}}}"))
}

pub(super) fn schedule(cx: &mut CallContext, name: &str) -> Result<()> {
    cx.execute(Command::Schedule(Schedule { input: pod(name), ..Schedule::default() })).map(drop)
}

pub(super) fn is_placed(cx: &CallContext, name: &str) -> Result<bool> {
    Ok(cx.cluster().pod(&Key::new("default", name)).is_some_and(|pod| pod.state.placement().is_some()))
}

#[tokio::test]
async fn a_new_job_right_behind_a_release_waits_for_the_retries() {
    let (database, _home) = database().await;
    let runtime = replica(&database).await;
    let (worker, caller) = (worker(&runtime, "default").await, Caller::system());
    let fill = |cx: &mut CallContext| {
        let node = read("{apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {pods: 1}}}");
        cx.execute(Command::Apply(node))?;
        schedule(cx, "running")?;
        cx.execute(Command::Apply(pod("waiting"))).map(drop)
    };
    worker.run(&caller, CallOrder::Next, fill).await.unwrap();
    let (resume, resumed) = std::sync::mpsc::channel::<()>();

    // The first call keeps the worker until the others are in its inbox.
    let (_, released, newcomer, ()) = tokio::join!(
        biased;
        worker.run(&caller, CallOrder::Next, move |_| resumed.recv().map_err(|_| Error::Panicked)),
        worker.run(&caller, CallOrder::Next, move |cx| {
            let object = ObjectRef { kind: Kind::Pod, key: Key::new("default", "running") };
            let pods = vec![Removal { object, uid: Default::default() }];
            cx.execute(Command::Release { pods, groups: Vec::new() }).map(drop)
        }),
        worker.run(&caller, CallOrder::AfterBacklog, move |cx| {
            schedule(cx, "newcomer")?;
            Ok::<_, Error>([is_placed(cx, "waiting")?, is_placed(cx, "newcomer")?])
        }),
        async { resume.send(()).unwrap() },
    );

    released.unwrap();
    assert_eq!(newcomer.unwrap().0, [true, false]);
    database.stop().await;
}
