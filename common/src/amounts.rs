//! Amounts of what executors offer and tasks take.

use std::collections::BTreeMap;
use std::fmt;

use bytesize::ByteSize;
use serde::Serialize;

use crate::placement::check_key;
use crate::units::count;

/// The named resource whose units have ids.
pub const GPU: &str = "gpu";
/// The variable that lists the GPUs which a process may use.
pub const VISIBLE_GPUS: &str = "CUDA_VISIBLE_DEVICES";

/// Vcores, bytes of memory, and units of named resources.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Amounts {
    pub vcores: u32,
    pub memory: u64,
    /// None of them is zero.
    pub named: BTreeMap<String, u32>,
}

impl Amounts {
    pub fn vcores(vcores: u32) -> Self {
        Amounts { vcores, ..Amounts::default() }
    }

    pub fn of(&self, name: &str) -> u32 {
        self.named.get(name).copied().unwrap_or(0)
    }

    pub fn add(&mut self, other: &Amounts, copies: u32) {
        self.vcores = self.vcores.saturating_add(other.vcores.saturating_mul(copies));
        self.memory = self.memory.saturating_add(other.memory.saturating_mul(copies.into()));
        for (name, units) in &other.named {
            let total = self.named.entry(name.clone()).or_default();
            *total = total.saturating_add(units.saturating_mul(copies));
        }
    }
}

/// The name under which a resource is counted.
pub fn resource_name(written: &str) -> Result<String, String> {
    check_key(written)?;
    match written.to_lowercase().as_str() {
        "gpu" | "gpus" | "nvidia.com/gpu" => Ok(GPU.into()),
        "cpu" | "cpus" | "vcores" | "memory" => {
            Err(format!("`{written}` is not a named resource; `vcores` and `memory` are set by themselves"))
        }
        name => Ok(name.into()),
    }
}

impl fmt::Display for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = vec![count(self.vcores, "vcore")];
        if self.memory > 0 {
            parts.push(format!("{} of memory", ByteSize(self.memory)));
        }
        parts.extend(self.named.iter().map(|(name, units)| format!("{name}={units}")));
        f.write_str(&parts.join(" and "))
    }
}
