//! Feeds a task's inputs. Stdin gets its cut of `input`, then materialized edges in order, then pipelined ones.

use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use gangway_common::plan::{Edge, Partition};
use gangway_common::protocol::Outcome;
use gangway_common::questions::{InputFile, Origin};
use tokio::net::unix::pipe::Sender;

use super::named::NamedInputs;
use super::port::{Port, Short, Sink};
use super::spool::{self, Hunger};
use super::{Task, failed};
use crate::exchange::{EdgeWriter, Fetch, Inbox, ScratchFile, disk_failure};
use crate::input::{self, Cut};
use crate::off_loop;
use crate::records::announce;

/// Stands for the files of `input`, among the writers of CSV headers.
const FILES: EdgeWriter = (u32::MAX, 0);

fn unless_closed(fed: Result<(), Short>) -> Result<(), Outcome> {
    match fed {
        Ok(()) | Err(Short::Closed) => Ok(()),
        Err(Short::Fault(outcome)) => Err(outcome),
    }
}

pub(super) fn variable_for(name: &str) -> String {
    format!("GANGWAY_INPUT_{name}")
}

impl Task {
    /// Succeeds only when the input is complete or unwanted. The task sees its end only after that.
    ///
    /// `hunger` is for a task that has several pipelined inputs.
    pub(super) async fn feed(
        &self,
        is_stdin: bool,
        pipe: Sender,
        inbox: Option<Inbox>,
        hunger: Option<&Hunger>,
    ) -> Result<(), Outcome> {
        let mut port = Port::new(self.stage(), Sink::Pipe(pipe));
        let feed = async {
            let mut inbox = match (inbox, hunger) {
                (None, _) => return self.feed_stored(&mut port, is_stdin).await,
                (Some(inbox), Some(hunger)) => {
                    let (exchange, port) = (&self.services.exchange, &mut port);
                    let stored = async move { self.feed_stored(port, is_stdin).await.map(|()| port) };
                    return spool::pass_on(inbox, hunger, || exchange.scratch_file(self.id.job), stored)
                        .await;
                }
                (Some(inbox), None) => inbox,
            };
            self.feed_stored(&mut port, is_stdin).await?;
            while let Some((from, data)) = inbox.next().await? {
                port.write(from, data).await?;
            }
            Ok(())
        };
        unless_closed(feed.await)
    }

    /// What stdin gets before its pipelined edges.
    async fn feed_stored(&self, port: &mut Port<'_>, is_stdin: bool) -> Result<(), Short> {
        if is_stdin {
            self.feed_files(port).await?;
            for (position, edge) in self.materialized().filter(|(_, edge)| edge.name.is_none()) {
                self.feed_materialized(port, position, edge).await?;
            }
        }
        Ok(())
    }

    /// A materialized input with a name becomes a plain file, which the task can seek in and read twice.
    pub(super) async fn fetch_named_inputs(&self) -> Result<NamedInputs, Outcome> {
        let mut named = NamedInputs::default();
        for (position, edge, name) in
            self.materialized().filter_map(|(position, edge)| Some((position, edge, edge.name.as_ref()?)))
        {
            if named.bait.is_none() {
                named.bait = Some(self.empty_file().await?);
            }
            let file = self.empty_file().await?;
            let mut port = Port::new(self.stage(), Sink::File(file));
            unless_closed(Box::pin(self.feed_materialized(&mut port, position, edge)).await)?;
            if let Sink::File(file) = port.sink {
                named.files.push((variable_for(name), file));
            }
        }
        Ok(named)
    }

    async fn empty_file(&self) -> Result<ScratchFile, Outcome> {
        let mut file = self.services.exchange.scratch_file(self.id.job);
        file.append(Bytes::new()).await.map_err(disk_failure)?;
        Ok(file)
    }

    fn materialized(&self) -> impl Iterator<Item = (u32, &Edge)> {
        let in_gang = |edge: &Edge| {
            self.member.as_ref().is_some_and(|member| member.layout.executors_of(edge.writer).is_some())
        };
        (0..).zip(&self.stage().from).filter(move |(_, edge)| !in_gang(edge))
    }

    async fn feed_files(&self, port: &mut Port<'_>) -> Result<(), Short> {
        let (Some(laid), stage) = (&self.input, self.stage()) else { return Ok(()) };
        if !laid.input.header.is_empty() {
            port.write(FILES, announce(&laid.input.header).into()).await?;
        }
        for (file, starts) in laid.cuts(stage.records, self.id.task.index, stage.tasks) {
            self.feed_cut(port, file, starts).await?;
        }
        Ok(())
    }

    async fn feed_cut(&self, port: &mut Port<'_>, file: &InputFile, starts: Range<u64>) -> Result<(), Short> {
        let (path, _cached) = match &file.origin {
            Origin::Path { path, .. } => (PathBuf::from(input::as_path(path)), None),
            Origin::Artifact(path) => (PathBuf::from(self.workdir()).join(input::as_path(path)), None),
            Origin::Object(..) => (PathBuf::new(), None),
            Origin::Fetched(remote) => {
                let (_, cached) =
                    self.services.cache.get(remote, false).await.map_err(|cause| self.lacks(cause))?;
                (cached.file(), Some(cached))
            }
        };
        let unreadable = |error: std::io::Error| {
            let cause = format!("cannot read {}: {error}", input::name_of(&file.origin));
            // What the system refuses, as for a stale mount, is not the fault of the file's content.
            let is_local = error.kind() == std::io::ErrorKind::NotFound || error.raw_os_error().is_some();
            if is_local { self.lacks(cause) } else { failed(cause) }
        };
        let (expected, format) = (file.clone(), self.stage().format());
        let mut cut =
            off_loop(move || Cut::open(&path, expected, starts, format)).await.map_err(unreadable)?;
        while let Some((block, rest)) =
            off_loop(move || Ok(cut.next_block()?.map(|block| (block, cut)))).await.map_err(unreadable)?
        {
            cut = rest;
            port.write(FILES, block).await?;
        }
        Ok(())
    }

    async fn feed_materialized(&self, port: &mut Port<'_>, position: u32, edge: &Edge) -> Result<(), Short> {
        let (plan, task) = (&self.program.plan, self.id.task);
        let forwarded = self.forwarded.iter().find(|(writer, _)| *writer == edge.writer);
        let listed = self.outputs.iter().find(|(writer, _)| *writer == edge.writer);
        let locate = |index: u32| {
            let location = forwarded.map(|(_, location)| location).or_else(|| listed?.1.get(index as usize));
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
            &self.services.exchange,
            self.id.job,
            edge.writer,
            outlet as u32,
            partition,
            producers,
            self.ordered_at,
        );
        while let Some((producer, data)) = fetch.next().await? {
            port.write((position, producer), data).await?;
        }
        Ok(())
    }
}
