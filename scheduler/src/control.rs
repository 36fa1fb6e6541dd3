//! The scheduler's end of each executor's session.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use gangway_common::ExecutorId;
use gangway_common::job_file::check_name;
use gangway_proto::executor::{DownloadRequest, Frame, control_server};
use gangway_proto::frames::Joiner;
use gangway_proto::session::{Down, Up, VERSION, VERSION_KEY};
use tokio::sync::{Semaphore, oneshot};
use tonic::{Request, Response, Status, Streaming};

use crate::core::Core;
use crate::credentials::Credentials;
use crate::driver::{Handle, stopping};
use crate::sessions::{Outlet, SessionId};
use crate::uploads::Uploads;

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// Messages at least this large count against `BULK_BYTES` until they are written.
const BULKY_FRAME: usize = 64 << 10;
const BULK_BYTES: usize = 64 << 20;

pub struct Control {
    handle: Handle,
    credentials: Arc<Credentials>,
    uploads: Uploads,
    sessions: AtomicU64,
    bulk: Arc<Semaphore>,
}

impl Control {
    pub fn new(handle: Handle, credentials: Arc<Credentials>, uploads: Uploads) -> Self {
        Control {
            handle,
            uploads,
            credentials,
            sessions: AtomicU64::new(0),
            bulk: Arc::new(Semaphore::new(BULK_BYTES)),
        }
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
        let version = request.metadata().get(VERSION_KEY).and_then(|version| version.to_str().ok());
        if version != Some(VERSION) {
            let theirs = version.unwrap_or("unknown");
            return Err(Status::failed_precondition(format!(
                "the scheduler runs Gangway {VERSION} and this executor {theirs}; they must be the same"
            )));
        }
        let (mut frames, mut joiner, mut first) = (request.into_inner(), Joiner::default(), None);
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
        let (outlet, outgoing) = Outlet::new();
        let (answer, answered) = oneshot::channel();
        let (handle, credentials, bulk) = (self.handle.clone(), self.credentials.clone(), self.bulk.clone());
        // In a task of its own, so that the core hears of the disconnection even if this call is dropped.
        tokio::spawn(async move {
            let greeted = handle
                .ask(move |core| core.greet(*hello, (&credentials, &public_key), session, outlet))
                .await;
            _ = answer.send(greeted.clone());
            let id = greeted?;
            _ = receive(&handle, id, session, frames, bulk).await;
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
        Ok(Response::new(outgoing.map(Ok).boxed()))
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

async fn receive(
    handle: &Handle,
    id: ExecutorId,
    session: SessionId,
    mut frames: Streaming<Frame>,
    bulk: Arc<Semaphore>,
) -> Result<(), Status> {
    let mut joiner = Joiner::default();
    while let Some(frame) = frames.message().await? {
        let Some((message, bytes)) = joiner.take::<Up>(frame).await? else { continue };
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
                Up::Hello { .. } => {}
            }
        };
        handle.tell(apply).await?;
    }
    Ok(())
}
