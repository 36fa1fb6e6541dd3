//! What this machine, or the cgroup that the executor runs in, allows.

use std::num::NonZero;

pub fn machine_vcores() -> u32 {
    std::thread::available_parallelism().map_or(1, NonZero::get) as u32
}

pub fn machine_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}
