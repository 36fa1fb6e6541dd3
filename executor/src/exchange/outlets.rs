//! The ways out of one task's stdout: one outlet for each stage that reads it.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use gangway_common::protocol::{Failure, GangLayout, Outcome};
use gangway_common::{ExecutorId, TaskAttempt};
use gangway_proto::executor::{Channel, Delivery, Piece};

use super::Exchange;
use super::files::disk_failure;
use super::link::Link;
use super::router::Router;
use super::store::{JobStore, RunWriter, Stored};
use crate::counted_plan::CountedPlan;
use crate::saved::{self, Packer, Unpacker};

/// Dropping it without [`Self::finish`] leaves no file, and tells no reader that its input has ended.
pub struct Outlets {
    id: TaskAttempt,
    outlets: Vec<(Router, Sink)>,
    store: Arc<JobStore>,
    stored: Stored,
}

enum Sink {
    Materialized(RunWriter),
    Pipelined {
        /// The executor of each reading task, for pieces that name one.
        executors: Vec<ExecutorId>,
        links: BTreeMap<ExecutorId, Link>,
    },
}

impl Outlets {
    pub fn open(
        exchange: &Exchange,
        plan: &CountedPlan,
        id: TaskAttempt,
        layout: Option<&GangLayout>,
    ) -> Result<Outlets, Outcome> {
        let (store, writer) = (exchange.stores.of(id.job), id.task.index);
        let mut outlets = Vec::new();
        for (outlet, &reader) in (0..).zip(&plan[id.task.stage].readers) {
            let (edge, readers) = (plan.uncounted().edge(reader), plan[reader.stage].tasks);
            let router = Router::new(edge, writer, readers, store.disk.clone());
            let sink = match layout.and_then(|layout| layout.executors_of(reader.stage)) {
                None => Sink::Materialized(RunWriter::new(id, outlet, router.partitions())),
                Some(executors) => {
                    let channel = Channel {
                        attempt: id.attempt.0,
                        reader_stage: reader.stage.0,
                        edge: reader.edge,
                        writer,
                    };
                    let executors: Vec<_> =
                        edge.peers(writer, readers).map(|index| executors[index as usize]).collect();
                    let mut links = BTreeMap::new();
                    for &executor in &executors {
                        if let Entry::Vacant(link) = links.entry(executor) {
                            link.insert(Link::open(exchange, executor, channel)?);
                        }
                    }
                    Sink::Pipelined { executors, links }
                }
            };
            outlets.push((router, sink));
        }
        Ok(Outlets { id, outlets, stored: Stored::new(store.disk.clone()), store })
    }

    /// Returns false, having written nothing, if every reader has finished.
    pub async fn write(&mut self, chunk: Bytes) -> Result<bool, Outcome> {
        let mut wanted = false;
        for (router, sink) in &mut self.outlets {
            if sink.is_wanted().await? {
                wanted = true;
                router.push(Some(chunk.clone())).map_err(bad_record)?;
                sink.take_from(router, &mut self.stored).await?;
            }
        }
        Ok(wanted)
    }

    /// To be called only once the task has succeeded.
    pub async fn finish(mut self: Box<Self>) -> Result<(), Outcome> {
        let mut materialized = false;
        for (router, sink) in &mut self.outlets {
            // Otherwise it has been given no more since some point in the middle of a record.
            if sink.is_wanted().await? {
                router.push(None).map_err(bad_record)?;
                sink.take_from(router, &mut self.stored).await?;
            }
        }
        let mut all_links = Vec::new();
        for (_, sink) in &mut self.outlets {
            match sink {
                Sink::Pipelined { links, .. } => all_links.extend(links.values_mut()),
                Sink::Materialized(run) => {
                    materialized = true;
                    run.flush(&mut self.stored).await.map_err(disk_failure)?;
                }
            }
        }
        let ends = all_links.into_iter().map(async |link| {
            link.send(Delivery { end: true, ..Delivery::default() }).await?;
            link.confirm().await
        });
        futures::future::try_join_all(ends.collect::<Vec<_>>()).await?;
        if materialized {
            self.store.keep(self.id, self.stored);
        }
        Ok(())
    }

    /// Writes whole records to disk, as [`Self::save`] needs.
    pub async fn flush(&mut self) -> Result<(), Outcome> {
        for (_, sink) in &mut self.outlets {
            if let Sink::Materialized(run) = sink {
                run.flush(&mut self.stored).await.map_err(disk_failure)?;
            }
        }
        Ok(())
    }

    /// Only for a task with no pipelined edge.
    pub fn save(&self, packer: &Packer) -> saved::Outlets {
        let Outlets { id: _, outlets, store: _, stored } = self;
        let routers = outlets.iter().map(|(router, _)| router.save(packer)).collect();
        saved::Outlets { routers, stored: stored.save(packer) }
    }

    /// For outlets that have just been opened.
    pub fn restore(
        &mut self,
        saved::Outlets { routers, stored }: saved::Outlets,
        unpacker: &Unpacker,
    ) -> io::Result<()> {
        self.stored = Stored::restore(stored, self.store.disk.clone(), unpacker)?;
        self.outlets
            .iter_mut()
            .zip(routers)
            .try_for_each(|((router, _), saved)| router.restore(saved, unpacker))
    }
}

fn bad_record(cause: String) -> Outcome {
    Outcome::Failed(Failure::Other(format!("in its output, {cause}")))
}

impl Sink {
    async fn is_wanted(&mut self) -> Result<bool, Outcome> {
        let Sink::Pipelined { links, .. } = self else { return Ok(true) };
        for link in links.values_mut() {
            if !link.is_finished().await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn take_from(&mut self, router: &mut Router, stored: &mut Stored) -> Result<(), Outcome> {
        loop {
            let pieces = router.next_pieces().await.map_err(disk_failure)?;
            match self {
                _ if pieces.is_empty() => return Ok(()),
                Sink::Materialized(run) => {
                    if run.add(pieces) {
                        run.flush(stored).await.map_err(disk_failure)?;
                    }
                }
                Sink::Pipelined { executors, links } => {
                    let mut by_executor: BTreeMap<ExecutorId, Vec<Piece>> = BTreeMap::new();
                    for piece in pieces {
                        match piece.reader {
                            Some(reader) => {
                                by_executor.entry(executors[reader as usize]).or_default().push(piece)
                            }
                            None => links.keys().for_each(|&executor| {
                                by_executor.entry(executor).or_default().push(piece.clone())
                            }),
                        }
                    }
                    for (executor, link) in links {
                        if let Some(pieces) = by_executor.remove(executor) {
                            link.send(Delivery { pieces, ..Delivery::default() }).await?;
                        }
                    }
                }
            }
        }
    }
}
