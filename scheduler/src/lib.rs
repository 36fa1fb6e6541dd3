//! The scheduler service: gRPC, the journal and tasks' output, around the two pure crates.

mod api;
mod commit;
mod control;
mod core;
mod credentials;
mod driver;
mod journal;
mod output;
mod pools;
mod sessions;
mod uploads;

use std::fs::{File, TryLockError};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use gangway_common::limits;
use gangway_proto::executor::control_server::ControlServer;
use gangway_proto::transport::{self, MESSAGE_BYTES, RequireToken};
use gangway_proto::v1::{self, scheduler_server::SchedulerServer};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;

pub use credentials::{CLIENT_ACCESS, EXECUTOR_ACCESS, JOIN_SCRIPT};
pub use gangway_lifecycle::Settings;
pub use pools::{PoolConfig, read_config};

use self::api::Api;
use self::control::Control;
use self::credentials::Credentials;
use self::driver::{Driver, Handle};
use self::uploads::Uploads;

#[derive(Clone, Debug)]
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
}

/// A scheduler that has its state, its port and its access files, and is ready to serve.
pub struct Scheduler {
    listener: TcpListener,
    credentials: Arc<Credentials>,
    driver: Driver,
    handle: Handle,
    uploads: Uploads,
    config: Config,
    lock: File,
}

/// How long calls in flight get to finish once the scheduler has stopped.
const LAST_CALLS: Duration = Duration::from_millis(500);

impl Scheduler {
    pub fn start(config: Config) -> anyhow::Result<Scheduler> {
        let dir = config.state_dir.clone();
        let private = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir);
        private.with_context(|| format!("cannot make the state folder {}", dir.display()))?;
        let lock = lock(&dir).with_context(|| format!("cannot use the state folder {}", dir.display()))?;
        let (driver, handle) = Driver::open(config.clone())?;
        let listener = TcpListener::bind(&config.listen)
            .with_context(|| format!("cannot listen on {}", config.listen))?;
        let address = advertised(listener.local_addr()?, config.advertise.clone());
        let credentials = Arc::new(Credentials::open(&dir, &address)?);
        if !config.settings.fixed_size {
            credentials.write_join_script(&dir)?;
        }
        tracing::info!(listen = %listener.local_addr()?, %address, state = %dir.display(), "scheduler started");
        let uploads = Uploads::new(std::path::absolute(dir.join("uploads"))?, config.upload_quota);
        Ok(Scheduler { listener, credentials, driver, handle, uploads, config, lock })
    }

    /// The address in the access files.
    pub fn address(&self) -> &str {
        &self.credentials.client.address
    }

    /// Serves until `shutdown`, and commits what is left. Running tasks carry on without it.
    pub async fn serve(self, shutdown: CancellationToken) -> anyhow::Result<()> {
        let Scheduler { listener, credentials, driver, handle, uploads, config, lock: _held } = self;
        let state_dir = std::path::absolute(&config.state_dir)?;
        let run_pool = |index| {
            let provider = |pool| {
                pools::provider(pool, credentials.executor.clone(), &driver.core().cluster_id, &state_dir)
            };
            AbortOnDropHandle::new(tokio::spawn(pools::run(
                index,
                config.pools.get(index).map(provider),
                handle.clone(),
            )))
        };
        let _pools: Vec<_> = (0..driver.core().cluster.pools().len()).map(run_pool).collect();
        let _sweeping = AbortOnDropHandle::new(tokio::spawn(uploads.clone().sweep(handle.clone())));
        let clients = RequireToken::of_clients(&credentials.client.token);
        let executors = RequireToken::of_executors(&credentials.executor.token);
        let api =
            SchedulerServer::new(Api::new(handle.clone(), driver.segments(), uploads.clone(), &config.pools))
                .max_decoding_message_size(limits::JOB_FILE_BYTES + (1 << 20));
        let control = ControlServer::new(Control::new(handle, credentials.clone(), uploads))
            .max_decoding_message_size(MESSAGE_BYTES);
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<SchedulerServer<Api>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(v1::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let server = transport::server(&credentials.certificate, &credentials.key)?
            .accept_http1(true)
            .add_routes(Routes::from(
                Routes::default().into_axum_router().merge(pools::archive::routes(executors.clone())),
            ))
            .add_service(InterceptedService::new(api, clients.clone()))
            .add_service(InterceptedService::new(health, clients.clone()))
            .add_service(InterceptedService::new(reflection().build_v1()?, clients.clone()))
            .add_service(InterceptedService::new(reflection().build_v1alpha()?, clients))
            .add_service(InterceptedService::new(control, executors))
            .serve_with_incoming_shutdown(transport::incoming(listener)?, shutdown.clone().cancelled_owned());
        let mut server = tokio::spawn(server);
        let result = tokio::spawn(driver.run(shutdown.clone())).await;
        shutdown.cancel();
        _ = tokio::time::timeout(LAST_CALLS, &mut server).await;
        server.abort();
        tracing::info!("scheduler stopped");
        result?
    }
}

/// Keeps a second scheduler from touching anything.
fn lock(dir: &Path) -> anyhow::Result<File> {
    let file = File::options().append(true).create(true).open(dir.join("scheduler.lock"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => anyhow::bail!("another scheduler is using it"),
        locked => Ok(locked.map(|()| file)?),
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
