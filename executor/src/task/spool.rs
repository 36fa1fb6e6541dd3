//! Keeps a task with several pipelined inputs from deadlocking its region.
//!
//! The task may read one input to its end before it touches another, while one writer feeds both. So an
//! input that is not being read goes to disk, but only while some other input is waiting for data.
//! Otherwise the task is merely slow, and backpressure is right.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit, mpsc};

use super::port::{Port, Short};
use crate::exchange::{Inbox, Kept, ScratchFile, disk_failure};

/// How long an input has to stand still before it counts as not being read.
const PATIENCE: Duration = Duration::from_millis(20);
const PIECES_IN_MEMORY: usize = 2;
/// Files are kept short, so that what has been read is soon given back.
const FILE_BYTES: u64 = 64 << 20;

/// How many of a task's inputs are waiting for data.
#[derive(Default)]
pub struct Hunger(AtomicUsize);

struct Hungry<'a>(&'a Hunger);

impl Hunger {
    fn begin(&self) -> Hungry<'_> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Hungry(self)
    }
}

impl Drop for Hungry<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

enum Waiting<'a> {
    InMemory(Bytes, SemaphorePermit<'a>),
    OnDisk(Arc<Mutex<ScratchFile>>, Kept),
}

/// `port` gives the port once what comes before the pipelined edges has been written to it.
pub(super) async fn pass_on<'a, 'b: 'a>(
    mut inbox: Inbox,
    hunger: &Hunger,
    scratch_file: impl Fn() -> ScratchFile,
    port: impl Future<Output = Result<&'a mut Port<'b>, Short>>,
) -> Result<(), Short> {
    let memory = &Semaphore::new(PIECES_IN_MEMORY);
    let (queue, mut queued) = mpsc::unbounded_channel();
    let take_in = async move {
        let mut spilling: Option<Arc<Mutex<ScratchFile>>> = None;
        while let Some((from, data)) = {
            let _hungry = hunger.begin();
            inbox.next().await?
        } {
            let is_needed = || hunger.0.load(Ordering::Relaxed) > 0;
            let mut room = memory.try_acquire().ok();
            while room.is_none() && !(spilling.is_some() && is_needed()) {
                room = tokio::time::timeout(PATIENCE, memory.acquire()).await.ok().and_then(Result::ok);
                spilling = room.is_none().then(|| Arc::new(Mutex::new(scratch_file())));
            }
            let waiting = match (room, spilling.take()) {
                (Some(room), _) => Waiting::InMemory(data, room),
                (None, file) => {
                    let file = file.expect("the wait ends with room or with a file");
                    let kept = file.lock().await.keep(data).await.map_err(disk_failure)?;
                    spilling = (file.lock().await.len() < FILE_BYTES).then(|| file.clone());
                    Waiting::OnDisk(file, kept)
                }
            };
            _ = queue.send((from, waiting));
        }
        Ok(())
    };
    let give_out = async {
        let port = port.await?;
        while let Some((from, waiting)) = queued.recv().await {
            match waiting {
                Waiting::InMemory(data, _room) => port.write(from, data).await?,
                Waiting::OnDisk(file, kept) => {
                    let data = file.lock().await.read(kept).await.map_err(disk_failure)?;
                    port.write(from, data).await?;
                }
            }
        }
        Ok(())
    };
    tokio::try_join!(take_in, give_out).map(drop)
}
