//! Device classes, slices, claims and templates, and the pods that use them.

use std::sync::Arc;

use berth_engine::*;
use berth_manifest::{Options, Source, device_bytes, parse_quantity, read_pod_template};

use crate::queues::manifest;
use crate::{object, pod, read, refusal, spec, warned_fields};

const API: &str = "resource.k8s.io/v1";
const POOL: &str = "driver: gpu.example.com, pool: {name: a, resourceSliceCount: 1}";
const ONE_GPU: &str = "requests: [{name: r, exactly: {deviceClassName: gpu}}]";

fn slice_text(spec: &str) -> String {
    manifest(API, "ResourceSlice", &format!("{POOL}, {spec}"))
}

fn device_text(fields: &str) -> String {
    slice_text(&format!("nodeName: a, devices: [{{name: d, {fields}}}]"))
}

fn policy_text(policy: &str) -> String {
    device_text(&format!("allowMultipleAllocations: true, capacity: {{m: {{value: 10, requestPolicy: {{{policy}}}}}}}"))
}

fn claim_text(devices: &str) -> String {
    manifest(API, "ResourceClaim", &format!("devices: {{{devices}}}"))
}

fn request_text(fields: &str) -> String {
    claim_text(&format!("requests: [{{name: r, exactly: {{deviceClassName: gpu, {fields}}}}}]"))
}

fn status_text(status: &str) -> String {
    format!("{{kind: ResourceClaim, metadata: {{name: c}}, spec: {{devices: {{{ONE_GPU}}}}}, status: {{{status}}}}}")
}

#[track_caller]
fn slice(text: &str) -> Arc<ResourceSlice> {
    let Object::ResourceSlice(slice) = object(text) else { panic!("not a slice") };
    slice
}

#[track_caller]
fn claim(text: &str) -> ResourceClaim {
    let Object::ResourceClaim(claim) = object(text) else { panic!("not a claim") };
    claim
}

fn amounts<const N: usize>(entries: [(&str, &str); N]) -> Quantities {
    entries.into_iter().map(|(name, text)| (name, text.parse().unwrap())).collect()
}

fn repeated(item: &str, count: usize) -> String {
    (0..count).map(|index| item.replace('%', &index.to_string())).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_class_keeps_its_selectors_and_not_its_config() {
    let fields = "selectors: [{cel: {expression: 'true'}}], extendedResourceName: example.com/gpu,
                  config: [{opaque: {driver: gpu.example.com, parameters: {any: thing}}}]";
    let expected = DeviceClass {
        name: "q".into(),
        selectors: vec!["true".into()],
        extended_resource: Some("example.com/gpu".into()),
        created: None,
    };
    for version in [API, "resource.k8s.io/v1beta2"] {
        assert_eq!(object(&manifest(version, "DeviceClass", fields)), Object::DeviceClass(expected.clone()));
    }
}

#[test]
fn a_devices_attributes_get_full_names_and_its_capacities_keep_theirs() {
    let text = device_text(
        "attributes: {gpu.example.com/index: {int: 2}, index: {int: 1}, model: {string: h100},
                      other.example.com/linked: {bool: false}, driver: {version: 570.0.0-rc.1}},
         capacity: {memory: {value: 80Gi}}, bindsToNode: true,
         taints: [{key: ecc, effect: NoExecute}, {key: note, effect: None}]",
    );
    let attributes = [
        ("gpu.example.com/index", Attribute::Int(2)),
        ("gpu.example.com/model", Attribute::String("h100".into())),
        ("gpu.example.com/driver", Attribute::Version("570.0.0-rc.1".into())),
        ("other.example.com/linked", Attribute::Bool(false)),
    ];
    let expected = Device {
        name: "d".into(),
        attributes: attributes.into_iter().collect(),
        capacity: [("memory", Capacity { value: Quantity::whole(80 << 30), ..<_>::default() })].into_iter().collect(),
        taints: vec![Taint { key: "ecc".into(), value: "".into(), effect: TaintEffect::NoExecute }],
        binds_to_node: true,
        ..Device::default()
    };
    assert_eq!((&slice(&text).devices, read(&text).warnings.len()), (&vec![expected], 0));
}

