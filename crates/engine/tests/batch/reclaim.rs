//! A queue gets what it deserves, at the least cost to the others.

use berth_engine::Outcome::{Evicted, Nominated, Placed, Unschedulable};
use berth_engine::*;

use crate::harness::*;
use crate::sharing::*;

/// The same teams twice: as ElasticQuotas, and as queues.
fn both_ways(node_count: usize, teams: &[(&str, i64)]) -> [World; 2] {
    let quotas = teams.iter().map(|(name, gpus)| quota(name, *gpus, None));
    [
        cluster(nodes(node_count).into_iter().chain(quotas)),
        shared(nodes(node_count), teams.iter().map(|(name, gpus)| team(name, *gpus))),
    ]
}

#[test]
fn reclaiming_one_gpu_takes_a_notebook_and_not_a_whole_gang() {
    for mut world in both_ways(2, &[("red", 1), ("blue", 16)]) {
        world.add([node("small", 1)]);
        world.apply(running(gang("blue/train", &[8, 8]), &["n0", "n1"]));
        world.apply(pod("blue/notebook", 1).priority(10).on("small"));
        world.submit(pod("red/owed", 1));
        assert_eq!(world.evicted(), ["notebook"]);
    }
}

#[test]
fn the_lender_furthest_above_its_share_gives_first() {
    for (green, blue) in [(6, 2), (3, 2)] {
        for mut world in both_ways(2, &[("red", 16 - green - blue), ("green", green), ("blue", blue)]) {
            world.apply(pods("blue/far", 2, 4).on("n1"));
            world.wait(3600);
            world.apply(pods("green/near", 2, 4).on("n0"));
            world.submit(pod("red/owed", 4));
            assert_eq!(world.evicted(), ["far-1"]);
        }
    }
}

#[test]
fn within_the_tolerance_the_work_lost_decides_among_lenders() {
    let mut world = shared(nodes(2), [team("red", 8), team("green", 3), team("blue", 2)])
        .policy(|it| it.share_tolerance_percent = 10);
    world.apply(pods("blue/far", 2, 4).on("n1"));
    world.wait(3600);
    world.apply(pods("green/near", 2, 4).on("n0"));
    world.submit(pod("red/owed", 4));
    assert_eq!(world.evicted(), ["near-1"]);
}

#[test]
fn a_victim_that_has_just_saved_its_work_is_the_cheaper() {
    let mut world = shared(nodes(2), [team("red", 8), team("blue", 0)]);
    world.apply(pod("blue/saves", 8).spec(|spec| spec.checkpoint_seconds = Some(1000)).on("n0"));
    world.wait(1500);
    world.apply(pod("blue/younger", 8).on("n1"));
    world.wait(510);
    world.submit(pod("red/owed", 8));
    assert_eq!(world.evicted(), ["saves"]);
}

#[test]
fn a_job_that_has_had_its_budget_of_evictions_is_the_last_resort() {
    for (budget, second_victim) in [(None, "unlucky"), (Some(1), "old")] {
        let mut world = shared(nodes(2), [team("red", 8), team("blue", 0)]).policy(|it| it.eviction_budget = budget);
        world.apply(pod("blue/old", 8));
        world.wait(3600);
        world.apply(pod("blue/unlucky", 8));
        world.submit(pod("red/first", 8));
        world.let_victims_leave();
        world.apply(pod("blue/unlucky", 8));
        world.delete(&["red/first"]);
        world.submit(pod("red/second", 8));
        assert_eq!(world.evicted(), [second_victim]);
    }
}

#[test]
fn borrowing_idle_cpu_does_not_forfeit_deserved_gpus() {
    let min = |name: &str, cpus: i64| {
        Object::ElasticQuota(ElasticQuota {
            key: Key::new(name, "quota"),
            min: [(GPU, 4 * ONE_GPU), (CPU, cpus * 1000)].into_iter().collect(),
            ..Default::default()
        })
    };
    let mut world = cluster([node("n0", 8), min("red", 4), min("blue", 60)]);
    world.apply(pod("red/crunch", 0).spec(|spec| spec.containers[0].requests.insert(CPU, 8000)).on("n0"));
    world.apply(pods("blue/lent", 2, 4).on("n0"));
    world.submit(pod("red/owed", 4));
    world.let_victims_leave();
    assert_eq!(world.placed(), ["crunch", "lent-0", "owed"]);
}

#[test]
fn in_one_call_what_is_owed_goes_first_be_it_a_gangs_minimum_or_pods_behind_one_that_is_not() {
    let elastic = gang("red/small", &[1; 8]).minimum(2);
    for red in [elastic, together([pod("red/large", 8).into_input(), pods("red/small", 4, 1)])] {
        for mut world in both_ways(1, &[("red", 4), ("blue", 4)]) {
            world.schedule(together([pods("blue/eager", 8, 1).priority(10), red.clone()]));
            assert_eq!(world.placed().iter().filter(|name| name.starts_with("small")).count(), 4);
            assert_eq!(world.placed().len(), 8);
        }
    }
}

#[test]
fn a_spare_reclaims_while_it_is_owed() {
    let mut world = shared(nodes(1), [team("red", 4), team("blue", 0)]);
    world.apply(pods("blue/lent", 8, 1).on("n0"));
    world.submit(gang("red/elastic", &[1; 6]).minimum(2));
    (0..2).for_each(|_| world.let_victims_leave());
    assert_eq!((world.gpus_used(), world.ever_evicted().len()), (vec![4, 4], 4));
}

