//! The shapes whose first job has been refused, by the changes that could help them.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::entry::Shape;
use super::room::Lack;
use crate::pipeline::Events;

#[derive(Default)]
pub(super) struct Parked {
    /// Those whose lack is known come under `true`. With thousands of shapes, most changes help none of them, and their
    /// lacks show that at a tenth of the cost of waking them.
    by_events: BTreeMap<(Events, bool), HashMap<Shape, Option<Lack>>>,
    keys: HashMap<Shape, (Events, bool)>,
    /// What has happened since the lacks were looked at.
    unreviewed: Events,
}

impl Parked {
    pub(super) fn insert(&mut self, shape: Shape, wake_on: Events, lack: Option<Lack>) {
        self.remove(shape);
        self.keys.insert(shape, (wake_on, lack.is_some()));
        self.by_events.entry((wake_on, lack.is_some())).or_default().insert(shape, lack);
    }

    pub(super) fn remove(&mut self, shape: Shape) {
        self.keys.remove(&shape).and_then(|key| self.by_events.get_mut(&key)).map(|shapes| shapes.remove(&shape));
    }

    /// Takes out the shapes that these changes could help. Unless `whatever_they_lack`, it leaves those with a lack for
    /// [`Self::review`].
    pub(super) fn wake(&mut self, events: Events, whatever_they_lack: bool) -> Vec<Shape> {
        let mut woken = Vec::new();
        for ((_, have_lack), shapes) in self.by_events.iter_mut().filter(|((on, _), _)| on.intersects(events)) {
            if !have_lack || whatever_they_lack {
                woken.extend(std::mem::take(shapes).into_keys());
            } else if !shapes.is_empty() {
                self.unreviewed |= events;
            }
        }
        woken.iter().for_each(|shape| _ = self.keys.remove(shape));
        woken
    }

    pub(super) fn needs_review(&self) -> bool {
        self.unreviewed != Events::NONE
    }

    /// Takes out the shapes that the changes since the last review may have helped.
    pub(super) fn review(&mut self, mut still_lacks: impl FnMut(&Lack) -> bool) -> Vec<Shape> {
        let (events, mut woken) = (std::mem::take(&mut self.unreviewed), Vec::new());
        for (_, shapes) in self.by_events.iter_mut().filter(|((on, have_lack), _)| *have_lack && on.intersects(events))
        {
            let helped = shapes.extract_if(|_, lack| !lack.as_ref().is_some_and(&mut still_lacks));
            woken.extend(helped.map(|(shape, _)| shape));
        }
        woken.iter().for_each(|shape| _ = self.keys.remove(shape));
        woken
    }
}
