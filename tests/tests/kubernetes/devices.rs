//! Each scenario has a driver and a DeviceClass of its own.

use berth_proto::v1::{PodReference, PodState, Reason, ReleaseRequest};
use berth_tests::*;
use serde_json::{Value, json};

use crate::scenario::Scenario;

const API: &str = "resource.k8s.io/v1";

fn driver(s: &Scenario) -> String {
    format!("{}.example.com", s.name)
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": API, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn class(s: &Scenario) -> Value {
    let expression = format!("device.driver == '{}'", driver(s));
    object("DeviceClass", s.name, json!({"selectors": [{"cel": {"expression": expression}}]}))
}

/// A node, and a pool of its name with `gpu-0`, `gpu-1` and so on.
fn node_with(s: &Scenario, name: &str, count: u32) -> (Node, Value) {
    let node = format!("{}-{name}", s.name);
    let devices: Vec<_> = (0..count).map(|index| json!({"name": format!("gpu-{index}")})).collect();
    let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": driver(s), "pool": pool, "nodeName": node, "devices": devices});
    (s.node(name), object("ResourceSlice", &node, spec))
}

fn one_device(s: &Scenario) -> Value {
    json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": s.name}}]}})
}

fn template(spec: Value) -> Value {
    object("ResourceClaimTemplate", "gpu", json!({"spec": spec}))
}

fn from_template(pod: Pod) -> Pod {
    pod.set("/spec/resourceClaims", json!([{"name": "gpu", "resourceClaimTemplateName": "gpu"}]))
}

fn using(pod: Pod, claim: &str) -> Pod {
    pod.set("/spec/resourceClaims", json!([{"name": "gpu", "resourceClaimName": claim}]))
}

fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

fn only(node: &str) -> Value {
    json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]})
}

async fn claims(s: &Scenario) -> Vec<Value> {
    list(&s.get(&format!("apis/{API}"), "resourceclaims").await["items"])
}

async fn claim(s: &Scenario, name: &str) -> Value {
    s.get(&format!("apis/{API}"), &format!("resourceclaims/{name}")).await
}

async fn generated_claim(s: &Scenario, pod: &str) -> Value {
    claim(s, s.get_pod(pod).await["status"]["resourceClaimStatuses"][0]["resourceClaimName"].as_str().unwrap()).await
}

/// Each result of each claim, as `pool/device for pod pod`, sorted.
async fn allocations(s: &Scenario) -> Vec<String> {
    let mut found = Vec::new();
    for claim in claims(s).await {
        let text = |it: &Value, field| it[field].as_str().unwrap().to_owned();
        let mut pods: Vec<_> = list(&claim["status"]["reservedFor"]).iter().map(|it| text(it, "name")).collect();
        pods.sort();
        for result in list(&claim["status"]["allocation"]["devices"]["results"]) {
            found.push(format!("{}/{} for {}", text(&result, "pool"), text(&result, "device"), pods.join(" ")));
        }
    }
    found.sort();
    found
}

/// As another scheduler would, but for no pod.
fn allocate(s: &Scenario, claim: &str, pool: &str, device: &str) {
    let result = json!({"request": "gpu", "driver": driver(s), "pool": pool, "device": device});
    let allocation = json!({"devices": {"results": [result]}, "nodeSelector": only(&format!("{}-{pool}", s.name))});
    let patch = json!({"status": {"allocation": allocation}});
    s.kubectl(&format!("patch resourceclaim {claim} --subresource=status --type=merge -p {patch}"));
}

async fn requeues(s: &Scenario) -> Vec<String> {
    let history = s.berth.history("default").await.into_iter();
    history.filter(|record| record.reason() == Reason::Requeued).map(|record| record.message).collect()
}

/// Stops the claim controller until it is dropped.
struct StoppedController<'a>(&'a Scenario);

impl<'a> StoppedController<'a> {
    fn new(s: &'a Scenario) -> Self {
        s.plane.signal_controllers(Signal::SIGSTOP);
        Self(s)
    }
}

impl Drop for StoppedController<'_> {
    fn drop(&mut self) {
        self.0.plane.signal_controllers(Signal::SIGCONT);
    }
}

