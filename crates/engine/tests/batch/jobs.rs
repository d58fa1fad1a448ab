//! Reports, verbs and arrays.

use berth_engine::*;

use crate::harness::*;
use crate::sharing::*;

impl World {
    fn tell(&mut self, job: Job, verb: Verb) -> Effects {
        self.run(Command::Control { target: Target::Job(job), verb })
    }

    fn report(&mut self, job: Job, phase: PodPhase) -> Effects {
        self.run(Command::Report(Progress { job, phase, node: None }))
    }

    fn backlog(&self) -> Vec<String> {
        self.cluster.queue(&self.config).map(|entry| entry.job.key().name.to_string()).collect()
    }
}

fn lone(name: &str) -> Job {
    Job::Pod(key(name))
}

fn array(name: &str, count: usize, max_running: u32) -> Input {
    pods(name, count, 1).spec(|spec| spec.array = Some(JobArray { name: name.into(), max_running: Some(max_running) }))
}

#[test]
fn reports_take_a_gang_from_reserved_to_finished() {
    let (mut world, train) = (cluster(nodes(2)), Job::Gang(key("train")));
    world.submit(gang("train", &[8, 8]));
    let phase = |world: &World| world.cluster.group(&key("train")).unwrap().status.phase;
    world.report(train.clone(), PodPhase::Running);
    assert_eq!(phase(&world), GroupPhase::Running);
    world.report(train.clone(), PodPhase::Succeeded);
    assert_eq!((phase(&world), world.placed()), (GroupPhase::Finished, vec![]));
    assert!(world.report(train, PodPhase::Succeeded).is_empty());
}

#[test]
fn a_job_without_a_node_cannot_have_started() {
    let mut world = cluster(nodes(1));
    world.submit(pod("huge", 16));
    let report = Command::Report(Progress { job: lone("huge"), phase: PodPhase::Running, node: None });
    assert_eq!(
        world.try_execute(&report).unwrap_err().to_string(),
        "Pod default/huge has no node, so it cannot have run"
    );
}

#[test]
fn a_suspended_gang_gives_up_its_room_and_resumes_with_its_age() {
    let (mut world, train) = (cluster(nodes(2)), Job::Gang(key("train")));
    world.submit(gang("train", &[8, 8]));
    world.wait(10);
    world.submit(gang("second", &[8, 8]));
    world.submit(gang("third", &[8, 8]));
    world.tell(train.clone(), Verb::Suspend);
    assert_eq!(world.evicted(), ["train-0", "train-1"]);
    world.report(train.clone(), PodPhase::Failed);
    assert_eq!((world.placed(), world.backlog()), (vec!["second-0", "second-1"], vec!["third".into(), "train".into()]));
    assert!(world.tell(train.clone(), Verb::Suspend).is_empty());
    world.tell(train, Verb::Resume);
    assert_eq!(world.backlog(), ["train", "third"]);
}

#[test]
fn a_cancelled_job_loses_its_hold_and_never_comes_back() {
    let mut world = cluster(nodes(1)).holding_at_once();
    world.submit(pod("running", 4));
    world.submit(pod("large", 8));
    world.submit(pod("small", 4));
    assert_eq!(world.holders(), ["large"]);
    world.tell(lone("large"), Verb::Cancel);
    world.tell(lone("running"), Verb::Cancel);
    assert_eq!((world.placed(), world.evicted()), (vec!["running", "small"], vec!["running"]));
    world.report(lone("running"), PodPhase::Failed);
    assert_eq!((world.placed(), world.backlog()), (vec!["small"], vec![]));
}

#[test]
fn a_new_priority_takes_effect_at_once() {
    let mut world = cluster(nodes(1));
    world.submit(pod("running", 8));
    world.submit(pod("waiting", 8));
    world.tell(lone("waiting"), Verb::Reprioritise(5));
    assert_eq!(world.evicted(), ["running"]);
}

#[test]
fn a_verb_for_one_member_is_refused() {
    let mut world = cluster(nodes(2));
    world.submit(gang("train", &[8, 8]));
    let command = Command::Control { target: Target::Job(lone("train-0")), verb: Verb::Cancel };
    assert!(world.try_execute(&command).unwrap_err().to_string().ends_with("name podgroup/default/train"));
}

#[test]
fn an_array_keeps_to_its_cap_and_its_order_across_a_restart() {
    let mut world = cluster(nodes(1));
    world.submit(array("sweep", 5, 2));
    assert_eq!(world.placed(), ["sweep-0", "sweep-1"]);
    world.restart();
    world.report(lone("sweep-1"), PodPhase::Succeeded);
    assert_eq!(world.placed(), ["sweep-0", "sweep-2"]);
    world.run(Command::Control { target: Target::Array(key("sweep")), verb: Verb::Cancel });
    assert_eq!((world.evicted(), world.backlog()), (vec!["sweep-0", "sweep-2"], vec![]));
}

#[test]
fn a_recalled_job_that_turns_up_on_a_node_is_evicted_until_it_is_sent_back() {
    let mut world = cluster(nodes(1));
    world.submit(pod("moved", 16));
    world.run(Command::Recall(vec![lone("moved")]));
    assert_eq!(world.backlog(), NOBODY);
    world.apply(pod("moved", 8).on("n0"));
    assert_eq!(world.evicted(), ["moved"]);
    world.let_victims_leave();
    world.submit(pod("moved", 8));
    assert_eq!((world.placed(), world.evicted()), (vec!["moved"], vec![]));
}
