//! Feeds a task's stdin: its cut of `input`, then materialized edges in order, then pipelined ones.

use std::io;

use gangway_common::plan::Partition;
use gangway_common::protocol::{Failure, Outcome};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;

use super::Task;
use crate::exchange::{Fetch, Inbox};
use crate::input::{Cut, path_of};

/// Why feeding stopped short.
enum Short {
    /// The task has closed its stdin, which it is free to do.
    Closed,
    Fault(Outcome),
}

impl From<Outcome> for Short {
    fn from(outcome: Outcome) -> Short {
        Short::Fault(outcome)
    }
}

struct Stdin(Sender);

impl Stdin {
    async fn write(&mut self, bytes: &[u8]) -> Result<(), Short> {
        self.0.write_all(bytes).await.map_err(|_| Short::Closed)
    }
}

impl Task {
    /// Succeeds only when the input is complete or unwanted. The task sees its end only after that.
    pub(super) async fn feed(&self, stdin: Sender, inbox: Option<Inbox>) -> Result<(), Outcome> {
        let mut stdin = Stdin(stdin);
        let feed = async {
            self.feed_files(&mut stdin).await?;
            self.feed_materialized(&mut stdin).await?;
            let Some(mut inbox) = inbox else { return Ok(()) };
            while let Some(bytes) = inbox.next().await? {
                stdin.write(&bytes).await?;
            }
            Ok(())
        };
        match feed.await {
            Ok(()) | Err(Short::Closed) => Ok(()),
            Err(Short::Fault(outcome)) => Err(outcome),
        }
    }

    async fn feed_files(&self, stdin: &mut Stdin) -> Result<(), Short> {
        let (Some(input), stage) = (&self.input, self.stage()) else { return Ok(()) };
        for (file, starts) in input.cuts(stage.records, self.id.task.index, stage.tasks) {
            let unreadable = |error| {
                Outcome::Failed(Failure::Other(format!("cannot read {}: {error}", path_of(file).display())))
            };
            let (expected, records) = (file.clone(), stage.records);
            let mut cut = off_loop(move || Cut::open(expected, starts, records)).await.map_err(unreadable)?;
            while let Some((block, rest)) =
                off_loop(move || Ok(cut.next_block()?.map(|block| (block, cut)))).await.map_err(unreadable)?
            {
                cut = rest;
                stdin.write(&block).await?;
            }
        }
        Ok(())
    }

    async fn feed_materialized(&self, stdin: &mut Stdin) -> Result<(), Short> {
        let (plan, task) = (&self.program.plan, self.id.task);
        for edge in &self.stage().from {
            if self.member.as_ref().is_some_and(|member| member.layout.executors_of(edge.writer).is_some()) {
                continue;
            }
            let forwarded = self.forwarded.iter().find(|(writer, _)| *writer == edge.writer);
            let listed = self.outputs.iter().find(|(writer, _)| *writer == edge.writer);
            let locate = |index: u32| {
                let location =
                    forwarded.map(|(_, location)| location).or_else(|| listed?.1.get(index as usize));
                location.map(|&location| (index, location))
            };
            let producers =
                edge.peers(task.index, plan[edge.writer].tasks).map(locate).collect::<Option<Vec<_>>>();
            let producers =
                producers.ok_or_else(|| Outcome::Interrupted("it was not told where its input is".into()))?;
            let outlet =
                plan[edge.writer].readers.iter().position(|reader| reader.stage == task.stage).unwrap_or(0);
            let partition =
                if matches!(edge.partition, Partition::Hash | Partition::Spread) { task.index } else { 0 };
            let mut fetch = Fetch::new(
                &self.worker.exchange,
                self.id.job,
                edge.writer,
                outlet as u32,
                partition,
                &producers,
            );
            while let Some(bytes) = fetch.next().await? {
                stdin.write(&bytes).await?;
            }
        }
        Ok(())
    }
}

async fn off_loop<T: Send + 'static>(read: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(read).await?
}
