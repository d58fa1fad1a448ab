//! What no request can bring about: an engine that panics or hangs.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use berth_engine::{Command, Input, Node, Object};
use berth_store::Embedded;
use clap::Parser;
use tonic::Code;

use super::*;
use crate::ports::Ports;
use crate::replicas::Replicas;
use crate::routing::Peers;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: crate::Options,
}

async fn replica(database: &Embedded) -> Arc<App> {
    let flags = Flags::parse_from(["berth", "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]);
    let ports = Ports::bind(&flags.options.ports).await.unwrap();
    let replicas = Replicas::new(ports.grpc_address().to_string(), Duration::from_secs(600), ports.readiness());
    App::new(Store::connect(&database.url()).await.unwrap(), replicas, Peers::new(ports.access()))
}

async fn worker(app: &Arc<App>, cluster: &str) -> Arc<Worker> {
    app.store.ensure_cluster(cluster).await.unwrap();
    app.replicas.take(app, cluster).unwrap()
}

fn add_node(turn: &mut Turn, name: &str) -> Result<u32, Status> {
    let objects = vec![Object::Node(Node { name: name.into(), ..Node::default() })];
    turn.execute(Command::Apply(Input { objects, pods: Vec::new() }))?;
    Ok(turn.cluster().summary().nodes)
}

#[tokio::test]
async fn a_cluster_that_hangs_and_then_panics_loses_only_that_call_and_stalls_no_other() {
    let home = tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o755)).tempdir().unwrap();
    let database = Embedded::start(&home.path().join("data")).await.unwrap();
    let app = replica(&database).await;
    let (broken, healthy) = (worker(&app, "broken").await, worker(&app, "healthy").await);
    let caller = Caller::system();
    let (hung, has_hung) = oneshot::channel();
    let (resume, resumed) = std::sync::mpsc::channel::<()>();

    let (before, faulty, behind, ()) = tokio::join!(
        biased;
        broken.run(&caller, |turn| add_node(turn, "before")),
        broken.run::<()>(&caller, move |turn| {
            add_node(turn, "half-done")?;
            hung.send(()).unwrap();
            resumed.recv().unwrap();
            panic!("a bug in the engine");
        }),
        broken.run(&caller, |turn| add_node(turn, "behind")),
        async {
            has_hung.await.unwrap();
            assert_eq!(healthy.run(&caller, |turn| add_node(turn, "a")).await.unwrap().0, 1);
            resume.send(()).unwrap();
        },
    );

    assert_eq!(before.unwrap().0, 1);
    assert_eq!(faulty.unwrap_err().code(), Code::Internal);
    assert!(status::is_worth_rerouting(&behind.unwrap_err()));
    broken.ended().await;
    assert_eq!(worker(&app, "broken").await.run(&caller, |turn| add_node(turn, "behind")).await.unwrap().0, 2);
    database.stop().await;
}
