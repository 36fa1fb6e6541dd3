//! The variables by which the members of a `gang` stage find each other.

use gangway_common::ExecutorId;
use rustc_hash::FxHashSet;

/// One stage's ranks, as seen from this executor. Each executor counts as a node.
pub struct Ranks {
    world_size: usize,
    /// The ranks that run here.
    local: Vec<u32>,
    node_rank: usize,
    /// By node rank.
    hosts: Vec<String>,
}

impl Ranks {
    pub fn new(executors: &[ExecutorId], here: ExecutorId, host: impl Fn(ExecutorId) -> String) -> Ranks {
        let mut seen = FxHashSet::default();
        let nodes: Vec<_> = executors.iter().copied().filter(|&executor| seen.insert(executor)).collect();
        Ranks {
            world_size: executors.len(),
            local: (0..)
                .zip(executors)
                .filter(|&(_, &executor)| executor == here)
                .map(|(rank, _)| rank)
                .collect(),
            node_rank: nodes.iter().position(|&node| node == here).unwrap_or(0),
            hosts: nodes.into_iter().map(host).collect(),
        }
    }

    pub fn variables(&self, rank: u32) -> [(&'static str, String); 7] {
        [
            ("RANK", rank.to_string()),
            ("WORLD_SIZE", self.world_size.to_string()),
            ("LOCAL_RANK", self.local.partition_point(|&local| local < rank).to_string()),
            ("LOCAL_WORLD_SIZE", self.local.len().to_string()),
            ("NODE_RANK", self.node_rank.to_string()),
            ("MASTER_ADDR", self.hosts[0].clone()),
            ("GANGWAY_HOSTS", self.hosts.join(",")),
        ]
    }
}