#[test]
fn a_system_pod_and_a_marked_one_are_never_reclaimed() {
    let critical = pod("blue/agent", 1).spec(|spec| spec.priority_class = Some("system-node-critical".into()));
    for protected in [critical, pod("blue/notebook", 1).spec(|spec| spec.preemptible = Some(false))] {
        for mut world in both_ways(1, &[("red", 8), ("blue", 0)]) {
            world.apply(protected.clone().on("n0"));
            world.submit(pod("red/owed", 8));
            assert_eq!(world.evicted(), NOBODY);
        }
    }
}

#[test]
fn work_that_may_not_be_preempted_runs_only_within_what_its_queue_deserves() {
    let mut world = shared(nodes(2), [team("red", 4)]);
    let answers = world.schedule(pods("red/serve", 2, 3).spec(|spec| spec.preemptible = Some(false)));
    assert_eq!(outcomes(&answers), [Placed, Unschedulable]);
    assert_eq!(
        answers[1].message,
        "Queue red does not admit 3 more nvidia.com/gpu: work that may not be preempted runs only within the 4 that it deserves, and uses 3."
    );
    assert_eq!(outcomes(&world.schedule(pod("red/train", 8))), [Placed]);
}

#[test]
fn a_slow_victim_delays_only_the_job_that_evicted_it() {
    for mut world in both_ways(2, &[("red", 8), ("green", 8), ("blue", 0)]) {
        world.apply(running(pods("blue/lent", 2, 8), &["n0", "n1"]));
        world.submit(pod("red/first", 8));
        let victims = world.submit(pod("green/second", 8)).remove(0).victims;
        world.run(Command::Delete(victims.into_iter().map(|victim| removal(Kind::Pod, victim)).collect()));
        assert_eq!((world.node_of("red/first").is_some(), world.node_of("green/second").is_some()), (false, true));
    }
}

#[test]
fn a_borrower_has_its_minimum_run_time_and_is_reclaimed_the_moment_that_it_is_over() {
    let parent = Queue { min_run_seconds: Some(600), ..team("research", 0) };
    let mut world = shared(nodes(1), [team("red", 8), parent, team("blue", 0).under("research")]);
    world.apply(pod("blue/lent", 8));
    world.wait(10);
    world.submit(pod("red/owed", 8));
    world.wait(589);
    assert_eq!(world.evicted(), NOBODY);
    let advice = world.ask(|cluster, context| cluster.diagnose(&Job::Pod(key("red/owed")), &context)).unwrap().advice;
    let expected = "It could evict blue/lent in 1 s, when that has had the minimum run time of Queue blue, 600 s.";
    assert!(advice.iter().any(|it| it == expected), "{advice:?}");
    world.wait(1);
    assert_eq!(world.evicted(), ["lent"]);
}

#[test]
fn a_department_reclaims_for_a_team_that_borrows_within_it_and_no_team_loses_what_it_deserves() {
    let queues =
        [team("a", 8), team("a1", 0).under("a"), team("b", 8), team("b1", 8).under("b"), team("b2", 0).under("b")];
    let mut world = shared(nodes(2), queues);
    world.apply(pod("b2/borrows", 8).on("n0"));
    world.wait(1000);
    world.apply(pod("b1/owns", 8).on("n1"));
    assert_eq!(outcomes(&world.submit(pods("a1/work", 2, 8))), [Nominated, Unschedulable]);
    assert_eq!(world.evicted(), ["borrows"]);
    assert_eq!(
        world.said("b2/borrows", Evicted),
        "It borrowed, and a1/work-0 reclaims the room: Queue b2 uses 8 nvidia.com/gpu and deserves 0, while Queue a uses 0 nvidia.com/gpu and deserves 8."
    );
    assert!(
        world
            .said("a1/work-1", Unschedulable)
            .ends_with("Queue a1 uses 8 nvidia.com/gpu and deserves 0, so with the 8 that it asks for, this job would borrow, and may not reclaim.")
    );
}

#[test]
fn a_queue_reclaims_from_work_in_no_queue_and_an_elastic_quota_does_not() {
    for (mut world, evicted) in both_ways(1, &[("red", 8)]).into_iter().zip([vec![], vec!["stray"]]) {
        world.apply(pod("stray", 8).priority(50).on("n0"));
        world.submit(pod("red/owed", 8));
        assert_eq!(world.evicted(), evicted);
    }
}

#[test]
fn a_job_never_evicts_the_one_that_evicted_it() {
    let mut world = shared(nodes(1), [team("red", 8), team("blue", 0)]);
    world.apply(pod("blue/a", 8));
    world.submit(pod("red/b", 8));
    world.let_victims_leave();
    world.add([team("red", 0), team("blue", 8)].map(Object::Queue));
    world.submit(pod("blue/a", 8));
    assert_eq!(world.ever_evicted(), ["a"]);
    world.submit(pod("blue/c", 8));
    assert_eq!(world.ever_evicted(), ["a", "b"]);
}

#[test]
fn under_latest_jobs_an_earlier_job_takes_its_room_back_from_its_own_queues_borrowers() {
    for (borrowers, evicted) in [(Borrowers::AnyJob, vec![]), (Borrowers::LatestJobs, vec!["third"])] {
        let mut world = shared(nodes(1), [team("red", 8)]).policy(|policy| policy.borrowers = borrowers);
        for (name, gpus) in [("red/first", 4), ("red/second", 8), ("red/third", 4)] {
            world.apply(pod(name, gpus));
        }
        world.delete(&["red/first"]);
        assert_eq!(world.evicted(), evicted);
    }
}
