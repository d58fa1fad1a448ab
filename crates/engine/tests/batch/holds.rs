//! Holds must end starvation, and waste nothing else.

use berth_engine::Outcome::{Evicted, Placed, Unschedulable};
use berth_engine::*;

use crate::harness::*;
use crate::sharing::*;

#[test]
fn a_gang_or_a_lone_pod_that_lacks_room_outlasts_a_stream_of_small_jobs() {
    for large in [gang("large", &[4, 4]), pod("large-0", 8).into_input()] {
        let (mut world, early) = (cluster(nodes(1)).holding_at_once(), pods("early", 4, 2).on("n0"));
        world.apply(early.clone());
        world.submit(large);
        assert_eq!(world.rounds_until_placed("large-0", &early, |round| pod(&format!("late-{round}"), 2)), Some(4));
    }
}

#[test]
fn a_gang_that_lacks_quota_outlasts_its_teams_small_jobs_and_keeps_no_node_from_others() {
    let quotas = cluster(nodes(3).into_iter().chain([quota("red", 8, Some(8)), quota("blue", 16, None)]));
    for world in [quotas, shared(nodes(3), [team("red", 8).limit(8), team("blue", 0)])] {
        let (mut world, early) = (world.holding_at_once(), pods("red/early", 4, 2).on("n0"));
        world.apply(early.clone());
        world.submit(gang("red/train", &[4, 4]));
        assert_eq!(outcomes(&world.submit(pods("blue/other", 2, 8))), [Placed; 2]);
        assert_eq!(
            world.rounds_until_placed("red/train-0", &early, |round| pod(&format!("red/late-{round}"), 2)),
            Some(4)
        );
    }
}

#[test]
fn jobs_that_wait_for_different_nodes_each_have_a_hold_up_to_the_most_allowed() {
    for (max_holds, holders) in [(1, vec!["a"]), (4, vec!["a", "b"])] {
        let mut world = cluster(["a", "b"].map(|pool| labelled_node(pool, 8, [("pool", pool)])))
            .policy(|policy| (policy.hold_after, policy.max_holds) = (Some(std::time::Duration::ZERO), max_holds));
        for pool in ["a", "b"] {
            world.apply(pod(&format!("on-{pool}"), 1).on(pool));
            world.submit(pod(pool, 8).spec(|spec| spec.node_selector.insert("pool", pool.into())));
        }
        assert_eq!(world.holders(), holders);
    }
}

#[test]
fn a_borrowers_hold_does_not_bind_work_that_is_owed() {
    let mut world =
        cluster(nodes(3).into_iter().chain([quota("red", 16, None), quota("blue", 8, None)])).holding_at_once();
    world.apply(running(pods("red/early", 3, 1), &["n0", "n1", "n2"]));
    world.submit(gang("blue/train", &[8, 8]));
    assert_eq!(world.holders(), ["train"]);
    assert_eq!(outcomes(&world.submit(pods("red/small", 12, 1))), [Placed; 12]);
    world.delete(&["red/early-0", "red/early-1", "red/early-2"]);
    assert_eq!(world.ever_evicted(), NOBODY);
}

#[test]
fn held_room_is_lent_to_work_that_the_holder_may_evict_and_taken_back_only_when_the_holder_can_start() {
    use Lending::*;
    for (lending, priority, is_lent) in
        [(LowerPriority, 0, true), (LowerPriority, 100, false), (SamePriority, 100, true)]
    {
        let mut world = cluster(nodes(3)).policy(|policy| {
            (policy.hold_after, policy.lend_held_room_to) = (Some(std::time::Duration::ZERO), lending)
        });
        world.apply(pod("notebook", 1).priority(100).on("n0"));
        world.submit(gang("train", &[8, 8, 8]).priority(100));
        world.submit(pods("filler", 5, 4).priority(priority));
        world.wait(1000);
        assert_eq!((world.placed().len(), world.evicted()), (if is_lent { 6 } else { 1 }, vec![]));
        world.delete(&["notebook"]);
        world.let_victims_leave();
        assert_eq!(world.placed(), ["train-0", "train-1", "train-2"]);
        assert!(
            !is_lent
                || world
                    .said("filler-0", Evicted)
                    .starts_with("It borrowed room that was held for podgroup/default/train")
        );
    }
}

