//! Where a task's stdout and stderr go: to its readers, to its `output`, or to the scheduler.

use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use gangway_common::limits::{LAST_WORDS_BYTES, LOG_HEAD_BYTES, LOG_TAIL_BYTES};
use gangway_common::plan::is_object_uri;
use gangway_common::protocol::{Outcome, Output, Stream, log_note};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::newest::Newest;
use super::{Task, failed};
use crate::exchange::Outlets;
use crate::output::Part;
use crate::sandbox::Chunks;

/// Past its head, a log is sent no more often than this, and no faster than one tail a second.
const LOG_PACE: Duration = Duration::from_millis(50);
/// A writer whose readers have gone gets this far to end by itself, and then its own exit counts.
const UNREAD_TIME: Duration = Duration::from_millis(250);
const UNREAD_BYTES: usize = 4 << 20;

/// All of a task's stdout, which counts for nothing until it is published.
pub(super) struct Written {
    digest: u64,
    outlets: Option<Box<Outlets>>,
    part: Option<Part>,
}

/// What passes between the reading of stdout and the supervision of its task.
pub(super) struct Reading {
    /// No reader wants more.
    pub unread: Notify,
    /// What is left in the pipe must reach no reader.
    pub has_failed: Notify,
    /// Of stdout that the scheduler does not get.
    last_words: Mutex<Newest>,
}

impl Reading {
    pub fn new() -> Reading {
        let last_words = Mutex::new(Newest::new(LAST_WORDS_BYTES));
        Reading { unread: Notify::new(), has_failed: Notify::new(), last_words }
    }
}

impl Task {
    /// Passes stdout on until its end, or until the task is known to have failed.
    pub(super) async fn read_stdout(
        &self,
        mut stdout: Chunks,
        reading: &Reading,
    ) -> Result<Written, Outcome> {
        tokio::select! {
            biased;
            () = reading.has_failed.notified() => {}
            written = self.pass_on(&mut stdout, reading) => return written,
        }
        while let Ok(Some(chunk)) = stdout.next().await {
            reading.last_words.lock().push(&chunk);
        }
        Err(Outcome::Stopped)
    }

    /// Sends the end of a failed task's stdout, for its failure's message.
    pub(super) async fn send_last_words(&self, reading: &Reading) {
        let (_, bytes) = reading.last_words.lock().take();
        if !bytes.is_empty() {
            self.send(Stream::Stdout, bytes.into()).await;
        }
    }

    /// A store charges for the uploads of attempts whose executors died, and no listing of objects shows them.
    pub(super) async fn abandon_earlier_uploads(&self) {
        let stage = self.stage();
        let Some(output) = stage.output.as_ref().filter(|output| is_object_uri(&output.folder)) else {
            return;
        };
        let abandon = async {
            Part::create(stage, output, self.id, self.program.claim(self.id.task.stage))
                .await?
                .abandon_earlier()
                .await
        };
        if let Err(error) = abandon.await {
            tracing::warn!("cannot take back the upload of an earlier attempt: {error}");
        }
    }

    async fn pass_on(&self, stdout: &mut Chunks, reading: &Reading) -> Result<Written, Outcome> {
        let broken = |error| Outcome::Interrupted(format!("cannot read its output: {error}"));
        let (stage, layout) = (self.stage(), self.member.as_ref().map(|member| &*member.layout));
        let open =
            || Outlets::open(&self.services.exchange, &self.program.plan, self.id, layout).map(Box::new);
        let mut outlets = (!stage.readers.is_empty()).then(open).transpose()?;
        let mut part = match &stage.output {
            Some(output) => Some(
                Box::pin(Part::create(stage, output, self.id, self.program.claim(self.id.task.stage)))
                    .await
                    .map_err(|error| self.lacks(self.unwritable(error)))?,
            ),
            None => None,
        };
        let mut digest = Box::new(Xxh3Default::new());
        while let Some(chunk) = stdout.next().await.map_err(broken)? {
            digest.update(&chunk);
            if !stage.is_final() {
                reading.last_words.lock().push(&chunk);
            }
            if let Some(part) = &mut part {
                Box::pin(part.write(chunk.clone())).await.map_err(|error| failed(self.unwritable(error)))?;
            }
            if stage.is_final() {
                self.send(Stream::Stdout, chunk).await;
            } else if let Some(outlets) = &mut outlets
                && !Box::pin(outlets.write(chunk)).await?
                && part.is_none()
            {
                Box::pin(discard(stdout, &reading.unread)).await;
            }
        }
        Ok(Written { digest: digest.digest(), outlets, part })
    }

