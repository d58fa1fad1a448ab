//! What the refusal of one request says about others.

use berth_engine::*;

use crate::harness::*;

fn offer(input: impl Build) -> Schedule {
    Schedule { input: input.into_input(), if_unplaced: IfUnplaced::Withdraw, ..Schedule::default() }
}

fn of_app<B: Build>(app: &str, job: B) -> B {
    job.spec(|spec| spec.labels.insert("app", app.into()))
}

/// Which of the others the refusal of the first covers.
fn covered<const N: usize>(world: &mut World, first: Schedule, others: [Schedule; N]) -> [bool; N] {
    let effects = world.try_execute(&Command::Schedule(first.clone())).unwrap();
    assert!(effects.answered().all(|answer| answer.outcome == Outcome::Unschedulable));
    let mut refused = RefusedShapes::default();
    refused.insert(&RequestShape::of(&first, ()), effects.is_particular);
    others.map(|other| refused.covers(&RequestShape::of(&other, ())))
}

#[test]
fn a_refusal_covers_requests_that_differ_only_in_names_and_labels_or_are_larger() {
    let mut world = cluster([node("a", 8)]);
    let others = [of_app("other", gang("same", &[5, 5])), gang("larger", &[6, 6])].map(offer);
    assert_eq!(covered(&mut world, offer(gang("first", &[5, 5])), others), [true; 2]);
}

#[test]
fn a_refusal_does_not_cover_a_request_that_could_fare_better() {
    let mut world = cluster([node("a", 8)]);
    let others = [
        gang("smaller", &[4, 4]),
        gang("fewer", &[5]),
        gang("elastic", &[5, 5]).minimum(1),
        gang("urgent", &[5, 5]).priority(1),
        gang("shorter", &[5, 5]).runs_for(60),
        gang("other-team/first", &[5, 5]),
    ];
    assert_eq!(covered(&mut world, offer(gang("first", &[5, 5])), others.map(offer)), [false; 6]);
}

#[test]
fn a_refusal_for_a_pods_labels_covers_only_pods_with_those_labels() {
    let mut world = cluster([labelled_node("a", 8, [("zone", "1")])]);
    let noisy = Requirement { key: "app".into(), operator: Operator::In(vec!["noisy".into()]) };
    let term = PodTerm { topology_key: "zone".into(), selector: Some(Selector(vec![noisy])), ..PodTerm::default() };
    world.apply(pod("resident", 0).on("a").spec(|spec| spec.anti_affinity.required.push(term.clone())));

    let others = [of_app("noisy", pod("second", 1)), of_app("quiet", pod("third", 1))].map(offer);
    assert_eq!(covered(&mut world, offer(of_app("noisy", pod("first", 1))), others), [true, false]);
}
