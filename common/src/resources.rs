//! Amounts of what executors offer and tasks take.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::units::count;

/// Vcores and bytes of memory. Arithmetic saturates, so `a - b` is what `a` has beyond `b`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub vcores: u32,
    pub memory: u64,
}

impl Resources {
    pub const NONE: Resources = Resources { vcores: 0, memory: 0 };

    pub const fn vcores(vcores: u32) -> Self {
        Resources { vcores, memory: 0 }
    }

    pub fn is_none(self) -> bool {
        self == Self::NONE
    }

    pub fn covers(self, need: Resources) -> bool {
        self.vcores >= need.vcores && self.memory >= need.memory
    }

    /// How many copies of `each` fit.
    pub fn times(self, each: Resources) -> u32 {
        let by_vcores = self.vcores.checked_div(each.vcores).unwrap_or(u32::MAX);
        let by_memory = self.memory.checked_div(each.memory).unwrap_or(u64::MAX);
        by_vcores.min(by_memory.try_into().unwrap_or(u32::MAX))
    }

    /// The lesser of each amount.
    pub fn least(self, other: Resources) -> Resources {
        Resources { vcores: self.vcores.min(other.vcores), memory: self.memory.min(other.memory) }
    }

    /// The greater of each amount.
    pub fn most(self, other: Resources) -> Resources {
        Resources { vcores: self.vcores.max(other.vcores), memory: self.memory.max(other.memory) }
    }

    /// What a paused task keeps.
    pub fn without_vcores(self) -> Resources {
        Resources { vcores: 0, ..self }
    }
}

impl Add for Resources {
    type Output = Resources;

    fn add(self, other: Resources) -> Resources {
        Resources {
            vcores: self.vcores.saturating_add(other.vcores),
            memory: self.memory.saturating_add(other.memory),
        }
    }
}

impl Sub for Resources {
    type Output = Resources;

    fn sub(self, other: Resources) -> Resources {
        Resources {
            vcores: self.vcores.saturating_sub(other.vcores),
            memory: self.memory.saturating_sub(other.memory),
        }
    }
}

impl Mul<u32> for Resources {
    type Output = Resources;

    fn mul(self, copies: u32) -> Resources {
        Resources {
            vcores: self.vcores.saturating_mul(copies),
            memory: self.memory.saturating_mul(copies.into()),
        }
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

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.vcores, self.memory) {
            (vcores, 0) => f.write_str(&count(vcores, "vcore")),
            (0, memory) => write!(f, "{} of memory", ByteSize(memory)),
            (vcores, memory) => write!(f, "{} and {} of memory", count(vcores, "vcore"), ByteSize(memory)),
        }
    }
}
