//! One decision: the candidates' scores, what ruled other nodes and clusters out, and "why not this node?".

use axum::extract::Path;
use berth_api::Error;
use berth_proto::v1::{Decision, ExplainRequest, ExplainResponse, GetDecisionRequest, Outcome};
use maud::{Markup, html};

use crate::layout::{Area, Page, View};
use crate::scores::{self, Scored};
use crate::table::Kind::{Name, Number, Picture, Short, Text};
use crate::table::{row, table};
use crate::viewer::Viewer;
use crate::widgets::{bar, fact, note, outcome, outcome_tone, percent, phase, time};
use crate::{amounts, fleet, link, pod};

/// How many nodes' verdicts the page shows unasked.
const VERDICTS: u32 = 5;
/// Explain decides again all that came before in the same call. Past this position, it waits to be asked.
const LAST_RECOMPUTED: u32 = 1_000;

pub(crate) async fn show(viewer: Viewer, Path(id): Path<String>) -> View {
    let response = viewer.queries.get_decision(&viewer.caller, GetDecisionRequest { id: id.clone() }).await?;
    let decision = response.decision.unwrap_or_default();
    let node = &viewer.parameter("node");
    let explain = |node: &str| {
        let request =
            ExplainRequest { decision_id: id.clone(), node: node.into(), max_nodes: VERDICTS, ..Default::default() };
        viewer.queries.explain(&viewer.caller, request)
    };
    let mut body = facts(&decision);
    if matches!(decision.outcome(), Outcome::Placed | Outcome::Nominated | Outcome::Unschedulable) {
        let is_cheap = berth_wire::parse_decision_id("id", &id).is_ok_and(|(_, id)| id.position <= LAST_RECOMPUTED);
        let is_wanted = is_cheap || !viewer.parameter("recompute").is_empty();
        let (verdicts, asked) = tokio::join!(async { if is_wanted { Some(explain("").await) } else { None } }, async {
            if node.is_empty() { None } else { Some(explain(node).await) }
        },);
        body = html! {
            (body)
            (nodes(&decision, verdicts.as_ref()))
            div.columns { (why_not_box(&decision, node, asked.as_ref())) (rejections(&decision)) }
            @if !decision.other_clusters.is_empty() {
                section { h2 { "Why not another cluster?" } (fleet::verdicts(&decision.other_clusters, "")) }
            }
        };
    }
    let subject = if decision.pod.is_empty() { &decision.group } else { &decision.pod };
    let badges = html! { (outcome(decision.outcome())) @if decision.phase.is_some() { (phase(decision.phase())) } };
    Ok(Page::new(Area::History, subject, body).within(&decision.cluster, &format!("decision {id}")).badges(badges))
}

fn facts(decision: &Decision) -> Markup {
    let cluster = &decision.cluster;
    let provenance = decision.provenance.clone().unwrap_or_default();
    let search = |filter, value: &str| {
        html! { @if !value.is_empty() { a href=(link::history_url(&[(filter, value)])) { (value) } } }
    };
    html! {
        section {
            dl {
                (fact("Node", link::node(cluster, &decision.node)))
                (fact("Pod", link::pod(cluster, &decision.pod)))
                (fact("Gang", link::group(cluster, &decision.group)))
                (fact("Time (UTC)", time(decision.time.as_ref())))
                @if let Some(terms) = &decision.terms {
                    (fact("Requests", amounts::chips(&terms.requests)))
                    (fact("Priority", terms.priority))
                    (fact("Queue", link::queue(cluster, &terms.queue)))
                }
                (fact("Caller", search("caller", &provenance.caller)))
                (fact("Request id", search("request_id", &provenance.request_id)))
                (fact("Profile version", provenance.profile_version))
                (fact("Trace", &provenance.trace_id))
                (fact("Reservation ends (UTC)", time(decision.expire_time.as_ref())))
                (fact("Evicted for", link::pod(cluster, &decision.preemptor)))
                (fact("Victims", html! { @for victim in &decision.victims { (link::pod(cluster, victim)) " " } }))
            }
            @if !decision.message.is_empty() { (note(outcome_tone(decision.outcome()), &decision.message)) }
        }
        (pod::devices(&decision.devices))
    }
}