#[test]
fn held_room_is_not_lent_to_work_that_could_not_be_evicted_for_the_holder() {
    let mut world = cluster(nodes(1)).holding_at_once();
    world.apply(pod("notebook", 1).priority(100).on("n0"));
    world.submit(pod("large", 8).priority(100));
    assert_eq!(
        outcomes(&world.schedule(pod("marked", 1).spec(|spec| spec.preemptible = Some(false)))),
        [Unschedulable]
    );
    world.submit(pod("large", 8).priority(100).spec(|spec| spec.preemption_policy = Some(PreemptionPolicy::Never)));
    assert_eq!(outcomes(&world.schedule(pod("plain", 1))), [Unschedulable]);
}

#[test]
fn a_short_job_backfills_from_behind_longer_ones_of_its_shape() {
    let mut world = cluster(nodes(1)).holding_at_once();
    world.apply(pod("long", 4).runs_for(1000).on("n0"));
    world.apply(pod("brief", 4).runs_for(10).on("n0"));
    world.submit(pod("large", 8));
    world.submit(together([pods("slow", 3, 2).runs_for(5000), pods("quick", 3, 2).runs_for(500)]));
    world.delete(&["brief"]);
    assert_eq!(world.placed(), ["long", "quick-0", "quick-1"]);
}

#[test]
fn a_job_admitted_on_its_min_resources_finds_them_when_its_executors_come() {
    let mut world = cluster([node("n0", 16)]);
    for job in ["a", "b", "c"] {
        world.submit(gang(job, &[2]).with_group(|group| group.min_resources = gpus(10)));
    }
    assert_eq!(outcomes(&world.schedule(pod("squatter", 7))), [Unschedulable]);
    world.restart();
    for index in 1..=2 {
        world.submit(pod(&format!("a-{index}"), 4).spec(|spec| spec.group = Some("a".into())));
    }
    assert_eq!((world.placed(), world.holders()), (vec!["a-0", "a-1", "a-2"], vec![]));
}

#[test]
fn a_borrower_can_be_made_to_wait_longer_for_its_hold_than_a_job_that_is_owed() {
    let day = std::time::Duration::from_secs(86_400);
    let mut world =
        shared(nodes(2), [team("red", 9), team("blue", 1)]).policy(|policy| policy.borrower_hold_after = day);
    world.apply(pod("red/notebook", 1).on("n0"));
    world.apply(pod("blue/notebook", 1).on("n1"));
    world.submit(pod("blue/borrows", 8));
    world.submit(pod("red/owed", 8));
    world.wait(86_399);
    assert_eq!(world.holders(), ["owed"]);
    world.wait(1);
    assert_eq!(world.holders(), ["borrows", "owed"]);
}

#[test]
fn work_that_a_hold_does_not_bind_stays_out_of_its_room_while_there_is_other() {
    let mut world =
        cluster(nodes(4).into_iter().chain([quota("red", 24, None), quota("blue", 8, None)])).holding_at_once();
    let early = running(pods("red/early", 4, 1), &["n0", "n1", "n2", "n3"]);
    world.apply(early.clone());
    world.submit(gang("blue/train", &[8, 8]));
    let rounds = world.rounds_until_placed("blue/train-0", &early, |round| pod(&format!("red/late-{round}"), 1));
    assert_eq!((rounds, world.ever_evicted()), (Some(2), vec![]));
}

#[test]
fn a_gang_is_admitted_only_if_its_queue_has_quota_for_its_min_resources() {
    for mut world in [
        shared(nodes(8), [team("red", 0).limit(24)]),
        cluster(nodes(8).into_iter().chain([quota("red", 24, Some(24))])),
    ] {
        world.submit(together(
            ["red/a", "red/b", "red/c"].map(|job| gang(job, &[2]).with_group(|group| group.min_resources = gpus(10))),
        ));
        assert_eq!(world.placed(), ["a-0", "b-0"]);
        assert!(world.said("red/c-0", Unschedulable).starts_with("PodGroup red/c needs its minResources. "));
    }
}

#[test]
fn a_job_behind_a_hold_in_its_queue_is_told_that_the_held_amount_counts() {
    let mut world = shared(nodes(2), [team("red", 16)]).holding_at_once();
    world.apply(pod("red/notebook", 1));
    world.submit(gang("red/train", &[8, 8]));
    let refusal = world.schedule(pod("red/small", 1)).remove(0).message;
    assert!(
        refusal.contains("deserves 16, so with the 1 that it asks for and the 16 held for jobs ahead of it, this job"),
        "{refusal}"
    );
}
