//! Keeps one source of the mirror current.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event};
use tokio::time::sleep;
use tracing::{info, warn};

use super::sources::Source;
use super::{Key, Object, Objects};
use crate::Agent;
use crate::backoff::{LONGEST_RESTART_PAUSE, keep_running};

/// How often to look for a resource that the cluster does not serve.
const DISCOVERY_PERIOD: Duration = Duration::from_secs(5);
/// Also bounds how long a dead connection goes unnoticed.
const WATCH_SECONDS: u32 = 60;

/// Never ends. Every error, an expired watch included, leads to a fresh list.
pub(crate) async fn follow(agent: Arc<Agent>, source: &'static Source) {
    keep_running(LONGEST_RESTART_PAUSE, || follow_until_error(&agent, source)).await;
}

async fn follow_until_error(agent: &Agent, source: &'static Source) {
    let error = loop {
        match agent.kubernetes.discover(source).await {
            Ok(None) => agent.mirror.replace(source, Objects::new()),
            Ok(Some(resource)) => match list_and_watch(agent, source, Arc::new(resource)).await {
                Ok(()) => break "the watch ended".into(),
                Err(error) => break error.to_string(),
            },
            Err(error) => break error.to_string(),
        }
        sleep(DISCOVERY_PERIOD).await;
    };
    agent.mirror.mark_outdated(source);
    warn!(resource = source.plural, group = source.group, error, "cannot watch; listing again");
}

async fn list_and_watch(agent: &Agent, source: &'static Source, resource: Arc<ApiResource>) -> watcher::Result<()> {
    let api = Api::<DynamicObject>::all_with(agent.kubernetes.client(), &resource);
    let mut events = pin!(watcher::watcher(api, watcher::Config::default().timeout(WATCH_SECONDS)));
    let read = |raw| Object::read(&resource, raw, &agent.options);
    let mut listed = Objects::new();
    while let Some(event) = events.try_next().await? {
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(raw) => listed.extend(read(raw).map(|object| (object.key.clone(), Arc::new(object)))),
            Event::InitDone => {
                if source.optional {
                    info!(resource = source.plural, version = resource.api_version, "watching");
                }
                agent.mirror.replace(source, std::mem::take(&mut listed));
            }
            Event::Apply(raw) => agent.mirror.set(source, Key::of(&raw), read(raw)),
            Event::Delete(raw) => agent.mirror.set(source, Key::of(&raw), None),
        }
    }
    Ok(())
}
