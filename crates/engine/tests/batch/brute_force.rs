//! Holds the bounded search for a gang against trying every arrangement.

use berth_engine::*;

use crate::harness::*;

/// GPUs and CPUs.
type Size = [i64; 2];

/// Whether `need` of the members fit the free room.
fn can_fit(free: &mut [Size], members: &[Size], need: usize) -> bool {
    let Some((member, rest)) = members.split_first().filter(|_| (1..=members.len()).contains(&need)) else {
        return need == 0;
    };
    let on_some_node = (0..free.len()).any(|node| {
        let before = free[node];
        free[node] = [before[0] - member[0], before[1] - member[1]];
        let fits = free[node].iter().all(|left| *left >= 0) && can_fit(free, rest, need - 1);
        free[node] = before;
        fits
    });
    on_some_node || can_fit(free, rest, need)
}

fn resources([gpus, cpus]: Size) -> Resources {
    [(GPU, gpus * ONE_GPU), (CPU, cpus * 1000)].into_iter().collect()
}

#[test]
fn the_search_is_never_wrong_and_rarely_gives_up_on_a_gang_that_fits() {
    let mut random = fastrand::Rng::with_seed(4);
    let (cases, mut feasible, mut missed) = (2000, 0, 0);
    for _ in 0..cases {
        let mut free: Vec<Size> = (0..random.usize(2..=5)).map(|_| [random.i64(3..=8), random.i64(4..=16)]).collect();
        let kinds: Vec<Size> = (0..random.usize(2..=4)).map(|_| [random.i64(0..=5), random.i64(1..=8)]).collect();
        let members: Vec<Size> = (0..random.usize(3..=9)).map(|_| kinds[random.usize(..kinds.len())]).collect();
        let need = members.len() - random.usize(0..=1);

        let mut world = cluster(free.iter().enumerate().map(|(index, size)| {
            let mut allocatable = resources(*size);
            allocatable.insert(PODS, 110);
            Object::Node(Node { name: format!("n{index}").into(), allocatable, ..Node::default() })
        }));
        world.audited = false;
        let mut job = gang("train", &vec![0; members.len()]).minimum(need as u32);
        for (pod, size) in job.pods.iter_mut().zip(&members) {
            *pod = pod.clone().spec(|spec| spec.containers[0].requests = resources(*size));
        }
        let reason = world.schedule(job)[0].reason;

        let (fits, placed) = (can_fit(&mut free, &members, need), world.placed().len());
        let case = format!("{need} of {members:?} on {free:?}");
        assert!(placed == 0 || (fits && placed >= need), "{case}");
        assert!(placed > 0 || !fits || reason == Reason::SearchGaveUp, "{case} fits, but was refused as {reason:?}");
        feasible += usize::from(fits);
        missed += usize::from(fits && placed == 0);
    }
    println!("{cases} cases, {feasible} feasible, {missed} missed");
    assert!(feasible > cases / 4 && feasible < cases * 3 / 4, "the cases should be near the edge");
    assert!(missed * 200 <= feasible, "missed {missed} of {feasible}");
}
