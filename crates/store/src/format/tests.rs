//! Each golden line is read into the engine's types and written again, and must come out the same.

use std::sync::Arc;

use berth_engine::*;
use serde::de::DeserializeOwned;

use super::*;
use crate::{Origin, PassedOver, Terms};

const COMMANDS: &str = include_str!("golden/commands.jsonl");
const CHANGES: &str = include_str!("golden/changes.jsonl");
const RUNS: &str = include_str!("golden/runs.jsonl");
const DETAILS: &str = include_str!("golden/details.jsonl");

fn read<T: Stored>(line: &str) -> serde_json::Result<T> {
    serde_json::from_str(line).map(|Json(value)| value)
}

#[track_caller]
fn assert_unchanged(lines: &str, read_and_write: impl Fn(&str) -> serde_json::Result<String>) {
    for line in lines.lines() {
        assert_eq!(read_and_write(line).expect(line), line);
    }
}

fn stored<T: Stored>(line: &str) -> serde_json::Result<String> {
    serde_json::to_string(&Json(&read::<T>(line)?))
}

fn derived<T: Serialize + DeserializeOwned>(line: &str) -> serde_json::Result<String> {
    serde_json::to_string(&serde_json::from_str::<T>(line)?)
}

#[test]
fn commands_keep_their_bytes() {
    assert_unchanged(COMMANDS, stored::<Command>);
}

#[test]
fn changes_keep_their_bytes() {
    assert_unchanged(CHANGES, stored::<Changes>);
}

#[test]
fn runs_keep_their_bytes() {
    assert_unchanged(RUNS, stored::<RunEvent>);
}

#[test]
fn the_one_hold_of_format_1_replaces_all_holds() {
    let lines = include_str!("golden/holds_of_format_1.jsonl").lines();
    let [set, empty, cleared] = &lines.map(|line| read(line).unwrap()).collect::<Vec<Changes>>()[..] else { panic!() };
    assert!(set.clears_holds && empty.clears_holds && cleared.clears_holds);
    assert_eq!((empty.holds.len(), cleared.holds.len(), cleared.objects.len()), (1, 0, 1));
    let [(job, Some(hold))] = &set.holds[..] else { panic!("{set:?}") };
    assert_eq!(*job, Job::Gang(Key::new("team", "train")));
    assert_eq!((&hold.purpose, hold.start, &hold.amount), (&HoldPurpose::Waiting, Some(Time(60)), &hold.room[0].1));
}

#[test]
fn a_hold_of_format_1_amounts_to_the_sum_of_its_room() {
    let line =
        r#"{"hold":{"Set":{"group":["","g"],"room":[["a",[["cpu",1]]],["b",[["cpu",2],["gpu",8]]]],"start":null}}}"#;
    let hold = read::<Changes>(line).unwrap().holds.remove(0).1.unwrap();
    assert_eq!((hold.amount.amount("cpu"), hold.amount.amount("gpu")), (3, 8));
}

#[test]
fn stored_devices_are_read_as_thousandths() {
    let changes: Changes = read(CHANGES.lines().find(|line| line.contains("halves")).unwrap()).unwrap();
    let ([Object::Queue(queue)], [(_, Some(hold))]) = (&changes.objects[..], &changes.holds[..]) else { panic!() };
    let Quota { reserved, deserved, limit, .. } = queue.quotas[0];
    assert_eq!((reserved, deserved, limit), (500, 2000, Some(i64::MAX)));
    assert_eq!(hold.amount.iter().map(|(_, amount)| *amount).collect::<Vec<_>>(), [1500, 2000, 1500]);
}

#[test]
fn the_details_of_decisions_keep_their_bytes() {
    assert_unchanged(DETAILS, |line| serde_json::to_string(&Json(&Detail::of(&read::<Detail>(line)?.into_decision()))));
}

#[test]
fn origins_and_the_fleets_records_keep_their_bytes() {
    assert_unchanged(include_str!("golden/origins.jsonl"), derived::<Origin>);
    assert_unchanged(include_str!("golden/terms.jsonl"), derived::<Terms>);
    assert_unchanged(include_str!("golden/passed_over.jsonl"), derived::<Vec<PassedOver>>);
}

