//! One pod: where it stands, and how it got there.

use axum::extract::Path;
use berth_proto::v1::GetPodRequest;
use maud::html;

use crate::layout::{Area, Page, View, optional};
use crate::viewer::Viewer;
use crate::widgets::{devices, fact, note, pod_state, requests, time};
use crate::{history, link, queue};

pub(crate) async fn show(viewer: Viewer, Path((cluster, namespace, name)): Path<(String, String, String)>) -> View {
    let key = format!("{namespace}/{name}");
    let (pod, diagnosis, recent) = tokio::try_join!(
        async { optional(viewer.ask(&cluster, GetPodRequest { pod: key.clone(), ..Default::default() }).await) },
        queue::diagnosis(&viewer, &cluster, format!("pod/{key}")),
        history::recent(&viewer, history::Search { cluster: cluster.clone(), pod: key.clone(), ..Default::default() }),
    )?;
    let pod = pod.and_then(|response| response.pod);
    let body = html! {
        @if let Some(pod) = &pod {
            section { dl {
                (fact("Node", link::node(&cluster, &pod.node)))
                (fact("Nominated node", link::node(&cluster, &pod.nominated_node)))
                (fact("Gang", link::group(&cluster, &pod.group)))
                (fact("Priority", pod.priority))
                (fact("Since (UTC)", time(pod.state_time.as_ref())))
                (fact("Reservation ends (UTC)", time(pod.expire_time.as_ref())))
                (fact("Requests", requests(pod)))
                (fact("UID", &pod.uid))
                (fact("Waits for", html! { @for victim in &pod.victims { (link::pod(&cluster, victim)) " " } }))
            } }
            (devices(&pod.devices))
        } @else {
            (note("muted", "The cluster has no pod of this name now."))
        }
        (diagnosis)
        (recent)
    };
    let badges = pod.as_ref().map(pod_state).unwrap_or_default();
    Ok(Page::new(Area::Clusters, key, body).within(&cluster, "pod").badges(badges))
}