#[test]
fn a_slice_or_each_of_its_devices_says_which_nodes_reach_it() {
    assert_eq!(slice(&slice_text("nodeName: a")).reach, Some(Reach::Node("a".into())));
    assert_eq!(slice(&slice_text("allNodes: true, devices: []")).reach, Some(Reach::AllNodes));
    let selector = "nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: Exists}]}]}";
    let each = slice(&slice_text(&format!("perDeviceNodeSelection: true, devices: [{{name: d, {selector}}}]")));
    assert!(matches!((&each.reach, &each.devices[0].reach), (None, Some(Reach::Matching(_)))));
}

#[test]
fn counter_sets_come_with_their_devices_or_in_a_slice_of_their_own() {
    let sets = "sharedCounters: [{name: g, counters: {slots: {value: 7}}}]";
    let devices = "devices: [{name: d, consumesCounters: [{counterSet: g, counters: {slots: {value: 3}}}]}]";
    let read = |fields: &str| slice(&slice_text(&format!("nodeName: a, {fields}")));
    let together = read(&format!("{sets}, {devices}"));
    assert_eq!(together.counters.get("g"), Some(&amounts([("slots", "7")])));
    assert_eq!(together.devices[0].counters.get("g"), Some(&amounts([("slots", "3")])));
    assert_eq!((&read(sets).counters, &read(devices).devices), (&together.counters, &together.devices));
}

#[test]
fn a_shareable_capacity_has_its_policy() {
    let read = |policy| slice(&policy_text(policy)).devices[0].capacity.get("m").cloned().unwrap();
    let [two, four, value] = [2, 4, 10].map(Quantity::whole);
    let policy = CapacityPolicy::Values(vec![two, four]);
    assert_eq!(read("default: 4, validValues: [2, 4]"), Capacity { value, default: Some(four), policy });
    let policy = CapacityPolicy::Range { min: two, max: None, step: Some(two) };
    assert_eq!(read("default: 4, validRange: {min: 2, step: 2}"), Capacity { value, default: Some(four), policy });
}

#[test]
fn a_request_is_for_one_device_unless_it_says_otherwise() {
    let text = claim_text(
        "requests: [{name: a, exactly: {deviceClassName: gpu, adminAccess: true}},
                    {name: b, firstAvailable: [
                      {name: all, deviceClassName: gpu, allocationMode: All},
                      {name: many, deviceClassName: gpu, count: 33},
                      {name: two, deviceClassName: gpu, count: 2, capacity: {requests: {memory: 1Gi}},
                       tolerations: [{key: ecc, value: soft}, {operator: Exists, effect: None}]}]}],
         constraints: [{matchAttribute: x.io/root}, {distinctAttribute: x.io/numa, requests: [a, b/two]}],
         config: [{requests: [b], opaque: {driver: x.io, parameters: {}}}]",
    );
    let request = |name: &str, count| DeviceRequest { name: name.into(), class: "gpu".into(), count, ..<_>::default() };
    let two = DeviceRequest {
        capacity: amounts([("memory", "1Gi")]),
        tolerations: vec![Toleration { key: Some("ecc".into()), value: Some("soft".into()), effect: None }],
        ..request("b/two", Some(2))
    };
    let (requests, attribute) = (vec!["a".into(), "b/two".into()], "x.io/numa".into());
    let expected = ClaimSpec {
        requests: vec![
            vec![DeviceRequest { admin_access: true, ..request("a", Some(1)) }],
            vec![request("b/all", None), two],
        ],
        constraints: vec![
            DeviceConstraint { requests: Vec::new(), attribute: "x.io/root".into(), rule: AttributeRule::Match },
            DeviceConstraint { requests, attribute, rule: AttributeRule::Distinct },
        ],
        unsupported: Vec::new(),
    };
    assert_eq!((&*claim(&text).spec, read(&text).warnings.len()), (&expected, 0));
}

#[test]
fn only_a_result_with_a_share_id_is_a_share() {
    let result = "request: r, driver: x.io, pool: a/b, consumedCapacity: {memory: 4Gi}";
    let claim = claim(&status_text(&format!(
        "allocation: {{devices: {{results: [{{{result}, device: d0}}, {{{result}, device: d1, shareID: s}}]}}}},
         reservedFor: [{{resource: pods, name: web, uid: u}}, {{apiGroup: x.io, resource: pods, name: other, uid: v}}]"
    )));
    let allocation = claim.allocation.unwrap();
    let shares: Vec<_> = allocation.devices.iter().map(|device| device.share.clone()).collect();
    assert_eq!((shares, &allocation.nodes), (vec![None, Some(amounts([("memory", "4Gi")]))], &None));
    assert_eq!((claim.reserved_for, claim.has_other_consumer), (vec!["web".into()], true));
}

