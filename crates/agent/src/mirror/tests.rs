use clap::Parser;
use serde_json::{Value, json};

use super::sources::{COSCHEDULING, POD_GROUP, VOLCANO};
use super::*;
use crate::Options;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

fn source(group: &str, kind: &str) -> &'static Source {
    SOURCES.iter().find(|source| source.group == group && source.kind == kind).unwrap()
}

pub(crate) fn source_of(kind: &str) -> &'static Source {
    SOURCES.iter().find(|source| source.kind == kind).unwrap()
}

pub(crate) fn read(source: &Source, raw: Value) -> Option<Object> {
    let options = Flags::parse_from(["agent", "--scheduler-name=berth", "--profile=packing"]).options;
    Object::read(&Arc::new(source.at(source.versions[0])), serde_json::from_value(raw).unwrap(), &options)
}

fn see(mirror: &Mirror, source: &'static Source, raw: Value) {
    let key = Key::new("team", text(&raw["metadata"]["name"]));
    mirror.set(source, key, read(source, raw));
}

fn object(name: &str, uid: &str, spec: Value) -> Value {
    json!({"metadata": {"namespace": "team", "name": name, "uid": uid}, "spec": spec})
}

fn pod(name: &str, uid: &str) -> Value {
    object(name, uid, json!({"schedulerName": "berth"}))
}

/// The delta as `-uid` and `+uid`.
fn delta(mirror: &Mirror) -> Vec<String> {
    let Delta { removed, stored, .. } = mirror.take_delta();
    removed.iter().map(|it| format!("-{}", it.uid)).chain(stored.iter().map(|it| format!("+{}", it.uid))).collect()
}

#[test]
fn secrets_are_stripped_and_unknown_fields_are_kept() {
    let containers = json!([{"env": [{"name": "PASSWORD", "value": "hunter2"}]}]);
    let template = json!({"spec": {"containers": containers, "initContainers": containers}});
    let mut raw = object("web", "1", json!({"template": template, "addedLater": 7}));
    raw["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2"});
    raw["metadata"]["managedFields"] = json!([{"manager": "hunter2"}]);

    let object = read(source("apps", "ReplicaSet"), raw).unwrap();

    assert!(!object.json.contains("hunter2"), "{}", object.json);
    assert_eq!(object.tree()["spec"]["addedLater"], 7);
    assert_eq!(object.tree()["apiVersion"], "apps/v1");
}

#[test]
fn another_schedulers_pod_is_mirrored_only_once_it_has_a_node() {
    let pods = source("", POD);
    assert!(read(pods, object("web", "1", json!({"schedulerName": "other"}))).is_none());
    let bound = read(pods, object("web", "1", json!({"schedulerName": "other", "nodeName": "a"}))).unwrap();
    assert_eq!(bound.tree()["spec"]["schedulerName"], "other");
}

#[test]
fn the_agents_scheduler_name_becomes_the_profile() {
    assert_eq!(read(source("", POD), pod("web", "1")).unwrap().tree()["spec"]["schedulerName"], "packing");
}

#[test]
fn a_pod_replaced_twice_between_deltas_removes_the_one_that_berth_knows() {
    let (mirror, pods) = (Mirror::default(), source("", POD));
    see(&mirror, pods, pod("web", "1"));
    assert_eq!(delta(&mirror), ["+1"]);

    see(&mirror, pods, pod("web", "2"));
    see(&mirror, pods, pod("web", "3"));
    assert_eq!(delta(&mirror), ["-1", "+3"]);
}

#[test]
fn a_fresh_list_sends_only_what_differs() {
    let (mirror, pods) = (Mirror::default(), source("", POD));
    see(&mirror, pods, pod("stays", "1"));
    see(&mirror, pods, pod("goes", "2"));
    assert_eq!(mirror.take_snapshot().len(), 2);

    let listed = [pod("stays", "1"), pod("comes", "3")].map(|raw| Arc::new(read(pods, raw).unwrap()));
    mirror.replace(pods, listed.map(|it| (it.key.clone(), it)).into());

    assert_eq!(delta(&mirror), ["-2", "+3"]);
}

