//! Each caller's part of a replica, so that one cannot use it all up.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use berth_memory::{MIB, Share, ShareUse};
use berth_runtime::lock;
use tonic::Status;

use crate::access::CallerLimits;
use crate::access::method::Lifetime;
use crate::error::busy;

/// By name. Only the access file adds any.
#[derive(Default)]
pub(super) struct Callers(Mutex<HashMap<String, Arc<Use>>>);

#[derive(Default)]
struct Use {
    /// Calls, and then streams.
    open: [AtomicUsize; 2],
    memory: Arc<ShareUse>,
}

/// One call or stream, until it is dropped.
pub(super) struct Slot(Arc<Use>, usize);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.open[self.1].fetch_sub(1, Relaxed);
    }
}

impl Callers {
    /// Where its entry sets no limit, a caller has half of the replica's.
    pub(super) fn admit(
        &self,
        name: &str,
        limits: CallerLimits,
        (max_calls, call_memory): (u32, usize),
        lifetime: Lifetime,
    ) -> Result<(Slot, Share), Status> {
        let used = lock(&self.0).entry(name.into()).or_default().clone();
        let is_stream = matches!(lifetime, Lifetime::Long);
        let open = used.open[usize::from(is_stream)].fetch_add(1, Relaxed);
        let (memory, slot) = (used.memory.clone(), Slot(used, is_stream.into()));
        let most = limits.max_calls.map_or(max_calls.div_ceil(2), u32::from);
        if open >= most as usize {
            let what = if is_stream { "streams open" } else { "calls in flight" };
            return Err(busy(format!("{name} has {most} {what}, which is the limit for this caller")));
        }
        let share = match limits.call_memory_mib {
            Some(mib) => Share::at_most(memory, mib.get() as usize * MIB),
            None => Share::as_a_rule(memory, call_memory / 2),
        };
        Ok((slot, share))
    }
}
