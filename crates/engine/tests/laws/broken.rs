//! Each check, shown a state or a step that breaks its law, and beside it one that does not.

use std::time::Duration;

use berth_engine::*;

use crate::checks::{Reached, judge};
use crate::harness::*;
use crate::history::{Grant, GrantKind, Moment};
use crate::model::{State, Status};

const NONE: [&str; 0] = [];

/// Its namespace has the same name.
pub(crate) fn team(name: &str, reserved: i64, deserved: i64, limit: Option<i64>) -> Object {
    let (reserved, deserved, limit) = (reserved * ONE_GPU, deserved * ONE_GPU, limit.map(|gpus| gpus * ONE_GPU));
    let quotas = vec![Quota { resource: GPU.into(), reserved, deserved, limit, ..Quota::default() }];
    Object::Queue(Queue { name: name.into(), namespaces: vec![name.into()], quotas, ..Queue::default() })
}

/// The state once the job has been stored, and before the engine has tried it.
fn with_untried(world: &mut World, job: impl Build) -> State {
    world.try_execute(&Command::Apply(job.into_input())).unwrap();
    State::of(world)
}

fn failed(state: &State, moment: Moment) -> Vec<&'static str> {
    judge(state, moment, &mut Reached::default()).into_iter().map(|(check, _)| check).collect()
}

fn failed_at_rest(state: &State) -> Vec<&'static str> {
    failed(state, Moment::Rest(&state.asks()))
}

/// For a step that gives each pod its node, and evicts `victims`.
fn failed_by(state: &State, pods: &[(&str, &str)], victims: &[&str]) -> Vec<&'static str> {
    failed(state, Moment::Grant(&grant(state, pods, victims)))
}

fn grant(state: &State, pods: &[(&str, &str)], victims: &[&str]) -> Grant {
    Grant {
        ask: state.ask(&pods.iter().map(|(pod, _)| state.pod(pod).unwrap()).collect::<Vec<_>>()),
        nodes: pods.iter().map(|(_, node)| state.node(node).unwrap()).collect(),
        kind: if victims.is_empty() { GrantKind::Start } else { GrantKind::Nomination },
        victims: victims.iter().map(|pod| state.pod(pod).unwrap()).collect(),
        moves: Vec::new(),
        lent_by: Vec::new(),
    }
}

fn started(mut state: State, pod: &str, node: &str) -> State {
    let (pod, node) = (state.pod(pod).unwrap(), state.node(node));
    (state.pods[pod].status, state.pods[pod].node) = (Status::Running, node);
    state
}

/// Red borrows all 8 GPUs for `old` and, later, `young`. Blue deserves them, and its pod `owed` asks for 4.
fn two_borrowers() -> (World, State) {
    let mut world = cluster([node("a", 8), team("red", 0, 0, None), team("blue", 0, 8, None)]);
    world.apply(pod("red/old", 4));
    world.wait(1000);
    world.apply(pod("red/young", 4));
    let state = with_untried(&mut world, pod("blue/owed", 4));
    (world, state)
}

#[test]
fn an_overfilled_node_and_an_exceeded_limit_are_caught() {
    assert_eq!(failed(&started(two_borrowers().1, "owed", "a"), Moment::Committed), ["room and quota"]);
    let state = with_untried(&mut cluster([node("a", 8), team("red", 0, 0, Some(2))]), pod("red/large", 4));
    assert_eq!(failed(&state, Moment::Committed), NONE);
    assert_eq!(failed(&started(state, "large", "a"), Moment::Committed), ["room and quota"]);
}

#[test]
fn a_lent_reservation_is_caught() {
    let mut world = cluster([node("a", 8), team("red", 6, 6, None)]);
    assert_eq!(failed_by(&with_untried(&mut world, pod("small", 2)), &[("small", "a")], &[]), NONE);
    assert_eq!(failed_by(&with_untried(&mut world, pod("large", 3)), &[("large", "a")], &[]), ["room and quota"]);
}

#[test]
fn work_that_is_not_preemptible_is_caught_borrowing_or_being_evicted() {
    let (_, mut state) = two_borrowers();
    let young = state.pod("young").unwrap();
    state.pods[young].is_preemptible = false;
    assert_eq!(failed(&state, Moment::Committed), ["room and quota"]);
    assert_eq!(failed_by(&state, &[("owed", "a")], &["young"]), ["rights"]);
}

#[test]
fn reclaiming_more_than_is_borrowed_is_caught() {
    let mut world = cluster([node("a", 8), team("red", 0, 4, None), team("blue", 0, 8, None)]);
    world.apply(pod("red/one", 4));
    world.apply(pod("red/two", 4));
    let state = with_untried(&mut world, pod("blue/owed", 8));
    assert_eq!(failed_by(&state, &[("owed", "a")], &["one", "two"]), ["rights"]);
}

#[test]
fn law_1_is_broken_by_an_owed_job_that_is_left_waiting() {
    let (mut world, state) = two_borrowers();
    assert_eq!(failed_at_rest(&state), ["law 1"]);
    world.settle();
    assert_eq!(failed_at_rest(&State::of(&world)), NONE);
}

#[test]
fn law_2_is_broken_by_a_needless_victim_and_by_too_few() {
    let (mut world, state) = two_borrowers();
    assert_eq!(failed_by(&state, &[("owed", "a")], &["young", "old"]), ["law 2", "law 3"]);
    let state = with_untried(&mut world, pod("blue/large", 8));
    assert_eq!(failed_by(&state, &[("large", "a")], &["young"]), ["law 2"]);
    assert_eq!(failed_by(&state, &[("large", "a")], &["young", "old"]), NONE);
}

