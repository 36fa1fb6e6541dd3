//! This executor's GPUs, and which task has which.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::sync::Arc;

use gangway_common::VISIBLE_GPUS;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The ids of the GPUs to offer: those that this process may see, or `wanted` of them.
pub fn machine_gpus(wanted: Option<u32>) -> Result<Vec<String>, String> {
    let Ok(visible) = std::env::var(VISIBLE_GPUS) else {
        return Ok((0..wanted.unwrap_or_else(installed)).map(|id| id.to_string()).collect());
    };
    // As CUDA reads it: the list ends at the first entry that names no device.
    let names_one = |id: &&str| id.parse::<u32>().is_ok() || id.starts_with("GPU-") || id.starts_with("MIG-");
    let ids: Vec<_> =
        visible.split(',').map(str::trim).take_while(names_one).unique().map(str::to_owned).collect();
    let wanted = wanted.map_or(ids.len(), |wanted| wanted as usize);
    let too_few = || format!("{wanted} GPUs are to be offered, but {VISIBLE_GPUS} lists {}", ids.len());
    ids.get(..wanted).map(<[String]>::to_vec).ok_or_else(too_few)
}

fn installed() -> u32 {
    let listed = Command::new("nvidia-smi").arg("--list-gpus").stdin(Stdio::null()).output();
    let text = listed.map(|listed| String::from_utf8_lossy(&listed.stdout).into_owned()).unwrap_or_default();
    text.lines().filter(|line| line.starts_with("GPU ")).count() as u32
}

pub struct Gpus {
    ids: Vec<String>,
    /// Positions in `ids`.
    free: Mutex<BTreeSet<usize>>,
    available: Arc<Semaphore>,
}

/// Dropping it frees the GPU.
pub struct Gpu {
    all: Arc<Gpus>,
    position: usize,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Gpus {
    pub fn new(ids: Vec<String>) -> Gpus {
        Gpus {
            free: Mutex::new((0..ids.len()).collect()),
            available: Arc::new(Semaphore::new(ids.len())),
            ids,
        }
    }

    /// It has to wait only for a gang that was abandoned a moment ago.
    pub async fn take(self: &Arc<Self>, count: u32) -> Vec<Gpu> {
        let Ok(mut permits) = self.available.clone().acquire_many_owned(count).await else {
            return Vec::new();
        };
        let mut free = self.free.lock();
        let positions = std::iter::from_fn(|| free.pop_first()).take(count as usize);
        positions.map(|position| Gpu { all: self.clone(), position, _permit: permits.split(1) }).collect()
    }
}

/// The value for [`VISIBLE_GPUS`].
pub fn list(gpus: &[Gpu]) -> String {
    gpus.iter().map(|gpu| gpu.all.ids[gpu.position].as_str()).collect::<Vec<_>>().join(",")
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.all.free.lock().insert(self.position);
    }
}
