use berth_client::Error;
use berth_proto::v1::*;
use berth_tests::{Database, GPU, Server, node, queue, quota};
use serde_json::{Value, json};
use tonic::Code;

use super::{assert_refused, job, status};

/// `spec` is proto3 JSON.
fn typed(name: &str, spec: Value) -> Queue {
    serde_json::from_value(json!({"name": name, "spec": spec})).unwrap()
}

async fn create(server: &Server, queue: Queue) -> Result<Queue, Error> {
    let request = CreateQueueRequest { queue: Some(queue), ..Default::default() };
    Ok(server.client().create_queue(request).await?.queue.unwrap())
}

async fn update(server: &Server, queue: Queue) -> Result<Queue, Error> {
    let request = UpdateQueueRequest { queue: Some(queue), ..Default::default() };
    Ok(server.client().update_queue(request).await?.queue.unwrap())
}

async fn delete(server: &Server, name: &str) -> Result<DeleteQueueResponse, Error> {
    server.client().delete_queue(DeleteQueueRequest { queue: name.into(), ..Default::default() }).await
}

async fn list(server: &Server) -> Vec<Queue> {
    server.client().list_queues(Default::default()).await.unwrap().queues
}

#[tokio::test]
async fn a_queue_is_created_updated_and_deleted_through_any_replica() {
    let database = Database::fresh().await;
    let (owner, other) =
        (Server::builder().database(&database).start().await, Server::builder().database(&database).start().await);
    create(&owner, typed("research", json!({}))).await.unwrap();
    let memory = json!({"name": "memory", "nodeLabels": {"model": "h100"}, "reserved": "1Gi", "limit": "1536Mi"});
    let spec = json!({"parent": "research", "weight": 0.007, "namespaces": ["vision"], "minRunTime": "59.5s",
                      "resources": [memory]});
    let request =
        CreateQueueRequest { queue: Some(typed("vision", spec)), request_id: "once".into(), ..Default::default() };

    let created = other.client().create_queue(request.clone()).await.unwrap();
    assert_eq!(owner.client().create_queue(request).await.unwrap(), created);
    let mut vision = created.queue.unwrap();
    let spec = vision.spec.as_mut().unwrap();
    assert_eq!((spec.weight, spec.min_run_time.unwrap().seconds), (Some(0.007), 60));
    assert_eq!([&spec.resources[0].deserved, &spec.resources[0].limit], ["1Gi", "1536Mi"]);
    assert_refused(create(&other, typed("vision", json!({}))).await, Code::AlreadyExists, "Queue vision");

    spec.paused = true;
    let updated = update(&other, vision.clone()).await.unwrap();
    assert_eq!((updated.source(), &updated.spec), (QueueSource::Berth, &vision.spec));
    assert_eq!(status(&other, "vision").await.obstacle, "Queue vision is paused.");
    assert_refused(update(&other, typed("speech", json!({}))).await, Code::NotFound, "Queue speech");

    delete(&other, "vision").await.unwrap();
    assert_refused(delete(&owner, "vision").await, Code::NotFound, "Queue vision");
    assert_eq!(list(&other).await.len(), 1);
    owner.verify().await;
}

#[tokio::test]
async fn a_bad_queue_is_refused_by_name_and_field_and_stores_nothing() {
    let server = Server::start().await;
    server.apply([queue("top"), queue("child").parent("top")]).await;
    let before = list(&server).await;
    let gpus = |key: &str, value: Value| json!({"resources": [{"name": GPU, "limit": "4", key: value}]});
    let cases = [
        (json!({"parent": "missing"}), "spec.parent"),
        (json!({"parent": "child"}), "spec.parent"),
        (json!({"parent": "top"}), "queue.spec.parent"),
        (json!({"weight": -1}), "queue.spec.weight"),
        (json!({"weight": "NaN"}), "queue.spec.weight"),
        (json!({"weight": 2e6}), "queue.spec.weight"),
        (json!({"weight": 1e300}), "queue.spec.weight"),
        (json!({"namespaces": ["Not One"]}), "queue.spec.namespaces[0]"),
        (json!({"minRunTime": "-1s"}), "queue.spec.min_run_time"),
        (json!({"namespaceSelector": "team=a"}), "queue.spec.namespace_selector"),
        (gpus("deserved", "8".into()), "queue.spec.resources[0].deserved"),
        (gpus("reserved", "many".into()), "queue.spec.resources[0].reserved"),
        (gpus("flavor", "h100".into()), "queue.spec.resources[0].flavor"),
        (gpus("nodeLabels", json!({"not a key": ""})), "queue.spec.resources[0].node_labels"),
        (json!({"resources": [{"name": GPU}, {"name": GPU}]}), "queue.spec.resources[1].name"),
    ];
    for (spec, field) in cases {
        let error = assert_refused(update(&server, typed("top", spec)).await, Code::InvalidArgument, "Queue top");
        assert_eq!(error.invalid_fields(), [field], "{error}");
    }
    assert_refused(create(&server, typed("Not One", json!({}))).await, Code::InvalidArgument, "queue.name");
    assert_refused(create(&server, typed("new", json!({"parent": "missing"}))).await, Code::InvalidArgument, "missing");
    let volcanic = Queue { source: QueueSource::Volcano.into(), ..typed("new", json!({})) };
    assert_refused(create(&server, volcanic).await, Code::InvalidArgument, "queue.source");
    assert_eq!(list(&server).await, before);
}

