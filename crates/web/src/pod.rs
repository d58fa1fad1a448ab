//! One pod: where it stands, and how it got there.

use axum::extract::Path;
use berth_proto::v1::{Device, GetPodRequest, Pod};
use maud::{Markup, html};

use crate::layout::{Area, Page, View, optional};
use crate::table::Kind::{Name, Short, Text};
use crate::table::{row, table};
use crate::viewer::Viewer;
use crate::widgets::{fact, pod_state, time};
use crate::{amounts, fleet, history, link, waiting};

pub(crate) async fn show(viewer: Viewer, Path((cluster, namespace, name)): Path<(String, String, String)>) -> View {
    let key = format!("{namespace}/{name}");
    let job = format!("pod/{key}");
    let (pod, diagnosis, recent) = tokio::try_join!(
        async { optional(viewer.ask(&cluster, GetPodRequest { pod: key.clone(), ..Default::default() }).await) },
        waiting::diagnosis(&viewer, &cluster, &job),
        history::recent(&viewer, history::Search { cluster: cluster.clone(), pod: key.clone(), ..Default::default() }),
    )?;
    let pod = pod.and_then(|response| response.pod);
    let standing = match &pod {
        Some(pod) => facts(&cluster, pod),
        None => fleet::absence(&viewer, &job, "pod").await?,
    };
    let badges = pod.as_ref().map(pod_state).unwrap_or_default();
    Ok(Page::new(Area::Clusters, key, html! { (standing) (diagnosis) (recent) }).within(&cluster, "pod").badges(badges))
}

fn facts(cluster: &str, pod: &Pod) -> Markup {
    html! {
        section { dl {
            (fact("Node", link::node(cluster, &pod.node)))
            (fact("Nominated node", link::node(cluster, &pod.nominated_node)))
            (fact("Gang", link::group(cluster, &pod.group)))
            (fact("Priority", pod.priority))
            (fact("Since (UTC)", time(pod.state_time.as_ref())))
            (fact("Reservation ends (UTC)", time(pod.expire_time.as_ref())))
            (fact("Requests", amounts::chips(&pod.requests)))
            (fact("UID", &pod.uid))
            (fact("Waits for", html! { @for victim in &pod.victims { (link::pod(cluster, victim)) " " } }))
        } }
        (devices(&pod.devices))
    }
}

pub(crate) fn list(cluster: &str, pods: &[Pod]) -> Markup {
    let rows = pods.iter().map(|pod| {
        let node = html! { (link::node(cluster, &pod.node)) (link::node(cluster, &pod.nominated_node)) };
        let decision =
            html! { @if !pod.decision_id.is_empty() { a href=(link::decision_url(&pod.decision_id)) { "Why?" } } };
        row![link::pod(cluster, &pod.pod), pod_state(pod), node, amounts::chips(&pod.requests), decision]
    });
    table([("Pod", Name), ("State", Short), ("Node", Name), ("Requests", Text), ("Decision", Short)], rows, "No pods.")
}

/// Nothing if there are none.
pub(crate) fn devices(devices: &[Device]) -> Markup {
    let rows = devices.iter().map(|it| {
        let part = Some(berth_wire::device_part(it)).filter(|part| !part.is_empty()).unwrap_or("all".into());
        row![it.device, it.pool, it.driver, it.claim, it.request, part]
    });
    let columns =
        [("Device", Name), ("Pool", Name), ("Driver", Name), ("Claim", Name), ("Request", Short), ("Takes", Short)];
    html! { @if !devices.is_empty() { section { h2 { "Devices" } (table(columns, rows, "")) } } }
}
