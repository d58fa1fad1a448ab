//! Random histories, in which no device may be overbooked and no pod left waiting that would fit.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

const TEMPLATES: [&str; 6] = ["1", "2", "3", "odd", "third", "most"];

fn start(rng: &mut Rng) -> World {
    let mut world = cluster_of([("a", devices(4)), ("b", shareable(2)), ("c", partitioned())]);
    let sizes = [("board", [("units", Quantity::whole(2))].into_iter().collect())].into_iter().collect();
    world.add([
        node("own", 2),
        offer(ResourceSlice { counters: sizes, ..slice("c", partitioned()) }),
        offer(ResourceSlice { reach: Some(Reach::AllNodes), ..slice("site", devices(rng.i64(0..2))) }),
        template("odd", spec([selecting(1, "index % 2 == 1")])),
        template("third", spec([share(33)])),
        template("most", spec([share(70)])),
        Object::ResourceClaim(claim("common", spec([request(1)]))),
    ]);
    if rng.bool() { world.packing() } else { world }
}

/// `gpu-0` is the whole board, and the other two are its halves.
fn partitioned() -> Vec<Device> {
    let draws = |units| [("board", [("units", Quantity::whole(units))].into_iter().collect())].into_iter().collect();
    devices(3).into_iter().zip([2, 1, 1]).map(|(device, units)| Device { counters: draws(units), ..device }).collect()
}

fn job(rng: &mut Rng, name: &str) -> Input {
    let members = vec![0; rng.usize(1..3)];
    let job = if rng.bool() { gang(name, &members) } else { pod(name, 0).into_input() };
    match rng.u8(0..10) {
        0 => job.naming("common"),
        1 => job.naming("common").claiming("1"),
        2 => job.spec(|spec| spec.containers[0].requests.insert(GPU, ONE_GPU)),
        3 | 4 => job.fraction(rng.u16(1..10) * 100),
        _ => job.claiming(TEMPLATES[rng.usize(..TEMPLATES.len())]),
    }
    .priority(rng.i32(0..3))
}

fn assert_nothing_is_overbooked(world: &World) {
    let (mut claims, mut used, mut whole) = (BTreeMap::new(), BTreeMap::<String, i128>::new(), 0);
    for (record, placement) in world.cluster.pods().filter_map(|it| Some((it, it.state.placement()?))) {
        whole += record.pod.spec.containers[0].requests.amount(GPU) / ONE_GPU;
        assert_eq!(
            placement.allocations.len(),
            record.pod.spec.claims.len() + record.pod.spec.gpu_fraction.iter().len()
        );
        for binding in placement.allocations.iter().filter_map(Allocation::claim) {
            assert!(binding.allocation.devices.iter().all(|it| it.pool == placement.node || it.pool == "site"));
            assert_eq!(*claims.entry(&binding.claim).or_insert(&binding.allocation), &binding.allocation);
        }
        for it in placement.allocations.iter().filter_map(Allocation::gpus) {
            *used.entry(format!("own/{}", it.gpus[0])).or_default() += i128::from(it.share / 10);
        }
    }
    assert!(whole + used.len() as i64 <= 2, "{whole} whole GPUs and {used:?}");
    for device in claims.values().flat_map(|allocation| &allocation.devices) {
        let percent = device.share.as_ref().map_or(100, |it| it.get("memory").unwrap().nanos() / 1_000_000_000);
        *used.entry(format!("{}/{}", device.pool, device.device)).or_default() += percent;
        if device.pool == "c" {
            *used.entry("board".into()).or_default() += if device.device == "gpu-0" { 100 } else { 50 };
        }
    }
    assert!(used.values().all(|percent| *percent <= 100), "{used:?}");
}

#[test]
fn no_device_is_overbooked_and_every_job_that_could_run_does_in_the_end() {
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        let mut world = start(rng);
        let names = |names: Vec<&str>| names.into_iter().map(String::from).collect::<Vec<_>>();
        for step in 0..30 {
            let leavers = match rng.u8(0..10) {
                0 | 1 => names(world.evicted()),
                2 | 3 => rng.choice(names(world.placed())).into_iter().collect(),
                _ => Vec::new(),
            };
            world.delete(&leavers.iter().map(String::as_str).collect::<Vec<_>>());
            world.submit(job(rng, &format!("job-{step}")));
            world.wait(rng.u64(0..60));
            assert_nothing_is_overbooked(&world);
        }
        while let leavers @ [_, ..] = &names(world.placed())[..] {
            world.delete(&leavers.iter().map(String::as_str).collect::<Vec<_>>());
            assert_nothing_is_overbooked(&world);
        }
        let stuck = world.cluster.pods().filter_map(|it| it.state.waiting()?.refusal.as_ref());
        let stuck: Vec<_> =
            stuck.filter(|it| ![Reason::GroupIncomplete, Reason::GangCannotFit].contains(&it.reason)).collect();
        assert_eq!(stuck, [] as [&Refusal; 0], "seed {seed}");
    }
}
