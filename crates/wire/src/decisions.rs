use berth_engine::{
    Allocation, Answer, Candidate, Decision, Effects, NodeVerdict, Outcome, PluginScore, PodTerms, Time, Verdict,
};
use berth_proto::v1;

use crate::devices::devices;
use crate::enums::{outcome, phase, reason};
use crate::names::{decision_id, key};
use crate::values::{quantities, timestamp};

/// Without its provenance and the other clusters' verdicts, which the engine does not know.
pub fn decision(cluster: &str, decision: &Decision, time: Option<Time>) -> v1::Decision {
    let terms = |terms: &PodTerms| v1::PodTerms {
        requests: quantities(&terms.requests),
        priority: terms.priority,
        queue: terms.queue.as_str().into(),
        submit_time: Some(timestamp(terms.submitted)),
        start_time: terms.started.or(time.filter(|_| decision.outcome == Outcome::Placed)).map(timestamp),
        end_time: terms.started.and(time).filter(|_| decision.outcome != Outcome::Evicted).map(timestamp),
    };
    v1::Decision { terms: decision.terms.as_deref().map(terms), ..without_terms(cluster, decision, time) }
}

fn without_terms(cluster: &str, decision: &Decision, time: Option<Time>) -> v1::Decision {
    let candidates = decision.candidates.iter().map(candidate).collect();
    v1::Decision { candidates, ..without_candidates(cluster, decision, time) }
}

pub(crate) fn without_candidates(cluster: &str, decision: &Decision, time: Option<Time>) -> v1::Decision {
    v1::Decision {
        id: decision.id.map(|id| decision_id(cluster, id)).unwrap_or_default(),
        cluster: cluster.into(),
        pod: decision.pod.as_ref().map(key).unwrap_or_default(),
        outcome: outcome(decision.outcome).into(),
        node: decision.node.as_deref().unwrap_or_default().into(),
        reason: reason(decision.reason).into(),
        message: decision.message.as_str().into(),
        victims: decision.victims.iter().map(key).collect(),
        candidates: Vec::new(),
        feasible_nodes: decision.feasible_nodes,
        rejections: decision.rejections.iter().map(|(why, nodes)| (why.as_str().into(), *nodes)).collect(),
        uid: decision.uid.as_str().into(),
        group: decision.group.as_ref().map(key).unwrap_or_default(),
        preemptor: decision.preemptor.as_ref().map(key).unwrap_or_default(),
        expire_time: decision.expires.map(timestamp),
        volumes: decision.allocations.iter().filter_map(volume).collect(),
        devices: (decision.pod.as_ref().zip(decision.node.as_ref()))
            .map_or_else(Vec::new, |(pod, node)| devices(pod, node, &decision.allocations)),
        phase: decision.phase.map(|new| phase(new).into()),
        time: time.map(timestamp),
        terms: None,
        provenance: None,
        other_clusters: Vec::new(),
    }
}

/// A Schedule command's answers, as its caller gets them.
pub fn answers(cluster: &str, effects: &Effects, now: Time) -> Vec<v1::Decision> {
    answered(effects, now).map(|(decision, time)| without_terms(cluster, decision, time)).collect()
}

/// Each answer, with its time if it was decided now.
pub(crate) fn answered(effects: &Effects, now: Time) -> impl Iterator<Item = (&Decision, Option<Time>)> {
    let times = effects.answers.iter().map(move |answer| matches!(answer, Answer::Recorded(_)).then_some(now));
    effects.answered().zip(times)
}

/// As [`answers`], without decision ids, since a dry run records nothing.
pub fn dry_run_answers(cluster: &str, mut effects: Effects, now: Time) -> Vec<v1::Decision> {
    effects.decisions.iter_mut().for_each(|decision| decision.id = None);
    answers(cluster, &effects, now)
}

fn candidate(candidate: &Candidate) -> v1::Candidate {
    v1::Candidate {
        node: candidate.node.as_str().into(),
        total: candidate.total,
        scores: candidate.scores.iter().map(|(plugin, score)| (plugin.to_string(), *score)).collect(),
    }
}

pub(crate) fn volume(allocation: &Allocation) -> Option<v1::VolumeBinding> {
    allocation.volume().map(|binding| v1::VolumeBinding {
        claim: binding.claim.as_str().into(),
        volume: binding.volume.as_deref().unwrap_or_default().into(),
    })
}

pub fn node_verdict(verdict: &NodeVerdict) -> v1::NodeVerdict {
    let node = v1::NodeVerdict { node: verdict.node.as_str().into(), pods: verdict.pods, ..Default::default() };
    match &verdict.verdict {
        Verdict::Scored { total, scores } => {
            v1::NodeVerdict { feasible: true, total: *total, scores: scores.iter().map(plugin_score).collect(), ..node }
        }
        Verdict::Rejected { filter, reason, detail } => {
            v1::NodeVerdict { filter: (*filter).into(), reason: reason.clone(), detail: detail.clone(), ..node }
        }
    }
}

fn plugin_score(score: &PluginScore) -> v1::PluginScore {
    v1::PluginScore {
        plugin: score.plugin.into(),
        raw: score.raw,
        normalized: score.normalized.into(),
        weight: score.weight,
        weighted: score.weighted,
    }
}
