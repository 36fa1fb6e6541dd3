//! How a scheduler is set up.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use anyhow::Context;
use gangway_lifecycle::Settings;
use gangway_objects::Place;
use gangway_proto::transport;
use tokio::sync::watch;

use crate::pools::PoolConfig;

/// The folder of the object store in which executors that go leave their materialized output.
pub const PARKING: &str = "shuffle";

/// The address of every scheduler that may lead.
pub type Schedulers = watch::Receiver<Vec<String>>;

#[derive(Clone)]
pub struct Config {
    pub state_dir: PathBuf,
    /// `HOST:PORT`.
    pub listen: String,
    /// What others dial, as `HOST` or `HOST:PORT`, if not the address listened on.
    pub advertise: Option<String>,
    pub settings: Settings,
    pub pools: Vec<PoolConfig>,
    /// The most bytes of output that are kept for one job.
    pub output_quota: u64,
    /// The most bytes in one upload.
    pub upload_quota: u64,
    /// Where in an object store the cluster may keep files.
    pub objects: Option<Place>,
}

impl Config {
    /// Gives the address to advertise too.
    pub(crate) fn bind(&self) -> anyhow::Result<(TcpListener, String)> {
        let listener =
            TcpListener::bind(&self.listen).with_context(|| format!("cannot listen on {}", self.listen))?;
        let address = advertised(listener.local_addr()?, self.advertise.clone());
        Ok((listener, address))
    }
}

fn advertised(bound: SocketAddr, advertise: Option<String>) -> String {
    match advertise {
        Some(address) => transport::with_port(&address, bound.port()),
        None if bound.ip().is_unspecified() => {
            format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), bound.port())
        }
        None => bound.to_string(),
    }
}
