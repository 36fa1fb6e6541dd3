//! Which blocks of a running attempt's log are its head, which stays, and which its tail, which moves on.

use std::collections::VecDeque;

use gangway_common::limits::{LOG_HEAD_BYTES, LOG_TAIL_BYTES};

use super::page::Block;

#[derive(Default)]
pub struct Tail {
    head_bytes: usize,
    /// Each one's position and length, oldest first.
    blocks: VecDeque<(u64, usize)>,
    bytes: usize,
    /// It has files of its own, so that what is cut leaves the disk whatever other attempts do.
    pub segment: Option<u64>,
    /// Whether the log ends with a mark of lines that there was no room for.
    pub is_refused: bool,
    /// Whether its attempt was running before the scheduler restarted.
    pub is_restored: bool,
}

impl Tail {
    pub fn has_begun(&self) -> bool {
        self.head_bytes >= LOG_HEAD_BYTES
    }

    pub fn add(&mut self, block: &Block) {
        let len = (block.extent.len - block.order_bytes) as usize;
        if !block.in_tail {
            self.head_bytes += len;
            return;
        }
        self.head_bytes = LOG_HEAD_BYTES;
        self.bytes += len;
        self.blocks.extend((len > 0).then_some((block.at, len)));
    }

    /// The position of a block that newer ones have made needless.
    pub fn surplus(&self) -> Option<u64> {
        self.blocks.front().filter(|(_, len)| self.bytes - len >= LOG_TAIL_BYTES).map(|&(at, _)| at)
    }

    /// Blocks are cut oldest first.
    pub fn note_cut(&mut self, position: u64) {
        self.bytes -= self.blocks.pop_front_if(|(at, _)| *at == position).map_or(0, |(_, len)| len);
    }
}
