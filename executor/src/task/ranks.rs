//! How the members of a `gang` stage find each other.

use std::sync::Arc;

use gangway_common::{AttemptId, ExecutorId, StageId, TaskAttempt};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::exchange::{Exchange, Meeting, Pooled};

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
    _hosted: Option<Arc<Meeting>>,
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
            _hosted: (nodes[0] == here).then(|| exchange.host_meeting(attempt, stage, nodes.len())),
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
        let from_here = self.local_meeting.arrive(brought).await;
        if id.task.index == self.local[0] {
            let all =
                exchange.meet_at(self.nodes[0], id.attempt, id.task.stage, Pooled::clone(&from_here)).await?;
            self.known.lock().extend(all);
        }
        self.local_meeting.arrive(Pooled::new()).await;
        Ok(())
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
