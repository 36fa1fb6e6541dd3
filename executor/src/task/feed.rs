//! Feeds a task's inputs. Stdin gets its cut of `input`, then materialized edges in order, then pipelined ones.

use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use gangway_common::plan::{Edge, Partition};
use gangway_common::protocol::Outcome;
use gangway_common::questions::{InputFile, Origin};

use super::assignment::Assignment;
use super::named::NamedInputs;
use super::outcome::failed;
use super::port::{Inlet, Piece, Port, Short, Sink};
use super::provisions::Provisions;
use super::spool::{self, Hunger};
use crate::exchange::{EdgeWriter, Fetch, Inbox, ScratchFile, disk_failure};
use crate::input::{self, Cut, Opened};
use crate::off_loop::off_loop;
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

#[derive(Clone, Copy)]
pub struct Feed<'a> {
    pub task: &'a Assignment,
    pub provisions: &'a Provisions,
}

impl Feed<'_> {
    /// Succeeds only when the input is complete or unwanted. The task sees its end only after that.
    ///
    /// `hunger` is for a task that has several pipelined inputs.
    pub(super) async fn feed(
        self,
        is_stdin: bool,
        inlet: &Inlet,
        inbox: Option<Inbox>,
        hunger: Option<&Hunger>,
    ) -> Result<(), Outcome> {
        let mut port = Port::new(self.task.stage(), Sink::Pipe(inlet));
        let feed = async {
            let mut inbox = match (inbox, hunger) {
                (None, _) => return self.feed_stored(&mut port, is_stdin).await,
                (Some(inbox), Some(hunger)) => {
                    let (exchange, port) = (&self.task.services.exchange, &mut port);
                    let stored = async move { self.feed_stored(port, is_stdin).await.map(|()| port) };
                    return spool::pass_on(
                        inbox,
                        hunger,
                        || exchange.stores.scratch_file(self.task.id.job),
                        stored,
                    )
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
    async fn feed_stored(self, port: &mut Port<'_>, is_stdin: bool) -> Result<(), Short> {
        if is_stdin {
            self.feed_files(port).await?;
            for (position, edge) in self.task.materialized().filter(|(_, edge)| edge.name.is_none()) {
                self.feed_materialized(port, position, edge).await?;
            }
        }
        Ok(())
    }

    /// A materialized input with a name becomes a plain file, which the task can seek in and read twice.
    pub(super) async fn fetch_named_inputs(self) -> Result<NamedInputs, Outcome> {
        let mut named = NamedInputs::default();
        for (position, edge) in self.task.materialized() {
            let Some(name) = &edge.name else { continue };
            if named.bait.is_none() {
                named.bait = Some(self.empty_file().await?);
            }
            let mut file = self.empty_file().await?;
            let mut port = Port::new(self.task.stage(), Sink::File(&mut file));
            unless_closed(Box::pin(self.feed_materialized(&mut port, position, edge)).await)?;
            named.files.push((variable_for(name), file));
        }
        Ok(named)
    }

    async fn empty_file(self) -> Result<ScratchFile, Outcome> {
        let mut file = self.task.services.exchange.stores.scratch_file(self.task.id.job);
        file.append(Bytes::new()).await.map_err(disk_failure)?;
        Ok(file)
    }

    async fn feed_files(self, port: &mut Port<'_>) -> Result<(), Short> {
        let (Some(laid), stage) = (&self.task.input, self.task.stage()) else { return Ok(()) };
        // Also after a restart, when the task has had it, since the files' records come without one.
        if !laid.input.header.is_empty() {
            port.write(FILES, announce(&laid.input.header).into()).await?;
        }
        for (index, (file, starts)) in
            (1..).zip(laid.cuts(stage.records, self.task.id.task.index, stage.tasks))
        {
            let piece = Piece { origin: 0, index };
            if !port.is_past(piece) {
                port.reach(piece);
                self.feed_cut(port, file, starts).await?;
            }
        }
        Ok(())
    }

    async fn feed_cut(self, port: &mut Port<'_>, file: &InputFile, starts: Range<u64>) -> Result<(), Short> {
        let (path, _cached) = match &file.origin {
            Origin::Path { path, .. } => (PathBuf::from(input::as_path(path)), None),
            Origin::Artifact(path) => {
                (PathBuf::from(self.provisions.workdir(self.task.stage())).join(input::as_path(path)), None)
            }
            Origin::Object(..) => (PathBuf::new(), None),
            Origin::Fetched(remote) => {
                let (_, cached) = self
                    .task
                    .services
                    .cache
                    .get(remote, false)
                    .await
                    .map_err(|cause| self.task.lacks(cause))?;
                (cached.file(), Some(cached))
            }
        };
        let unreadable = |error: std::io::Error| {
            let cause = format!("cannot read {}: {error}", input::name_of(&file.origin));
            // What the system refuses, as for a stale mount, is not the fault of the file's content.
            let is_local = error.kind() == std::io::ErrorKind::NotFound || error.raw_os_error().is_some();
            if is_local { self.task.lacks(cause) } else { failed(cause) }
        };
        let (expected, format) = (file.clone(), self.task.stage().format());
        let kept = port.kept_file();
        let open = move || {
            let opened = match kept {
                Some(file) => Opened::File(file),
                None => Opened::new(&expected.origin, &path)?,
            };
            Ok((opened.file(), Cut::new(opened, expected, starts, format)?))
        };
        let (file, mut cut) = off_loop(open).await.map_err(unreadable)?;
        port.keep_file(file);
        loop {
            let fed = *port.already_fed();
            let step = move || Ok((cut.seek_ahead(fed)?, cut.next_block()?, cut));
            let (skipped, Some(block), rest) = off_loop(step).await.map_err(unreadable)? else {
                return Ok(());
            };
            cut = rest;
            *port.already_fed() -= skipped;
            port.write(FILES, block).await?;
        }
    }

    async fn feed_materialized(self, port: &mut Port<'_>, position: u32, edge: &Edge) -> Result<(), Short> {
        let (plan, task) = (&self.task.program.plan, self.task.id.task);
        let forwarded = self.task.forwarded.iter().find(|(writer, _)| *writer == edge.writer);
        let listed = self.task.outputs.iter().find(|(writer, _)| *writer == edge.writer);
        let locate = |index: u32| {
            let location = forwarded.map(|(_, location)| location).or_else(|| listed?.1.get(index as usize));
            location.map(|&location| (index, location))
        };
        let piece = |index| Piece { origin: position + 1, index };
        let writers = edge.peers(task.index, plan[edge.writer].tasks);
        let producers =
            writers.filter(|&index| !port.is_past(piece(index))).map(locate).collect::<Option<Vec<_>>>();
        let producers =
            producers.ok_or_else(|| Outcome::Interrupted("it was not told where its input is".into()))?;
        let outlet =
            plan[edge.writer].readers.iter().position(|reader| reader.stage == task.stage).unwrap_or(0);
        let partition =
            if matches!(edge.partition, Partition::Hash | Partition::Spread) { task.index } else { 0 };
        let mut fetch = Fetch::new(
            &self.task.services.exchange,
            self.task.id.job,
            edge.writer,
            outlet as u32,
            partition,
            producers,
            self.task.ordered_at,
        );
        while let Some((producer, data)) = fetch.next().await? {
            port.reach(piece(producer));
            port.write((position, producer), data).await?;
        }
        Ok(())
    }
}
