//! This executor's GPUs, and which task has which.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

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

    /// Takes the one that a task had before a restart.
    pub fn take_again(self: &Arc<Self>, position: u32) -> Gpu {
        let (position, permit) = (position as usize, self.available.clone().try_acquire_owned().ok());
        self.free.lock().remove(&position);
        Gpu { all: self.clone(), position, _permit: permit }
    }
}

/// The value for `CUDA_VISIBLE_DEVICES`.
pub fn list(gpus: &[Gpu]) -> String {
    gpus.iter().map(|gpu| gpu.all.ids[gpu.position].as_str()).collect::<Vec<_>>().join(",")
}

/// A process can use only the first MIG slice of a list, so ranks must not share a list that has one.
pub fn can_share_a_list(gpus: &[Gpu]) -> bool {
    !gpus.iter().any(|gpu| gpu.all.ids[gpu.position].starts_with(crate::nvidia::SLICE))
}

impl Gpu {
    pub fn position(&self) -> u32 {
        self.position as u32
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.all.free.lock().insert(self.position);
    }
}
