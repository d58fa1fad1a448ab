use berth_engine::Outcome::{Evicted, Nominated, Placed, Released, Unschedulable};
use berth_engine::*;

use crate::harness::*;
use crate::sharing::*;

#[test]
fn victims_keep_their_room_until_they_are_gone_and_never_get_it_back() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("low", 8));
    let answers = world.schedule(pod("high", 8).priority(10));
    assert_eq!((answers[0].outcome, &answers[0].victims), (Nominated, &vec![key("low")]));
    assert_eq!(world.placed(), ["low"]);
    world.apply(pod("low-again", 8));
    world.restart();
    assert_eq!(outcomes(&world.delete(&["low"]).decisions), [Released, Placed]);
    assert_eq!((world.placed(), world.outcomes_of("low")), (vec!["high"], vec![Placed, Evicted, Released]));
}

#[test]
fn a_preemption_that_would_not_make_the_gang_fit_evicts_nobody() {
    let mut world = cluster([node("a", 8), node("b", 8)]);
    world.apply(pod("low", 8).on("a"));
    world.apply(pod("higher", 8).priority(20).on("b"));
    assert_eq!(outcomes(&world.schedule(gang("train", &[8, 8]).priority(10))), [Unschedulable; 2]);
    assert_eq!(world.evicted(), NOBODY);
}

#[test]
fn a_gang_is_placed_only_when_its_last_victim_is_gone() {
    let mut world = cluster([node("a", 8), node("b", 8), node("c", 8)]);
    world.apply(pod("x", 8).on("a"));
    world.apply(pod("y", 8).on("b"));
    assert_eq!(outcomes(&world.schedule(gang("train", &[8, 8, 8]).priority(10))), [Nominated; 3]);
    world.delete(&["x"]);
    world.apply(pod("squatter", 8));
    assert_eq!(world.placed(), ["y"]);
    world.delete(&["y"]);
    assert_eq!(world.placed(), ["train-0", "train-1", "train-2"]);
}

#[test]
fn a_victim_gang_loses_its_spares_or_everything() {
    for (wanted, evicted) in [(4, 1), (8, 4)] {
        let mut world = cluster([node("a", 8), node("b", 8)]);
        world.schedule(gang("low", &[4; 4]).minimum(3));
        world.schedule(pod("high", wanted).priority(10));
        assert_eq!(world.evicted().len(), evicted);
    }
}

#[test]
fn a_lone_pod_is_evicted_sooner_than_a_whole_gang() {
    let mut world = cluster([node("a", 8), node("b", 4)]);
    world.apply(pod("lone", 4).on("a"));
    world.wait(10);
    world.schedule(gang("low", &[4, 4]));
    world.schedule(pod("high", 4).priority(10));
    assert_eq!(world.evicted(), ["lone"]);
}

#[test]
fn a_gang_with_a_member_that_outranks_the_preemptor_is_not_broken() {
    let mut world = cluster([node("a", 8), node("b", 8)]);
    let mut victim = gang("mixed", &[8, 8]);
    victim.pods[0] = victim.pods[0].clone().priority(20);
    world.schedule(victim);
    assert_eq!(outcomes(&world.schedule(pod("high", 8).priority(10))), [Unschedulable]);
}

#[test]
fn two_preemptors_share_the_room_of_one_victim() {
    let mut world = cluster([node("a", 8), node("b", 8)]);
    world.apply(pod("x", 8).on("a"));
    world.apply(pod("y", 8).on("b"));
    world.apply(pod("p", 4).priority(10));
    world.apply(pod("q", 4).priority(10));
    assert_eq!(world.evicted(), ["x"]);
    world.delete(&["x"]);
    assert_eq!(world.placed(), ["p", "q", "y"]);
}

#[test]
fn a_nominee_takes_room_that_frees_elsewhere() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("stuck", 8).on("a"));
    world.apply(pod("high", 8).priority(10));
    world.add([node("b", 8)]);
    assert_eq!(world.node_of("high"), Some("b"));
}

#[test]
fn a_nomination_lapses_with_its_node_or_with_a_needed_member() {
    for lost in [removal(Kind::Node, Key::global("a")), removal(Kind::Pod, key("train-1"))] {
        let mut world = cluster([node("a", 8)]);
        world.apply(pod("low", 8).on("a"));
        world.apply(gang("train", &[4, 4]).priority(10));
        world.run(Command::Delete(vec![lost]));
        world.delete(&["low"]);
        assert_eq!(world.outcomes_of("train-0"), [Nominated, Released, Unschedulable]);
    }
}

