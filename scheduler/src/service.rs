//! One scheduler, from opening its state to serving all that it serves.

use std::fs::File;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::limits;
use gangway_proto::access::Access;
use gangway_proto::executor::control_server::ControlServer;
use gangway_proto::transport::{self, MESSAGE_BYTES, RequireToken};
use gangway_proto::v1::{self, scheduler_server::SchedulerServer};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;

use crate::api::Api;
use crate::config::{self, Config, Schedulers};
use crate::control::{self, Control};
use crate::credentials::Credentials;
use crate::driver::{Driver, Handle};
use crate::output::Segments;
use crate::reader::Reader;
use crate::secrets::Secrets;
use crate::storage::Storage;
use crate::uploads::Uploads;
use crate::{chores, dashboard, pools, postgres, state_dir};

/// A scheduler that has its state, its port and its access files, and is ready to serve.
pub struct Scheduler {
    listener: TcpListener,
    credentials: Arc<Credentials>,
    driver: Driver,
    handle: Handle,
    storage: Storage,
    schedulers: Schedulers,
    config: Config,
    lock: Option<File>,
}

/// How long calls in flight get to finish once the scheduler has stopped.
const LAST_CALLS: Duration = Duration::from_millis(500);

impl Scheduler {
    /// On the embedded store.
    pub fn start(config: Config) -> anyhow::Result<Scheduler> {
        let dir = &config.state_dir;
        let lock = Some(state_dir::claim(dir)?);
        anyhow::ensure!(
            !dir.join(postgres::MARKER).try_exists()?,
            "the cluster of {} is in PostgreSQL; start `gangway-scheduler` with its --store",
            dir.display()
        );
        let storage = Storage::Embedded(Segments::open(dir.join("output"))?);
        let scheduler = Scheduler::open(config.clone(), storage, || {
            let (listener, address) = config.bind()?;
            let credentials = Credentials::new(Secrets::open(dir)?, &address)?;
            credentials.write_files(dir, &address, !config.settings.fixed_size)?;
            Ok((listener, Arc::new(credentials), watch::channel(vec![address]).1))
        })?;
        Ok(Scheduler { lock, ..scheduler })
    }

    /// `listen` is called only once the journal has been read.
    pub(crate) fn open(
        config: Config,
        storage: Storage,
        listen: impl FnOnce() -> anyhow::Result<(TcpListener, Arc<Credentials>, Schedulers)>,
    ) -> anyhow::Result<Scheduler> {
        let (driver, handle) = Driver::open(config.clone(), storage.clone())?;
        let (listener, credentials, schedulers) = listen()?;
        let (address, state) = (&credentials.client.address, config.state_dir.display());
        tracing::info!(listen = %listener.local_addr()?, %address, %state, "scheduler started");
        Ok(Scheduler { listener, credentials, driver, handle, storage, schedulers, config, lock: None })
    }

    /// The address in the access files.
    pub fn address(&self) -> &str {
        &self.credentials.client.address
    }

    /// Serves until `shutdown`, and commits what is left. Running tasks carry on without it.
    pub async fn serve(self, shutdown: CancellationToken) -> anyhow::Result<()> {
        let Scheduler { listener, credentials, driver, handle, storage, schedulers, config, lock: _held } =
            self;
        let state_dir = std::path::absolute(&config.state_dir)?;
        let cluster_id = &driver.core().cluster_id;
        let objects = config.objects.as_ref().map(|objects| objects.join(cluster_id));
        let output = Reader::new(storage, objects.clone());
        let files = if let Reader::Shared(files) = &output { Some(files.clone()) } else { None };
        let mut chores = JoinSet::new();
        // This scheduler comes first, since a new host fetches the executor from it.
        let mut addresses = schedulers.borrow().clone();
        addresses.sort_by_key(|address| *address != credentials.executor.address);
        let access = Access { address: addresses.join(","), ..credentials.executor.clone() };
        for index in 0..driver.core().cluster.pools().len() {
            let receipts = files.clone().map(postgres::Receipts);
            let provider = |pool| pools::provider(pool, access.clone(), cluster_id, &state_dir, receipts);
            chores.spawn(chores::pool::run(index, config.pools.get(index).map(provider), handle.clone()));
        }
        if let Some(objects) = &objects {
            chores.spawn(chores::parking::keep_tidy(objects.join(config::PARKING), handle.clone()));
        }
        if let Some(files) = &files {
            chores.spawn(chores::shared_files::keep_tidy(files.clone(), handle.clone()));
            chores.spawn(control::announce(schedulers, handle.clone()));
        }
        let uploads = Uploads::new(state_dir.join("uploads"), config.upload_quota, files);
        chores.spawn(uploads.clone().sweep(handle.clone()));
        if !config.settings.fixed_size {
            chores.spawn(dashboard::keep_timeline(handle.clone()));
        }
        let pages = dashboard::routes(handle.clone(), output.clone(), &credentials.client);
        let clients = RequireToken::of_clients(&credentials.client.token);
        let executors = RequireToken::of_executors(&credentials.executor.token);
        let api = SchedulerServer::new(Api::new(handle.clone(), output, uploads.clone(), &config.pools))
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
        let incoming = transport::incoming(listener, &credentials.certificate, &credentials.key)?;
        let server = transport::server()
            .accept_http1(true)
            .add_routes(Routes::from(
                Routes::default()
                    .into_axum_router()
                    .merge(pools::archive::routes(executors.clone()))
                    .merge(pages),
            ))
            .add_service(InterceptedService::new(api, clients.clone()))
            .add_service(InterceptedService::new(health, clients.clone()))
            .add_service(InterceptedService::new(reflection().build_v1()?, clients.clone()))
            .add_service(InterceptedService::new(reflection().build_v1alpha()?, clients))
            .add_service(InterceptedService::new(control, executors))
            .serve_with_incoming_shutdown(incoming, shutdown.clone().cancelled_owned());
        let mut server = tokio::spawn(server);
        let result = tokio::spawn(driver.run(shutdown.clone())).await;
        shutdown.cancel();
        drop(chores);
        if tokio::time::timeout(LAST_CALLS, &mut server).await.is_err() {
            server.abort();
            _ = server.await;
        }
        tracing::info!("scheduler stopped");
        result?
    }
}
