//! The executor's connections to the scheduler, and who it is to the scheduler and its peers.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use futures::{StreamExt, stream};
use gangway_common::ExecutorId;
use gangway_common::protocol::{Hello, Registration};
use gangway_proto::access::Access;
use gangway_proto::executor::Frame;
use gangway_proto::executor::control_client::ControlClient;
use gangway_proto::frames::Joiner;
use gangway_proto::session::{Down, EXECUTOR_KEY, Up};
use gangway_proto::time::uptime;
use gangway_proto::transport::{self, MESSAGE_BYTES, SCHEDULER_NAME};
use gangway_proto::version::{self, PROTOCOL, Version};
use parking_lot::Mutex;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::exchange::{self, Identity};
use crate::refusals::Refusals;
use crate::saved::{self, Packer, Unpacker};
use crate::worker::Worker;
use crate::{Config, Controls, address};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_millis(500);
const WELCOME_TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_HEARTBEAT: Duration = Duration::from_secs(2);
/// Tasks stop after this part of the scheduler's timeout, which leaves a margin before they run elsewhere.
const LEASE_PART: f64 = 0.8;

/// How long a pool's executor waits for its scheduler: when it is idle, and when it has work.
const ORPHANED: [Duration; 2] = [Duration::from_secs(120), Duration::from_secs(3600)];

pub enum Ended {
    Left,
    GivenUp,
}

pub struct Session {
    config: Arc<Config>,
    controls: Controls,
    worker: Arc<Worker>,
    nonce: u64,
    key: KeyPair,
    /// Bound before the first hello, which tells its address. It is served once there is a certificate.
    listener: Option<(TcpListener, String)>,
    registered: Option<Registered>,
    /// The addresses that a leader has named. They are dialled besides those of the access file.
    schedulers: Mutex<BTreeSet<String>>,
}

/// Why a connection ended.
enum Break {
    /// Another connection may do better.
    Passing(String),
    GivenUp,
    Fatal(anyhow::Error),
}

struct Connection {
    up: mpsc::Sender<Frame>,
    down: Streaming<Frame>,
    timeout: Duration,
    refusals: Refusals,
}

/// What a welcome has given.
struct Registered {
    id: ExecutorId,
    access: Access,
    certificate: String,
    _server: AbortOnDropHandle<()>,
}

impl Session {
    pub fn new(config: Arc<Config>, controls: Controls, worker: Arc<Worker>) -> anyhow::Result<Session> {
        Ok(Session {
            config,
            controls,
            worker,
            nonce: getrandom::u64()?,
            key: KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?,
            listener: None,
            registered: None,
            schedulers: Mutex::default(),
        })
    }

    /// `None` if it has not registered yet.
    pub fn save(&self, packer: &Packer) -> io::Result<Option<saved::Identity>> {
        let Session { config: _, controls: _, worker: _, nonce, key, listener, registered, schedulers } =
            self;
        let (Some((listener, address)), Some(Registered { id, access, certificate, _server })) =
            (listener, registered)
        else {
            return Ok(None);
        };
        Ok(Some(saved::Identity {
            id: id.0,
            life: *nonce,
            key: key.serialize_pem(),
            certificate: certificate.clone(),
            access: serde_json::to_string(access)?,
            listener: packer.file(listener),
            address: address.clone(),
            schedulers: schedulers.lock().iter().cloned().collect(),
        }))
    }

    /// It serves its peers again at once, whether or not the scheduler is there.
    pub fn restore(&mut self, saved: saved::Identity, unpacker: &Unpacker) -> anyhow::Result<()> {
        let saved::Identity { id, life, key, certificate, access, listener, address, schedulers } = saved;
        (self.nonce, self.key) = (life, KeyPair::from_pem(&key)?);
        self.listener = Some((unpacker.file(listener)?.into(), address));
        *self.schedulers.get_mut() = schedulers.into_iter().collect();
        self.controls.registered.send_replace(true);
        self.serve_peers(ExecutorId(id), &serde_json::from_str(&access)?, certificate)
    }

    pub async fn stay_connected(&mut self) -> anyhow::Result<Ended> {
        if self.registered.is_none() {
            self.worker.services.health.check(&self.worker.services.outbox).await;
        }
        let (mut retry, mut last_cause, mut alone_since) = (FIRST_RETRY, String::new(), Instant::now());
        loop {
            self.worker.restarts.note_disconnected();
            let broken = match tokio::time::timeout(WELCOME_TIMEOUT, self.connect()).await {
                Ok(Ok(connection)) => {
                    (retry, last_cause) = (FIRST_RETRY, String::new());
                    let broken = self.converse(connection).await;
                    alone_since = Instant::now();
                    broken
                }
                Ok(Err(broken)) => broken,
                Err(_) => Break::Passing("it did not answer".into()),
            };
            match broken {
                _ if self.worker.has_left() => return Ok(Ended::Left),
                Break::GivenUp => return Ok(Ended::GivenUp),
                Break::Fatal(error) => return Err(error),
                Break::Passing(cause)
                    if self.config.pooled
                        && alone_since.elapsed() > ORPHANED[usize::from(self.worker.is_needed())] =>
                {
                    anyhow::bail!("there is no scheduler to work for: {cause}")
                }
                Break::Passing(cause) if cause != last_cause => {
                    tracing::warn!("no connection to the scheduler, trying again: {cause}");
                    last_cause = cause;
                }
                Break::Passing(_) => {}
            }
            tokio::time::sleep(retry).await;
            retry = (retry * 2).min(LAST_RETRY);
        }
    }

