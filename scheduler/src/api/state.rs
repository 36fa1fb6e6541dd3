//! What every call has at hand.

use crate::driver::Handle;
use crate::pools::PoolConfig;
use crate::reader::Reader;
use crate::uploads::Uploads;

pub struct Api {
    pub(super) handle: Handle,
    pub(super) output: Reader,
    pub(super) uploads: Uploads,
    /// Of each pool that is set up.
    pub(super) providers: Vec<&'static str>,
}

impl Api {
    pub fn new(handle: Handle, output: Reader, uploads: Uploads, pools: &[PoolConfig]) -> Self {
        Api { handle, output, uploads, providers: pools.iter().map(|pool| pool.provider.name()).collect() }
    }
}
