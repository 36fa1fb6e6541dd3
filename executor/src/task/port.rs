//! One input of a task, into which its records are written.

use bytes::Bytes;
use gangway_common::plan::{Edge, Records, Stage};
use gangway_common::protocol::Outcome;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;

use super::failed;
use crate::exchange::{EdgeWriter, ScratchFile, disk_failure};
use crate::records::Headers;

/// Why feeding stopped short.
pub(super) enum Short {
    /// The task has closed its input, which it is free to do.
    Closed,
    Fault(Outcome),
}

impl From<Outcome> for Short {
    fn from(outcome: Outcome) -> Short {
        Short::Fault(outcome)
    }
}

pub(super) enum Sink {
    Pipe(Sender),
    File(ScratchFile),
}

/// One input of a task.
pub(super) struct Port<'a> {
    stage: &'a Stage,
    pub sink: Sink,
    headers: Headers,
}

impl<'a> Port<'a> {
    pub fn new(stage: &'a Stage, sink: Sink) -> Self {
        Port { stage, sink, headers: Headers::default() }
    }

    pub async fn write(&mut self, from: EdgeWriter, mut data: Bytes) -> Result<(), Short> {
        let stage = self.stage;
        let format = stage.from.get(from.0 as usize).map_or(stage.format(), Edge::format);
        if format.records == Records::Csv {
            data = self
                .headers
                .pass(from, data, format.separator)
                .map_err(|cause| failed(format!("in its input, {cause}")))?;
        }
        match &mut self.sink {
            Sink::Pipe(pipe) => pipe.write_all(&data).await.map_err(|_| Short::Closed),
            Sink::File(file) => Ok(file.append(data).await.map(drop).map_err(disk_failure)?),
        }
    }
}