#[test]
fn waiting_pods_are_sent_after_their_group_and_after_bound_pods() {
    let (mirror, pods) = (Mirror::default(), source("", POD));
    see(&mirror, pods, pod("a", "waiting"));
    see(&mirror, pods, object("b", "bound", json!({"nodeName": "a"})));
    see(&mirror, source(VOLCANO, POD_GROUP), object("c", "group", json!({})));
    assert_eq!(delta(&mirror), ["+group", "+bound", "+waiting"]);
}

#[test]
fn of_two_groups_with_one_name_the_second_dialect_counts_once_the_first_is_deleted() {
    let mirror = Mirror::default();
    see(&mirror, source(VOLCANO, POD_GROUP), object("train", "volcano", json!({})));
    see(&mirror, source(COSCHEDULING, POD_GROUP), object("train", "first", json!({})));
    let snapshot = mirror.take_snapshot();
    assert_eq!(snapshot.iter().map(|it| &it.uid).collect::<Vec<_>>(), ["first"]);

    mirror.set(source(COSCHEDULING, POD_GROUP), Key::new("team", "train"), None);
    assert_eq!(delta(&mirror), ["-first", "+volcano"]);
}

#[test]
fn a_pod_makes_its_group_the_agents_in_every_dialect() {
    let (mirror, pods) = (Mirror::default(), source("", POD));
    let [mut labelled, mut annotated, mut native] = ["a", "b", "c"].map(|name| pod(name, name));
    labelled["metadata"]["labels"] = json!({"scheduling.x-k8s.io/pod-group": "coscheduling"});
    annotated["metadata"]["annotations"] = json!({"scheduling.k8s.io/group-name": "volcano"});
    native["spec"]["schedulingGroup"] = json!({"podGroupName": "native"});
    let foreign = object("d", "d", json!({"nodeName": "a", "schedulingGroup": {"podGroupName": "theirs"}}));
    [labelled, annotated, native, foreign].into_iter().for_each(|raw| see(&mirror, pods, raw));

    assert_eq!(mirror.own_groups(), ["coscheduling", "volcano", "native"].map(|name| Key::new("team", name)).into());
}

#[test]
fn a_large_snapshot_is_cut_into_lists_that_lose_nothing() {
    let mirror = Mirror::default();
    for name in ["a", "b", "c"] {
        see(&mirror, source("", "Service"), object(name, name, json!({"padding": "x".repeat(600_000)})));
    }

    let lists = crate::berth::lists(mirror.take_snapshot());
    let lists = lists.map(|list| serde_json::from_slice::<Value>(&list.content).unwrap());
    assert_eq!(lists.map(|list| items(&list["items"]).count()).collect::<Vec<_>>(), [2, 1]);
}

#[test]
fn a_cluster_queue_counts_once_the_berth_queue_of_its_name_is_deleted() {
    let (mirror, own) = (Mirror::default(), source("berth.dev", "Queue"));
    see(&mirror, source("kueue.x-k8s.io", "ClusterQueue"), object("vision", "kueue", json!({})));
    see(&mirror, own, object("vision", "own", json!({})));
    assert_eq!(mirror.take_snapshot().iter().map(|it| &it.uid).collect::<Vec<_>>(), ["own"]);

    mirror.set(own, Key::new("team", "vision"), None);
    assert_eq!(delta(&mirror), [""; 0]);
    let [(_, Some(successor))] = &mirror.unsettled()[..] else { panic!("one queue is to be stored") };
    assert_eq!(successor.uid, "kueue");
}

#[test]
fn a_snapshot_settles_every_change_to_a_queue_but_its_deletion() {
    let (mirror, queues) = (Mirror::default(), source("berth.dev", "Queue"));
    for name in ["stays", "refused", "unsent"] {
        see(&mirror, queues, object(name, name, json!({})));
    }
    mirror.set(queues, Key::new("team", "refused"), None);
    mirror.take_delta();
    mirror.set(queues, Key::new("team", "unsent"), None);

    mirror.take_snapshot();

    let left = mirror.unsettled().into_iter().map(|((_, key), _)| key.name);
    assert_eq!(left.collect::<Vec<_>>(), ["refused", "unsent"]);
}
