//! The scheduler's end of each executor's session.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use gangway_common::ExecutorId;
use gangway_common::job_file::check_name;
use gangway_common::protocol::Report;
use gangway_proto::encoder::Encoder;
use gangway_proto::executor::{DownloadRequest, Frame, control_server};
use gangway_proto::frames::Joiner;
use gangway_proto::session::{Down, EXECUTOR_KEY, Up};
use gangway_proto::version::{self, Version};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::core::Core;
use crate::credentials::Credentials;
use crate::driver::{Handle, stopping};
use crate::sessions::{Outlet, SessionId};
use crate::uploads::Uploads;

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// Messages at least this large count against `BULK_BYTES` until they are written.
const BULKY_FRAME: usize = 64 << 10;
const BULK_BYTES: usize = 64 << 20;
/// How many refused hosts are remembered, and how many complaints one session may put in the log.
const REFUSED_HOSTS: usize = 100_000;
const COMPLAINTS: usize = 100;

pub struct Control {
    handle: Handle,
    credentials: Arc<Credentials>,
    uploads: Uploads,
    sessions: AtomicU64,
    bulk: Arc<Semaphore>,
    encoder: Encoder,
    /// An executor that is refused keeps calling, and the log says so once.
    refused: Mutex<HashSet<(Option<IpAddr>, Version)>>,
}

impl Control {
    pub fn new(handle: Handle, credentials: Arc<Credentials>, uploads: Uploads) -> Self {
        Control {
            handle,
            uploads,
            credentials,
            sessions: AtomicU64::new(0),
            bulk: Arc::new(Semaphore::new(BULK_BYTES)),
            encoder: Encoder::default(),
            refused: Mutex::default(),
        }
    }

    /// Refuses an executor whose version is too far from this one. It is not given up for as long as it keeps
    /// calling, so that its tasks are still there when the upgrade is mended.
    async fn check_version(&self, headers: &MetadataMap, host: Option<IpAddr>) -> Result<(), Status> {
        let theirs = Version::of_peer(headers);
        let Err(cause) = version::check(("the scheduler", &Version::own()), ("the executor", &theirs)) else {
            return Ok(());
        };
        let is_news = {
            let mut refused = self.refused.lock();
            refused.len() < REFUSED_HOSTS && refused.insert((host, theirs))
        };
        if is_news {
            tracing::warn!(host = host.map(tracing::field::display), "executor refused: {cause}");
        }
        if let Some(id) = headers.get(EXECUTOR_KEY).and_then(|id| id.to_str().ok()?.parse().ok()) {
            let cause = cause.clone();
            self.handle.tell(move |core| core.cluster.note_refusal(ExecutorId(id), cause)).await?;
        }
        Err(Status::failed_precondition(cause))
    }
}

#[tonic::async_trait]
impl control_server::Control for Control {
    type SessionStream = BoxStream<'static, Result<Frame, Status>>;

    type DownloadStream = Self::SessionStream;

    async fn download(
        &self,
        request: Request<DownloadRequest>,
    ) -> Result<Response<Self::DownloadStream>, Status> {
        let parts =
            self.uploads.read(request.get_ref().sha256.parse().map_err(Status::invalid_argument)?).await?;
        Ok(Response::new(parts.map_ok(|payload| Frame { payload, ..Frame::default() }).boxed()))
    }

