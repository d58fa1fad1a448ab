//! Which devices a claim gets, and when it gives them back.

use super::*;

#[track_caller]
fn assert_says(outcome: Result<Vec<String>, Name>, words: &str) {
    assert!(outcome.as_ref().is_err_and(|message| message.contains(words)), "{outcome:?}");
}

#[test]
fn devices_are_given_once_and_freed_with_their_pod() {
    let mut world = cluster_of([("a", devices(3))]);
    world.submit(pod("first", 0).claiming("2"));
    let refused = world.submit(pod("second", 0).claiming("2"));
    assert_eq!(refused[0].message, "0/1 nodes are available: 1 cannot allocate all claims.");
    world.delete(&["first"]);
    assert_eq!(world.devices_of("second"), ["a/gpu-0", "a/gpu-1"]);
}

#[test]
fn a_gang_that_half_fits_holds_no_device() {
    let mut world = cluster_of([("a", devices(3))]);
    assert_eq!(world.submit(gang("train", &[0, 0]).claiming("2"))[0].reason, Reason::GangCannotFit);
    assert_eq!(world.allocate("other", spec([request(3)])).unwrap().len(), 3);
}

#[test]
fn the_search_takes_back_a_device_that_a_later_request_needs() {
    let mut world = cluster_of([("a", devices(2))]);
    assert_eq!(world.allocate("p", spec([request(1), selecting(1, "index == 0")])).unwrap(), ["a/gpu-1", "a/gpu-0"]);
}

#[test]
fn constraints_keep_devices_together_or_apart() {
    for (rule, expected) in
        [(AttributeRule::Match, ["a/gpu-2", "a/gpu-3"]), (AttributeRule::Distinct, ["a/gpu-1", "a/gpu-2"])]
    {
        let mut world = cluster_of([("a", devices(4))]);
        world.submit(pod("first", 0).claiming("1"));
        let constraint = DeviceConstraint { requests: Vec::new(), attribute: format!("{DRIVER}/root").into(), rule };
        assert_eq!(
            world.allocate("p", ClaimSpec { constraints: vec![constraint], ..spec([request(2)]) }).unwrap(),
            expected
        );
    }
}

#[test]
fn a_search_that_would_take_too_long_says_that_it_gave_up() {
    let mut world = cluster_of([("a", devices(31))]);
    assert_says(world.allocate("p", spec([request(16), request(16)])), "the search gave up");
}

#[test]
fn a_shared_claim_keeps_its_pods_together_and_is_freed_with_the_last() {
    let mut world = cluster_of([("a", devices(1)), ("b", devices(1))]);
    world.add([Object::ResourceClaim(claim("both", spec([request(1)])))]);
    world.submit(gang("pair", &[0, 0]).naming("both"));
    assert_eq!([world.devices_of("pair-0"), world.devices_of("pair-1")], [["a/gpu-0"], ["a/gpu-0"]]);
    world.submit(gang("others", &[0, 0]).claiming("1"));
    world.delete(&["pair-0"]);
    assert_eq!(world.placed(), ["pair-1"]);
    world.delete(&["pair-1"]);
    assert_eq!(world.placed(), ["others-0", "others-1"]);
}

#[test]
fn an_allocation_that_comes_back_in_a_claims_status_counts_once() {
    let mut world = cluster_of([("a", shareable(1))]);
    world.allocate("first", spec([share(50)])).unwrap();
    let record = world.cluster.pod(&key("first")).unwrap().clone();
    let allocation = Some(record.state.placement().unwrap().allocations[0].claim().unwrap().allocation.clone());
    let made = ResourceClaim { allocation, reserved_for: vec!["first".into()], ..claim("first-x", spec([share(50)])) };
    let generated_claims = [("c0", "first-x".into())].into_iter().collect();
    world.apply(Input {
        objects: vec![Object::ResourceClaim(made)],
        pods: vec![Pod { generated_claims, ..record.pod }.on("a")],
    });
    assert!(world.allocate("second", spec([share(50)])).is_ok());
    assert!(world.allocate("third", spec([share(50)])).is_err());
    world.delete(&["first"]);
    assert_eq!(world.placed(), ["second", "third"]);
}

#[test]
fn a_claim_that_was_allocated_ahead_keeps_its_device_when_a_reservation_is_released() {
    let mut world = cluster_of([("a", devices(1))]);
    world.add([allocated("ahead", "a", "gpu-0", &[])]);
    assert_eq!(world.submit(pod("user", 0).naming("ahead"))[0].allocations, []);
    world.delete(&["user"]);
    assert!(world.allocate("other", spec([request(1)])).is_err());
}