#[test]
fn a_caller_may_forbid_preemption() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("low", 8).on("a"));
    let input = pod("high", 8).priority(10).into_input();
    assert_eq!(
        outcomes(&world.schedule_with(Schedule { input, forbid_preemption: true, ..Schedule::default() })),
        [Unschedulable]
    );
}

#[test]
fn a_preemptor_waits_for_every_victim_even_those_on_other_nodes() {
    let mut world = cluster([node("a", 8), node("b", 8)]);
    world.schedule(gang("low", &[8, 8]));
    world.schedule(pod("high", 8).priority(10));
    assert_eq!((world.free_gpus("a"), world.free_gpus("b")), (0, 0));
    world.delete(&["low-0"]);
    assert_eq!(world.placed(), ["low-1"]);
    world.delete(&["low-1"]);
    assert_eq!(world.placed(), ["high"]);
}

#[test]
fn two_preemptors_do_not_spend_one_allowed_disruption_twice() {
    for victims_leave_between in [false, true] {
        let labels: Labels = [("app", "store".into())].into_iter().collect();
        let budget = DisruptionBudget {
            key: key("budget"),
            selector: Some(Selector::matching(&labels)),
            disruptions_allowed: 1,
            ..Default::default()
        };
        let mut world = cluster(nodes(4).into_iter().chain([Object::PodDisruptionBudget(budget)]));
        world
            .apply(running(pods("guarded", 2, 8), &["n0", "n1"]).priority(1).spec(|spec| spec.labels = labels.clone()));
        world.apply(running(pods("plain", 2, 8), &["n2", "n3"]).priority(5));
        world.submit(pod("first", 8).priority(100));
        if victims_leave_between {
            world.let_victims_leave();
        }
        world.submit(pod("second", 8).priority(100));
        assert_eq!(world.ever_evicted(), ["guarded-0", "plain-0"]);
    }
}

#[test]
fn a_gang_spares_a_victim_that_it_turns_out_not_to_need() {
    let mut world = cluster(nodes(3));
    world.apply(pod("bystander", 8).on("n0"));
    world.apply(running(gang("old", &[8, 8]), &["n1", "n2"]));
    world.submit(gang("urgent", &[8, 8]).priority(100));
    assert_eq!(world.evicted(), ["old-0", "old-1"]);
}

#[test]
fn one_gang_that_has_just_started_is_evicted_sooner_than_two_old_pods_that_are_each_cheaper() {
    let mut world = cluster(nodes(4));
    world.apply(running(pods("old", 2, 8), &["n0", "n1"]));
    world.wait(30);
    world.apply(running(gang("new", &[8, 8]), &["n2", "n3"]));
    world.submit(gang("urgent", &[8, 8]).priority(100));
    assert_eq!(world.evicted(), ["new-0", "new-1"]);
}

#[test]
fn a_gang_of_unlike_members_preempts_when_it_would_then_fit() {
    let mut world = cluster([node("large", 8), node("small", 4)]);
    world.apply(pod("cheap", 8).priority(1).on("large"));
    world.apply(pod("dear", 4).priority(5).on("small"));
    world.submit(gang("urgent", &[4, 8]).priority(100));
    world.let_victims_leave();
    assert_eq!((world.node_of("urgent-0"), world.node_of("urgent-1")), (Some("small"), Some("large")));
}

#[test]
fn members_are_moved_to_other_victims_when_the_cheapest_leave_no_room_for_the_rest() {
    let mut world = cluster([node("a", 7), node("b", 5)]);
    world.apply(pod("cheap", 7).priority(1).on("a"));
    world.apply(pod("dear", 5).priority(2).on("b"));
    world.submit(gang("urgent", &[5, 4, 3]).priority(100));
    world.let_victims_leave();
    assert_eq!(world.node_of("urgent-0"), Some("b"));
}

#[test]
fn a_pod_that_is_terminating_is_waited_for_and_nobody_else_is_evicted() {
    let mut world = cluster(nodes(2));
    world.apply(pod("leaving", 8).on("n0").pods(|pod| pod.terminating = true));
    world.wait(60);
    world.apply(pod("bystander", 8).on("n1"));
    assert_eq!(world.submit(pod("urgent", 8).priority(100))[0].victims, [key("leaving")]);
    world.delete(&["leaving"]);
    assert_eq!((world.placed(), world.ever_evicted()), (vec!["bystander", "urgent"], vec![]));
}