    async fn session(
        &self,
        request: Request<Streaming<Frame>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let host = request.remote_addr().map(|address| address.ip());
        let (headers, _, mut frames) = request.into_parts();
        self.check_version(&headers, host).await?;
        let (mut joiner, mut first) = (Joiner::default(), None);
        while first.is_none()
            && let Some(frame) =
                tokio::time::timeout(HELLO_TIMEOUT, frames.message()).await.unwrap_or(Ok(None))?
        {
            first = joiner.take(frame).await?;
        }
        let Some((Up::Hello { hello, public_key }, _)) = first else {
            return Err(Status::invalid_argument("a session starts with a hello"));
        };
        check_name(&hello.registration.name).map_err(Status::invalid_argument)?;
        let session = SessionId(self.sessions.fetch_add(1, Ordering::Relaxed));
        let capabilities = hello.registration.traits.capabilities().map(str::to_owned).collect();
        let (outlet, outgoing) = Outlet::new(self.encoder.clone(), capabilities);
        let mut complaints = Complaints { executor: hello.registration.name.clone(), said: HashSet::new() };
        let (answer, answered) = oneshot::channel();
        let (handle, credentials, bulk) = (self.handle.clone(), self.credentials.clone(), self.bulk.clone());
        // In a task of its own, so that the core hears of the disconnection even if this call is dropped.
        tokio::spawn(async move {
            let greeted = handle
                .ask(move |core| core.greet(*hello, (&credentials, &public_key), session, outlet))
                .await;
            _ = answer.send(greeted.clone());
            let id = greeted?;
            if let Err(status) = receive(&handle, id, session, frames, bulk, &mut complaints).await
                && status.code() == Code::InvalidArgument
            {
                complaints.log(status.message());
            }
            handle
                .tell(move |core| {
                    if core.sessions.is_live(id, session) {
                        tracing::warn!(executor = core.cluster.fleet().name(id), "executor disconnected");
                        core.sessions.close(id);
                        core.cluster.disconnected(id);
                    }
                })
                .await
        });
        answered.await.map_err(|_| stopping())??;
        let mut response = Response::new(outgoing.map(Ok).boxed());
        Version::own().announce(response.metadata_mut());
        Ok(response)
    }
}

/// Tells executors of every standby, which their access files may be too old to list.
pub async fn announce(mut schedulers: crate::Schedulers, handle: Handle) {
    loop {
        let addresses = schedulers.borrow_and_update().clone();
        if handle.tell(|core| core.sessions.announce(addresses)).await.is_err()
            || schedulers.changed().await.is_err()
        {
            return;
        }
    }
}

/// Logs what the two ends of one session have not understood of each other, each thing once.
struct Complaints {
    executor: String,
    said: HashSet<String>,
}

impl Complaints {
    fn note(&mut self, message: &Up) {
        match message {
            Up::Reports { reports, .. } => {
                for report in reports {
                    if let Report::Unreadable(cause) = report {
                        self.log(&format!("a report is skipped: {cause}"));
                    }
                }
            }
            Up::Refused(what) => self.log(&format!("the executor has refused {what:.1000}")),
            Up::Unknown => self.log("a message is skipped, since its kind is unknown"),
            Up::Hello { .. } | Up::Heartbeat(_) => {}
        }
    }

    fn log(&mut self, complaint: &str) {
        if self.said.len() < COMPLAINTS && self.said.insert(complaint.to_owned()) {
            tracing::warn!(executor = self.executor, "{complaint}");
        }
    }
}

async fn receive(
    handle: &Handle,
    id: ExecutorId,
    session: SessionId,
    mut frames: Streaming<Frame>,
    bulk: Arc<Semaphore>,
    complaints: &mut Complaints,
) -> Result<(), Status> {
    let mut joiner = Joiner::default();
    while let Some(frame) = frames.message().await? {
        let Some((message, bytes)) = joiner.take::<Up>(frame).await? else { continue };
        complaints.note(&message);
        let permit = match bytes {
            ..BULKY_FRAME => None,
            bytes => bulk.clone().acquire_many_owned(bytes.min(BULK_BYTES) as u32).await.ok(),
        };
        let apply = move |core: &mut Core| {
            if !core.sessions.is_live(id, session) {
                return;
            }
            core.cluster.heard_from(id);
            match message {
                Up::Heartbeat(sent) => core.sessions.send_now(id, Down::Heard(sent)),
                Up::Reports { first, reports } => {
                    for (offset, report) in (0..).zip(reports) {
                        core.report(id, first.saturating_add(offset), report);
                    }
                    core.batch.permits.extend(permit);
                }
                Up::Hello { .. } | Up::Refused(_) | Up::Unknown => {}
            }
        };
        handle.tell(apply).await?;
    }
    Ok(())
}
