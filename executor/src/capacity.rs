//! What this machine allows the executor: the least of its size, its cgroups' limits and its Slurm allocation.

use std::num::NonZero;

use procfs::{Current, Meminfo};

use crate::sandbox::memory_limit;

/// Slurm need not enforce an allocation, so only these may tell of it.
pub const SLURM_ALLOCATION: [&str; 5] = [
    "SLURM_MEM_PER_NODE",
    "SLURM_MEM_PER_CPU",
    "SLURM_CPUS_ON_NODE",
    "SLURM_MEM_PER_GPU",
    "SLURM_GPUS_ON_NODE",
];

/// Its CPUs, and its memory in MiB.
fn slurm_allocation() -> (Option<u64>, Option<u64>) {
    let number = |name| std::env::var(name).ok()?.parse::<u64>().ok().filter(|&number| number > 0);
    let [per_node, per_cpu, cpus, per_gpu, gpus] = SLURM_ALLOCATION.map(number);
    let times = |each: Option<u64>, count: Option<u64>| each?.checked_mul(count?);
    (cpus, times(per_gpu, gpus).or(per_node).or(times(per_cpu, cpus)))
}

pub fn machine_vcores() -> u32 {
    // This heeds the affinity mask, and the CPU quota of each cgroup above.
    let allowed = std::thread::available_parallelism().map_or(1, NonZero::get) as u64;
    allowed.min(slurm_allocation().0.unwrap_or(u64::MAX)) as u32
}

pub fn machine_memory() -> u64 {
    let installed = Meminfo::current().ok().map(|memory| memory.mem_total);
    let allocated = slurm_allocation().1.map(|mebibytes| mebibytes.saturating_mul(1 << 20));
    [installed, memory_limit(), allocated].into_iter().flatten().min().unwrap_or(0)
}
