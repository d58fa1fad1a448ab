//! The small pieces that views share. Sizes are SVG attributes, because the content security policy forbids inline
//! styles.

use std::collections::BTreeMap;

use berth_proto::Timestamp;
use berth_proto::v1::{GroupPhase, Outcome, Pod, PodState};
use maud::{Markup, Render, html};

use crate::link;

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

pub(crate) fn instant(time: Option<&Timestamp>) -> Option<jiff::Timestamp> {
    time.and_then(|time| jiff::Timestamp::new(time.seconds, time.nanos).ok())
}

pub(crate) fn time(time: Option<&Timestamp>) -> Markup {
    html! {
        @if let Some(time) = instant(time) {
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
            rect.over[percent > 100.0] width=(length(percent)) height="100%" {}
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

/// Links, of which the `current` one is marked. Each is a value and its text.
pub(crate) fn choices<'a>(
    label: &str,
    values: impl IntoIterator<Item = (&'a str, String)>,
    current: &str,
    url: impl Fn(&str) -> String,
) -> Markup {
    html! {
        nav.choices aria-label=(label) {
            @for (value, text) in values {
                a.chip href=(url(value)) aria-current=[(value == current).then_some("true")] { (text) }
            }
        }
    }
}

/// Each is a class of the style sheet, and what that colour means.
pub(crate) fn legend<A: AsRef<str>, B: Render>(entries: impl IntoIterator<Item = (A, B)>) -> Markup {
    html! { p.legend { @for (class, meaning) in entries { span { i class=(class.as_ref()) {} (meaning) } } } }
}

/// As an SVG length.
pub(crate) fn length(percent: f64) -> String {
    format!("{:.2}%", percent.clamp(0.0, 100.0))
}