    async fn connect(&mut self) -> Result<Connection, Break> {
        let mut access = match (Access::load(&self.config.access), &self.registered) {
            // A pool puts the file in the work folder, where a cleaner can take it.
            (Err(_), Some(last)) if !self.config.access.exists() => last.access.clone(),
            (loaded, _) => loaded.map_err(|error| Break::Passing(error.to_string()))?,
        };
        let mut addresses = self.schedulers.lock().clone();
        addresses.extend(access.addresses().map(str::to_owned));
        access.address = Vec::from_iter(addresses).join(",");
        let channel = transport::connect(&access, &access.address, SCHEDULER_NAME)
            .map_err(|cause| Break::Fatal(anyhow!(cause)))?;
        self.worker.services.cache.downloader.use_scheduler(channel.clone());
        let (hello, said_at) = (self.hello(&access).await?, uptime());
        let hello = Up::Hello { hello: Box::new(hello), public_key: self.key.der_bytes().to_vec() };
        let (up, frames) = mpsc::channel(2);
        let mut request =
            Request::new(stream::iter(hello.into_frames().await).chain(ReceiverStream::new(frames)));
        if let Some(Registered { id, .. }) = &self.registered {
            request.metadata_mut().insert(EXECUTOR_KEY, id.0.into());
        }
        let response =
            ControlClient::new(channel).max_decoding_message_size(MESSAGE_BYTES).session(request).await;
        let version = response.as_ref().ok().map(|response| Version::of_peer(response.metadata()));
        let mut down = response.and_then(check_version).map_err(|status| self.refusal(&access, &status))?;
        let mut messages =
            next_messages(&mut down, &mut Joiner::default(), WELCOME_TIMEOUT).await?.into_iter();
        let Some(Down::Welcome { id, reports, certificate, timeout }) = messages.next() else {
            return Err(Break::Passing("it did not start with a welcome".into()));
        };
        self.serve_peers(id, &access, certificate).map_err(Break::Fatal)?;
        self.worker.services.outbox.resend_after(reports);
        // Stopped tasks continue only after the orders that say which of them must not.
        let mut refusals = Refusals::new(id, &self.config.traits);
        for message in messages.chain([Down::Heard(said_at)]) {
            self.obey(message, timeout, &mut refusals)?;
        }
        self.controls.registered.send_replace(true);
        self.worker.restarts.note_connected(version);
        tracing::info!(
            name = self.config.name,
            vcores = self.config.capacity.vcores,
            "connected to {}",
            access.address
        );
        Ok(Connection { up, down, timeout, refusals })
    }

    /// Starts serving, and starts again when the token or the CA has been rotated.
    fn serve_peers(&mut self, id: ExecutorId, access: &Access, certificate: String) -> anyhow::Result<()> {
        let Some((listener, address)) = &self.listener else { return Ok(()) };
        let is_served = |Registered { access: served, .. }: &Registered| {
            (&served.ca, &served.token) == (&access.ca, &access.token)
        };
        if !self.registered.as_ref().is_some_and(is_served) {
            let (address, key) = (address.clone(), self.key.serialize_pem());
            let identity =
                Identity { id, address, access: access.clone(), certificate: certificate.clone(), key };
            let _server = exchange::serve(&self.worker.services.exchange, listener.try_clone()?, identity)?;
            self.registered = Some(Registered { id, access: access.clone(), certificate, _server });
        }
        Ok(())
    }

    fn refusal(&self, access: &Access, status: &Status) -> Break {
        let cause = format!("{}: {}", access.address, transport::describe(status));
        match status.code() {
            Code::NotFound => Break::GivenUp,
            // Once it has worked, a wrong token means a rotation, and the new file may be on its way.
            Code::Unauthenticated if *self.controls.registered.borrow() => Break::Passing(cause),
            // The versions are too far apart. A rollback can mend that, and the tasks that are here wait for it.
            Code::FailedPrecondition if self.registered.is_some() || self.worker.is_needed() => {
                self.worker.restarts.forget_scheduler_version();
                Break::Passing(cause)
            }
            Code::Unauthenticated
            | Code::AlreadyExists
            | Code::FailedPrecondition
            | Code::InvalidArgument => Break::Fatal(anyhow!("refused by the scheduler at {cause}")),
            _ => Break::Passing(cause),
        }
    }

