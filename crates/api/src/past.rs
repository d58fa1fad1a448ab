//! ListAtTime: the lists of `ClusterService`, on a cluster as it was.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use berth_audit::{Audit, Past};
use berth_engine::Time;
use berth_proto::v1;
use berth_proto::v1::list_at_time_request::List;
use berth_proto::v1::list_at_time_response::Page;
use berth_runtime::{Caller, Database, blocking};
use berth_wire as wire;
use tokio::sync::mpsc;

use crate::calls::lists::{State, list_nodes, list_pods, list_queue};
use crate::error::{Error, Result};
use crate::history::clusters_in_scope;

/// How far the caller's clock may be ahead.
const SKEW: Duration = Duration::from_secs(60);
/// How long a past state is kept for a reader that has stopped reading.
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

/// The state is rebuilt once, and each page is made when the one before has been taken.
pub(crate) async fn list_at_time(
    database: &Database,
    audit: &Audit,
    caller: &Caller,
    request: v1::ListAtTimeRequest,
) -> Result<mpsc::Receiver<Result<v1::ListAtTimeResponse>>> {
    let time = wire::parse_time("time", &request.time.ok_or_else(|| Error::invalid("time", "is required"))?)?;
    if time.since(Time(0)) > SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + SKEW {
        return Err(Error::invalid("time", format!("{time} is in the future")));
    }
    let list = request.list.ok_or_else(|| Error::invalid("list", "must be one of pods, nodes and queue"))?;
    let (List::Pods(v1::ListPodsRequest { cluster, .. })
    | List::Nodes(v1::ListNodesRequest { cluster, .. })
    | List::Queue(v1::ListQueueRequest { cluster, .. })) = &list
    else {
        return Err(Error::invalid("list", "is not one that this server has"));
    };
    let name = wire::cluster_name(cluster)?.to_owned();
    // A bad request is refused before the costly part.
    next_page(&mut list.clone(), &name, &Past::default())?;
    let past = match clusters_in_scope(database, caller, &name).await?.is_empty() {
        true => Past::default(),
        false => berth_audit::past(audit, &name, time).await?,
    };

    let (pages, receiver) = mpsc::channel(1);
    let (state, mut rest) = (Arc::new(std::sync::Mutex::new(past)), Some(list));
    tokio::spawn(async move {
        while let Some(mut list) = rest.take() {
            let (state, name) = (state.clone(), name.clone());
            let made = blocking(move || {
                let (page, has_more) = next_page(&mut list, &name, &berth_runtime::lock(&state))?;
                Ok((page, has_more.then_some(list)))
            });
            let page = made.await.map_err(Error::from).flatten().map(|(page, more)| {
                rest = more;
                page
            });
            if pages.send_timeout(page, PAGE_TIMEOUT).await.is_err() {
                break;
            }
        }
        // Freeing a large state takes a while.
        drop(blocking(move || drop(state)).await);
    });
    Ok(receiver)
}

/// Moves `list` on to the page after, and says whether there is one.
fn next_page(list: &mut List, name: &str, past: &Past) -> Result<(v1::ListAtTimeResponse, bool)> {
    let state = State { name, cluster: &past.cluster, config: &past.config, closed: None };
    macro_rules! page {
        ($variant:ident, $request:ident, $list:ident) => {{
            let page = $list($request, state)?;
            $request.page_token.clone_from(&page.next_page_token);
            (Page::$variant(page), !$request.page_token.is_empty())
        }};
    }
    let (page, has_more) = match list {
        List::Pods(request) => page!(Pods, request, list_pods),
        List::Nodes(request) => page!(Nodes, request, list_nodes),
        List::Queue(request) => page!(Queue, request, list_queue),
        _ => return Err(Error::invalid("list", "is not one that this server has")),
    };
    Ok((v1::ListAtTimeResponse { revision: past.revision, page: Some(page) }, has_more))
}
