//! Where a task's stdout and stderr go: to its readers, to its `output`, or to the scheduler.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use gangway_common::protocol::{Outcome, Output, Stream};
use tokio::sync::Notify;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::pipes::Chunks;
use super::{Task, failed};
use crate::exchange::Outlets;
use crate::keeper::lease;
use crate::output::Part;

/// An attempt's log keeps this much of its start, and this much of its end.
const LOG_HEAD_BYTES: usize = 8 << 20;
const LOG_TAIL_BYTES: usize = 1 << 20;
/// A writer whose readers have gone gets this far to end by itself, and then its own exit counts.
const UNREAD_TIME: Duration = Duration::from_millis(250);
const UNREAD_BYTES: usize = 4 << 20;

/// All of a task's stdout, which counts for nothing until it is published.
pub(super) struct Written {
    digest: u64,
    outlets: Option<Box<Outlets>>,
    part: Option<Part>,
}

impl Task {
    /// Passes stdout on until its end.
    pub(super) async fn read_stdout(&self, mut stdout: Chunks, unread: &Notify) -> Result<Written, Outcome> {
        let broken = |error| Outcome::Interrupted(format!("cannot read its output: {error}"));
        let (stage, layout) = (self.stage(), self.member.as_ref().map(|member| &*member.layout));
        let open = || Outlets::open(&self.worker.exchange, &self.program.plan, self.id, layout).map(Box::new);
        let mut outlets = (!stage.readers.is_empty()).then(open).transpose()?;
        let mut part = match &stage.output {
            Some(output) => Some(
                Box::pin(Part::create(
                    stage,
                    output,
                    self.id.task.index,
                    self.program.claim(self.id.task.stage),
                ))
                .await
                .map_err(|error| self.unwritable(error))?,
            ),
            None => None,
        };
        let mut digest = Box::new(Xxh3Default::new());
        while let Some(chunk) = stdout.next().await.map_err(broken)? {
            digest.update(&chunk);
            if let Some(part) = &mut part {
                Box::pin(part.write(chunk.clone())).await.map_err(|error| self.unwritable(error))?;
            }
            if stage.is_final() {
                self.send(Stream::Stdout, chunk).await;
            } else if let Some(outlets) = &mut outlets
                && !Box::pin(outlets.write(chunk)).await?
                && part.is_none()
            {
                Box::pin(discard(&mut stdout, unread)).await;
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
        let has_lease = async {
            while lease::read(&self.worker.work_dir.lock).is_ok_and(|until| until <= lease::now()) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        if let Some(part) = part {
            Box::pin(part.finish(has_lease)).await.map_err(|error| self.unwritable(error))?;
        }
        Ok(Outcome::Succeeded { digest })
    }

    fn unwritable(&self, error: std::io::Error) -> Outcome {
        let folder = self.stage().output.as_ref().map_or("", |output| &output.folder);
        failed(format!("cannot write to its `output` {folder}: {error}"))
    }

    pub(super) async fn read_stderr(&self, mut stderr: Chunks) {
        let (mut sent, mut cut, mut tail) = (0, 0, VecDeque::new());
        while let Ok(Some(chunk)) = stderr.next().await {
            if sent < LOG_HEAD_BYTES {
                sent += chunk.len();
                self.send(Stream::Stderr, chunk).await;
            } else {
                tail.extend(&chunk[..]);
                cut += tail.drain(..tail.len().saturating_sub(LOG_TAIL_BYTES)).len() as u64;
            }
        }
        if cut > 0 {
            self.log(format!("{} of this log were cut here", ByteSize(cut))).await;
        }
        if !tail.is_empty() {
            self.send(Stream::Stderr, Vec::from(tail).into()).await;
        }
    }

    /// Adds a line of Gangway's own to the task's log.
    pub(super) async fn log(&self, note: String) {
        self.send(Stream::Stderr, format!("\n[gangway: {note}]\n").into()).await;
    }

    async fn send(&self, stream: Stream, bytes: Bytes) {
        self.worker.outbox.push_output(Output { id: self.id, stream, bytes }).await;
        self.worker.outbox.flush();
    }

    /// For a task that has ended, with all that it wrote.
    pub(super) async fn send_whole(&self, [stdout, stderr]: [Vec<u8>; 2]) -> Outcome {
        let digest = xxh3_64(&stdout);
        for (stream, bytes) in [(Stream::Stdout, stdout), (Stream::Stderr, stderr)]
            .into_iter()
            .filter(|(_, bytes)| !bytes.is_empty())
        {
            self.worker.outbox.push_output(Output { id: self.id, stream, bytes: bytes.into() }).await;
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
