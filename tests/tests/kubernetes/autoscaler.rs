//! ProvisioningRequests. The test stands in for the cluster autoscaler, and adds the node.

use berth_tests::*;
use serde_json::Value;

use crate::definitions::{AUTOSCALER, provisioning_request};
use crate::scenario::Scenario;

#[tokio::test]
async fn a_gang_that_lacks_room_is_asked_for_whole_until_it_is_bound() {
    let (s, api) = (Scenario::alone("scale").await, format!("apis/{AUTOSCALER}"));
    s.define(provisioning_request());
    let _agent = s.spawn_agent("extra-agent", &["--provisioning-class=atomic.example.com"]);
    s.apply((s.node("a"), s.gang("train", 2)));
    let first =
        async |api: &str, plural: &str| Some(s.get(api, plural).await["items"][0].clone()).filter(Value::is_object);

    let request = eventually("there is a request", async || first(&api, "provisioningrequests").await).await;
    let (spec, template) = (&request["spec"], first("api/v1", "podtemplates").await.unwrap());
    assert!(spec["provisioningClassName"] == "atomic.example.com" && spec["podSets"][0]["count"] == 2, "{spec}");
    assert_eq!(spec["podSets"][0]["podTemplateRef"]["name"], template["metadata"]["name"]);
    assert_eq!(template["template"]["spec"]["containers"][0]["resources"]["limits"][GPU], "8");
    eventually("the members name it", async || {
        let annotations = &s.get_pod("train-worker-1").await["metadata"]["annotations"];
        annotations["autoscaling.x-k8s.io/consume-provisioning-request"] == request["metadata"]["name"]
    })
    .await;

    s.apply(s.node("b"));
    s.until_bound(&["train-worker-0", "train-worker-1"]).await;
    eventually("the request is gone", async || first(&api, "provisioningrequests").await.is_none()).await;
    assert_eq!(first("api/v1", "podtemplates").await, None);
    s.undefine();
}
