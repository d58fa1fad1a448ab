use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::error::{Error, Result};

/// How long a worker's thread waits for more to do. Starting another is quick, but not free.
const LINGER: Duration = Duration::from_millis(500);

/// Ignores poisoning, so use it only for changes that a panic cannot leave half done.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs long computation off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| if error.is_panic() { Error::Panicked } else { Error::ShuttingDown })
}

/// Runs a task that computes for long between its waits. It has a thread to itself, except while it is idle.
///
/// If no thread can be had when it wakes, the task is dropped.
pub(crate) fn spawn_on_own_thread(mut task: BoxFuture<'static, ()>) -> std::io::Result<()> {
    let runtime = Handle::current();
    let run = move || {
        let (_entered, woken) = (runtime.enter(), Arc::new(Woken(Notify::new())));
        let waker = Waker::from(woken.clone());
        while task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
            if runtime.block_on(tokio::time::timeout(LINGER, woken.0.notified())).is_err() {
                runtime.spawn(async move {
                    woken.0.notified().await;
                    if let Err(error) = spawn_on_own_thread(task) {
                        tracing::warn!(%error, "could not start a thread for a cluster; reloading it");
                    }
                });
                return;
            }
        }
    };
    std::thread::Builder::new().name("berth-worker".into()).spawn(run).map(drop)
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
