//! What a whole cluster has, which can be more than [`Resources`] holds.

use crate::resources::{NAMES, Resources};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Total {
    vcores: u64,
    memory: u128,
    named: [u64; NAMES],
}

impl Total {
    pub fn vcores(&self) -> u64 {
        self.vcores
    }

    pub(super) fn add(&mut self, amount: Resources) {
        self.vcores += u64::from(amount.vcores);
        self.memory += u128::from(amount.memory);
        self.named.iter_mut().zip(amount.named).for_each(|(total, units)| *total += u64::from(units));
    }

    /// `amount` must have been added before.
    pub(super) fn subtract(&mut self, amount: Resources) {
        self.vcores -= u64::from(amount.vcores);
        self.memory -= u128::from(amount.memory);
        self.named.iter_mut().zip(amount.named).for_each(|(total, units)| *total -= u64::from(units));
    }

    /// The largest part of any resource that `held` is, as that part of the vcores. So a task with one
    /// of eight GPUs counts for an eighth of the cluster, however few vcores it takes.
    pub fn weigh(&self, held: Resources) -> u32 {
        if held.vcores == 0 || held.without_vcores().is_none() {
            return held.vcores;
        }
        let named = held.named.iter().zip(self.named).map(|(&held, all)| f64::from(held) / all.max(1) as f64);
        let part = named.fold(held.memory as f64 / self.memory.max(1) as f64, f64::max);
        held.vcores.max((part.min(1.0) * self.vcores as f64).round() as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_weighs_as_much_as_its_largest_part_of_any_resource() {
        let mut total = Total::default();
        total.add(Resources { memory: 100, ..Resources::vcores(64) });
        let weigh = |vcores, memory| total.weigh(Resources { memory, ..Resources::vcores(vcores) });
        assert_eq!([weigh(2, 0), weigh(2, 1), weigh(2, 25), weigh(0, 25)], [2, 2, 16, 0]);
    }
}
