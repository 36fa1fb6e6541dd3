//! An index of the open vcores, which are those that are free, on a usable executor, and not reserved.

use std::collections::BTreeSet;

use gangway_common::ExecutorId;
use rustc_hash::FxHashMap;

#[derive(Default)]
struct OfKind {
    /// The executors that have any, by how many.
    executors: BTreeSet<(u32, ExecutorId)>,
    vcores: u64,
}

#[derive(Default)]
pub(crate) struct Openings {
    by_kind: Vec<OfKind>,
    /// The kind and the open vcores of each executor that has any.
    listed: FxHashMap<ExecutorId, (usize, u32)>,
}

impl Openings {
    pub fn vcores_in(&self, kind: usize) -> u64 {
        self.by_kind.get(kind).map_or(0, |of_kind| of_kind.vcores)
    }

    /// The executors of a kind that have at least `vcores` open, with how many they have, fewest first.
    pub fn at_least(&self, vcores: u32, kind: usize) -> impl DoubleEndedIterator<Item = (u32, ExecutorId)> {
        self.by_kind[kind].executors.range((vcores, ExecutorId(0))..).copied()
    }

    pub(super) fn on(&self, id: ExecutorId) -> Option<(usize, u32)> {
        self.listed.get(&id).copied()
    }

    pub(super) fn set(&mut self, id: ExecutorId, kind: usize, open: u32) {
        if kind >= self.by_kind.len() {
            self.by_kind.resize_with(kind + 1, OfKind::default);
        }
        let before = if open > 0 { self.listed.insert(id, (kind, open)) } else { self.listed.remove(&id) };
        if before == Some((kind, open)) {
            return;
        }
        if let Some((kind, open)) = before {
            self.by_kind[kind].executors.remove(&(open, id));
            self.by_kind[kind].vcores -= u64::from(open);
        }
        if open > 0 {
            self.by_kind[kind].executors.insert((open, id));
            self.by_kind[kind].vcores += u64::from(open);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_executor_is_listed_once_under_its_latest_kind_and_vcores() {
        let mut openings = Openings::default();
        for (id, kind, open) in [(0, 0, 4), (1, 0, 2), (2, 0, 3), (3, 0, 1), (2, 1, 3), (3, 0, 0)] {
            openings.set(ExecutorId(id), kind, open);
        }
        assert_eq!([0, 1].map(|kind| openings.vcores_in(kind)), [6, 3]);
        assert_eq!(Vec::from_iter(openings.at_least(1, 0)), [(2, ExecutorId(1)), (4, ExecutorId(0))]);
        assert_eq!(Vec::from_iter(openings.at_least(3, 0)), [(4, ExecutorId(0))]);
    }
}
