//! Amounts in a form that is quick to copy and compare.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};

/// How many different named resources can be asked for at one time. Executors may offer any number.
pub const NAMES: usize = 12;

/// Arithmetic saturates, so `a - b` is what `a` has beyond `b`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources {
    pub vcores: u32,
    pub memory: u64,
    /// By the positions that [`crate::Admission::resources`] gives to names.
    pub named: [u32; NAMES],
}

/// Applies an operation to each pair of amounts.
macro_rules! pairwise {
    ($one:expr, $other:expr, $operation:ident) => {
        Resources {
            vcores: $one.vcores.$operation($other.vcores),
            memory: $one.memory.$operation($other.memory),
            named: std::array::from_fn(|name| $one.named[name].$operation($other.named[name])),
        }
    };
}

impl Resources {
    pub const NONE: Resources = Resources::vcores(0);

    pub const fn vcores(vcores: u32) -> Self {
        Resources { vcores, memory: 0, named: [0; NAMES] }
    }

    pub fn is_none(self) -> bool {
        self == Self::NONE
    }

    pub fn covers(self, need: Resources) -> bool {
        let short =
            self.named.iter().zip(need.named).fold(false, |short, (&has, needs)| short | (has < needs));
        self.vcores >= need.vcores && self.memory >= need.memory && !short
    }

    /// How many copies of `each` fit.
    pub fn times(self, each: Resources) -> u32 {
        let by_vcores = self.vcores.checked_div(each.vcores).unwrap_or(u32::MAX);
        let by_memory = self.memory.checked_div(each.memory).unwrap_or(u64::MAX);
        let by_names = self.named.iter().zip(each.named).filter_map(|(has, needs)| has.checked_div(needs));
        by_names.fold(by_vcores.min(by_memory.try_into().unwrap_or(u32::MAX)), u32::min)
    }

    /// The lesser of each amount.
    pub fn least(self, other: Resources) -> Resources {
        pairwise!(self, other, min)
    }

    /// The greater of each amount.
    pub fn most(self, other: Resources) -> Resources {
        pairwise!(self, other, max)
    }

    /// What a paused task keeps.
    pub fn without_vcores(self) -> Resources {
        Resources { vcores: 0, ..self }
    }
}

impl Add for Resources {
    type Output = Resources;

    fn add(self, other: Resources) -> Resources {
        pairwise!(self, other, saturating_add)
    }
}

impl Sub for Resources {
    type Output = Resources;

    fn sub(self, other: Resources) -> Resources {
        pairwise!(self, other, saturating_sub)
    }
}

impl Mul<u32> for Resources {
    type Output = Resources;

    fn mul(self, copies: u32) -> Resources {
        pairwise!(
            self,
            Resources { vcores: copies, memory: copies.into(), named: [copies; NAMES] },
            saturating_mul
        )
    }
}

impl AddAssign for Resources {
    fn add_assign(&mut self, other: Resources) {
        *self = *self + other;
    }
}

impl SubAssign for Resources {
    fn sub_assign(&mut self, other: Resources) {
        *self = *self - other;
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Resources>>(amounts: I) -> Resources {
        amounts.fold(Resources::NONE, Add::add)
    }
}
