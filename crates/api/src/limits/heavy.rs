//! Keeps large calls off the async threads. tonic decodes and encodes inside whatever polls it, so the poll must move.

use berth_memory::{Footprint, MIB};

/// Decoding, encoding or freeing this much takes about a millisecond.
const HEAVY: usize = MIB;

pub(super) fn is_heavy(footprint: &Footprint) -> bool {
    footprint.bytes() > HEAVY
}

/// Polls a call. If the call is heavy, another thread takes over this one's other tasks meanwhile.
pub(super) fn step<T>(footprint: &Footprint, poll: impl FnOnce() -> T) -> T {
    if is_heavy(footprint) { tokio::task::block_in_place(poll) } else { poll() }
}

#[cfg(test)]
mod tests {
    use berth_memory::{Budget, Part};

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn other_tasks_run_on_the_only_async_thread_during_a_heavy_step() {
        let footprint = Budget::new(10 * MIB).footprint();
        footprint.set(Part::Message, 2 * MIB).unwrap();
        let heavy = tokio::spawn(async move {
            let (give, given) = std::sync::mpsc::channel();
            tokio::spawn(async move { give.send(()) });
            step(&footprint, || given.recv_timeout(std::time::Duration::from_secs(60)))
        });
        assert_eq!(heavy.await.unwrap(), Ok(()));
    }
}
