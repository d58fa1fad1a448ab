//! The memory that the calls on one replica may take together.
//!
//! A few bytes on the wire can stand for gigabytes. So each step that makes a call larger first estimates the result,
//! and puts that in the call's [`Footprint`]. Nothing waits for memory: a call that holds some while it waits for more
//! can block the very calls that it waits for, and a client retries as cheaply as the server could.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub const MIB: usize = 1 << 20;
/// A call this small is taken even when large ones have used up the budget. The limit on calls bounds their sum.
pub const SMALL: usize = 128 << 10;

/// What a waiting pod counts for. Otherwise, calls that each fit could fill the memory with what they leave queued.
const WAITING_POD: usize = 512;

#[derive(Debug)]
pub struct Budget {
    total: usize,
    used: AtomicUsize,
    /// In all the clusters.
    waiting_pods: AtomicUsize,
}

impl Budget {
    pub fn new(total: usize) -> Arc<Self> {
        Arc::new(Self { total, used: AtomicUsize::new(0), waiting_pods: AtomicUsize::new(0) })
    }

    /// For a new call.
    pub fn footprint(self: &Arc<Self>) -> Footprint {
        self.footprint_within(None)
    }

    /// For a new call of a caller that has only a share.
    pub fn footprint_within(self: &Arc<Self>, share: Option<Share>) -> Footprint {
        Footprint(Some(Arc::new(Counted { budget: self.clone(), share, parts: Mutex::default() })))
    }

    /// For a cluster's worker.
    pub fn backlog(self: &Arc<Self>) -> Backlog {
        Backlog { budget: self.clone(), pods: 0 }
    }

    /// Waiting pods take half at most, since it takes calls to make room for them.
    fn left_for_calls(&self) -> usize {
        self.total - (self.waiting_pods.load(Relaxed) * WAITING_POD).min(self.total / 2)
    }
}

/// What one caller's calls take together.
#[derive(Debug, Default)]
pub struct ShareUse(AtomicUsize);

/// One caller's part of a budget.
#[derive(Debug)]
pub struct Share {
    used: Arc<ShareUse>,
    limit: usize,
    is_strict: bool,
}

impl Share {
    pub fn at_most(used: Arc<ShareUse>, limit: usize) -> Self {
        Self { used, limit, is_strict: true }
    }

    /// One call may be larger, while the caller's others take no more than an eighth of the limit.
    pub fn as_a_rule(used: Arc<ShareUse>, limit: usize) -> Self {
        Self { used, limit, is_strict: false }
    }

    /// For a call that would grow from `before`.
    fn check(&self, before: usize, needed: usize) -> Result<(), Exhausted> {
        let others = self.used.0.load(Relaxed).saturating_sub(before);
        let [needed_mib, limit] = [needed.div_ceil(MIB), self.limit / MIB].map(saturate);
        match self.is_strict {
            true if needed > self.limit => Err(Exhausted::PastShare { needed: needed_mib, limit }),
            false if others <= self.limit / 8 => Ok(()),
            _ if others.saturating_add(needed) > self.limit => Err(Exhausted::ShareInUse { needed: needed_mib, limit }),
            _ => Ok(()),
        }
    }
}

/// What one cluster's waiting pods take of a budget, until it is dropped.
pub struct Backlog {
    budget: Arc<Budget>,
    pods: usize,
}

impl Backlog {
    pub fn set_pods(&mut self, pods: usize) {
        self.budget.waiting_pods.fetch_add(pods.wrapping_sub(std::mem::replace(&mut self.pods, pods)), Relaxed);
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.set_pods(0);
    }
}

/// Each part of a footprint is set, not added to, so a step that is run again does not count twice.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    /// The latest message, as it arrives and once decoded.
    Message,
    /// The objects that the message stands for, and the decisions about them.
    Input,
    /// What the earlier messages of a stream stood for.
    Snapshot,
    /// What the answer takes, where the input does not tell.
    Reply,
}

