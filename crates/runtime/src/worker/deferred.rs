//! Keeps a new job from taking room that was freed for the jobs that wait.
//!
//! Once room is freed, calls that may take room are deferred until the retries that are due have run. Other calls go
//! past them. None of these has been answered, so no caller can tell that they were reordered.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use berth_engine::{Effects, Object, Outcome, PodState};

/// A call goes ahead after this long, however many retries are still due.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(super) struct DeferredCalls<T> {
    /// Each with when it was sent.
    calls: VecDeque<(Instant, T)>,
    /// Room may have been freed since the last time that no retry was due.
    backlog_is_first: bool,
}

impl<T> DeferredCalls<T> {
    /// The last owner may have freed room and not lived to give it out.
    pub(super) fn new() -> Self {
        Self { calls: VecDeque::new(), backlog_is_first: true }
    }

    pub(super) fn room_was_freed(&mut self) {
        self.backlog_is_first = true;
    }

    pub(super) fn nothing_is_due(&mut self) {
        self.backlog_is_first = false;
    }

    pub(super) fn push(&mut self, sent: Instant, call: T) {
        self.calls.push_back((sent, call));
    }

    /// The first call, if it may run now.
    pub(super) fn pop(&mut self, now: Instant) -> Option<T> {
        let may_go = |(sent, _): &mut (Instant, T)| !self.backlog_is_first || now >= *sent + LONGEST_WAIT;
        self.calls.pop_front_if(may_go).map(|(_, call)| call)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }
}

/// False only for a command that did no more than add, place or refuse work.
pub(super) fn may_free_room(Effects { changes, decisions, .. }: &Effects) -> bool {
    !changes.removed.is_empty()
        || changes.objects.iter().any(|object| !matches!(object, Object::PodGroup(_)))
        || changes.holds.iter().any(|(_, hold)| hold.is_none())
        || changes.pods.iter().any(|record| record.state == PodState::Finished)
        || decisions
            .iter()
            .any(|decision| matches!(decision.outcome, Outcome::Released | Outcome::Expired | Outcome::Resumed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_wait_in_order_for_the_retries_but_no_longer_than_the_limit() {
        let (mut deferred, start) = (DeferredCalls::new(), Instant::now());
        deferred.push(start, "first");
        deferred.push(start + LONGEST_WAIT / 2, "second");
        assert_eq!(deferred.pop(start + LONGEST_WAIT / 2), None);

        let later = start + LONGEST_WAIT;
        assert_eq!([deferred.pop(later), deferred.pop(later)], [Some("first"), None]);
        deferred.nothing_is_due();
        assert_eq!(deferred.pop(later), Some("second"));
    }
}
