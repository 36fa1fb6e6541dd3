//! Where a task's stdout goes: to its readers, to its `output`, or to the scheduler.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use gangway_common::limits::LAST_WORDS_BYTES;
use gangway_common::protocol::{Outcome, Stream};
use tokio::sync::Notify;

use super::assignment::Assignment;
use super::digest::Digest;
use super::lendable::Lendable;
use super::newest::Newest;
use super::outcome::failed;
use crate::exchange::Outlets;
use crate::output::Part;
use crate::sandbox::Chunks;
use crate::saved::{self, Packer, Unpacker};

/// A writer whose readers have gone gets this far to end by itself, and then its own exit counts.
const UNREAD_TIME: Duration = Duration::from_millis(250);
const UNREAD_BYTES: usize = 4 << 20;

/// What has been written counts for nothing until it is published.
pub struct Stdout {
    pipe: Chunks,
    digest: Digest,
    /// Of stdout that the scheduler does not get.
    last_words: Newest,
    outlets: Option<Box<Outlets>>,
    part: Option<Part>,
}

/// Passes stdout on until its end. `unread` is told when no reader wants more.
pub async fn pass_on(stdout: &Lendable<Stdout>, task: &Assignment, unread: &Notify) -> Result<(), Outcome> {
    let broken = |error| Outcome::Interrupted(format!("cannot read its output: {error}"));
    loop {
        let mut state = stdout.take().await;
        state.open(task).await?;
        while let Some(read) = stdout.unless_wanted(state.pipe.next()).await {
            let Some(chunk) = read.map_err(broken)? else { return state.settle(task).await };
            state.write(chunk, task, unread).await?;
        }
        state.settle(task).await?;
    }
}

fn unwritable(task: &Assignment, error: io::Error) -> String {
    let folder = task.stage().output.as_ref().map_or("", |output| &output.folder);
    format!("cannot write to its `output` {folder}: {error}")
}

fn open_outlets(task: &Assignment) -> Result<Box<Outlets>, Outcome> {
    Outlets::open(&task.services.exchange, &task.program.plan, task.id, task.layout.as_deref()).map(Box::new)
}

impl Stdout {
    pub fn new(pipe: Chunks) -> Stdout {
        let (digest, last_words) = (Digest::default(), Newest::new(LAST_WORDS_BYTES));
        Stdout { pipe, digest, last_words, outlets: None, part: None }
    }

    async fn open(&mut self, task: &Assignment) -> Result<(), Outcome> {
        let stage = task.stage();
        if self.outlets.is_none() && !stage.readers.is_empty() {
            self.outlets = Some(open_outlets(task)?);
        }
        if let Some(output) = stage.output.as_ref().filter(|_| self.part.is_none()) {
            let create = Part::create(stage, output, task.id, task.program.claim(task.id.task.stage));
            self.part = Some(Box::pin(create).await.map_err(|error| task.lacks(unwritable(task, error)))?);
        }
        Ok(())
    }

    async fn write(&mut self, chunk: Bytes, task: &Assignment, unread: &Notify) -> Result<(), Outcome> {
        self.digest.update(&chunk);
        if !task.stage().is_final() {
            self.last_words.push(&chunk);
        }
        if let Some(part) = &mut self.part {
            Box::pin(part.write(chunk.clone())).await.map_err(|error| failed(unwritable(task, error)))?;
        }
        if task.stage().is_final() {
            task.send(Stream::Stdout, chunk).await;
        } else if let Some(outlets) = &mut self.outlets
            && !Box::pin(outlets.write(chunk)).await?
            && self.part.is_none()
        {
            Box::pin(discard(&mut self.pipe, unread)).await;
        }
        Ok(())
    }

    /// Leaves nothing on its way, so that it can be saved.
    async fn settle(&mut self, task: &Assignment) -> Result<(), Outcome> {
        if let Some(outlets) = &mut self.outlets {
            Box::pin(outlets.flush()).await?;
        }
        let Some(part) = &mut self.part else { return Ok(()) };
        Box::pin(part.settle()).await.map_err(|error| failed(unwritable(task, error)))
    }

    /// Sends the end of a failed task's stdout, for its failure's message. What is left in the pipe reaches no reader.
    pub async fn send_last_words(&mut self, task: &Assignment) {
        (self.outlets, self.part) = (None, None);
        while let Ok(Some(chunk)) = self.pipe.next().await {
            self.last_words.push(&chunk);
        }
        let (_, bytes) = self.last_words.take();
        if !bytes.is_empty() {
            task.send(Stream::Stdout, bytes.into()).await;
        }
    }

    /// To be called only once the task has succeeded, and all its stdout has been passed on.
    pub async fn publish(&mut self, task: &Assignment) -> Result<Outcome, Outcome> {
        if let Some(outlets) = self.outlets.take() {
            Box::pin(outlets.finish()).await?;
        }
        if let Some(part) = self.part.take() {
            // Once the lease has run out, another attempt may have put its own file there.
            let finish = part.finish(task.services.sandbox.lease().until_held());
            Box::pin(finish).await.map_err(|error| failed(unwritable(task, error)))?;
        }
        Ok(Outcome::Succeeded { digest: self.digest.finish() })
    }

    pub fn save(&mut self, packer: &Packer) -> saved::Stdout {
        let Stdout { pipe, digest, last_words, outlets, part } = self;
        saved::Stdout {
            pipe: packer.file(pipe),
            digest: digest.save(),
            last_words: last_words.save(),
            outlets: outlets.as_ref().map(|outlets| outlets.save(packer)),
            part: part.as_mut().map(|part| part.save(packer)),
        }
    }

    pub fn restore(saved: saved::Stdout, task: &Assignment, unpacker: &Unpacker) -> io::Result<Stdout> {
        let saved::Stdout { pipe, digest, last_words, outlets, part } = saved;
        let restore_outlets = |saved| {
            let mut outlets =
                open_outlets(task).map_err(|outcome| io::Error::other(format!("{outcome:?}")))?;
            outlets.restore(saved, unpacker).map(|()| outlets)
        };
        let restore_part = |(saved, output)| {
            Part::restore(
                task.stage(),
                output,
                task.id,
                task.program.claim(task.id.task.stage),
                saved,
                unpacker,
            )
        };
        Ok(Stdout {
            pipe: Chunks::new(unpacker.file(pipe)?)?,
            digest: Digest::restore(digest),
            last_words: Newest::restore(last_words, LAST_WORDS_BYTES),
            outlets: outlets.map(restore_outlets).transpose()?,
            part: part.zip(task.stage().output.as_ref()).map(restore_part).transpose()?,
        })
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
