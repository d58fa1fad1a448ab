//! Keeps one source of the mirror current. A watch that breaks is resumed, and only one that cannot be leads to a list.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::TryStreamExt;
use kube::api::{Api, ApiResource, DynamicObject, ListParams, WatchEvent, WatchParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::sources::Source;
use super::{Key, Object, Objects};
use crate::Agent;
use crate::backoff::{LONGEST_RESTART_PAUSE, keep_running};

/// How often to look for a resource that the cluster does not serve.
const DISCOVERY_PERIOD: Duration = Duration::from_secs(5);
const WATCH_SECONDS: u32 = 60;
/// For a page or a watch. It bounds how long a dead connection goes unnoticed.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
/// A watch that ends sooner is not begun again at once.
const SHORTEST_WATCH: Duration = Duration::from_millis(250);
const PAGE: u32 = 500;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Up to where the mirror has a source.
struct Position {
    resource: Arc<ApiResource>,
    version: String,
}

/// Never ends.
pub(crate) async fn follow(agent: Arc<Agent>, source: &'static Source) {
    let kept = Mutex::new(None);
    let swap = |new| std::mem::replace(&mut *kept.lock().unwrap_or_else(PoisonError::into_inner), new);
    let follow_until_error = || async {
        let mut position = swap(None);
        let error = loop {
            if let Err(error) = advance(&agent, source, &mut position).await {
                break error;
            }
        };
        agent.mirror.mark_outdated(source);
        let position = position.filter(|_| can_resume_after(&error));
        let next = if position.is_some() { "resuming" } else { "listing again" };
        warn!(resource = source.plural, group = source.group, %error, "cannot watch; {next}");
        swap(position);
    };
    keep_running(LONGEST_RESTART_PAUSE, follow_until_error).await;
}

/// Not if the resource has gone, or its version has expired or, after a restore of etcd, lies in the future.
fn can_resume_after(error: &Failure) -> bool {
    !matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if matches!(status.code, 404 | 410 | 504))
}

async fn advance(agent: &Agent, source: &'static Source, position: &mut Option<Position>) -> Result<(), Failure> {
    if let Some(position) = position {
        return watch(agent, source, position).await;
    }
    match agent.kubernetes.discover(source).await? {
        Some(resource) => *position = Some(list(agent, source, Arc::new(resource)).await?),
        None => {
            agent.mirror.replace(source, Objects::new());
            agent.mirror.mark_current(source);
            sleep(DISCOVERY_PERIOD).await;
        }
    }
    Ok(())
}

async fn list(agent: &Agent, source: &'static Source, resource: Arc<ApiResource>) -> Result<Position, Failure> {
    let api = Api::<DynamicObject>::all_with(agent.kubernetes.client(), &resource);
    let (mut params, mut listed) = (ListParams::default().limit(PAGE), Objects::new());
    loop {
        let page = timeout(REQUEST_TIMEOUT, api.list(&params)).await??;
        let objects = page.items.into_iter().filter_map(|raw| Object::read(&resource, raw, &agent.options));
        listed.extend(objects.map(|object| (object.key.clone(), Arc::new(object))));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            if source.optional {
                info!(resource = source.plural, version = resource.api_version, "watching");
            }
            agent.metrics.lists.inc();
            agent.mirror.replace(source, listed);
            agent.mirror.mark_current(source);
            return Ok(Position { resource, version: page.metadata.resource_version.unwrap_or_default() });
        }
    }
}

/// Until the server ends it.
async fn watch(
    agent: &Agent,
    source: &'static Source,
    Position { resource, version }: &mut Position,
) -> Result<(), Failure> {
    let api = Api::<DynamicObject>::all_with(agent.kubernetes.client(), resource);
    let (params, began) = (WatchParams::default().timeout(WATCH_SECONDS), Instant::now());
    let deadline = began + REQUEST_TIMEOUT;
    let mut events = pin!(timeout_at(deadline, api.watch(&params, version)).await??);
    // A refusal comes as the first event, and so does what was missed.
    let mut is_current = false;
    loop {
        let event =
            match timeout_at(if is_current { deadline } else { Instant::now() + SHORTEST_WATCH }, events.try_next())
                .await
            {
                Err(_) if !is_current => None,
                event => match event?? {
                    Some(event) => Some(event),
                    None => break,
                },
            };
        match event {
            Some(WatchEvent::Error(status)) => return Err(kube::Error::Api(status).into()),
            Some(WatchEvent::Bookmark(bookmark)) => *version = bookmark.metadata.resource_version,
            Some(WatchEvent::Deleted(raw)) => {
                *version = raw.metadata.resource_version.clone().unwrap_or_default();
                agent.mirror.set(source, Key::of(&raw), None);
            }
            Some(WatchEvent::Added(raw) | WatchEvent::Modified(raw)) => {
                *version = raw.metadata.resource_version.clone().unwrap_or_default();
                agent.mirror.set(source, Key::of(&raw), Object::read(resource, raw, &agent.options));
            }
            None => {}
        }
        if !std::mem::replace(&mut is_current, true) {
            agent.mirror.mark_current(source);
        }
    }
    tokio::time::sleep_until(began + SHORTEST_WATCH).await;
    Ok(())
}
