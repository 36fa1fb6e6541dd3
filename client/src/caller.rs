//! Carries calls and streams across a restart of the scheduler.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use gangway_proto::access::Access;
use gangway_proto::transport::{self, Connection, MESSAGE_BYTES, SCHEDULER_NAME};
use gangway_proto::v1::scheduler_client::SchedulerClient;
use tokio::time::Instant;
use tonic::{Code, Response, Status, Streaming};

use crate::error::{Error, Result};

/// How long a scheduler that has answered before may stay away.
const LONGEST_OUTAGE: Duration = Duration::from_secs(600);
/// How long standby schedulers get to take over from one that has not answered yet.
const FAILOVER: Duration = Duration::from_secs(8);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub type Rpc = SchedulerClient<Connection>;
pub type Stream<T> = BoxStream<'static, Result<T>>;

#[derive(Clone)]
pub struct Caller {
    rpc: Rpc,
    access: Arc<Access>,
    has_answered: Arc<AtomicBool>,
}

impl Caller {
    pub fn new(access: &Access) -> Result<Caller> {
        let connection =
            transport::connect(access, &access.address, SCHEDULER_NAME).map_err(Error::BadAccess)?;
        let rpc = SchedulerClient::new(connection).max_decoding_message_size(MESSAGE_BYTES);
        Ok(Caller { rpc, access: access.clone().into(), has_answered: Arc::default() })
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    pub async fn call<Q: Clone, A, F>(&self, request: Q, send: impl Fn(Rpc, Q) -> F) -> Result<A>
    where
        F: Future<Output = std::result::Result<Response<A>, Status>>,
    {
        let mut outage = None;
        loop {
            match send(self.rpc.clone(), request.clone()).await {
                Ok(answer) => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    return Ok(answer.into_inner());
                }
                Err(status) => self.pause_after(status, &mut outage).await?,
            }
        }
    }

    /// `advance` moves the request past each item, so that a broken stream goes on where it stopped.
    pub fn follow<Q, A, F>(&self, request: Q, open: fn(Rpc, Q) -> F, advance: fn(&mut Q, &A)) -> Stream<A>
    where
        Q: Clone + Send + 'static,
        A: Send + 'static,
        F: Future<Output = std::result::Result<Response<Streaming<A>>, Status>> + Send + 'static,
    {
        let step = move |(caller, mut request, mut stream): (Caller, Q, Option<Streaming<A>>)| async move {
            let mut outage = None;
            loop {
                let mut items = match stream.take() {
                    Some(items) => items,
                    None => caller.call(request.clone(), open).await?,
                };
                match items.message().await {
                    Ok(None) => return Ok(None),
                    Ok(Some(item)) => {
                        advance(&mut request, &item);
                        return Ok(Some((item, (caller, request, Some(items)))));
                    }
                    Err(status) => caller.pause_after(status, &mut outage).await?,
                }
            }
        };
        futures::stream::try_unfold((self.clone(), request, None), step).boxed()
    }

    /// Fails unless the call is worth making again.
    async fn pause_after(&self, status: Status, outage: &mut Option<Instant>) -> Result<()> {
        // Only a fault of the connection has a source: the scheduler's own answers do not.
        if status.code() != Code::Unavailable && status.source().is_none() {
            return Err(Error::Refused(status));
        }
        let so_far = outage.get_or_insert_with(Instant::now).elapsed();
        let patience = match self.has_answered.load(Ordering::Relaxed) {
            true => LONGEST_OUTAGE,
            false if self.access.has_standbys() => FAILOVER,
            false => Duration::ZERO,
        };
        if so_far >= patience {
            let mut cause = transport::describe(&status);
            if cause.contains("invalid peer certificate") {
                cause += "; the access file is another cluster's, or older than the scheduler's CA";
            }
            return Err(Error::Unreachable { address: self.access.address.clone(), cause });
        }
        tokio::time::sleep(so_far.clamp(Duration::from_millis(10), LONGEST_PAUSE)).await;
        Ok(())
    }
}