    /// To be called only once the task has succeeded.
    pub(super) async fn publish(
        &self,
        Written { digest, outlets, part }: Written,
    ) -> Result<Outcome, Outcome> {
        if let Some(outlets) = outlets {
            Box::pin(outlets.finish()).await?;
        }
        // Once the lease has run out, another attempt may have put its own file there.
        if let Some(part) = part {
            Box::pin(part.finish(self.services.sandbox.lease().until_held()))
                .await
                .map_err(|error| failed(self.unwritable(error)))?;
        }
        Ok(Outcome::Succeeded { digest })
    }

    fn unwritable(&self, error: std::io::Error) -> String {
        let folder = self.stage().output.as_ref().map_or("", |output| &output.folder);
        format!("cannot write to its `output` {folder}: {error}")
    }

    /// Sends the head of the log whole. After that the task never waits for its log: if it writes more
    /// than can be sent, the newest lines go, after a mark.
    pub(super) async fn read_stderr(&self, mut stderr: Chunks) {
        let mut sent = 0;
        while sent < LOG_HEAD_BYTES {
            let Ok(Some(chunk)) = stderr.next().await else { return };
            sent += chunk.len();
            self.send(Stream::Stderr, chunk).await;
        }
        Box::pin(self.read_log_tail(stderr)).await
    }

    async fn read_log_tail(&self, mut stderr: Chunks) {
        let (unsent, ended) = (Mutex::new(Newest::new(LOG_TAIL_BYTES)), CancellationToken::new());
        let has_more = Notify::new();
        let read = async {
            while let Ok(Some(chunk)) = stderr.next().await {
                unsent.lock().push(&chunk);
                has_more.notify_one();
            }
            ended.cancel();
        };
        let send = async {
            while !(ended.is_cancelled() && unsent.lock().is_empty()) {
                ended.run_until_cancelled(has_more.notified()).await;
                let (cut, mut bytes) = unsent.lock().take();
                let pause = Duration::from_secs_f64(bytes.len() as f64 / LOG_TAIL_BYTES as f64).max(LOG_PACE);
                if cut > 0 {
                    let mark = log_note(&format!("{} of this log were cut here", ByteSize(cut)));
                    bytes = [mark.as_bytes(), &bytes].concat();
                }
                if !bytes.is_empty() {
                    self.send(Stream::Stderr, bytes.into()).await;
                    ended.run_until_cancelled(tokio::time::sleep(pause)).await;
                }
            }
        };
        tokio::join!(read, send);
    }

    /// Adds a line of Gangway's own to the task's log.
    pub(super) async fn log(&self, note: String) {
        self.send(Stream::Stderr, log_note(&note).into()).await;
    }

    async fn send(&self, stream: Stream, bytes: Bytes) {
        self.services.outbox.push_output(Output { id: self.id, stream, bytes }).await;
        self.services.outbox.flush();
    }

    /// For a task that has ended, with all that it wrote.
    pub(super) async fn send_whole(&self, [stdout, stderr]: [Vec<u8>; 2]) -> Outcome {
        let digest = xxh3_64(&stdout);
        for (stream, bytes) in [(Stream::Stdout, stdout), (Stream::Stderr, stderr)]
            .into_iter()
            .filter(|(_, bytes)| !bytes.is_empty())
        {
            self.services.outbox.push_output(Output { id: self.id, stream, bytes: bytes.into() }).await;
        }
        Outcome::Succeeded { digest }
    }
}

/// Reads to the end what nobody wants, and has the writer ended if it goes on.
///
/// Closing the pipe instead would leave a failure by the broken pipe indistinguishable from a real one.
async fn discard(stdout: &mut Chunks, unread: &Notify) {
    let mut bytes = 0;
    let a_little = async {
        while bytes < UNREAD_BYTES {
            bytes += stdout.next().await.ok()??.len();
        }
        Some(())
    };
    if tokio::time::timeout(UNREAD_TIME, a_little).await != Ok(None) {
        unread.notify_one();
        while let Ok(Some(_)) = stdout.next().await {}
    }
}