#[test]
fn a_gang_preempts_for_its_min_resources() {
    let mut world = cluster(nodes(2));
    world.apply(running(pods("low", 2, 8), &["n0", "n1"]));
    world.apply(pod("waiting", 8));
    world.submit(gang("urgent", &[8, 8]).priority(100).minimum(1).with_group(|group| group.min_resources = gpus(16)));
    world.delete(&["low-1"]);
    world.delete(&["low-0"]);
    assert_eq!((world.placed(), world.ever_evicted()), (vec!["urgent-0", "urgent-1"], vec!["low-0", "low-1"]));
}

#[test]
fn a_pod_or_gang_that_is_marked_not_preemptible_is_passed_over() {
    let marked_pod = pod("marked", 8).spec(|spec| spec.preemptible = Some(false)).into_input();
    for marked in [marked_pod, gang("marked", &[8]).with_group(|group| group.preemptible = Some(false))] {
        let mut world = cluster(nodes(2));
        world.apply(pod("plain", 8).on("n1"));
        world.wait(60);
        world.apply(marked.on("n0"));
        world.submit(pods("urgent", 2, 8).priority(100));
        assert_eq!(world.evicted(), ["plain"]);
    }
}

#[test]
fn a_ban_on_preemption_outlasts_a_requeue_and_a_lapsed_reservation() {
    for is_requeued in [true, false] {
        let mut world = cluster(nodes(1));
        let input = pod("polite", 8).priority(100).into_input();
        world.schedule_with(Schedule {
            input,
            forbid_preemption: true,
            reservation_seconds: Some(10),
            ..Schedule::default()
        });
        world.apply(pod("low", 8).on("n0"));
        if is_requeued {
            world.run(Command::Requeue {
                pods: vec![removal(Kind::Pod, key("polite"))],
                cause: "The bind failed.".into(),
            });
        }
        world.wait(20);
        assert_eq!((world.placed(), world.ever_evicted()), (vec!["low"], vec![]));
    }
}

#[test]
fn spares_preempt_one_by_one_once_the_minimum_runs() {
    let mut world = cluster(nodes(4));
    world.apply(running(pods("low", 2, 8), &["n1", "n2"]));
    world.apply(pod("high", 8).priority(200).on("n3"));
    let answers = world.submit(gang("elastic", &[8; 4]).priority(100).minimum(1));
    assert_eq!(outcomes(&answers), [Placed, Nominated, Nominated, Unschedulable]);
    world.delete(&["low-1"]);
    assert_eq!(world.placed(), ["elastic-0", "elastic-2", "high", "low-0"]);
}

#[test]
fn an_eviction_names_both_priorities_and_says_when_a_gang_goes_whole() {
    let mut world = cluster(nodes(2));
    world.apply(running(gang("low", &[8, 8]), &["n0", "n1"]).priority(1));
    world.submit(pod("high", 8).priority(10));
    assert_eq!(world.said("low-0", Evicted), "Preempted by default/high, whose priority is 10 against 1.");
    assert!(world.said("low-1", Evicted).ends_with("Its gang would be left below its minimum, and so goes whole."));
}

#[test]
fn every_member_of_a_group_that_is_no_gang_may_preempt() {
    let mut world = cluster([node("a", 8), node("b", 8)]);
    ["a", "b"].into_iter().for_each(|node| drop(world.apply(pod(node, 8).on(node))));
    world.apply(gang("loose", &[8, 8, 8]).minimum(0).priority(10));
    assert_eq!(world.evicted(), ["a", "b"]);
    world.delete(&["a", "b"]);
    assert_eq!(world.placed(), ["loose-0", "loose-1"]);
}

#[test]
fn a_group_that_never_preempts_waits_for_free_room() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("low", 8).on("a"));
    let polite = |group: &mut PodGroup| group.preemption_policy = Some(PreemptionPolicy::Never);
    world.apply(gang("train", &[4, 4]).priority(10).with_group(polite));
    assert_eq!((world.evicted(), world.placed()), (vec![], vec!["low"]));
    world.delete(&["low"]);
    assert_eq!(world.placed(), ["train-0", "train-1"]);
}