#[tokio::test]
async fn a_gang_with_claim_templates_is_bound_with_allocations_that_the_controller_later_clears() {
    let s = Scenario::start("templates").await;
    let opaque = |mode| json!({"driver": driver(&s), "parameters": {"mode": mode}});
    let tolerations = json!([{"key": "example.com/hot", "operator": "Exists"}]);
    let (mut class, mut spec) = (class(&s), one_device(&s));
    class["spec"]["config"] = json!([{"opaque": opaque("class")}]);
    spec["devices"]["config"] = json!([{"opaque": opaque("claim")}]);
    spec["devices"]["requests"][0]["exactly"]["tolerations"] = tolerations.clone();
    let job = gang("train").namespace(s.name).members(2, from_template(s.pod("worker")));
    s.apply((class, node_with(&s, "a", 1), node_with(&s, "b", 1), template(spec), job));

    s.until_bound(&["train-worker-0", "train-worker-1"]).await;

    let mut pools = Vec::new();
    for name in ["train-worker-0", "train-worker-1"] {
        let (pod, claim) = (s.get_pod(name).await, generated_claim(&s, name).await);
        let node = pod["spec"]["nodeName"].as_str().unwrap();
        let pool = node.strip_prefix("templates-").unwrap();
        let result = json!({"request": "gpu", "driver": driver(&s), "pool": pool, "device": "gpu-0", "tolerations": tolerations});
        let config = json!([
            {"source": "FromClass", "requests": ["gpu"], "opaque": opaque("class")},
            {"source": "FromClaim", "opaque": opaque("claim")},
        ]);
        let status = json!({
            "allocation": {"devices": {"results": [result], "config": config}, "nodeSelector": only(node)},
            "reservedFor": [{"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]}],
        });
        assert_eq!(claim["status"], status);
        assert_eq!(claim["metadata"]["finalizers"], json!(["resource.kubernetes.io/delete-protection"]));
        pools.push(pool.to_owned());
    }
    assert_ne!(pools[0], pools[1]);

    s.apply(from_template(s.pod("next")));
    s.until_unscheduled("next", "cannot allocate all claims").await;
    s.report_phase("train-worker-0", "Succeeded");
    s.until_bound(&["next", "train-worker-0", "train-worker-1"]).await;
    let mut expected = [format!("{}/gpu-0 for next", pools[0]), format!("{}/gpu-0 for train-worker-1", pools[1])];
    expected.sort();
    assert_eq!(allocations(&s).await, expected);
    assert_eq!(requeues(&s).await, [""; 0]);
}

#[tokio::test]
async fn no_device_is_given_twice_when_the_agent_is_killed_amid_a_gangs_binds() {
    let mut s = Scenario::start("amid").await;
    let job = gang("train").namespace(s.name).members(3, from_template(s.pod("worker")));
    let _webhook = s.stall_bindings("request.name != 'train-worker-0' && !request.dryRun").await;
    s.apply((class(&s), node_with(&s, "a", 4), template(one_device(&s)), job));
    s.until_bound(&["train-worker-0"]).await;

    s.end_agent(Signal::SIGKILL).await;
    let before = allocations(&s).await;
    assert_eq!(before.len(), 3, "all claims are written before the first bind");
    s.kubectl("delete validatingwebhookconfiguration amid");
    s.apply([from_template(s.pod("rival-0")), from_template(s.pod("rival-1"))]);
    s.start_agent(&[]);

    s.until_bound(&["rival-0", "train-worker-0", "train-worker-1", "train-worker-2"]).await;
    s.until_unscheduled("rival-1", "cannot allocate all claims").await;
    assert_eq!(allocations(&s).await, [before, vec!["a/gpu-3 for rival-0".into()]].concat());
    s.berth.verify().await;
}

#[tokio::test]
async fn a_member_that_is_not_bound_keeps_no_device() {
    let s = Scenario::start("undone").await;
    s.refuse_bindings("request.name != 'train-worker-0' && !request.dryRun").await;
    let job = gang("train").namespace(s.name).members(3, from_template(s.pod("worker")));
    s.apply((class(&s), node_with(&s, "a", 3), template(one_device(&s)), job));
    s.until_bound(&["train-worker-0"]).await;
    s.until_unscheduled("train-worker-2", "not this pod").await;

    s.remove_pods("train-worker-1");
    s.until_in_berth("train-worker-2", Some(PodState::Queued)).await;

    eventually("the claim is as it was made", async || {
        let claim = generated_claim(&s, "train-worker-2").await;
        claim["status"] == json!({}) && claim["metadata"]["finalizers"].is_null()
    })
    .await;
    assert!(generated_claim(&s, "train-worker-0").await["status"]["allocation"].is_object());
}

#[tokio::test]
async fn a_placement_that_berth_took_back_while_the_agent_was_down_is_undone() {
    let mut s = Scenario::start("taken").await;
    let (mut class, resource) = (class(&s), "taken.example.com/gpu");
    class["spec"]["extendedResourceName"] = resource.into();
    let job = from_template(s.pod("job")).resource(resource, "1");
    let _webhook = s.stall_bindings("true").await;
    s.apply((class, node_with(&s, "a", 2), template(one_device(&s)), job));
    let extended = async |s: &Scenario| s.get_pod("job").await["status"]["extendedResourceClaimStatus"].clone();
    eventually("the pod is ready for its bind", async || extended(&s).await.is_object()).await;
    assert_eq!(allocations(&s).await, ["a/gpu-0 for job", "a/gpu-1 for job"]);

    s.end_agent(Signal::SIGKILL).await;
    s.kubectl("cordon taken-a");
    let pods = vec![PodReference { pod: "taken/job".into(), ..Default::default() }];
    s.berth.client().release(ReleaseRequest { pods, ..Default::default() }).await.unwrap();
    s.start_agent(&[]);

    eventually("only the template's claim is left", async || claims(&s).await.len() == 1).await;
    assert_eq!(allocations(&s).await, [""; 0]);
    assert_eq!(extended(&s).await, Value::Null);
    assert_eq!(requeues(&s).await, [""; 0]);
}

#[tokio::test]
async fn pods_that_share_a_claim_are_all_in_its_one_allocation() {
    let s = Scenario::start("shared").await;
    let job = gang("train").namespace(s.name).members(3, using(s.pod("worker"), "common"));
    let common = object("ResourceClaim", "common", one_device(&s));
    s.apply((class(&s), node_with(&s, "a", 2), s.node("b"), common, job));
    s.until_bound(&["train-worker-0", "train-worker-1", "train-worker-2"]).await;

    s.apply(using(s.pod("late"), "common"));
    s.until_bound(&["late", "train-worker-0", "train-worker-1", "train-worker-2"]).await;

    assert_eq!(allocations(&s).await, ["a/gpu-0 for late train-worker-0 train-worker-1 train-worker-2"]);
    assert_eq!(s.get_pod("late").await["spec"]["nodeName"], "shared-a");
    assert_eq!(requeues(&s).await, [""; 0]);
}

#[tokio::test]
async fn a_preemptor_gets_its_victims_device_only_once_the_controller_has_cleared_that_claim() {
    let mut s = Scenario::alone("preempt-device").await;
    s.start_agent(&[]);
    let urgent = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": s.name}, "value": 9});
    let claims = ["low", "high"].map(|name| object("ResourceClaim", name, one_device(&s)));
    s.apply((class(&s), node_with(&s, "a", 1), urgent, claims, using(s.pod("low"), "low")));
    s.until_bound(&["low"]).await;
    s.apply(using(s.pod("high"), "high").set("/spec/priorityClassName", s.name));
    s.until_event("low", "Preempted").await;

    let stopped = StoppedController::new(&s);
    s.remove_pods("low");
    s.until_in_berth("high", Some(PodState::Reserved)).await;
    // A later pod passes it, so it has had its chance to bind.
    s.apply(s.pod("later"));
    s.until_bound(&["later"]).await;
    assert_eq!(allocations(&s).await, ["a/gpu-0 for low"]);

    drop(stopped);
    s.until_bound(&["high", "later"]).await;
    assert_eq!(allocations(&s).await, ["a/gpu-0 for high"]);
}

#[tokio::test]
async fn a_pod_waits_for_its_claim_to_be_made_and_is_placed_again_if_its_device_is_taken_meanwhile() {
    let mut s = Scenario::alone("meanwhile").await;
    s.start_agent(&[]);
    let stopped = StoppedController::new(&s);
    let theirs = object("ResourceClaim", "theirs", one_device(&s));
    s.apply((class(&s), node_with(&s, "a", 2), template(one_device(&s)), theirs, from_template(s.pod("job"))));
    s.until_in_berth("job", Some(PodState::Reserved)).await;
    allocate(&s, "theirs", "a", "gpu-0");
    s.apply(s.pod("later"));
    s.until_bound(&["later"]).await;

    drop(stopped);

    s.until_bound(&["job", "later"]).await;
    assert_eq!(allocations(&s).await, ["a/gpu-0 for ", "a/gpu-1 for job"]);
    assert!(requeues(&s).await[0].contains("another claim has device meanwhile.example.com/a/gpu-0"));
}

#[tokio::test]
async fn an_unused_claim_is_deallocated_when_its_pod_cannot_go_where_its_devices_are() {
    let s = Scenario::start("confined").await;
    let (full, slice) = node_with(&s, "a", 2);
    let claims = ["stuck", "idle"].map(|name| object("ResourceClaim", name, one_device(&s)));
    s.apply((class(&s), full.resource("cpu", "1"), slice, node_with(&s, "b", 1), claims));
    allocate(&s, "stuck", "a", "gpu-0");
    allocate(&s, "idle", "a", "gpu-1");

    s.apply(using(s.pod("job").cpu("2"), "stuck"));

    s.until_bound(&["job"]).await;
    assert_eq!(allocations(&s).await, ["a/gpu-1 for ", "b/gpu-0 for job"]);
}

#[tokio::test]
async fn an_extended_resource_that_a_class_serves_gets_one_claim_even_after_a_refused_bind() {
    let s = Scenario::start("extended").await;
    let (mut class, resource) = (class(&s), "extended.example.com/gpu");
    class["spec"]["extendedResourceName"] = resource.into();
    s.refuse_bindings("true").await;
    s.apply((class, node_with(&s, "a", 2), s.pod("job").cpu("1").resource(resource, "2")));
    s.until_unscheduled("job", "not this pod").await;

    s.allow_bindings();
    s.until_bound(&["job"]).await;

    let (pod, [claim]) = (s.get_pod("job").await, &claims(&s).await[..]) else { panic!("there is one claim") };
    let request = "container-0-request-1";
    let container = &pod["spec"]["containers"][0]["name"];
    let mappings = json!([{"containerName": container, "resourceName": resource, "requestName": request}]);
    let status = json!({"resourceClaimName": claim["metadata"]["name"], "requestMappings": mappings});
    assert_eq!(pod["status"]["extendedResourceClaimStatus"], status);
    assert_eq!(claim["metadata"]["annotations"]["resource.kubernetes.io/extended-resource-claim"], "true");
    assert_eq!(claim["metadata"]["ownerReferences"][0]["uid"], pod["metadata"]["uid"]);
    assert_eq!(claim["spec"]["devices"]["requests"][0]["name"], request);
    assert_eq!(allocations(&s).await, ["a/gpu-0 for job", "a/gpu-1 for job"]);
    assert!(requeues(&s).await.iter().all(|cause| cause.contains("not this pod")));
}

#[tokio::test]
async fn shares_of_a_device_fill_its_capacity_and_no_more() {
    let s = Scenario::start("shares").await;
    let ((node, mut slice), mut spec) = (node_with(&s, "a", 1), one_device(&s));
    slice["spec"]["devices"][0]["allowMultipleAllocations"] = true.into();
    slice["spec"]["devices"][0]["capacity"] = json!({"memory": {"value": "80Gi"}});
    spec["devices"]["requests"][0]["exactly"]["capacity"] = json!({"requests": {"memory": "40Gi"}});
    s.apply((class(&s), node, slice, template(spec), ["first", "second"].map(|name| from_template(s.pod(name)))));
    s.until_bound(&["first", "second"]).await;

    s.apply(from_template(s.pod("third")));
    s.until_unscheduled("third", "cannot allocate all claims").await;

    let result = async |pod| generated_claim(&s, pod).await["status"]["allocation"]["devices"]["results"][0].clone();
    let (first, second) = (result("first").await, result("second").await);
    assert_eq!([&first["consumedCapacity"], &second["consumedCapacity"]], [&json!({"memory": "40Gi"}); 2]);
    assert_ne!(first["shareID"], second["shareID"]);

    s.remove_pods("first");
    s.until_bound(&["second", "third"]).await;
    assert_eq!(allocations(&s).await, ["a/gpu-0 for second", "a/gpu-0 for third"]);
}

#[tokio::test]
async fn a_pod_with_a_fraction_of_its_nodes_gpus_is_told_their_numbers() {
    let s = Scenario::start("fraction").await;
    let most = |name| s.pod(name).annotation("gpu-fraction", "0.75");
    s.apply((s.node("a").gpus(3), most("one")));
    s.until_bound(&["one"]).await;
    s.apply((most("two").annotation("gpu-fraction-num-devices", "2"), s.pod("none")));
    s.until_bound(&["none", "one", "two"]).await;

    for (pod, gpus) in [("one", json!("0")), ("two", json!("1,2")), ("none", Value::Null)] {
        assert_eq!(s.get_pod(pod).await["metadata"]["annotations"]["berth.dev/gpus"], gpus);
    }
}

#[tokio::test]
async fn a_claim_that_berth_cannot_read_gets_an_event_and_holds_up_no_other() {
    let s = Scenario::start("unread").await;
    let mut spec = one_device(&s);
    let unsupported = json!([{"cel": {"expression": "'%.1f'.format([0.5]) == '0.5'"}}]);
    spec["devices"]["requests"][0]["exactly"]["selectors"] = unsupported;
    let claims = [object("ResourceClaim", "bad", spec), object("ResourceClaim", "good", one_device(&s))];
    s.apply((class(&s), node_with(&s, "a", 2), claims, ["bad", "good"].map(|name| using(s.pod(name), name))));

    s.until_bound(&["good"]).await;

    assert!(s.until_event("bad", "RejectedByScheduler").await.contains("selectors[0].cel.expression"));
    assert_eq!(allocations(&s).await, ["a/gpu-0 for good"]);
}