#[test]
fn a_claim_and_a_template_with_equal_specs_share_one() {
    let template = manifest(API, "ResourceClaimTemplate", &format!("spec: {{devices: {{{ONE_GPU}}}}}"));
    let objects = read(&(claim_text(ONE_GPU) + &template)).input.objects;
    let [Object::ResourceClaim(claim), Object::ResourceClaimTemplate(template)] = &objects[..] else { panic!() };
    assert!(Arc::ptr_eq(&claim.spec, &template.spec));
}

#[test]
fn what_is_not_modelled_is_marked_unsupported() {
    let grouped = "consumesCounters: [{counterSet: g, counters: {a: {value: 1}}, compatibilityGroups: [mig]}]";
    for (text, clause, warnings) in [
        (device_text("bindingConditions: [ready], bindingFailureConditions: [failed]"), "bindingConditions", 0),
        (device_text("attributes: {numa: {ints: [0, 1]}}"), "lists", 0),
        (device_text("nodeAllocatableResources: {cpu: {}}"), "nodeAllocatableResources", 0),
        (device_text(grouped), "compatibilityGroups", 0),
        (device_text("taint: [{key: a}]"), "taint", 1),
        (slice_text("nodeName: a, skipNodeOperations: ['*'], devices: [{name: d}]"), "skipNodeOperations", 0),
    ] {
        let unsupported = slice(&text).devices[0].unsupported.clone().expect(&text);
        assert!(unsupported.contains(clause) && warned_fields(&text).len() == warnings, "{text}: {unsupported}");
    }
    assert_eq!(slice(&device_text("bindingConditions: []")).devices[0].unsupported, None);
    for (fields, clause) in [("derivedAttributes: [{name: a}]", "derivedAttributes"), ("count: 33", "more than 32")] {
        assert!(claim(&request_text(fields)).spec.unsupported[0].contains(clause), "{fields}");
    }
}

#[test]
fn a_malformed_selector_is_named_by_object_field_and_position() {
    let selectors = r#"selectors: [{cel: {expression: "true"}}, {cel: {expression: "true &&\n  device.nothing"}}]"#;
    let error = refusal(&request_text(selectors));
    assert_eq!(error.object, "ResourceClaim default/q");
    assert_eq!(error.field, "spec.devices.requests[0].exactly.selectors[1].cel.expression");
    assert!(error.problem.starts_with("line 2, column "), "{error}");

    let text = [request_text(selectors), manifest(API, "DeviceClass", selectors), slice_text("nodeName: a")].concat();
    let options = Options { skip_invalid: true, ..Options::default() };
    let read = berth_manifest::read(&[Source { name: "", bytes: text.as_bytes() }], options).unwrap();
    assert_eq!((read.refused.len(), read.input.objects.len()), (2, 1));
}