#[test]
fn law_3_is_broken_by_the_victim_that_loses_more_work() {
    let (_, state) = two_borrowers();
    assert_eq!(failed_by(&state, &[("owed", "a")], &["old"]), ["law 3"]);
    assert_eq!(failed_by(&state, &[("owed", "a")], &["young"]), NONE);
}

#[test]
fn law_3_is_broken_by_other_victims_than_kube_schedulers() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("low", 4).priority(1));
    world.apply(pod("middle", 4).priority(2));
    let state = with_untried(&mut world, pod("high", 4).priority(3));
    assert_eq!(failed_by(&state, &[("high", "a")], &["middle"]), ["law 3"]);
    assert_eq!(failed_by(&state, &[("high", "a")], &["low"]), NONE);
}

#[test]
fn law_4_is_broken_by_evicting_an_evictor() {
    let (_, mut state) = two_borrowers();
    state.past.evictions.insert(("young".into(), "owed".into()), state.now);
    assert_eq!(failed_by(&state, &[("owed", "a")], &["young"]), ["rights", "law 4"]);
    state.now = state.now + Duration::from_secs(24 * 60 * 60);
    assert_eq!(failed_by(&state, &[("owed", "a")], &["young"]), NONE);
}

#[test]
fn law_4_is_broken_by_a_start_that_a_waiting_job_undoes() {
    let (_, mut state) = two_borrowers();
    state.past.just_started.push(("young".into(), state.clone().into()));
    assert_eq!(failed_by(&state, &[("owed", "a")], &["young"]), ["law 4"]);
}

#[test]
fn law_5_is_broken_by_taking_held_room_by_holding_none_and_by_never_starting() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("running", 4));
    world.apply(pod("large", 8));
    world.wait(400);
    let mut state = State::of(&world);
    assert_eq!(failed_at_rest(&state), NONE);
    assert_eq!(failed(&state, Moment::End(&["large".into()])), ["law 5"]);
    state.holds.clear();
    assert_eq!(failed_at_rest(&state), ["law 5"]);
    assert_eq!(failed_by(&with_untried(&mut world, pod("later", 4)), &[("later", "a")], &[]), ["law 5"]);
}

#[test]
fn law_6_is_broken_by_idle_room_even_if_it_is_held() {
    let mut world = cluster([node("a", 8)]);
    assert_eq!(failed_at_rest(&with_untried(&mut world, pod("running", 4))), ["law 6"]);
    world.apply(pod("large", 8));
    world.wait(400);
    assert_eq!(failed_at_rest(&with_untried(&mut world, pod("equal", 4))), NONE);
    assert_eq!(failed_at_rest(&with_untried(&mut world, pod("lower", 4).priority(-1))), ["law 6"]);
}

#[test]
fn law_7_is_broken_by_a_nomination_that_outlasts_any_of_its_four_ends() {
    let (mut world, _) = two_borrowers();
    world.settle();
    let state = State::of(&world);
    let changed = |change: &dyn Fn(&mut State)| {
        let mut state = state.clone();
        change(&mut state);
        failed_at_rest(&state)
    };
    assert_eq!(changed(&|state| state.now = state.now + state.policy.nomination_timeout), ["law 7"]);
    assert_eq!(changed(&|state| state.nodes[0].is_cordoned = true), ["law 7"]);
    assert_eq!(changed(&|state| state.pods.retain(|pod| pod.name != "old")), ["law 7"]);
    assert!(failed_at_rest(&with_untried(&mut world, pod("blue/urgent", 4).priority(9))).contains(&"law 7"));
}

#[test]
fn law_8_is_broken_by_starting_evicting_or_leaving_a_part_of_a_gang() {
    let mut world = cluster([node("a", 8)]);
    let state = with_untried(&mut world, gang("pair", &[4, 4]));
    assert_eq!(failed_by(&state, &[("pair-0", "a")], &[]), ["law 8"]);
    world.settle();
    let mut state = State::of(&world);
    state.past.short_since.insert("pair".into(), state.now);
    assert_eq!(failed_at_rest(&state), NONE);
    state.now = state.now + state.policy.replacement_timeout.unwrap();
    assert_eq!(failed_at_rest(&state), ["law 8"]);

    let state = with_untried(&mut world, pod("high", 4).priority(9));
    assert_eq!(failed_by(&state, &[("high", "a")], &["pair-0"]), ["law 8"]);
    assert_eq!(failed_by(&state, &[("high", "a")], &["pair-0", "pair-1"]), NONE);
}

#[test]
fn an_unlawful_move_is_caught() {
    let failed_by_move = |small: Pod, most: u8, destination: &str| {
        let mut world = cluster([node("a", 8), node("b", 4), node("c", 2)]).policy(|it| it.max_moved_pods = most);
        world.apply(small.on("a"));
        let state = with_untried(&mut world, pod("large", 8));
        let moves = vec![(state.pod("small").unwrap(), state.node(destination).unwrap())];
        failed(&state, Moment::Grant(&Grant { moves, ..grant(&state, &[("large", "a")], &["small"]) }))
    };
    let small = || pod("small", 4);
    assert_eq!(failed_by_move(small(), 1, "b"), NONE);
    assert_eq!(failed_by_move(small(), 0, "b"), ["moves"]);
    assert_eq!(failed_by_move(small(), 1, "c"), ["moves"]);
    assert_eq!(failed_by_move(small().priority(1), 1, "b"), ["moves"]);
    assert_eq!(failed_by_move(small().spec(|spec| spec.preemptible = Some(false)), 1, "b"), ["moves"]);
}
