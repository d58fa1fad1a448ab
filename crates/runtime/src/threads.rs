use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};

/// Ignores poisoning, so use it only for changes that a panic cannot leave half done.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs long computation off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| if error.is_panic() { Error::Panicked } else { Error::ShuttingDown })
}
