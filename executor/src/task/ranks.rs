//! How the members of a `gang` stage find each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gangway_common::{AttemptId, ExecutorId, StageId, TaskAttempt};
use gangway_proto::executor::{Arrival, Entries};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::exchange::{Exchange, Meeting, Pooled};
use crate::saved;

/// One stage's ranks, as seen from this executor. Each executor counts as a node.
pub struct Ranks {
    pub world_size: usize,
    /// The ranks that run here.
    local: Vec<u32>,
    node_rank: usize,
    /// By node rank.
    nodes: Vec<ExecutorId>,
    hosts: Vec<String>,
    /// What MPI ranks have told each other.
    known: Mutex<Pooled>,
    local_meeting: Meeting,
    /// How many barriers the ranks here have come to.
    barriers: AtomicU64,
    hosted: Option<Arc<Meeting>>,
}

impl Ranks {
    pub fn new(attempt: AttemptId, stage: StageId, executors: &[ExecutorId], exchange: &Exchange) -> Ranks {
        let (here, mut seen) = (exchange.id(), FxHashSet::default());
        let nodes: Vec<_> = executors.iter().copied().filter(|&executor| seen.insert(executor)).collect();
        let local: Vec<_> =
            (0..).zip(executors).filter(|&(_, &executor)| executor == here).map(|(rank, _)| rank).collect();
        Ranks {
            world_size: executors.len(),
            node_rank: nodes.iter().position(|&node| node == here).unwrap_or(0),
            hosts: nodes.iter().map(|&node| exchange.peers.host(node)).collect(),
            known: Mutex::new(
                process_mapping(executors)
                    .map(|mapping| ("PMI_process_mapping".into(), mapping))
                    .into_iter()
                    .collect(),
            ),
            local_meeting: Meeting::new(local.len()),
            barriers: AtomicU64::new(0),
            hosted: (nodes[0] == here)
                .then(|| exchange.meetings.host(attempt, stage, Meeting::new(nodes.len()))),
            local,
            nodes,
        }
    }

    pub fn variables(&self, rank: u32, port: u16) -> [(&'static str, String); 10] {
        [
            ("RANK", rank.to_string()),
            ("WORLD_SIZE", self.world_size.to_string()),
            ("LOCAL_RANK", self.local.partition_point(|&local| local < rank).to_string()),
            ("LOCAL_WORLD_SIZE", self.local.len().to_string()),
            ("NODE_RANK", self.node_rank.to_string()),
            ("MASTER_ADDR", self.hosts[0].clone()),
            ("MASTER_PORT", port.to_string()),
            ("GANGWAY_HOSTS", self.hosts.join(",")),
            ("PMI_RANK", rank.to_string()),
            ("PMI_SIZE", self.world_size.to_string()),
        ]
    }

    /// To torchrun each task is a node, since each runs a torchrun of its own.
    pub fn torchrun_variables(&self, rank: u32, port: u16, gpus: u32) -> [(&'static str, String); 5] {
        [
            ("PET_NNODES", self.world_size.to_string()),
            ("PET_NODE_RANK", rank.to_string()),
            ("PET_NPROC_PER_NODE", gpus.max(1).to_string()),
            ("PET_MASTER_ADDR", self.hosts[0].clone()),
            ("PET_MASTER_PORT", port.to_string()),
        ]
    }

    pub fn look_up(&self, key: &str) -> Option<String> {
        self.known.lock().get(key).cloned()
    }

    /// The ranks here meet, the first of them meets the other executors, and then all go on.
    pub async fn barrier(&self, id: TaskAttempt, brought: Pooled, exchange: &Exchange) -> Result<(), String> {
        let (rank, here) = (id.task.index.into(), &self.local_meeting);
        let from_here = here.arrive(here.rounds_over(), rank, brought).await;
        if id.task.index == self.local[0] {
            let arrival = Arrival {
                attempt: id.attempt.0,
                stage: id.task.stage.0,
                entries: Some(Entries { entries: Pooled::clone(&from_here) }),
                round: self.barriers.fetch_add(1, Ordering::Relaxed),
                executor: exchange.id().0,
            };
            let all = exchange.meetings.attend(&exchange.peers, self.nodes[0], arrival).await?;
            self.known.lock().extend(all);
        }
        here.arrive(here.rounds_over(), rank, Pooled::new()).await;
        Ok(())
    }

    /// For when no rank here is at a barrier. Executors that wait at the next one arrive again.
    pub fn save(&self) -> saved::Ranks {
        // The node's rank and the hosts are needed only until the spawn.
        let Ranks {
            world_size,
            local,
            node_rank: _,
            nodes,
            hosts: _,
            known,
            local_meeting: _,
            barriers,
            hosted,
        } = self;
        saved::Ranks {
            world_size: *world_size as u32,
            local: local.clone(),
            nodes: nodes.iter().map(|node| node.0).collect(),
            known: Entries { entries: known.lock().clone() },
            barriers: barriers.load(Ordering::Relaxed),
            hosted: hosted.as_ref().map(|meeting| Entries { entries: Pooled::clone(&meeting.last_pooled()) }),
        }
    }

    pub fn restore(saved: saved::Ranks, id: TaskAttempt, exchange: &Exchange) -> Ranks {
        let saved::Ranks { world_size, local, nodes, known, barriers, hosted } = saved;
        let meeting = hosted.map(|last| Meeting::after(nodes.len(), barriers, last.entries));
        Ranks {
            world_size: world_size as usize,
            local_meeting: Meeting::new(local.len()),
            local,
            node_rank: 0,
            nodes: nodes.into_iter().map(ExecutorId).collect(),
            hosts: Vec::new(),
            known: Mutex::new(known.entries),
            barriers: AtomicU64::new(barriers),
            hosted: meeting.map(|meeting| exchange.meetings.host(id.attempt, id.task.stage, meeting)),
        }
    }
}

/// Which ranks share a node, as runs of `(first node, nodes, ranks on each)`. MPI can do without it.
fn process_mapping(executors: &[ExecutorId]) -> Option<String> {
    let sizes: Vec<_> = executors.chunk_by(|one, next| one == next).map(<[_]>::len).collect();
    let is_contiguous = sizes.len() == executors.iter().collect::<FxHashSet<_>>().len();
    let (mut text, mut node) = (String::from("(vector"), 0);
    for run in sizes.chunk_by(|one, next| one == next) {
        text += &format!(",({node},{},{})", run.len(), run[0]);
        node += run.len();
    }
    (is_contiguous && text.len() < 1000).then(|| text + ")")
}