#[test]
fn a_pod_waits_for_its_claim_template_class_and_slice() {
    let mut world = cluster([node("a", 0)]);
    let message = |world: &World| world.history.last().unwrap().message.clone();
    world.submit(pod("p", 0).naming("own").claiming("late"));
    assert!(message(&world).contains(r#"could not find ResourceClaim "default/own""#));
    world.add([Object::ResourceClaim(claim("own", spec([request(1)])))]);
    assert!(message(&world).contains("request r0: device class gpu does not exist"));
    world.add([Object::DeviceClass(class("gpu", &[]))]);
    assert!(message(&world).contains(r#"could not find ResourceClaimTemplate "default/late""#));
    world.add([template("late", spec([request(1)]))]);
    world.add([offer(slice("a", devices(2)))]);
    assert_eq!((world.devices_of("p").len(), world.charged("p", CHARGED)), (2, 2000));
}

#[test]
fn only_a_pools_latest_generation_counts_and_all_waits_for_the_whole_of_it() {
    let mut world = cluster_of([("a", devices(4))]);
    let part =
        |name: &str, devices| ResourceSlice { name: name.into(), generation: 1, slice_count: 2, ..slice("a", devices) };
    world.add([offer(part("new-0", devices(1)))]);
    assert_says(world.allocate("all", spec([DeviceRequest { count: None, ..request(1) }])), "incomplete resource pool");
    world.add([offer(part("new-1", devices(3).split_off(2)))]);
    assert_eq!(world.devices_of("all"), ["a/gpu-0", "a/gpu-2"]);
}

#[test]
fn a_pool_whose_slices_contradict_each_other_keeps_only_its_own_devices_back() {
    let mut world = cluster_of([("a", devices(1)), ("b", devices(1))]);
    world.add([offer(ResourceSlice { name: "again".into(), ..slice("a", devices(1)) })]);
    assert_eq!(world.allocate("first", spec([request(1)])).unwrap(), ["b/gpu-0"]);
    let problem = "ResourceSlice again: spec.devices[0]: the pool has another device named gpu-0";
    assert_says(world.allocate("second", spec([request(1)])), problem);
}

#[test]
fn a_selector_that_fails_names_itself_and_affects_no_other_pod() {
    let mut world = cluster_of([("a", devices(1))]);
    let problem = "ResourceClaimTemplate default/bad: request r0: selectors[0]: CEL runtime error: no such key: model";
    assert_says(world.allocate("bad", spec([selecting(1, "model == 'h100'")])), problem);
    assert!(world.allocate("good", spec([selecting(1, "index == 0")])).is_ok());
}

#[test]
fn a_device_that_many_nodes_reach_is_given_once_in_all() {
    let mut world = cluster_of([("a", devices(0)), ("b", devices(0))]);
    world.add([offer(ResourceSlice { reach: Some(Reach::AllNodes), ..slice("site", devices(1)) })]);
    let both = Input { objects: Vec::new(), pods: vec![pod("first", 0), pod("second", 0)] };
    assert_eq!(outcomes(&world.submit(both.claiming("1"))), [Outcome::Placed, Outcome::Unschedulable]);
}

#[test]
fn admin_access_takes_nothing_and_needs_its_namespaces_label() {
    let mut world = cluster_of([("a", devices(1))]);
    let admin = || spec([DeviceRequest { admin_access: true, ..request(1) }]);
    for (name, spec) in [("before", admin()), ("user", spec([request(1)])), ("after", admin())] {
        assert_eq!(world.allocate(name, spec).unwrap(), ["a/gpu-0"]);
    }
    assert_eq!(world.charged("after", CHARGED), 0);
    world.add([Object::Namespace(Namespace { name: "default".into(), ..Namespace::default() })]);
    assert_says(world.allocate("barred", admin()), "resource.kubernetes.io/admin-access");
}

#[test]
fn a_class_serves_an_extended_resource_where_nodes_do_not_offer_it() {
    let mut world = cluster_of([("a", devices(2))]);
    world.add([
        node("plugin", 1),
        Object::DeviceClass(DeviceClass { extended_resource: Some(GPU.into()), ..class("gpu", &[]) }),
    ]);
    world.submit(pod("two", 2));
    world.submit(pod("one", 1));
    assert_eq!((world.devices_of("two").len(), world.charged("two", CHARGED)), (2, 2000));
    assert_eq!(
        (world.node_of("one"), world.devices_of("one").len(), world.charged("one", CHARGED)),
        (Some("plugin"), 0, 0)
    );
    let message = "0/2 nodes are available: 1 Insufficient nvidia.com/gpu, 1 cannot allocate all claims.";
    assert_eq!(world.submit(pod("third", 1))[0].message, message);
}

#[test]
fn a_running_pod_that_kubernetes_has_not_seen_uses_the_devices_of_its_template() {
    let mut world = cluster_of([("a", devices(2))]);
    world.apply(pod("running", 0).claiming("1").on("a"));
    assert_eq!(world.allocate("next", spec([request(1)])).unwrap(), ["a/gpu-1"]);
}

#[test]
fn an_estimate_counts_copies_by_devices() {
    let mut world = cluster_of([("a", devices(5)), ("b", shareable(1))]);
    world.add([template("part", spec([share(30)]))]);
    for (template, copies) in [("2", 2), ("part", 3)] {
        let job = pod("p", 0).claiming(template).into_input();
        assert_eq!(world.ask(|cluster, context| cluster.estimate(&job, &context)).unwrap().copies, copies);
    }
}

#[test]
fn a_wide_request_leaves_a_later_one_its_only_device() {
    let mut world = cluster_of([("a", devices(24))]);
    assert_eq!(world.allocate("p", spec([request(12), selecting(1, "index == 0")])).unwrap()[12], "a/gpu-0");
}

#[test]
fn a_running_pod_is_taken_to_have_devices_until_its_claim_says_which() {
    let mut world = cluster_of([("a", devices(2))]);
    let generated_claims = [("c0", "theirs".into())].into_iter().collect();
    world.apply(Pod { uid: "1".into(), generated_claims, ..pod("running", 0) }.claiming("1").on("a"));
    assert_eq!(world.devices_of("running"), ["a/gpu-0"]);
    world.add([allocated("theirs", "a", "gpu-1", &["running"])]);
    assert_eq!(world.allocate("next", spec([request(1)])).unwrap(), ["a/gpu-0"]);
}
