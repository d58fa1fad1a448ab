use tokio::sync::watch;

/// Whether the replica should be sent calls. It shows in /readyz, gRPC health and the metrics.
#[derive(Clone, Default)]
pub struct Readiness(watch::Sender<bool>);

impl Readiness {
    pub fn get(&self) -> bool {
        *self.0.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<bool> {
        self.0.subscribe()
    }

    pub(crate) fn set(&self, ready: bool) {
        berth_telemetry::metrics().set_ready(ready);
        self.0.send_if_modified(|current| std::mem::replace(current, ready) != ready);
    }
}
