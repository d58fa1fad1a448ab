//! Three faults of kube-scheduler's configuration, each as it was reported and over random configurations.

use berth_engine::{Cluster, Command, Config, Context, Decision, Key, Outcome, Plugin, Point, Schedule, Time, Verdict};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{config, config_text, read};

/// Three unlike nodes, and a pod about which every scorer has something to say. The third is too small for it.
pub(crate) const CLUSTER: &str = "
- {kind: Node, metadata: {name: a, labels: {zone: a}}, status: {capacity: {cpu: 4, memory: 8Gi, pods: 9}}}
- {kind: Node, metadata: {name: b, labels: {zone: b}}, spec: {taints: [{key: old, effect: PreferNoSchedule}]},
   status: {capacity: {cpu: 8, memory: 8Gi, pods: 9}, images: [{names: ['app:1'], sizeBytes: 900000000}]}}
- {kind: Node, metadata: {name: c, labels: {zone: c}}, status: {capacity: {cpu: 1, memory: 8Gi, pods: 9}}}
- {kind: Pod, metadata: {name: old, labels: {app: web}}, spec: {nodeName: a, containers: [{}]}}
- kind: Pod
  metadata: {name: new, labels: {app: web}}
  spec:
    containers: [{image: 'app:1', resources: {requests: {cpu: 2}}, ports: [{containerPort: 1, hostPort: 1}]}]
    topologySpreadConstraints:
    - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: web}}}
    affinity:
      nodeAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 7, preference: {matchExpressions: [{key: zone, operator: In, values: [a]}]}}
      podAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 9, podAffinityTerm: {topologyKey: zone, labelSelector: {}}}
";

fn decide(config: &Config) -> Decision {
    static COMMAND: std::sync::LazyLock<Command> =
        std::sync::LazyLock::new(|| Command::Schedule(Schedule { input: read(CLUSTER).input, ..Schedule::default() }));
    let pod = Key::new("default", "new");
    let context = Context { explain: Some(&pod), ..Context::new(config, Time(0), 1) };
    Cluster::default().execute(&COMMAND, &context).unwrap().answered().next().unwrap().clone()
}

fn resolve(plugins: &Value) -> (Config, Vec<String>) {
    config(&format!("profiles: [{{plugins: {plugins}}}]")).unwrap_or_else(|error| panic!("{plugins}: {error}"))
}

fn scorers(config: &Config) -> Vec<(&'static str, u32)> {
    config.profiles()[0].at(Point::Score).iter().map(|it| (it.plugin.name(), it.weight.get())).collect()
}

fn random_set(rng: &mut Rng, points: &[Point]) -> Value {
    let mut plugins: Vec<_> = Plugin::all().filter(|it| points.iter().any(|point| it.runs_at(*point))).collect();
    let mut some = |rng: &mut Rng| {
        rng.shuffle(&mut plugins);
        let count = rng.usize(..5);
        let entry = |plugin: &&Plugin| json!({"name": plugin.name(), "weight": rng.choice([0, 1, 3, 100, i32::MAX])});
        plugins.iter().take(count).map(entry).collect::<Vec<_>>()
    };
    let everything = points.len() == 1 && rng.u8(..4) == 0;
    json!({"enabled": some(rng), "disabled": if everything { vec![json!({"name": "*"})] } else { some(rng) }})
}

fn random_configurations(seed: u64) -> impl Iterator<Item = (Value, Rng)> {
    let mut rng = Rng::with_seed(seed);
    (0..200).map(move |_| {
        let mut plugins = json!({"multiPoint": random_set(&mut rng, &[Point::Filter, Point::Score])});
        for point in [Point::PreFilter, Point::Filter, Point::PreScore, Point::Score] {
            plugins[point.to_string()] = random_set(&mut rng, &[point]);
        }
        (plugins, rng.fork())
    })
}

#[test]
fn overriding_a_multi_point_plugin_under_score_runs_it_once() {
    let text = config_text("profiles: [{plugins: {score: {enabled: [{name: PodTopologySpread, weight: 3}]}}}]");
    let (config, warnings) = berth_manifest::read_config("", text.replace("/v1", "/v1beta3").as_bytes()).unwrap();
    assert!(warnings[0].contains("v1beta3"));
    assert_eq!(scorers(&config)[..2], [("PodTopologySpread", 3), ("TaintToleration", 3)]);

    let decision = decide(&config);
    let on_b = &decision.candidates.iter().find(|candidate| candidate.node == "b").unwrap().scores;
    assert_eq!(
        on_b.iter().filter(|(name, _)| *name == "PodTopologySpread").collect::<Vec<_>>(),
        [&("PodTopologySpread".into(), 300)]
    );
}