    async fn hello(&mut self, access: &Access) -> Result<Hello, Break> {
        let address = match &self.listener {
            Some((_, address)) => address.clone(),
            None => {
                let unreachable = |error| Break::Passing(format!("{}: {error}", access.address));
                let local = address::reaching(access).await.map_err(unreachable)?;
                self.listener.insert(address::listen(&self.config, local).map_err(Break::Fatal)?).1.clone()
            }
        };
        let Config { name, capacity, traits, pooled, .. } = (*self.config).clone();
        let registration = Registration {
            name,
            home: self.worker.services.work_dir.home.clone(),
            life: self.nonce,
            address,
            capacity,
            traits,
            pooled,
            version: Version::own().release,
            protocol: PROTOCOL,
        };
        Ok(self.worker.hello(registration, self.registered.as_ref().map(|registered| registered.id)))
    }

    async fn converse(&self, connection: Connection) -> Break {
        let Connection { up, mut down, timeout, mut refusals } = connection;
        let heartbeat = (timeout / 6).clamp(Duration::from_millis(10), LONGEST_HEARTBEAT);
        let mut heartbeats = tokio::time::interval(heartbeat);
        heartbeats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let beat = async {
            loop {
                heartbeats.tick().await;
                _ = up.send(Frame::whole(Up::Heartbeat(uptime()).encode())).await;
            }
        };
        let speak = async {
            // Reports gather for as long as there is no room.
            while up.reserve().await.is_ok() {
                let (first, reports) = self.worker.services.outbox.unsent().await;
                for frame in (Up::Reports { first, reports }).into_frames().await {
                    _ = up.send(frame).await;
                }
            }
            std::future::pending::<Infallible>().await
        };
        let listen = async {
            let mut joiner = Joiner::default();
            loop {
                for complaint in refusals.take_complaints() {
                    tracing::warn!("refused {complaint}");
                    _ = up.send(Frame::whole(Up::Refused(complaint).encode())).await;
                }
                let messages = next_messages(&mut down, &mut joiner, heartbeat * 5).await?;
                messages.into_iter().try_for_each(|message| self.obey(message, timeout, &mut refusals))?;
            }
        };
        tokio::select! {
            never = beat => never,
            never = speak => match never {},
            Err::<Infallible, _>(broken) = listen => broken,
        }
    }

    fn obey(&self, message: Down, timeout: Duration, refusals: &mut Refusals) -> Result<(), Break> {
        let outbox = &self.worker.services.outbox;
        match message {
            Down::Order(order) => {
                if let Some(order) = refusals.screen(order, outbox) {
                    self.worker.obey(order);
                }
            }
            Down::Unreadable(order) => refusals.refuse_unreadable(order, outbox),
            Down::Committed(number) => outbox.commit(number),
            Down::Heard(sent) => self
                .worker
                .services
                .sandbox
                .lease()
                .set(sent.saturating_add(timeout.mul_f64(LEASE_PART)))
                .context("cannot write to the work folder")
                .map_err(Break::Fatal)?,
            Down::Schedulers(addresses) => {
                let was_alone =
                    std::mem::replace(&mut *self.schedulers.lock(), addresses.into_iter().collect())
                        .is_empty();
                // A connection to one of several is watched more closely.
                if was_alone && Access::load(&self.config.access).is_ok_and(|access| !access.has_standbys()) {
                    return Err(Break::Passing("it has a standby now".into()));
                }
            }
            Down::Welcome { .. } => {}
        }
        Ok(())
    }
}

/// The scheduler has checked too, by what it takes this build to be.
fn check_version(response: Response<Streaming<Frame>>) -> Result<Streaming<Frame>, Status> {
    let theirs = Version::of_peer(response.metadata());
    version::check(("the scheduler", &theirs), ("the executor", &Version::own()))
        .map_err(Status::failed_precondition)?;
    Ok(response.into_inner())
}

/// `patience` is for each frame.
async fn next_messages(
    down: &mut Streaming<Frame>,
    joiner: &mut Joiner,
    patience: Duration,
) -> Result<Vec<Down>, Break> {
    let broken = |status| Break::Passing(transport::describe(&status));
    loop {
        let frame = tokio::time::timeout(patience, down.message()).await;
        let frame = frame.map_err(|_| Break::Passing("it has fallen silent".into()))?.map_err(broken)?;
        let frame = frame.ok_or_else(|| Break::Passing("it closed the session".into()))?;
        if let Some((messages, _)) = joiner.take(frame).await.map_err(broken)? {
            return Ok(messages);
        }
    }
}