#[tokio::test]
async fn a_queue_is_deleted_only_after_its_children_and_its_work() {
    let server = Server::start().await;
    server.apply((queue("top"), queue("child").parent("top"), job("waits", "child"))).await;
    assert_refused(delete(&server, "top").await, Code::FailedPrecondition, "such as child");
    assert_refused(delete(&server, "child").await, Code::FailedPrecondition, "such as default/waits");

    server.cli(["release", "pod/waits"]).run().await.success();
    delete(&server, "child").await.unwrap();
    delete(&server, "top").await.unwrap();
    assert_eq!(list(&server).await, []);
}

#[tokio::test]
async fn the_status_gives_use_share_and_waiting_work() {
    let server = Server::start().await;
    let a = queue("a").parent("top").gpus("deserved", 10).set("/spec/weight", 3);
    server.apply((node("n").gpus(100), queue("top"), a, queue("b").parent("top").gpus("deserved", 30))).await;
    server.schedule(job("runs", "a").gpus(20)).await;
    server.apply([job("a-waits", "a").gpus(90), job("b-waits", "b").gpus(101)]).await;

    for (name, jobs, amounts) in [
        ("top", (1, 2), ["40", "20", "191", "100"]),
        ("a", (1, 1), ["10", "20", "90", "55"]),
        ("b", (0, 1), ["30", "0", "101", "45"]),
    ] {
        let status = status(&server, name).await;
        let gpus = status.resources.iter().find(|resource| resource.name == GPU).unwrap();
        assert_eq!((status.running_jobs, status.waiting_jobs), jobs, "{name}");
        assert_eq!([&gpus.deserved, &gpus.used, &gpus.waiting, &gpus.share], amounts, "{name}");
    }
    assert_eq!(status(&server, "a").await.effective_weight, 3.0);
}

#[tokio::test]
async fn other_projects_queues_are_listed_and_no_typed_write_replaces_one() {
    let server = Server::start().await;
    let object =
        |api, kind, name, spec| json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec});
    let selector = json!({"matchLabels": {"team": "a"}});
    let foreign = [
        object(
            "kueue.x-k8s.io/v1beta1",
            "ClusterQueue",
            "kueue",
            json!({"cohort": "all", "namespaceSelector": selector}),
        ),
        object("scheduling.volcano.sh/v1beta1", "Queue", "volcano", json!({})),
        object("scheduling.run.ai/v2", "Queue", "kai", json!({})),
    ];
    server.apply((foreign, quota("ml").min_gpus(2).max_gpus(4))).await;

    let queues = list(&server).await;
    let expected = [
        ("(ElasticQuotas)", QueueSource::Implied),
        ("ml/quota", QueueSource::ElasticQuota),
        ("all", QueueSource::Implied),
        ("kueue", QueueSource::KueueClusterQueue),
        ("kai", QueueSource::Kai),
        ("root", QueueSource::Implied),
        ("volcano", QueueSource::Volcano),
    ];
    assert_eq!(queues.iter().map(|queue| (queue.name.as_str(), queue.source())).collect::<Vec<_>>(), expected);
    let elastic = json!({"parent": "(ElasticQuotas)", "weight": 1, "namespaces": ["ml"],
                         "resources": [{"name": GPU, "reserved": "0", "deserved": "2", "limit": "4"}]});
    assert_eq!(queues[1].spec, typed("", elastic).spec);
    assert_eq!(queues[3].spec.as_ref().unwrap().namespace_selector, "team in (a)");

    for queue in &queues {
        assert_refused(update(&server, queue.clone()).await, Code::FailedPrecondition, &queue.name);
        assert_refused(update(&server, typed(&queue.name, json!({}))).await, Code::FailedPrecondition, &queue.name);
    }
    assert_refused(create(&server, typed("all", json!({}))).await, Code::AlreadyExists, "Queue all");
    assert_refused(delete(&server, "ml/quota").await, Code::FailedPrecondition, "ElasticQuota");
    assert_eq!(list(&server).await, queues);
}

#[tokio::test]
async fn paging_goes_on_when_the_last_pages_queue_is_deleted() {
    let server = Server::start().await;
    server.apply([queue("a"), queue("z").parent("a"), queue("y").parent("a"), queue("a-b"), queue("b")]).await;
    let (mut names, mut request) = (Vec::new(), ListQueuesRequest { page_size: 2, ..Default::default() });
    loop {
        let page = server.client().list_queues(request.clone()).await.unwrap();
        names.extend(page.queues.into_iter().map(|queue| queue.name));
        if page.next_page_token.is_empty() {
            break;
        }
        request.page_token = page.next_page_token;
        delete(&server, names.last().unwrap()).await.unwrap();
    }
    assert_eq!(names, ["a", "y", "z", "a-b", "b"]);
}

#[tokio::test]
async fn a_snapshot_replaces_only_the_queues_of_the_projects_that_are_in_it() {
    let server = Server::start().await;
    server.apply([queue("kept"), queue("pool")]).await;
    let sync = async |object: Value| {
        let part = SyncRequest { manifests: berth_tests::manifests(object), complete: true, ..Default::default() };
        server.client().sync(futures::stream::iter([part])).await.unwrap();
        list(&server).await.iter().map(Queue::source).collect::<Vec<_>>()
    };
    let named = |api, kind| json!({"apiVersion": api, "kind": kind, "metadata": {"name": "pool"}});
    assert_eq!(sync(named("v1", "Namespace")).await, [QueueSource::Berth; 2]);
    assert_eq!(sync(named("kueue.x-k8s.io/v1beta2", "Cohort")).await, [QueueSource::Berth, QueueSource::KueueCohort]);
    assert_eq!(sync(named("berth.dev/v1", "Queue")).await, [QueueSource::Berth]);
    server.verify().await;
}
