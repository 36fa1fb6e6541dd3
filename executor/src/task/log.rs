//! Sends a task's stderr to the scheduler.
//!
//! The head of the log goes whole. After that the task never waits for its log: if it writes more than can be
//! sent, the newest lines go, after a mark.

use std::io;
use std::time::Duration;

use bytesize::ByteSize;
use gangway_common::limits::{LOG_HEAD_BYTES, LOG_TAIL_BYTES};
use gangway_common::protocol::{Stream, log_note};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::assignment::Assignment;
use super::lendable::Lendable;
use super::newest::Newest;
use crate::sandbox::Chunks;
use crate::saved::{self, Packer, Unpacker};

/// Past its head, a log is sent no more often than this, and no faster than one tail a second.
const PACE: Duration = Duration::from_millis(50);

pub struct Log {
    pipe: Chunks,
    head_bytes: usize,
}

/// Returns once the log has ended, and all of it is in the outbox.
pub async fn pass_on(log: &Lendable<Log>, task: &Assignment) {
    loop {
        let mut state = log.take().await;
        while state.head_bytes < LOG_HEAD_BYTES
            && let Some(read) = log.unless_wanted(state.pipe.next()).await
        {
            let Ok(Some(chunk)) = read else { return };
            state.head_bytes += chunk.len();
            task.send(Stream::Stderr, chunk).await;
        }
        if state.head_bytes >= LOG_HEAD_BYTES && Box::pin(state.pass_on_tail(log, task)).await {
            return;
        }
    }
}

impl Log {
    pub fn new(pipe: Chunks) -> Log {
        Log { pipe, head_bytes: 0 }
    }

    /// Sends all that it has read before it returns. Returns whether that is because the log has ended.
    async fn pass_on_tail(&mut self, log: &Lendable<Log>, task: &Assignment) -> bool {
        let (unsent, has_more, stopped) =
            (Mutex::new(Newest::new(LOG_TAIL_BYTES)), Notify::new(), CancellationToken::new());
        let read = async {
            let _stops = stopped.drop_guard_ref();
            while let Some(read) = log.unless_wanted(self.pipe.next()).await {
                let Ok(Some(chunk)) = read else { return true };
                unsent.lock().push(&chunk);
                has_more.notify_one();
            }
            false
        };
        let send = async {
            while !(stopped.is_cancelled() && unsent.lock().is_empty()) {
                stopped.run_until_cancelled(has_more.notified()).await;
                let (cut, mut bytes) = unsent.lock().take();
                let pause = Duration::from_secs_f64(bytes.len() as f64 / LOG_TAIL_BYTES as f64).max(PACE);
                if cut > 0 {
                    let mark = log_note(&format!("{} of this log were cut here", ByteSize(cut)));
                    bytes = [mark.as_bytes(), &bytes].concat();
                }
                if !bytes.is_empty() {
                    task.send(Stream::Stderr, bytes.into()).await;
                    stopped.run_until_cancelled(tokio::time::sleep(pause)).await;
                }
            }
        };
        tokio::join!(read, send).0
    }

    pub fn save(&self, packer: &Packer) -> saved::Log {
        let Log { pipe, head_bytes } = self;
        saved::Log { pipe: packer.file(pipe), head_bytes: *head_bytes as u64 }
    }

    pub fn restore(saved::Log { pipe, head_bytes }: saved::Log, unpacker: &Unpacker) -> io::Result<Log> {
        Ok(Log { pipe: Chunks::new(unpacker.file(pipe)?)?, head_bytes: head_bytes as usize })
    }
}
