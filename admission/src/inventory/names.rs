//! Gives each named resource a position in [`Resources`], for as long as some work asks for it.

use gangway_common::Amounts;

use crate::resources::{NAMES, Resources};

#[derive(Default)]
pub(super) struct Names {
    /// Each with how many sets of rules ask for it.
    positions: [(String, u32); NAMES],
}

impl Names {
    fn position(&self, name: &str) -> Option<usize> {
        self.positions.iter().position(|(known, _)| known == name)
    }

    /// Returns whether any position has a new meaning, or `None` if there are too few.
    pub fn hold(&mut self, names: &[String]) -> Option<bool> {
        let others = self.positions.iter().filter(|(known, users)| *users > 0 && !names.contains(known));
        if others.count() + names.len() > NAMES {
            return None;
        }
        let (known, new): (Vec<_>, Vec<_>) = names.iter().partition(|name| self.position(name).is_some());
        for name in known {
            self.positions[self.position(name)?].1 += 1;
        }
        for &name in &new {
            *self.positions.iter_mut().find(|(_, users)| *users == 0)? = (name.clone(), 1);
        }
        Some(!new.is_empty())
    }

    pub fn release(&mut self, names: &[String]) {
        self.positions.iter_mut().filter(|(name, _)| names.contains(name)).for_each(|(_, users)| *users -= 1);
    }

    /// Leaves out the names that nothing asks for.
    pub fn resources(&self, amounts: &Amounts) -> Resources {
        let named = self.positions.each_ref().map(|(name, _)| amounts.of(name));
        Resources { vcores: amounts.vcores, memory: amounts.memory, named }
    }

    pub fn amounts(&self, Resources { vcores, memory, named }: Resources) -> Amounts {
        let named = self.positions.iter().zip(named).filter(|&(_, units)| units > 0);
        Amounts { vcores, memory, named: named.map(|((name, _), units)| (name.clone(), units)).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_used_again_only_when_nothing_asks_for_its_name() {
        let (mut names, all): (_, Vec<_>) = (Names::default(), (0..NAMES).map(|n| format!("n{n}")).collect());
        assert_eq!(names.hold(&all), Some(true));
        assert_eq!(names.hold(&all[..1]), Some(false));
        assert_eq!(names.hold(&["gpu".into()]), None);
        names.release(&all);
        assert_eq!(names.hold(&["gpu".into()]), Some(true));
        let gpus = Amounts { named: [("gpu".into(), 2)].into(), ..Amounts::vcores(1) };
        assert_eq!(names.resources(&gpus).named[..2], [0, 2]);
        assert_eq!(names.amounts(names.resources(&gpus)), gpus);
    }
}
