//! Karmada's estimator protocol. Requests are encoded here from the field numbers, without Berth's definitions.

use berth_tests::raw::Raw;
use berth_tests::*;
use serde_json::json;
use tonic::transport::Endpoint;
use tonic::{Code, Request, Status};

type Wire = Vec<u8>;

fn varint(mut value: u64) -> Wire {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn number(tag: u64, value: i64) -> Wire {
    [varint(tag << 3), varint(value as u64)].concat()
}

/// A string, bytes or a message.
fn field(tag: u64, body: impl AsRef<[u8]>) -> Wire {
    [&varint(tag << 3 | 2), &varint(body.as_ref().len() as u64), body.as_ref()].concat()
}

fn message<const N: usize>(tag: u64, fields: [Wire; N]) -> Wire {
    field(tag, fields.concat())
}

/// An entry of a map from resource names to Quantity messages.
fn amount(tag: u64, resource: &str, quantity: &str) -> Wire {
    message(tag, [field(1, resource), field(2, field(1, quantity))])
}

/// The field numbers that differ between Karmada's two encodings.
struct Encoding {
    replica_requests: u64,
    component_requests: u64,
    affinity: u64,
    tolerations: u64,
}

const UP_TO_1_17: Encoding = Encoding { replica_requests: 2, component_requests: 2, affinity: 1, tolerations: 3 };
const FROM_1_18: Encoding = Encoding { replica_requests: 5, component_requests: 4, affinity: 4, tolerations: 5 };

impl Encoding {
    /// `list` is 1 for matchExpressions and 2 for matchFields.
    fn affinity(&self, list: u64, key: &str, operator: &str, value: &str) -> Wire {
        field(self.affinity, field(1, message(list, [field(1, key), field(2, operator), field(3, value)])))
    }

    /// With its empty strings written out, as Kubernetes' encoder does, and tolerationSeconds.
    fn toleration(&self, key: &str) -> Wire {
        message(self.tolerations, [field(1, key), field(2, "Exists"), field(3, ""), field(4, ""), number(5, 300)])
    }

    fn component(&self, name: &str, replicas: i64, gpus: &str) -> Wire {
        let requirements = message(2, [amount(self.component_requests, GPU, gpus), field(3, "any-class")]);
        [field(1, name), requirements, number(3, replicas)].concat()
    }
}

async fn call<const N: usize>(server: &Server, method: &str, fields: [Wire; N]) -> Result<Wire, Status> {
    let channel = Endpoint::from_shared(format!("http://{}", server.address())).unwrap().connect().await.unwrap();
    let mut grpc = tonic::client::Grpc::new(channel);
    grpc.ready().await.unwrap();
    let path = format!("/github.com.karmada_io.karmada.pkg.estimator.service.Estimator/{method}");
    Ok(grpc.unary(Request::new(fields.concat().into()), path.parse().unwrap(), Raw).await?.into_inner().into())
}

/// Every response is one number in field 1, left out when it is 0.
fn count(value: i64) -> Wire {
    if value == 0 { Vec::new() } else { number(1, value) }
}

async fn members() -> Server {
    let server = Server::start().await;
    let in_zone = |name, zone| node(name).gpus(8).label("zone", zone);
    server.apply_in("east", [in_zone("a", "one"), in_zone("b", "two"), in_zone("c", "two").taint("dedicated")]).await;
    server.apply_in("west", (node("a").gpus(8), quota("team").min_gpus(3).max_gpus(3))).await;
    server
}

#[tokio::test]
async fn both_encodings_count_the_replicas_that_really_fit_in_the_named_cluster() {
    let server = members().await;
    for encoding in [UP_TO_1_17, FROM_1_18] {
        let replicas = async |cluster: &str, claim: Wire, namespace: &str| {
            let requests =
                [amount(encoding.replica_requests, GPU, "3"), amount(encoding.replica_requests, "cpu", "500m")];
            let requirements = message(2, [field(1, claim), requests.concat(), field(3, namespace), field(4, "")]);
            call(&server, "MaxAvailableReplicas", [field(1, cluster), requirements]).await.unwrap()
        };
        let (tolerant, zone_two) = (encoding.toleration("dedicated"), message(2, [field(1, "zone"), field(2, "two")]));
        assert_eq!(replicas("east", vec![], "").await, count(4), "two on each untainted node, not 16 / 3");
        assert_eq!(replicas("east", tolerant.clone(), "").await, count(6));
        assert_eq!(replicas("east", zone_two, "").await, count(2));
        assert_eq!(
            replicas("east", [encoding.affinity(1, "zone", "NotIn", "one"), tolerant].concat(), "").await,
            count(4)
        );
        assert_eq!(replicas("east", encoding.affinity(2, "metadata.name", "In", "c"), "").await, count(0));
        assert_eq!(replicas("west", vec![], "").await, count(2));
        assert_eq!(replicas("west", vec![], "team").await, count(1));
    }
}

#[tokio::test]
async fn when_both_encodings_are_sent_the_newer_is_read() {
    let server = members().await;
    let claim = message(1, [UP_TO_1_17.affinity(1, "zone", "In", "none"), FROM_1_18.affinity(1, "zone", "In", "one")]);
    let requirements = message(2, [claim, amount(2, GPU, "8"), amount(5, GPU, "2")]);
    assert_eq!(call(&server, "MaxAvailableReplicas", [field(1, "east"), requirements]).await.unwrap(), count(4));
}

#[tokio::test]
async fn only_whole_component_sets_count_and_assumed_workloads_take_their_room_first() {
    let server = members().await;
    for encoding in [UP_TO_1_17, FROM_1_18] {
        let set =
            [field(2, encoding.component("master", 1, "1")), field(2, encoding.component("worker", 2, "3"))].concat();
        let assumed = |tag| message(tag, [field(1, "other"), field(2, encoding.component("early", 1, "8"))]);
        let sets = async |more| call(&server, "MaxAvailableComponentSets", [field(1, "east"), set.clone(), more]).await;
        assert_eq!(sets(field(3, "default")).await.unwrap(), count(2));
        assert_eq!(sets(assumed(4)).await.unwrap(), count(1));

        let replica = field(2, amount(encoding.replica_requests, GPU, "1"));
        assert_eq!(
            call(&server, "MaxAvailableReplicas", [field(1, "east"), replica, assumed(3)]).await.unwrap(),
            count(8)
        );
    }
    assert_eq!(server.pods("east").await, []);
}

#[tokio::test]
async fn unschedulable_replicas_are_a_workloads_pods_that_have_waited_past_the_threshold() {
    let server = members().await;
    let replica = |name: &str, deployment: &str, gpus| {
        let set = format!("{deployment}-5d9c");
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": set, "uid": "1", "controller": true});
        pod(name).gpus(gpus).label("pod-template-hash", "5d9c").set("/metadata/ownerReferences", json!([owner]))
    };
    let elsewhere = replica("web-0", "web", 9).namespace("other");
    let web = [replica("web-0", "web", 1), replica("web-1", "web", 9), replica("web-2", "web", 9)];
    server.apply_in("east", (web, replica("web-api-0", "web-api", 9), elsewhere)).await;
    let refused = async || server.pods("east").await.iter().filter(|pod| !pod.message.is_empty()).count();
    eventually("four pods are refused", async || refused().await == 4).await;

    let unschedulable = async |name: &str, nanoseconds| {
        let resource = message(2, [field(1, "apps/v1"), field(2, "Deployment"), field(3, "default"), field(4, name)]);
        call(&server, "GetUnschedulableReplicas", [field(1, "east"), resource, number(3, nanoseconds)]).await.unwrap()
    };
    assert_eq!(unschedulable("web", 1).await, count(2));
    assert_eq!(unschedulable("web-api", -1).await, count(1));
    assert_eq!(unschedulable("web", 3_600_000_000_000).await, count(0));
}

#[tokio::test]
async fn a_bad_request_is_refused_with_its_field() {
    let server = members().await;
    let replicas =
        |cluster, requirements| call(&server, "MaxAvailableReplicas", [field(1, cluster), field(2, requirements)]);
    let sets = |replicas| {
        call(
            &server,
            "MaxAvailableComponentSets",
            [field(1, "east"), field(2, FROM_1_18.component("c", replicas, "1"))],
        )
    };
    for (result, words) in [
        (replicas("east", amount(5, "memory", "500MB")).await, "500MB"),
        (replicas("east", field(1, FROM_1_18.affinity(1, "zone", "Near", "one"))).await, "operator"),
        (replicas("east", field(3, "Not A Namespace")).await, "replica_requirements.namespace"),
        (sets(-1).await, "components[0].replicas"),
        (sets(0).await, "at least one replica"),
        (sets(i32::MAX.into()).await, "pods"),
        (call(&server, "GetUnschedulableReplicas", [field(1, "east")]).await, "resource"),
    ] {
        let error = result.unwrap_err();
        assert!([Code::InvalidArgument, Code::ResourceExhausted].contains(&error.code()), "{error}");
        assert!(error.message().contains(words), "{words}: {error}");
    }
}

#[tokio::test]
async fn an_unknown_member_has_no_estimate_and_any_profile_gives_one() {
    let server = members().await;
    let replicas = |cluster| call(&server, "MaxAvailableReplicas", [field(1, cluster), field(2, amount(5, GPU, "8"))]);
    assert_eq!(replicas("north").await.unwrap(), count(-1));

    let config = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{schedulerName: berth}]}";
    let config = Some(berth_client::manifest("config", config));
    server.client().put_profile(berth_proto::v1::PutProfileRequest { config, ..Default::default() }).await.unwrap();
    assert_eq!(replicas("east").await.unwrap(), count(2));
}
