//! Serves PMI-1, the line protocol by which MPICH and its relatives find the other ranks of their job.

use gangway_common::TaskAttempt;
use gangway_common::protocol::{Failure, Outcome};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::Ranks;
use crate::exchange::{Exchange, Pooled};

const LINE_BYTES: u64 = 8 << 10;
/// That one rank may put between two barriers.
const MOST_ENTRIES: usize = 10_000;

/// Returns only if the task has to be ended.
pub async fn serve(socket: UnixStream, id: TaskAttempt, ranks: &Ranks, exchange: &Exchange) -> Outcome {
    let (mut socket, mut own) = (BufReader::with_capacity(1 << 10, socket), Pooled::new());
    loop {
        let mut line = String::new();
        if !matches!((&mut socket).take(LINE_BYTES).read_line(&mut line).await, Ok(1..)) {
            return std::future::pending().await;
        }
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
            "barrier_in" => match ranks.barrier(id, std::mem::take(&mut own), exchange).await {
                Ok(()) => "barrier_out rc=0".into(),
                Err(cause) => return Outcome::Interrupted(format!("its ranks could not meet: {cause}")),
            },
            "finalize" => "finalize_ack rc=0".into(),
            "abort" => return Outcome::Failed(Failure::Exit(field("exitcode").parse().unwrap_or(1))),
            _ => {
                return super::failed(format!(
                    "its MPI library asked for what Gangway does not offer: {:.60}",
                    words.escape_debug().to_string()
                ));
            }
        };
        _ = socket.write_all(format!("cmd={reply}\n").as_bytes()).await;
    }
}