/// The recomputed verdicts if they agree with the record, and otherwise the candidates on record.
fn nodes(decision: &Decision, explained: Option<&Result<ExplainResponse, Error>>) -> Markup {
    let (verdicts, judged, caveat) = match explained {
        None => (&[][..], "", None),
        Some(Ok(it)) if it.discrepancy.is_empty() => (it.nodes.as_slice(), it.judged_pod.as_str(), None),
        Some(Ok(it)) => (&[][..], "", Some(format!("Recomputing disagrees with the record: {}", it.discrepancy))),
        Some(Err(error)) => (&[][..], "", Some(format!("Only the record can be shown: {error}"))),
    };
    let (feasible, rejected): (Vec<_>, Vec<_>) = verdicts.iter().partition(|verdict| verdict.feasible);
    let candidates: Vec<Scored> = if feasible.is_empty() {
        decision.candidates.iter().map(Scored::from).collect()
    } else {
        feasible.into_iter().map(Scored::from).collect()
    };
    html! {
        @if let Some(caveat) = caveat { (note("bad", caveat)) }
        @if explained.is_none() {
            @let url = link::with_query(link::decision_url(&decision.id), &[("recompute", "yes")]);
            (note("info", html! { "This is the record alone, since it comes late in a large call. " a href=(url) { "Recompute it" } }))
        }
        @if !candidates.is_empty() {
            section {
                h2 { "Best candidates " span.muted { "of " (decision.feasible_nodes) " that fit" } }
                (scores::chart(&decision.id, &decision.node, &candidates))
            }
        } @else if !rejected.is_empty() {
            section {
                h2 { "Verdicts " span.muted { "of the first nodes by name" } }
                @if judged != decision.pod {
                    p.muted { "They are about " (judged) ", the first member that found no node." }
                }
                @let rows = rejected.iter().map(|it| row![link::node(&decision.cluster, &it.node), it.filter, it.detail]);
                (table([("Node", Name), ("Filter", Short), ("Verdict", Text)], rows, ""))
            }
        }
    }
}

fn why_not_box(decision: &Decision, node: &str, answer: Option<&Result<ExplainResponse, Error>>) -> Markup {
    html! {
        section #why-not {
            h2 { "Why not this node?" }
            form action={ (link::decision_url(&decision.id)) "#why-not" } {
                label { input name="node" value=(node) placeholder="A node's name" aria-label="Node" required; }
                button { "Explain" }
            }
            @match answer {
                None => {}
                Some(Err(error)) => (note("bad", error.to_string())),
                Some(Ok(it)) if !it.discrepancy.is_empty() => (note("bad", &it.discrepancy)),
                Some(Ok(it)) => {
                    (note("info", &it.comparison))
                    @if let Some(verdict) = it.nodes.iter().find(|verdict| verdict.node == node && verdict.feasible) {
                        (scores::breakdown(verdict, &it.nodes[0]))
                    }
                }
            }
        }
    }
}

fn rejections(decision: &Decision) -> Markup {
    let mut reasons: Vec<_> = decision.rejections.iter().collect();
    reasons.sort_by_key(|(_, nodes)| std::cmp::Reverse(**nodes));
    html! {
        @if let Some(&(_, &most)) = reasons.first() {
            section {
                h2 { "Nodes ruled out" }
                @let rows = reasons.iter().map(|(reason, nodes)| row![reason, bar(percent((**nodes).into(), most.into())), nodes]);
                (table([("Reason", Text), ("", Picture), ("Nodes", Number)], rows, ""))
            }
        }
    }
}
