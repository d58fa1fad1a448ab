//! Counts the calls under way for each cluster, so that a stuck one cannot use up the server's whole allowance.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::error::{Error, Result};
use crate::threads::lock;

pub(crate) const MAX_CALLS_PER_CLUSTER: usize = 1024;

pub(crate) fn busy(cluster: &str) -> Error {
    Error::Busy { cluster: cluster.into(), limit: MAX_CALLS_PER_CLUSTER }
}

#[derive(Default)]
pub(crate) struct InFlight(Mutex<HashMap<String, usize>>);

pub(crate) struct Slot<'a> {
    counts: &'a InFlight,
    cluster: &'a str,
}

impl InFlight {
    pub(crate) fn enter<'a>(&'a self, cluster: &'a str) -> Result<Slot<'a>> {
        let mut counts = lock(&self.0);
        match counts.get_mut(cluster) {
            Some(&mut MAX_CALLS_PER_CLUSTER) => return Err(busy(cluster)),
            Some(count) => *count += 1,
            None => drop(counts.insert(cluster.into(), 1)),
        }
        Ok(Slot { counts: self, cluster })
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut counts = lock(&self.counts.0);
        match counts.get_mut(self.cluster) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(self.cluster)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cluster_refuses_calls_until_one_ends_and_leaves_others_alone() {
        let in_flight = InFlight::default();
        let mut slots: Vec<_> = (0..MAX_CALLS_PER_CLUSTER).map(|_| in_flight.enter("stuck").unwrap()).collect();
        assert!(matches!(in_flight.enter("stuck"), Err(Error::Busy { .. })));
        assert!(in_flight.enter("other").is_ok());
        slots.pop();
        assert!(in_flight.enter("stuck").is_ok());
        slots.clear();
        assert!(lock(&in_flight.0).is_empty());
    }
}