#[test]
fn a_selector_may_be_as_long_as_kubernetes_allows() {
    let class = |length: usize| {
        let expression = format!("device.driver == '{}'", "a".repeat(length - 19));
        manifest(API, "DeviceClass", &format!(r#"selectors: [{{cel: {{expression: "{expression}"}}}}]"#))
    };
    read(&class(10_240));
    assert_eq!(refusal(&class(10_241)).problem, "is longer than 10240 bytes");
}

#[test]
fn a_malformed_slice_is_refused_at_its_field() {
    let policy = |rest| format!("spec.devices[0].capacity.m.requestPolicy{rest}");
    let terms = "nodeSelector: {nodeSelectorTerms: [{}, {}]}";
    let many_devices = format!("nodeName: a, devices: [{}]", repeated("{name: d%}", 129));
    for (text, field) in [
        (slice_text("devices: []"), "spec".into()),
        (slice_text("nodeName: a, allNodes: true"), "spec".into()),
        (slice_text("nodeName: a, perDeviceNodeSelection: true"), "spec".into()),
        (slice_text(terms), "spec.nodeSelector.nodeSelectorTerms".into()),
        (slice_text("nodeName: a").replace("Count: 1", "Count: 0"), "spec.pool.resourceSliceCount".into()),
        (slice_text("nodeName: a").replace("gpu.example", "gpu_example"), "spec.driver".into()),
        (slice_text("nodeName: a, devices: [{name: d}, {name: d}]"), "spec.devices[1].name".into()),
        (slice_text(&many_devices), "spec.devices".into()),
        (slice_text("perDeviceNodeSelection: true, devices: [{name: d}]"), "spec.devices[0]".into()),
        (slice_text("nodeName: a, sharedCounters: [{name: g}]"), "spec.sharedCounters[0].counters".into()),
        (device_text("nodeName: b"), "spec.devices[0]".into()),
        (device_text(&format!("attributes: {{{}}}", repeated("a%: {int: 1}", 33))), "spec.devices[0]".into()),
        (device_text("attributes: {a: {int: 1, bool: true}}"), "spec.devices[0].attributes.a".into()),
        (device_text("attributes: {a-b: {int: 1}}"), "spec.devices[0].attributes.a-b".into()),
        (device_text("attributes: {a: {version: '1.2'}}"), "spec.devices[0].attributes.a.version".into()),
        (device_text("capacity: {m: {value: 8GB}}"), "spec.devices[0].capacity.m.value".into()),
        (device_text("capacity: {m: {value: -1}}"), "spec.devices[0].capacity.m.value".into()),
        (device_text("taints: [{key: a, effect: PreferNoSchedule}]"), "spec.devices[0].taints[0].effect".into()),
        (device_text("capacity: {m: {value: 1, requestPolicy: {}}}"), policy("")),
        (policy_text("default: 2, validValues: [2], validRange: {min: 2}"), policy("")),
        (policy_text("validValues: [2]"), policy(".default")),
        (policy_text("default: 3, validValues: [2, 4]"), policy(".default")),
        (policy_text("default: 2, validValues: [4, 2]"), policy(".validValues")),
        (policy_text("default: 2, validValues: [2, 11]"), policy(".validValues[1]")),
        (policy_text("default: 1, validRange: {min: 2}"), policy(".default")),
        (policy_text("default: 3, validRange: {min: 2, step: 2}"), policy(".default")),
        (policy_text("default: 2, validRange: {min: 2, step: 0}"), policy(".validRange.step")),
        (policy_text("default: 2, validRange: {min: 2, max: 5, step: 2}"), policy(".validRange.max")),
    ] {
        let error = refusal(&text);
        assert_eq!((error.object.as_str(), error.field), ("ResourceSlice q", field), "{text}");
    }
    read(&slice_text(&many_devices.replace("{name: d0}, ", "")));
}

#[test]
fn a_malformed_claim_is_refused_at_its_field() {
    let constrained = |constraint| claim_text(&format!("{ONE_GPU}, constraints: [{{{constraint}}}]"));
    let alternatives = repeated("{name: a%, deviceClassName: gpu}", 9);
    let stray = "allocation: {devices: {results: [{request: s, driver: x.io, pool: a, device: d}]}}";
    for (text, field) in [
        (claim_text("requests: [{name: r}]"), "requests[0]"),
        (claim_text("requests: [{name: r, exactly: {}}]"), "exactly.deviceClassName"),
        (claim_text(&format!("requests: [{{name: r, firstAvailable: [{alternatives}]}}]")), "firstAvailable"),
        (request_text("allocationMode: All, count: 2"), "exactly.count"),
        (request_text("allocationMode: Some"), "exactly.allocationMode"),
        (request_text("count: -1"), "exactly.count"),
        (request_text("selectors: [{}]"), "selectors[0].cel"),
        (request_text("tolerations: [{operator: Exists, value: a}]"), "tolerations[0].value"),
        (constrained(""), "constraints[0]"),
        (constrained("matchAttribute: model"), "constraints[0].matchAttribute"),
        (constrained("matchAttribute: x.io/a, requests: [r, s]"), "constraints[0].requests[1]"),
        (claim_text("config: [{}]"), "config[0].opaque"),
        (status_text(stray), "status.allocation.devices.results[0].request"),
        (status_text("reservedFor: [{resource: pods, name: web}]"), "status.reservedFor"),
    ] {
        assert!(refusal(&text).field.ends_with(field), "{text}: {}", refusal(&text));
    }
}

#[test]
fn other_versions_and_taint_rules_are_skipped_with_what_that_means() {
    for (text, meaning) in [
        (manifest("resource.k8s.io/v1beta1", "ResourceSlice", POOL), "is not counted; use resource.k8s.io/v1"),
        (manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", "taint: {key: a}"), "count as untainted"),
    ] {
        let read = read(&text);
        assert!(read.input.objects.is_empty() && read.warnings[0].contains(meaning), "{:?}", read.warnings);
    }
}

#[test]
fn a_pod_and_a_template_name_their_claims() {
    let fields = "containers: [{resources: {claims: [{name: own, request: r}]}}],
                  resourceClaims: [{name: own, resourceClaimTemplateName: t}, {name: shared, resourceClaimName: c}]";
    let expected = [
        PodClaim { name: "own".into(), source: ClaimSource::Template("t".into()) },
        PodClaim { name: "shared".into(), source: ClaimSource::Claim("c".into()) },
    ];
    assert_eq!(spec(fields).claims, expected);
    assert_eq!(read_pod_template("", format!("{{{fields}}}").as_bytes()).unwrap().0.claims, expected);
    let job = manifest("batch/v1", "Job", &format!("template: {{spec: {{{fields}}}}}"));
    assert_eq!(read(&job).input.pods[0].spec.claims, expected);
}

#[test]
fn a_pods_status_names_the_claims_that_were_made_for_it() {
    let text = "{kind: Pod, metadata: {name: web}, spec: {containers: [{}]}, status: {
        resourceClaimStatuses: [{name: own, resourceClaimName: web-own-x}, {name: needless}],
        extendedResourceClaimStatus: {resourceClaimName: web-extended, requestMappings: []}}}";
    let expected = [("own", "web-own-x"), ("needless", ""), (PodClaim::EXTENDED_RESOURCES, "web-extended")];
    assert_eq!(read(text).input.pods[0].generated_claims, expected.map(|(a, b)| (a, b.into())).into_iter().collect());
}

#[test]
fn a_pods_malformed_claims_are_refused() {
    let entry = "{name: a, resourceClaimName: c}";
    for (fields, field) in [
        ("containers: [{resources: {claims: [{name: a}]}}]".into(), "spec.containers[0].resources.claims[0].name"),
        ("containers: [{}], resourceClaims: [{name: a}]".into(), "spec.resourceClaims[0]"),
        (format!("containers: [{{}}], resourceClaims: [{entry}, {entry}]"), "spec.resourceClaims[1].name"),
        ("containers: [{}], resources: {claims: [{name: a}]}".into(), "spec.resources.claims"),
    ] {
        assert_eq!(refusal(&pod(&fields)).field, field);
    }
}

#[test]
fn a_class_is_a_resource_of_containers_queues_and_quotas() {
    let implicit = "deviceclass.resource.kubernetes.io/fpga.example.com";
    let requests = &spec(&format!("containers: [{{resources: {{limits: {{{implicit}: 2}}}}}}]")).containers[0].requests;
    assert_eq!(requests.amount(implicit), 2);
    assert_eq!(parse_quantity(implicit, "500m").unwrap_err(), r#""500m" is not a whole number"#);

    let charged = "gpu.example.com.deviceclass.resource.k8s.io/devices";
    let queue = object(&manifest("berth.dev/v1", "Queue", &format!("resources: [{{name: {charged}, limit: 4}}]")));
    let quota = object(&manifest("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", &format!("max: {{{charged}: 4}}")));
    let (Object::Queue(queue), Object::ElasticQuota(quota)) = (queue, quota) else { panic!() };
    assert_eq!([queue.quotas[0].limit, quota.max.get(charged).copied()], [parse_quantity(charged, "4").ok(); 2]);
}

#[test]
fn a_slice_counts_for_at_least_the_memory_of_its_devices() {
    let device = format!("{{name: d%, attributes: {{{}}}}}", repeated("a%: {int: 1}", 32));
    let slice = object(&slice_text(&format!("nodeName: a, devices: [{}]", repeated(&device, 128))));
    assert!(device_bytes(&slice) > 128 * (size_of::<Device>() + 32 * size_of::<(Name, Attribute)>()));
}
