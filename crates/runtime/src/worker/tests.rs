//! What no request can bring about: an engine that panics or hangs.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use berth_embedded::Embedded;
use berth_engine::{Command, Input, Node, Object};
use berth_store::Store;
use tokio::sync::oneshot;

use super::{CallContext, Worker};
use crate::{Caller, Error, Result, Runtime};

async fn replica(database: &Embedded) -> Runtime {
    let store = Store::connect(&database.url()).await.unwrap();
    Runtime::new(store, "127.0.0.1:7420".into(), Duration::from_secs(600), Default::default(), Default::default())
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
    let home = tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o755)).tempdir().unwrap();
    let database = Embedded::start(&home.path().join("data")).await.unwrap();
    let runtime = replica(&database).await;
    let (broken, healthy) = (worker(&runtime, "broken").await, worker(&runtime, "healthy").await);
    let caller = Caller::system();
    let (hung, has_hung) = oneshot::channel();
    let (resume, resumed) = std::sync::mpsc::channel::<()>();

    let (before, faulty, behind, ()) = tokio::join!(
        biased;
        broken.run(&caller, |cx| add_node(cx, "before")),
        broken.run::<(), Error>(&caller, move |cx| {
            add_node(cx, "half-done")?;
            hung.send(()).unwrap();
            resumed.recv().unwrap();
            panic!("a bug in the engine");
        }),
        broken.run(&caller, |cx| add_node(cx, "behind")),
        async {
            has_hung.await.unwrap();
            assert_eq!(healthy.run(&caller, |cx| add_node(cx, "a")).await.unwrap().0, 1);
            resume.send(()).unwrap();
        },
    );

    assert_eq!(before.unwrap().0, 1);
    assert!(matches!(faulty, Err(Error::Panicked)));
    assert!(matches!(behind, Err(Error::OwnerChanging)));
    broken.ended().await;
    assert_eq!(worker(&runtime, "broken").await.run(&caller, |cx| add_node(cx, "behind")).await.unwrap().0, 2);
    database.stop().await;
}