/// Why a call is refused, with amounts in MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Exhausted {
    #[error("the request needs {needed} MiB of memory, and other calls and waiting pods leave {free} MiB; try again")]
    ForNow { needed: u32, free: u32 },
    #[error("the request needs at least {needed} MiB of memory, and the server's --call-memory is {total}; split it")]
    ForGood { needed: u32, total: u32 },
    #[error(
        "the request needs {needed} MiB of memory, and the caller's other calls leave less of its {limit} MiB; try again"
    )]
    ShareInUse { needed: u32, limit: u32 },
    #[error("the request needs at least {needed} MiB of memory, and the caller's callMemoryMiB is {limit}; split it")]
    PastShare { needed: u32, limit: u32 },
}

impl Exhausted {
    /// Whether the same request may be taken later.
    pub fn may_pass(self) -> bool {
        matches!(self, Self::ForNow { .. } | Self::ShareInUse { .. })
    }

    fn for_now(needed: usize, free: usize) -> Self {
        Self::ForNow { needed: saturate(needed.div_ceil(MIB)), free: saturate(free / MIB) }
    }

    fn for_good(needed: usize, total: usize) -> Self {
        Self::ForGood { needed: saturate(needed.div_ceil(MIB)), total: saturate(total / MIB) }
    }
}

fn saturate(mib: usize) -> u32 {
    mib.try_into().unwrap_or(u32::MAX)
}

/// What one call takes of a budget, until its last clone is dropped. The default counts nothing and has no limit.
#[derive(Clone, Debug, Default)]
pub struct Footprint(Option<Arc<Counted>>);

#[derive(Debug)]
struct Counted {
    budget: Arc<Budget>,
    share: Option<Share>,
    parts: Mutex<[usize; 4]>,
}

impl Footprint {
    /// Leaves the part as it was if the budget has no room. Shrinking never fails.
    pub fn set(&self, part: Part, bytes: usize) -> Result<(), Exhausted> {
        let Some(counted) = &self.0 else { return Ok(()) };
        let (mut parts, Budget { total, used, .. }) = (counted.parts(), &*counted.budget);
        let (before, needed) = (parts.iter().sum::<usize>(), sum_with(&parts, part, bytes));
        let is_exempt = needed <= before.max(SMALL);
        if !is_exempt && needed > *total {
            return Err(Exhausted::for_good(needed, *total));
        }
        counted.share.iter().filter(|_| !is_exempt).try_for_each(|share| share.check(before, needed))?;
        let room = counted.budget.left_for_calls();
        let replace = |used: usize| Some(used - before + needed).filter(|used| is_exempt || *used <= room);
        used.fetch_update(Relaxed, Relaxed, replace)
            .map_err(|used| Exhausted::for_now(needed, room.saturating_sub(used - before)))?;
        counted.add_to_share(needed.wrapping_sub(before));
        parts[part as usize] = bytes;
        Ok(())
    }

    /// As [`Self::set`], for a cluster's whole state, which the budget does not limit. It counts for a quarter of the budget at
    /// most, so few can be under way at once, but any can be.
    pub fn set_capped(&self, part: Part, bytes: usize) -> Result<(), Exhausted> {
        let total = |counted: &Counted| {
            counted.share.as_ref().filter(|it| it.is_strict).map_or(counted.budget.total, |it| it.limit)
        };
        self.set(part, self.0.as_ref().map_or(0, |counted| bytes.min(total(counted) / 4)))
    }

    /// As [`Self::set`], for what it is too late to refuse. Other calls are refused instead.
    pub fn force(&self, part: Part, bytes: usize) {
        let Some(counted) = &self.0 else { return };
        let before = std::mem::replace(&mut counted.parts()[part as usize], bytes);
        counted.budget.used.fetch_add(bytes.wrapping_sub(before), Relaxed);
        counted.add_to_share(bytes.wrapping_sub(before));
    }

    /// Fails if the part could not be this large even with no other call in flight. It takes nothing.
    pub fn check(&self, part: Part, bytes: usize) -> Result<(), Exhausted> {
        let Some(counted) = &self.0 else { return Ok(()) };
        let (needed, total) = (sum_with(&counted.parts(), part, bytes), counted.budget.total);
        if needed > total { Err(Exhausted::for_good(needed, total)) } else { Ok(()) }
    }

    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |counted| counted.parts().iter().sum())
    }
}

fn sum_with(parts: &[usize; 4], part: Part, bytes: usize) -> usize {
    (parts.iter().sum::<usize>() - parts[part as usize]).saturating_add(bytes)
}

