//! What a task has been told, none of which changes while it runs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use gangway_common::plan::{Edge, Stage};
use gangway_common::protocol::{GangLayout, Location, Outcome, Output, Stream, log_note};
use gangway_common::questions::Answer;
use gangway_common::{AttemptId, ExecutorId, StageId, TaskAttempt};
use gangway_proto::executor as wire;

use super::outcome::failed;
use super::ranks::Ranks;
use crate::input::Laid;
use crate::program::Program;
use crate::saved::{self, Packer, Unpacker};
use crate::services::Services;

pub struct Assignment {
    pub services: Arc<Services>,
    pub program: Arc<Program>,
    pub id: TaskAttempt,
    pub number: u32,
    pub item: Option<String>,
    pub input: Option<Arc<Laid>>,
    /// Where the materialized output of each stage that it reads lies.
    pub outputs: Vec<(StageId, Arc<[Location]>)>,
    /// Takes the place of `outputs` for a blocking task's `forward` edges.
    pub forwarded: Vec<(StageId, Location)>,
    /// The machine's uptime when it was told.
    pub ordered_at: Duration,
    pub in_gang: bool,
    /// For a member of a gang, where the other ends of its pipelined edges are.
    pub layout: Option<Arc<GangLayout>>,
    pub ranks: Option<Arc<Ranks>>,
}

impl Assignment {
    pub fn stage(&self) -> &Stage {
        &self.program.plan[self.id.task.stage]
    }

    fn runs_with(&self, stage: StageId) -> bool {
        self.layout.as_ref().is_some_and(|layout| layout.executors_of(stage).is_some())
    }

    /// The edges that it reads from files, each with its position.
    pub(super) fn materialized(&self) -> impl Iterator<Item = (u32, &Edge)> {
        (0..).zip(&self.stage().from).filter(|(_, edge)| !self.runs_with(edge.writer))
    }

    pub fn has_pipelined_edge(&self) -> bool {
        let Stage { from, readers, .. } = self.stage();
        let mut others = from.iter().map(|edge| edge.writer).chain(readers.iter().map(|reader| reader.stage));
        others.any(|stage| self.runs_with(stage))
    }

    /// For a file or folder that this executor cannot open, though another could. The process has begun by then.
    pub(super) fn lacks(&self, cause: String) -> Outcome {
        if self.stage().rerun { Outcome::Unstarted(cause) } else { failed(cause) }
    }

    pub(super) async fn send(&self, stream: Stream, bytes: Bytes) {
        self.services.outbox.push_output(Output { id: self.id, stream, bytes }).await;
        self.services.outbox.flush();
    }

    /// Adds a line of Gangway's own to the task's log.
    pub(super) async fn log(&self, note: String) {
        self.send(Stream::Stderr, log_note(&note).into()).await;
    }

    pub(super) fn save(&self, packer: &Packer) -> saved::Assignment {
        // The item is in its process's variables by now, and a task that is saved has no pipelined edge.
        let Assignment {
            services: _,
            program,
            id,
            number,
            item: _,
            input,
            outputs,
            forwarded,
            ordered_at,
            in_gang,
            layout: _,
            ranks,
        } = self;
        let save_input =
            |laid: &Arc<Laid>| packer.share(laid, || wire::Answer::from(&Answer::Input(laid.input.clone())));
        let save_outputs = |(stage, locations): &(StageId, Arc<[Location]>)| {
            packer.share(locations, || {
                let (executors, attempts) = locations.iter().map(|at| (at.executor.0, at.attempt.0)).unzip();
                wire::Outputs { stage: stage.0, executors, attempts }
            })
        };
        let save_forwarded = |&(StageId(stage), Location { executor, attempt }): &_| wire::Forwarded {
            stage,
            executor: executor.0,
            attempt: attempt.0,
        };
        saved::Assignment {
            id: id.into(),
            number: *number,
            gang: *in_gang,
            ordered_at_nanos: saved::nanos(*ordered_at),
            program: packer.share(program, || program.save(packer)),
            input: input.as_ref().map(save_input),
            outputs: outputs.iter().map(save_outputs).collect(),
            forwarded: forwarded.iter().map(save_forwarded).collect(),
            ranks: ranks.as_ref().map(|ranks| packer.share(ranks, || ranks.save())),
        }
    }

    pub(super) fn restore(
        saved: saved::Assignment,
        services: Arc<Services>,
        unpacker: &Unpacker,
    ) -> io::Result<Self> {
        let saved::Assignment {
            id,
            number,
            gang,
            ordered_at_nanos,
            program,
            input,
            outputs,
            forwarded,
            ranks,
        } = saved;
        let id = TaskAttempt::from(id);
        let location =
            |(executor, attempt)| Location { executor: ExecutorId(executor), attempt: AttemptId(attempt) };
        let restore_input = |answer: wire::Answer| match answer.try_into().map_err(io::Error::other)? {
            Answer::Input(input) => Ok(Arc::new(Laid::new(input))),
            _ => Err(io::ErrorKind::InvalidData.into()),
        };
        let restore_outputs = |wire::Outputs { stage, executors, attempts }| {
            Ok((StageId(stage), executors.into_iter().zip(attempts).map(location).collect()))
        };
        let restore_forwarded =
            |wire::Forwarded { stage, executor, attempt }| (StageId(stage), location((executor, attempt)));
        let restore_ranks = |ranks| Ok(Arc::new(Ranks::restore(ranks, id, &services.exchange)));
        Ok(Assignment {
            program: unpacker.shared(program, |program| Program::restore(program, unpacker).map(Arc::new))?,
            id,
            number,
            item: None,
            input: input.map(|input| unpacker.shared(input, restore_input)).transpose()?,
            outputs: outputs
                .into_iter()
                .map(|list| unpacker.shared(list, restore_outputs))
                .collect::<Result<_, _>>()?,
            forwarded: forwarded.into_iter().map(restore_forwarded).collect(),
            ordered_at: Duration::from_nanos(ordered_at_nanos),
            in_gang: gang,
            layout: None,
            ranks: ranks.map(|ranks| unpacker.shared(ranks, restore_ranks)).transpose()?,
            services,
        })
    }
}
