use berth_engine::{Allocation, Candidate, Decision, NodeVerdict, PluginScore, Time, Verdict};
use berth_proto::v1;
use berth_store::{Loss, PassedOver};

use super::names::key;
use super::{decision_id, outcome, phase, reason, timestamp};

/// Without its provenance and the other clusters' verdicts, which the engine does not know.
pub fn decision(cluster: &str, decision: &Decision, time: Option<Time>) -> v1::Decision {
    v1::Decision {
        id: decision.id.map(|id| decision_id(cluster, id)).unwrap_or_default(),
        cluster: cluster.into(),
        pod: decision.pod.as_ref().map(key).unwrap_or_default(),
        outcome: outcome(decision.outcome).into(),
        node: decision.node.as_deref().unwrap_or_default().into(),
        reason: reason(decision.reason).into(),
        message: decision.message.as_str().into(),
        victims: decision.victims.iter().map(key).collect(),
        candidates: decision.candidates.iter().map(candidate).collect(),
        feasible_nodes: decision.feasible_nodes,
        rejections: decision.rejections.iter().map(|(why, nodes)| (why.as_str().into(), *nodes)).collect(),
        uid: decision.uid.as_str().into(),
        group: decision.group.as_ref().map(key).unwrap_or_default(),
        preemptor: decision.preemptor.as_ref().map(key).unwrap_or_default(),
        expire_time: decision.expires.map(timestamp),
        volumes: decision.allocations.iter().filter_map(volume).collect(),
        phase: decision.phase.map(|new| phase(new).into()),
        time: time.map(timestamp),
        provenance: None,
        other_clusters: Vec::new(),
    }
}

fn candidate(candidate: &Candidate) -> v1::Candidate {
    v1::Candidate {
        node: candidate.node.as_str().into(),
        total: candidate.total,
        scores: candidate.scores.iter().map(|(plugin, score)| (plugin.to_string(), *score)).collect(),
    }
}

pub(super) fn volume(allocation: &Allocation) -> Option<v1::VolumeBinding> {
    allocation.volume().map(|binding| v1::VolumeBinding {
        claim: binding.claim.as_str().into(),
        volume: binding.volume.as_deref().unwrap_or_default().into(),
    })
}

pub(crate) fn cluster_verdict(passed_over: &PassedOver) -> v1::ClusterVerdict {
    let loss = match passed_over.loss {
        Loss::Outranked => v1::ClusterLoss::Outranked,
        Loss::NoFit => v1::ClusterLoss::NoFit,
        Loss::NeedsPreemption => v1::ClusterLoss::NeedsPreemption,
        Loss::Filled => v1::ClusterLoss::Filled,
        Loss::Cordoned => v1::ClusterLoss::Cordoned,
        Loss::Stale => v1::ClusterLoss::Stale,
        Loss::Unavailable => v1::ClusterLoss::Unavailable,
    };
    let (cluster, message) = (passed_over.cluster.to_string(), passed_over.message.to_string());
    v1::ClusterVerdict { cluster, loss: loss.into(), message }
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
