//! The threads that move objects.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

/// Bulk transfers run here, so that their hashing and encryption hold up no event loop.
pub static TRANSFERS: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let runtime =
        Builder::new_multi_thread().worker_threads(threads).thread_name("objects").enable_all().build();
    runtime.expect("the system has threads to spare")
});

/// For code that is off the event loop.
pub fn wait<T>(work: impl Future<Output = T>) -> T {
    TRANSFERS.block_on(work)
}
