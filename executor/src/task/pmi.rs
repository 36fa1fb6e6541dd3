//! Serves PMI-1, the line protocol by which MPICH and its relatives find the other ranks of their job.

use std::io;

use gangway_common::protocol::{Failure, Outcome};
use gangway_proto::executor::Entries;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::assignment::Assignment;
use super::lendable::Lendable;
use super::ranks::Ranks;
use crate::exchange::Pooled;
use crate::saved::{self, Packer, Unpacker};
use crate::shares::Phase;

const LINE_BYTES: usize = 8 << 10;
/// That one rank may put between two barriers.
const MOST_ENTRIES: usize = 10_000;

pub struct Pmi {
    socket: UnixStream,
    /// What has been read, and is not yet being answered.
    unanswered: Vec<u8>,
    /// What the rank has put since the last barrier.
    own: Pooled,
}

/// Returns only if the task has to be ended.
pub async fn serve(pmi: &Lendable<Pmi>, task: &Assignment, ranks: &Ranks) -> Outcome {
    'open: loop {
        let mut state = pmi.take().await;
        while let Some(line) = pmi.unless_wanted(state.next_line()).await {
            let Some(line) = line else { break 'open };
            if let Err(outcome) = state.answer(&line, task, ranks).await {
                return outcome;
            }
        }
    }
    std::future::pending().await
}

impl Pmi {
    pub fn new(socket: UnixStream) -> Pmi {
        Pmi { socket, unanswered: Vec::new(), own: Pooled::new() }
    }

    /// It is safe to cancel. `None` once the rank has closed its socket.
    async fn next_line(&mut self) -> Option<String> {
        loop {
            let end = memchr::memchr(b'\n', &self.unanswered).map(|at| at + 1);
            if let Some(end) = end.or((self.unanswered.len() >= LINE_BYTES).then_some(LINE_BYTES)) {
                return String::from_utf8(self.unanswered.drain(..end).collect()).ok();
            }
            self.unanswered.reserve(1 << 10);
            self.socket.read_buf(&mut self.unanswered).await.ok().filter(|&read| read > 0)?;
        }
    }

    async fn answer(&mut self, line: &str, task: &Assignment, ranks: &Ranks) -> Result<(), Outcome> {
        let (Pmi { socket, own, .. }, id, services) = (self, task.id, &task.services);
        // A value comes last, and may hold spaces.
        let (words, value) = line.trim_end().split_once(" value=").unwrap_or((line.trim_end(), ""));
        let field = |name: &str| {
            words.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('=')).unwrap_or("")
        };
        let reply = match field("cmd") {
            "init" => "response_to_init rc=0 pmi_version=1 pmi_subversion=1".into(),
            "get_maxes" => "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_appnum" => "appnum rc=0 appnum=0".into(),
            "get_universe_size" => format!("universe_size rc=0 size={}", ranks.world_size),
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname=gangway-{}-{}", id.attempt, id.task.stage),
            "put" if own.len() < MOST_ENTRIES => {
                own.insert(field("key").into(), value.into());
                "put_result rc=0".into()
            }
            "get" => match own.get(field("key")).cloned().or_else(|| ranks.look_up(field("key"))) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=key_not_found".into(),
            },
            "barrier_in" => {
                services.shares.note_phase(id, Phase::AtBarrier);
                let met = ranks.barrier(id, std::mem::take(own), &services.exchange).await;
                met.map_err(|cause| Outcome::Interrupted(format!("its ranks could not meet: {cause}")))?;
                services.shares.note_phase(id, Phase::Running);
                "barrier_out rc=0".into()
            }
            "finalize" => "finalize_ack rc=0".into(),
            "abort" => return Err(Outcome::Failed(Failure::Exit(field("exitcode").parse().unwrap_or(1)))),
            _ => {
                return Err(super::outcome::failed(format!(
                    "its MPI library asked for what Gangway does not offer: {:.60}",
                    words.escape_debug().to_string()
                )));
            }
        };
        _ = socket.write_all(format!("cmd={reply}\n").as_bytes()).await;
        Ok(())
    }

    pub fn save(&self, packer: &Packer) -> saved::Pmi {
        let Pmi { socket, unanswered, own } = self;
        saved::Pmi {
            socket: packer.file(socket),
            unanswered: unanswered.clone(),
            own: Entries { entries: own.clone() },
        }
    }

    pub fn restore(
        saved::Pmi { socket, unanswered, own }: saved::Pmi,
        unpacker: &Unpacker,
    ) -> io::Result<Pmi> {
        Ok(Pmi { socket: UnixStream::from_std(unpacker.file(socket)?.into())?, unanswered, own: own.entries })
    }
}
