//! The small pieces that views share. Sizes are SVG attributes, because the content security policy forbids inline
//! styles.

use std::collections::BTreeMap;

use berth_engine::{DeviceClass, PODS};
use berth_proto::Timestamp;
use berth_proto::v1::{Device, GroupPhase, Outcome, Pod, PodState};
use maud::{Markup, Render, html};

use crate::link;

/// Amounts by resource name, as the contract gives them.
pub(crate) type Quantities = BTreeMap<String, String>;

/// `tone` is one of the style sheet's: good, warn, bad, info or muted.
pub(crate) fn badge(tone: &str, text: &str) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

pub(crate) fn note(tone: &str, text: impl Render) -> Markup {
    html! { p.note.(tone) { span { (text) } } }
}

/// An enum value of the contract as words: `OUTCOME_ROOM_HELD` is "room held".
pub(crate) fn words(value: &str, prefix: &str) -> String {
    value.trim_start_matches(prefix).to_lowercase().replace('_', " ")
}

pub(crate) fn outcome_tone(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Placed => "good",
        Outcome::Nominated | Outcome::Expired | Outcome::RoomHeld => "warn",
        Outcome::Unschedulable | Outcome::Evicted => "bad",
        Outcome::PhaseChanged => "info",
        _ => "muted",
    }
}

pub(crate) fn outcome(outcome: Outcome) -> Markup {
    badge(outcome_tone(outcome), &words(outcome.as_str_name(), "OUTCOME_"))
}

pub(crate) fn phase(phase: GroupPhase) -> Markup {
    let tone = match phase {
        GroupPhase::Running => "good",
        GroupPhase::Scheduling => "info",
        GroupPhase::Pending => "warn",
        GroupPhase::Failed => "bad",
        _ => "muted",
    };
    badge(tone, &words(phase.as_str_name(), "GROUP_PHASE_"))
}

pub(crate) fn pod_state(pod: &Pod) -> Markup {
    let tone = match pod.state() {
        PodState::Bound => "good",
        PodState::Reserved => "info",
        PodState::Queued | PodState::Nominated => "warn",
        _ => "muted",
    };
    html! {
        (badge(tone, &words(pod.state().as_str_name(), "POD_STATE_")))
        @if pod.evicted { " " (badge("bad", "evicted")) }
    }
}

pub(crate) fn time(time: Option<&Timestamp>) -> Markup {
    html! {
        @if let Some(time) = time.and_then(|time| jiff::Timestamp::new(time.seconds, time.nanos).ok()) {
            time datetime=(time) title=(time) { (time.strftime("%Y-%m-%d %H:%M:%S")) }
        }
    }
}

/// One entry of a `dl`. Left out when the value is empty.
pub(crate) fn fact(name: &str, value: impl Render) -> Markup {
    let value = value.render();
    html! { @if !value.0.is_empty() { div { dt { (name) } dd { (value) } } } }
}

pub(crate) fn chips(pairs: &BTreeMap<String, String>) -> Markup {
    html! { @for (key, value) in pairs { span.chip { (key) "=" (value) } } }
}

pub(crate) fn percent(part: i64, whole: i64) -> f64 {
    if whole > 0 { 100.0 * part as f64 / whole as f64 } else { 0.0 }
}

pub(crate) fn bar(percent: f64) -> Markup {
    html! {
        svg.bar role="img" aria-label=(format!("{percent:.0}%")) {
            rect width=(format!("{:.1}%", percent.min(100.0))) height="100%" {}
        }
    }
}

/// A bar for each resource of `total` that `shown` accepts.
pub(crate) fn usage(used: &Quantities, total: &Quantities, shown: impl Fn(&str) -> bool) -> Markup {
    let amount = |resource: &str, text: Option<&String>| {
        text.and_then(|text| berth_manifest::parse_fractional_quantity(resource, text).ok()).unwrap_or(0)
    };
    let rows = total
        .iter()
        .map(|(resource, text)| (resource, amount(resource, used.get(resource)), amount(resource, Some(text))))
        .filter(|(resource, used, total)| shown(resource) && (*used > 0 || *total > 0));
    html! {
        div.usage {
            @for (resource, used, total) in rows {
                span { (resource.replace(DeviceClass::CHARGED_RESOURCE, " devices")) }
                (bar(percent(used, total)))
                span.number.muted {
                    (berth_engine::format_amount(resource, used)) " of " (berth_engine::format_amount(resource, total))
                }
            }
        }
    }
}

/// A link to the next page, if there is one.
pub(crate) fn next_page(path: String, page_token: &str, text: &str) -> Markup {
    html! {
        @if !page_token.is_empty() {
            p.more { a href=(link::with_query(path, &[("page", page_token)])) { (text) " →" } }
        }
    }
}

pub(crate) fn pod_table(cluster: &str, pods: &[Pod]) -> Markup {
    html! {
        @if pods.is_empty() { p.empty { "No pods." } } @else {
            table {
                tr { th { "Pod" } th { "State" } th { "Node" } th { "Requests" } th {} }
                @for pod in pods {
                    tr {
                        td { (link::pod(cluster, &pod.pod)) }
                        td { (pod_state(pod)) }
                        td { (link::node(cluster, &pod.node)) (link::node(cluster, &pod.nominated_node)) }
                        td { (requests(pod)) }
                        td {
                            @if !pod.decision_id.is_empty() { a href=(link::decision_url(&pod.decision_id)) { "Why?" } }
                        }
                    }
                }
            }
        }
    }
}

/// Nothing if there are none.
pub(crate) fn devices(devices: &[Device]) -> Markup {
    html! {
        @if !devices.is_empty() {
            section {
                h2 { "Devices" }
                table {
                    tr { @for heading in ["Device", "Pool", "Driver", "Claim", "Request", "Takes"] { th { (heading) } } }
                    @for it in devices {
                        @let part = berth_wire::device_part(it);
                        tr {
                            @for cell in [&it.device, &it.pool, &it.driver, &it.claim, &it.request] { td { (cell) } }
                            td { @if part.is_empty() { "all" } @else { (part) } }
                        }
                    }
                }
            }
        }
    }
}

pub(crate) fn requests(pod: &Pod) -> Markup {
    html! {
        @for (resource, amount) in &pod.requests { @if resource != PODS { span.chip { (resource) "=" (amount) } } }
    }
}
