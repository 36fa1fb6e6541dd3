//! State that one future works on, and lends out between two of its steps so that it can be saved.

use tokio::sync::{Mutex, MutexGuard, Notify};

pub struct Lendable<T> {
    state: Mutex<T>,
    wanted: Notify,
}

impl<T> Lendable<T> {
    pub fn new(state: T) -> Self {
        Lendable { state: Mutex::new(state), wanted: Notify::new() }
    }

    /// For the future that works on it. The lock is fair, so this waits for one that has asked to borrow.
    pub async fn take(&self) -> MutexGuard<'_, T> {
        self.state.lock().await
    }

    /// Waits for the next step's data, which must be safe to cancel. After `None`, let go and take it again.
    pub async fn unless_wanted<D>(&self, data: impl Future<Output = D>) -> Option<D> {
        tokio::select! {
            biased;
            () = self.wanted.notified() => None,
            data = data => Some(data),
        }
    }

    pub async fn borrow(&self) -> MutexGuard<'_, T> {
        self.wanted.notify_one();
        // Otherwise a busy task could yield here without joining the queue, and the worker would take it straight back.
        tokio::task::coop::unconstrained(self.state.lock()).await
    }
}