#[test]
fn every_field_and_variant_has_a_golden_line() {
    let golden = [COMMANDS, CHANGES, DETAILS, RUNS, include_str!("golden/terms.jsonl")].concat();
    let names = [
        [budgets::FIELDS, budgets::VARIANTS],
        [commands::FIELDS, commands::VARIANTS],
        [decisions::FIELDS, decisions::VARIANTS],
        [devices::FIELDS, devices::VARIANTS],
        [objects::FIELDS, objects::VARIANTS],
        [queues::FIELDS, queues::VARIANTS],
        [records::FIELDS, records::VARIANTS],
        [reservations::FIELDS, reservations::VARIANTS],
        [runs::FIELDS, runs::VARIANTS],
        [specs::FIELDS, specs::VARIANTS],
        [storage::FIELDS, storage::VARIANTS],
        [pods::FIELDS, pods::VARIANTS],
    ];
    // Defaults, which are left out.
    let never_written = ["Main", "Refuse", "Waiting", "Any", "Forget"];
    let is_missing = |name: &&str| !golden.contains(&format!("\"{name}\"")) && !never_written.contains(name);
    assert_eq!(names.concat().concat().into_iter().filter(is_missing).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn outcomes_keep_their_names() {
    use Outcome::*;
    let names = "placed nominated unschedulable evicted released expired phase_changed room_held".split(' ');
    let outcomes = [Placed, Nominated, Unschedulable, Evicted, Released, Expired, PhaseChanged, RoomHeld];
    let of_verbs = "cancelled suspended resumed reprioritised".split(' ');
    for (name, outcome) in names.zip(outcomes).chain(of_verbs.zip([Cancelled, Suspended, Resumed, Reprioritised])) {
        assert_eq!((outcome_name(outcome), outcome_named(name)), (name, Some(outcome)));
    }
}

#[test]
fn what_is_left_out_has_its_first_meaning() {
    let line = r#"{"input":{"pods":{"specs":[{"containers":[{}]}],"items":[[0,{"key":["team","a"],"created":5}]]}}}"#;
    let Schedule { input, if_unplaced, .. } = read(line).unwrap();
    let pod = &input.pods[0];
    assert_eq!((if_unplaced, pod.phase), (IfUnplaced::Refuse, PodPhase::Pending));
    assert_eq!(pod.spec.containers[0].role, ContainerRole::Main);
    assert_eq!((pod.key.to_string().as_str(), pod.created, pod.started), ("team/a", Some(Time(5)), None));
}

#[test]
fn pods_that_shared_a_spec_share_it_again() {
    let line = r#"{"pods":{"specs":[{},{}],"items":[[0,{"key":["","a"]}],[1,{"key":["","b"]}],[0,{"key":["","c"]}]]}}"#;
    let Input { pods, .. } = read(line).unwrap();
    assert!(Arc::ptr_eq(&pods[0].spec, &pods[2].spec) && !Arc::ptr_eq(&pods[0].spec, &pods[1].spec));
}

#[test]
fn a_score_by_a_plugin_that_no_longer_exists_still_reads() {
    let detail = r#"{"plugins":["Retired","Silent"],"candidates":[["a",7,[7,null]]],"feasible":1}"#;
    let decision = read::<Detail>(detail).unwrap().into_decision();
    assert_eq!(decision.candidates, [Candidate { node: "a".into(), total: 7, scores: vec![("Retired".into(), 7)] }]);
}

#[test]
fn damaged_or_unknown_data_is_refused() {
    let cases = [
        (r#"{"pods":{"specs":[],"items":[[0,{"key":["","a"]}]]}}"#, "a pod refers to a missing spec"),
        (r#"{"pods":{"specs":[{"gravity":1}],"items":[]}}"#, "unknown field `gravity`"),
        (r#"{"objects":[{"ResourceSlice":{"counters":[["a",[["b","much"]]]]}}]}"#, r#""much" is not a quantity"#),
        (r#"{"objects":[{"Moon":{}}]}"#, "unknown variant `Moon`"),
    ];
    for (line, expected) in cases {
        let error = read::<Input>(line).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