#[test]
fn scorers_run_as_overrides_then_multi_point_then_the_rest() {
    let (config, _) = resolve(&json!({
        "multiPoint": {
            "disabled": [{"name": "*"}],
            "enabled": [
                {"name": "PrioritySort"}, {"name": "DefaultBinder"},
                {"name": "NodeAffinity", "weight": 5}, {"name": "ImageLocality", "weight": 6},
            ],
        },
        "score": {"enabled": [{"name": "TaintToleration", "weight": 2}, {"name": "ImageLocality"}]},
    }));
    assert_eq!(scorers(&config), [("ImageLocality", 1), ("NodeAffinity", 5), ("TaintToleration", 2)]);
}

#[test]
fn under_any_configuration_each_scorer_counts_once_and_at_most_100_times_its_weight() {
    for (plugins, _) in random_configurations(1) {
        let (config, _) = resolve(&plugins);
        let enabled = scorers(&config);
        for entry in plugins["score"]["enabled"].as_array().unwrap() {
            let weights: Vec<_> = enabled.iter().filter(|it| it.0 == entry["name"]).map(|it| u64::from(it.1)).collect();
            assert_eq!(weights, [entry["weight"].as_u64().unwrap().max(1)], "{plugins}");
        }
        for node in &decide(&config).verdicts.unwrap().nodes {
            let Verdict::Scored { total, scores } = &node.verdict else { continue };
            let mut left = enabled.iter();
            for score in scores {
                assert!(left.any(|it| *it == (score.plugin, score.weight)), "{plugins}");
                assert!(score.normalized <= 100, "{plugins}");
                assert_eq!(score.weighted, i64::from(score.normalized) * i64::from(score.weight), "{plugins}");
            }
            assert_eq!(*total, scores.iter().map(|score| score.weighted).sum::<i64>(), "{plugins}");
        }
    }
}

#[test]
fn a_pre_score_plugin_with_no_scorers_still_schedules() {
    let nothing = json!([{"name": "*"}]);
    let (config, _) = resolve(&json!({
        "preScore": {"disabled": nothing, "enabled": [{"name": "InterPodAffinity"}, {"name": "VolumeBinding"}]},
        "score": {"disabled": nothing},
    }));
    assert_eq!(decide(&config).outcome, Outcome::Placed);
}

#[test]
fn no_choice_of_pre_steps_changes_a_decision() {
    for (plugins, mut rng) in random_configurations(2) {
        let mut other = plugins.clone();
        other["preFilter"] = random_set(&mut rng, &[Point::PreFilter]);
        other["preScore"] = random_set(&mut rng, &[Point::PreScore]);
        let decision = decide(&resolve(&plugins).0);
        assert_eq!(decision.outcome, Outcome::Placed, "{plugins}");
        assert_eq!(decision, decide(&resolve(&other).0), "{plugins}");
    }
}

#[test]
fn a_normalize_score_set_is_ignored_with_a_warning() {
    let (config, warnings) = resolve(&json!({"normalizeScore": {"enabled": [{"name": "NodeAffinity"}]}}));
    assert_eq!(config, resolve(&json!({})).0);
    assert!(warnings[0].contains("normalizeScore is ignored: normalising is part of each score plugin"));
}

#[test]
fn no_normalize_score_set_changes_a_configuration() {
    for (plugins, mut rng) in random_configurations(3) {
        let mut old = plugins.clone();
        old["normalizeScore"] = random_set(&mut rng, &[Point::Score]);
        let (config, warnings) = resolve(&old);
        assert_eq!((config, warnings.len()), (resolve(&plugins).0, 1), "{old}");
    }
}

#[test]
fn capacity_scheduling_in_place_of_default_preemption_still_preempts() {
    let input = read(
        "- {kind: Node, metadata: {name: a}, status: {capacity: {pods: 1}}}
- {kind: Pod, metadata: {name: low}, spec: {nodeName: a, containers: [{}]}}
- {kind: Pod, metadata: {name: high}, spec: {priority: 9, containers: [{}]}}",
    )
    .input;
    let command = Command::Schedule(Schedule { input, ..Schedule::default() });
    let outcome = |post_filters: Value| {
        let (config, _) = resolve(&json!({"postFilter": {"disabled": [{"name": "*"}], "enabled": post_filters}}));
        Cluster::default()
            .execute(&command, &Context::new(&config, Time(0), 1))
            .unwrap()
            .answered()
            .next()
            .unwrap()
            .outcome
    };
    assert_eq!(outcome(json!([{"name": "CapacityScheduling"}])), Outcome::Nominated);
    assert_eq!(outcome(json!([])), Outcome::Unschedulable);
}
