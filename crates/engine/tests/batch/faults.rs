//! A job that is set aside, and a clock that is put back.

use std::time::Duration;

use berth_engine::*;

use crate::harness::*;

const YEAR: Duration = Duration::from_secs(365 * 86_400);

fn set_aside(world: &mut World, job: Job) -> Vec<Outcome> {
    outcomes(&world.try_execute(&Command::SetAside(job)).unwrap().decisions)
}

#[test]
fn a_job_that_is_set_aside_gives_up_its_nomination_and_says_why_once() {
    let mut world = cluster([node("a", 8)]);
    world.schedule(pod("low", 8));
    world.apply(pod("high", 8).priority(10));
    let job = Job::Pod(key("high"));

    assert_eq!(set_aside(&mut world, job.clone()), [Outcome::Released, Outcome::Unschedulable]);
    assert_eq!(set_aside(&mut world, job.clone()), []);
    assert_eq!(world.cluster.queue(&world.config).next().unwrap().reason, Reason::SetAside);
    assert_eq!(world.ask(|cluster, context| cluster.diagnose(&job, &context)).unwrap().reason, Reason::SetAside);
}

#[test]
fn a_job_that_is_set_aside_gives_up_its_hold() {
    let mut world = cluster([node("a", 8)]);
    world.schedule(pod("running", 4));
    world.apply(gang("train", &[4, 4]));
    world.wait(3600);
    assert_eq!(world.holders(), ["train"]);

    set_aside(&mut world, Job::Gang(key("train")));
    assert_eq!(world.holders(), [""; 0]);
}

fn set_clock_back(world: &mut World, to: Time) {
    world.now = to;
    world.reload();
    world.run(Command::SetClockBack);
}

#[test]
fn after_the_clock_is_put_back_a_reservation_lapses_on_time_and_jobs_keep_their_order() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("before", 9));
    let right = world.now + Duration::from_secs(5);
    world.now = world.now + YEAR;
    world.apply(pod("during", 9));
    let input = pod("reserved", 8).into_input();
    world.schedule_with(Schedule { input, reservation_seconds: Some(30), ..Schedule::default() });

    set_clock_back(&mut world, right);
    world.wait(29);
    world.apply(pod("after", 9));
    let order: Vec<_> = world.cluster.queue(&world.config).map(|entry| entry.job.key().name.clone()).collect();
    assert_eq!(order, ["before", "during", "after"]);
    assert_eq!(world.outcomes_of("reserved"), [Outcome::Placed]);
    world.wait(1);
    assert_eq!(world.outcomes_of("reserved")[1], Outcome::Expired);
}

#[test]
fn no_record_keeps_a_time_from_the_clock_that_was_ahead() {
    let quotas = vec![Quota { resource: GPU.into(), deserved: 16 * ONE_GPU, ..Quota::default() }];
    let team = Queue { name: "team".into(), namespaces: vec!["default".into()], quotas, ..Queue::default() };
    let mut world = cluster([node("a", 8), node("b", 8), Object::Queue(team)])
        .policy(|policy| policy.usage_half_life = Some(Duration::from_secs(3600)));
    world.apply(gang("stalled", &[9]));
    let right = world.now;
    world.now = right + YEAR;
    world.apply(gang("short", &[4, 4]).priority(20).on("a"));
    world.schedule(pod("victim", 8));
    world.apply(pod("nominee", 8).priority(10));
    world.delete(&["short-1"]);
    let Changes { holds, evictions, past_use, statuses, .. } = world.cluster.snapshot();
    assert_eq!([holds.is_empty(), evictions.is_empty(), past_use.is_none()], [false; 3]);
    assert!(statuses.iter().any(|(_, status)| status.timed_out.is_some()));

    set_clock_back(&mut world, right);
    let records = format!("{:?}", world.cluster.snapshot());
    let times = records.split("Time(").skip(1).map(|rest| Time(rest.split_once(')').unwrap().0.parse().unwrap()));
    assert!(times.max().unwrap() <= right + Duration::from_secs(300), "{records}");
}