impl Counted {
    /// `change` wraps around where it is negative.
    fn add_to_share(&self, change: usize) {
        self.share.iter().for_each(|share| _ = share.used.0.fetch_add(change, Relaxed));
    }

    fn parts(&self) -> MutexGuard<'_, [usize; 4]> {
        self.parts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let bytes: usize = self.parts().iter().sum();
        self.budget.used.fetch_sub(bytes, Relaxed);
        self.add_to_share(bytes.wrapping_neg());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_refused_until_the_last_clone_of_the_one_in_its_way_is_gone() {
        let budget = Budget::new(10 * MIB);
        let (first, second) = (budget.footprint(), budget.footprint());
        first.set(Part::Input, 7 * MIB).unwrap();
        let on_the_worker = first.clone();
        drop(first);
        assert_eq!(second.set(Part::Input, 4 * MIB), Err(Exhausted::ForNow { needed: 4, free: 3 }));
        drop(on_the_worker);
        assert_eq!(second.set(Part::Input, 10 * MIB), Ok(()));
    }

    #[test]
    fn parts_add_up_and_one_that_is_set_again_counts_once() {
        let call = Budget::new(10 * MIB).footprint();
        call.set(Part::Input, 6 * MIB).unwrap();
        call.set(Part::Input, 6 * MIB).unwrap();
        let too_much = Err(Exhausted::ForGood { needed: 11, total: 10 });
        assert_eq!((call.check(Part::Message, 5 * MIB), call.set(Part::Message, 5 * MIB)), (too_much, too_much));
        assert_eq!(call.bytes(), 6 * MIB);
    }

    #[test]
    fn an_overdrawn_budget_still_takes_small_calls_and_lets_large_ones_shrink() {
        let budget = Budget::new(10 * MIB);
        let large = budget.footprint();
        large.force(Part::Reply, 30 * MIB);
        assert!(budget.footprint().set(Part::Input, SMALL).is_ok());
        assert!(budget.footprint().set(Part::Input, SMALL + 1).is_err());
        assert!(large.set(Part::Reply, 20 * MIB).is_ok());
        large.force(Part::Reply, MIB);
        assert!(budget.footprint().set(Part::Input, 9 * MIB).is_ok());
    }

    #[test]
    fn the_waiting_pods_of_all_clusters_take_up_to_half_of_the_budget() {
        let budget = Budget::new(10 * MIB);
        let fits = |mib| budget.footprint().set(Part::Input, mib * MIB).is_ok();
        let (mut east, mut west) = (budget.backlog(), budget.backlog());
        east.set_pods(2 * MIB / WAITING_POD);
        west.set_pods(1_000_000);
        assert!(fits(5) && !fits(6));
        drop(west);
        assert!(fits(8) && !fits(9));
    }

    #[test]
    fn a_caller_gets_its_share_and_one_call_of_any_size_unless_the_share_is_strict() {
        let (budget, used) = (Budget::new(16 * MIB), Arc::<ShareUse>::default());
        let call = |share: fn(_, _) -> Share, mib| {
            let footprint = budget.footprint_within(Some(share(used.clone(), 8 * MIB)));
            footprint.set(Part::Input, mib * MIB).map(|()| footprint)
        };
        assert!(call(Share::as_a_rule, 12).is_ok());
        assert_eq!(call(Share::at_most, 12).unwrap_err(), Exhausted::PastShare { needed: 12, limit: 8 });
        let first = call(Share::as_a_rule, 5).unwrap();
        assert_eq!(call(Share::as_a_rule, 4).unwrap_err(), Exhausted::ShareInUse { needed: 4, limit: 8 });
        assert!(budget.footprint().set(Part::Input, 11 * MIB).is_ok());
        drop(first);
        assert!(call(Share::at_most, 8).is_ok());
    }

    #[test]
    fn four_snapshots_of_any_size_fit_and_a_fifth_does_not() {
        let budget = Budget::new(10 * MIB);
        let calls = [(); 5].map(|()| budget.footprint());
        assert_eq!(
            calls.each_ref().map(|call| call.set_capped(Part::Snapshot, 1 << 40).is_ok()),
            [true, true, true, true, false]
        );
    }
}
