//! The agent's copy of the cluster, and what in it Berth has not been sent yet.

pub(crate) mod devices;
mod json;
mod object;
pub(crate) mod sources;
#[cfg(test)]
pub(crate) mod tests;
mod watch;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use self::devices::Pool;
pub(crate) use self::json::{fields, items, text};
pub(crate) use self::object::{Key, Object, strip};
use self::sources::{POD, SOURCES, Source, TREE_KINDS, stored_kind};
pub(crate) use self::watch::follow;

/// A stored kind and a key.
pub(crate) type Id = (&'static str, Key);
type Objects = HashMap<Key, Arc<Object>>;

#[derive(Default)]
pub(crate) struct Mirror {
    state: Mutex<State>,
    changed: Notify,
    /// The sources that are listed and whose watch is unbroken.
    current: tokio::sync::watch::Sender<HashSet<&'static Source>>,
}

#[derive(Default)]
struct State {
    objects: HashMap<&'static Source, Objects>,
    /// The slices and the claims of each pool of devices.
    pools: HashMap<(&'static str, Pool), BTreeSet<Key>>,
    /// What changed since Berth was last told, each with the UID that Berth knows it by. Only the latest version of
    /// an object is ever sent, so a slow Berth gets fewer and larger deltas.
    unsent: BTreeMap<Id, Option<String>>,
    /// What is in the delta that is on its way to Berth.
    sending: HashSet<Id>,
    /// The changes to the tree of queues that Berth has not accepted yet.
    unsettled: BTreeSet<Id>,
}

#[derive(Debug, Default)]
pub(crate) struct Delta {
    pub(crate) removed: Vec<Removed>,
    pub(crate) stored: Vec<Arc<Object>>,
    /// There is news in [`Mirror::unsettled`], which has the tree's objects instead of the two lists.
    pub(crate) changes_tree: bool,
}

#[derive(Debug)]
pub(crate) struct Removed {
    pub(crate) kind: &'static str,
    pub(crate) key: Key,
    pub(crate) uid: String,
}

impl Mirror {
    pub(crate) fn get(&self, kind: &str, key: &Key) -> Option<Arc<Object>> {
        self.state().get(kind, key).cloned()
    }

    /// Of every dialect, even where two share a name.
    pub(crate) fn all(&self, kind: &str, is_wanted: impl Fn(&Object) -> bool) -> Vec<Arc<Object>> {
        self.state().of_kind(kind).flat_map(HashMap::values).filter(|object| is_wanted(object)).cloned().collect()
    }

    pub(crate) fn in_pool(&self, kind: &'static str, pool: &Pool) -> Vec<Arc<Object>> {
        let state = self.state();
        let keys = state.pools.get(&(kind, pool.clone())).into_iter().flatten();
        keys.filter_map(|key| state.get(kind, key).cloned()).collect()
    }

    /// Whether Berth has been sent all that the mirror has of the object.
    pub(crate) fn is_sent(&self, kind: &'static str, key: &Key) -> bool {
        let (state, id) = (self.state(), (kind, key.clone()));
        !state.unsent.contains_key(&id) && !state.sending.contains(&id)
    }

    /// The pod that Berth means, unless it is gone or another has taken its name.
    pub(crate) fn pod(&self, pod: &berth_proto::v1::Pod) -> Option<Arc<Object>> {
        self.get(POD, &Key::parse(&pod.pod)).filter(|object| object.uid == pod.uid)
    }

    /// The groups that have a pod with the agent's scheduler name.
    pub(crate) fn own_groups(&self) -> HashSet<Key> {
        let state = self.state();
        let pods = state.of_kind(POD).flat_map(HashMap::values);
        pods.filter_map(|pod| Some(Key::new(&pod.key.namespace, pod.own.as_ref()?.group.as_ref()?))).collect()
    }

    /// Waits until no source is behind the cluster.
    pub(crate) async fn until_current(&self) {
        // The sender is `self`, so the channel cannot close.
        let _ = self.current.subscribe().wait_for(|current| current.len() == SOURCES.len()).await;
    }

    pub(crate) async fn until_changed(&self) {
        self.changed.notified().await;
    }

    /// Tells of every change in whether it is current.
    pub(crate) async fn report_currency(&self, tell: impl Fn(bool)) -> Infallible {
        let mut current = self.current.subscribe();
        loop {
            tell(current.borrow_and_update().len() == SOURCES.len());
            let _ = current.changed().await;
        }
    }

    /// For an agent that stands by, and will begin with a snapshot.
    pub(crate) fn forget_changes(&self) {
        self.state().forget_changes();
    }

    /// Everything, for a Sync. Deltas start from here.
    pub(crate) fn take_snapshot(&self) -> Vec<Arc<Object>> {
        let mut state = self.state();
        state.forget_changes();
        let all = state.objects.values().flat_map(HashMap::values);
        let mut snapshot: Vec<_> = all.filter(|object| !state.is_shadowed(object)).cloned().collect();
        drop(state);
        // Berth breaks ties in its queue by order of arrival.
        snapshot.sort_unstable_by(|a, b| (&a.resource.kind, &a.key).cmp(&(&b.resource.kind, &b.key)));
        snapshot
    }

    /// The changes are not kept, so a failure to send them must be followed by a snapshot.
    pub(crate) fn take_delta(&self) -> Delta {
        let mut state = self.state();
        let mut delta = Delta::default();
        for ((kind, key), known) in std::mem::take(&mut state.unsent) {
            if TREE_KINDS.contains(&kind) {
                delta.changes_tree = true;
                state.unsettled.insert((kind, key));
                continue;
            }
            state.sending.insert((kind, key.clone()));
            let now = state.get(kind, &key).cloned();
            if let Some(uid) = known.filter(|uid| now.as_ref().is_none_or(|object| object.uid != *uid)) {
                delta.removed.push(Removed { kind, key, uid });
            }
            delta.stored.extend(now);
        }
        // A large delta takes several calls, and a pod must not be scheduled before what it refers to has arrived,
        // nor before the pods that are already on nodes.
        delta.stored.sort_by_key(|object| (object.resource.kind == POD, object.awaits_binding()));
        delta
    }

    pub(crate) fn mark_delta_sent(&self) {
        self.state().sending.clear();
    }

    /// Each with its object, or `None` if it is deleted.
    pub(crate) fn unsettled(&self) -> Vec<(Id, Option<Arc<Object>>)> {
        let state = self.state();
        state.unsettled.iter().map(|id| (id.clone(), state.get(id.0, &id.1).cloned())).collect()
    }

    /// Berth has accepted the change. A later one comes with the next delta.
    pub(crate) fn settle(&self, id: &Id) {
        self.state().unsettled.remove(id);
    }

    pub(crate) fn set(&self, source: &'static Source, key: Key, object: Option<Object>) {
        self.state().set(source, key, object.map(Arc::new));
        self.changed.notify_one();
    }

    /// Takes a fresh list. What it lacks was deleted while the watch was down.
    fn replace(&self, source: &'static Source, listed: Objects) {
        let mut state = self.state();
        let known = state.objects.get(source).into_iter().flat_map(HashMap::keys);
        let gone: Vec<_> = known.filter(|key| !listed.contains_key(key)).cloned().collect();
        gone.into_iter().for_each(|key| state.set(source, key, None));
        listed.into_iter().for_each(|(key, object)| state.set(source, key, Some(object)));
        if !state.unsent.is_empty() {
            self.changed.notify_one();
        }
    }

    fn mark_current(&self, source: &'static Source) {
        self.current.send_if_modified(|current| current.insert(source));
    }

    fn mark_outdated(&self, source: &'static Source) {
        self.current.send_if_modified(|current| current.remove(source));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn forget_changes(&mut self) {
        self.sending.clear();
        // A snapshot that has no queue deletes none, so those deletions are still to be made.
        let unsent = std::mem::take(&mut self.unsent).into_keys().filter(|(kind, _)| TREE_KINDS.contains(kind));
        let changed = unsent.chain(std::mem::take(&mut self.unsettled));
        self.unsettled = changed.filter(|(kind, key)| self.get(kind, key).is_none()).collect();
    }

    fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Objects> {
        SOURCES.iter().filter(move |source| source.stored_kind() == kind).filter_map(|source| self.objects.get(source))
    }

    fn get(&self, kind: &str, key: &Key) -> Option<&Arc<Object>> {
        self.of_kind(kind).find_map(|objects| objects.get(key))
    }

    /// Whether an earlier dialect has an object of its name.
    fn is_shadowed(&self, object: &Arc<Object>) -> bool {
        self.get(stored_kind(&object.resource.kind), &object.key).is_some_and(|first| !Arc::ptr_eq(first, object))
    }

    fn set(&mut self, source: &'static Source, key: Key, object: Option<Arc<Object>>) {
        let kind = source.stored_kind();
        let before = self.get(kind, &key).cloned();
        for pool in before.iter().flat_map(|it| it.pools()) {
            if let Entry::Occupied(mut keys) = self.pools.entry((kind, pool.clone()))
                && keys.get_mut().remove(&key)
                && keys.get().is_empty()
            {
                keys.remove();
            }
        }
        for pool in object.iter().flat_map(|it| it.pools()) {
            self.pools.entry((kind, pool.clone())).or_default().insert(key.clone());
        }
        let objects = self.objects.entry(source).or_default();
        match object {
            Some(object) => objects.insert(key.clone(), object),
            None => objects.remove(&key),
        };
        if before.as_ref().map(|it| &it.json) != self.get(kind, &key).map(|it| &it.json) {
            self.unsent.entry((kind, key)).or_insert_with(|| before.map(|it| it.uid.clone()));
        }
    }
}
