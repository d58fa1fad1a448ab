//! Every view's address.

use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

fn escaped(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
    utf8_percent_encode(text, RESERVED)
}

/// Leaves out the parameters that are empty.
pub(crate) fn with_query(mut path: String, parameters: &[(&str, &str)]) -> String {
    for (name, value) in parameters.iter().filter(|(_, value)| !value.is_empty()) {
        path += &format!("{}{name}={}", if path.contains('?') { '&' } else { '?' }, escaped(value));
    }
    path
}

pub(crate) fn cluster_url(cluster: &str) -> String {
    format!("/clusters/{}", escaped(cluster))
}

pub(crate) fn node_url(cluster: &str, node: &str) -> String {
    format!("/clusters/{}/nodes/{}", escaped(cluster), escaped(node))
}

fn namespaced_url(cluster: &str, collection: &str, key: &str) -> String {
    let (namespace, name) = key.split_once('/').unwrap_or(("default", key));
    format!("/clusters/{}/{collection}/{}/{}", escaped(cluster), escaped(namespace), escaped(name))
}

pub(crate) fn group_url(cluster: &str, key: &str) -> String {
    namespaced_url(cluster, "podgroups", key)
}

pub(crate) fn queue_url(cluster: &str, queue: &str) -> String {
    format!("/clusters/{}/queues/{}", escaped(cluster), escaped(queue))
}

/// `job` is `pod/namespace/name` or `podgroup/namespace/name`.
pub(crate) fn fleet_job_url(job: &str) -> String {
    job.splitn(3, '/').fold("/queue".into(), |url, part| format!("{url}/{}", escaped(part)))
}

pub(crate) fn decision_url(id: &str) -> String {
    format!("/decisions/{}", escaped(id))
}

pub(crate) fn why_not_url(decision_id: &str, node: &str) -> String {
    with_query(decision_url(decision_id), &[("node", node)]) + "#why-not"
}

pub(crate) fn history_url(filters: &[(&str, &str)]) -> String {
    with_query("/history".into(), filters)
}

/// Nothing where there is no name, so that callers need not check.
fn anchor(url: String, name: &str) -> Markup {
    html! { @if !name.is_empty() { a href=(url) { (name) } } }
}

pub(crate) fn cluster(cluster: &str) -> Markup {
    anchor(cluster_url(cluster), cluster)
}

pub(crate) fn node(cluster: &str, node: &str) -> Markup {
    anchor(node_url(cluster, node), node)
}

pub(crate) fn pod(cluster: &str, key: &str) -> Markup {
    anchor(namespaced_url(cluster, "pods", key), key)
}

pub(crate) fn group(cluster: &str, key: &str) -> Markup {
    anchor(group_url(cluster, key), key)
}

pub(crate) fn queue(cluster: &str, queue: &str) -> Markup {
    anchor(queue_url(cluster, queue), queue)
}

pub(crate) fn fleet_job(job: &str) -> Markup {
    anchor(fleet_job_url(job), job.split_once('/').map_or(job, |(_, key)| key))
}

/// `job` is `pod/namespace/name` or `podgroup/namespace/name`.
pub(crate) fn job(cluster: &str, job: &str) -> Markup {
    match job.strip_prefix("podgroup/") {
        Some(key) => group(cluster, key),
        None => pod(cluster, job.strip_prefix("pod/").unwrap_or(job)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_leave_its_part_of_an_address() {
        assert_eq!(node_url("eu", "../x?y#z"), "/clusters/eu/nodes/..%2Fx%3Fy%23z");
        let url = history_url(&[("node", ""), ("pod", "a/b&caller=c"), ("caller", "é")]);
        assert_eq!(url, "/history?pod=a%2Fb%26caller%3Dc&caller=%C3%A9");
    }
}
