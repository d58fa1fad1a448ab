//! Configurations that kube-scheduler accepts, refuses or fails on.

use serde_json::{Value, json};

use crate::{contents, given_scores, input, judge_each, recorded, recorded_scores};

#[test]
fn every_recorded_configuration_is_refused_warned_of_or_scored_as_stated() {
    let room = json!({"cpu": "4", "memory": "8Gi", "pods": "110"});
    let nodes =
        ["a", "b", "c"].map(|name| json!({"kind": "Node", "metadata": {"name": name}, "status": {"capacity": room}}));
    let container = json!({"resources": {"requests": {"cpu": "100m", "memory": "500Mi"}}});
    let pod = json!({"kind": "Pod", "metadata": {"name": "probe"}, "spec": {"containers": [container]}});
    let [nodes, pod] = [json!(nodes), pod].map(|objects| input(objects.to_string().as_bytes()));

    let entries: Vec<Value> = serde_json::from_slice(&contents(&recorded("configs.json"))).unwrap();
    assert!(!entries.is_empty());
    for entry in entries {
        let (name, wanted) = (&entry["name"], &entry["berth"]);
        let result = berth_manifest::read_config("", entry["config"].to_string().as_bytes());
        if let Some(word) = wanted["refuses_naming"].as_str() {
            let error = result.err().unwrap_or_else(|| panic!("{name} was accepted"));
            assert!(error.to_string().contains(word), "{name}: {error}");
            continue;
        }
        let (config, warnings) = result.unwrap_or_else(|error| panic!("{name}: {error}"));
        match wanted["warns_naming"].as_str() {
            Some(word) => assert!(warnings.iter().any(|warning| warning.contains(word)), "{name}: {warnings:?}"),
            None => assert_eq!(warnings, [""; 0], "{name}"),
        }
        let decision = judge_each(&config, nodes.clone(), pod.clone()).remove(0);
        let scores: Vec<_> = decision.candidates.iter().map(given_scores).collect();
        assert_eq!(scores, vec![recorded_scores(&wanted["scores"]); 3], "{name}");
    }
}
