//! Reads one partition of a materialized edge, in the order of its producers, wherever they ran.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use gangway_common::protocol::{Location, Outcome};
use gangway_common::{ExecutorId, JobId, StageId};
use gangway_proto::executor::{Block, FetchRequest, Fetched, Producer};
use tonic::{Status, Streaming};

use super::peers::{Patience, Peer};
use super::store::JobStore;
use super::{Exchange, parked, service};

/// Bounds the streams, and so the buffers, that one reader has open.
const HOLDERS_AT_ONCE: usize = 8;
const PRODUCERS_AT_ONCE: usize = 10_000;

/// Word that output has moved can come a moment after its old holder has deleted it.
const NEWS_OF_A_MOVE: Duration = Duration::from_secs(2);

type Answers = BoxStream<'static, Result<Fetched, Fault>>;

/// Why a holder could not be read from.
enum Fault {
    Call(Box<(Peer, Status)>),
    Other(String),
}

type Broken = (ExecutorId, Fault);

pub struct Fetch<'a> {
    exchange: &'a Exchange,
    store: Arc<JobStore>,
    /// With no producers. Its `skip` is how much of the first one has been read.
    request: FetchRequest,
    /// The machine's uptime when the scheduler said where the producers' output is.
    told_at: Duration,
    /// Those not yet read to their end. The first `requested` of them have been asked for.
    producers: VecDeque<(u32, Location)>,
    requested: usize,
    streams: BTreeMap<ExecutorId, (Answers, VecDeque<Block>)>,
}

impl<'a> Fetch<'a> {
    pub fn new(
        exchange: &'a Exchange,
        job: JobId,
        stage: StageId,
        outlet: u32,
        partition: u32,
        producers: Vec<(u32, Location)>,
        told_at: Duration,
    ) -> Self {
        let request =
            FetchRequest { job: job.0, stage: stage.0, outlet, partition, producers: Vec::new(), skip: 0 };
        Fetch {
            exchange,
            store: exchange.stores.of(job),
            request,
            producers: producers.into(),
            told_at,
            requested: 0,
            streams: BTreeMap::new(),
        }
    }

    /// Gives data with the index of its producer. `None` only once every producer has been read to its end.
    pub async fn next(&mut self) -> Result<Option<(u32, Bytes)>, Outcome> {
        let mut patience = Patience::default();
        loop {
            let (holder, fault) = match self.read().await {
                Ok(data) => return Ok(data),
                Err(broken) => broken,
            };
            (self.streams, self.requested) = Default::default();
            let cause = match fault {
                Fault::Call(call) if patience.allows_another_try(&call.1).await => continue,
                Fault::Call(call) => call.0.describe(&call.1),
                Fault::Other(cause) => cause,
            };
            patience = Patience::default();
            if !self.has_moved(holder).await {
                let cause = format!("its input could not be read: {cause}");
                return Err(Outcome::InputLost { stage: StageId(self.request.stage), holder, cause });
            }
        }
    }

    async fn has_moved(&mut self, holder: ExecutorId) -> bool {
        let stage = StageId(self.request.stage);
        let held: Vec<_> = self
            .producers
            .iter()
            .filter(|(_, at)| at.executor == holder)
            .map(|&(task, at)| (stage, task, at.attempt))
            .collect();
        // The scheduler tells of a move before it gives the holder up.
        let patience = if self.exchange.peers.is_known(holder) { NEWS_OF_A_MOVE } else { Duration::ZERO };
        let mut moved = self.store.moved.subscribe();
        let news = moved.wait_for(|moved| {
            held.iter().any(|output| {
                moved.get(output).is_some_and(|&(when, to)| when >= self.told_at && to != holder)
            })
        });
        tokio::time::timeout(patience, news).await.is_ok()
    }

    async fn read(&mut self) -> Result<Option<(u32, Bytes)>, Broken> {
        while let Some(&(producer, Location { executor: holder, .. })) = self.producers.front() {
            let Some((stream, blocks)) = self.streams.get_mut(&holder).filter(|_| self.requested > 0) else {
                self.request_more().await?;
                continue;
            };
            let Some(block) = blocks.pop_front() else {
                let fetched = stream
                    .next()
                    .await
                    .unwrap_or_else(|| Err(Fault::Other("the stream stopped short".into())));
                blocks.extend(fetched.map_err(|fault| (holder, fault))?.blocks);
                continue;
            };
            self.request.skip += block.data.len() as u64;
            if block.last {
                self.producers.pop_front();
                (self.requested, self.request.skip) = (self.requested - 1, 0);
            }
            if !block.data.is_empty() {
                return Ok(Some((producer, block.data)));
            }
        }
        self.finish_streams().await;
        Ok(None)
    }

    /// A stream that is dropped before its end is reset, and servers limit how often that may happen.
    async fn finish_streams(&mut self) {
        for (mut stream, _) in std::mem::take(&mut self.streams).into_values() {
            stream.next().await;
        }
    }

    async fn request_more(&mut self) -> Result<(), Broken> {
        self.finish_streams().await;
        let mut by_holder: BTreeMap<ExecutorId, Vec<Producer>> = BTreeMap::new();
        for (task, at) in self.producers.iter_mut().take(PRODUCERS_AT_ONCE) {
            at.executor = self
                .store
                .moved
                .borrow()
                .get(&(StageId(self.request.stage), *task, at.attempt))
                .filter(|(when, _)| *when >= self.told_at)
                .map_or(at.executor, |&(_, to)| to);
            let (task, Location { executor, attempt }) = (*task, *at);
            if by_holder.len() == HOLDERS_AT_ONCE && !by_holder.contains_key(&executor) {
                break;
            }
            by_holder.entry(executor).or_default().push(Producer { task, attempt: attempt.0 });
            self.requested += 1;
        }
        let (exchange, request, first) = (self.exchange, &self.request, self.producers[0].1.executor);
        let opened = by_holder.into_iter().map(|(holder, producers)| async move {
            let skip = if holder == first { request.skip } else { 0 };
            let stream = open(exchange, holder, FetchRequest { producers, skip, ..request.clone() }).await;
            stream.map(|stream| (holder, (stream, VecDeque::new()))).map_err(|fault| (holder, fault))
        });
        self.streams = futures::future::try_join_all(opened).await?.into_iter().collect();
        Ok(())
    }
}

async fn open(exchange: &Exchange, holder: ExecutorId, request: FetchRequest) -> Result<Answers, Fault> {
    if holder == exchange.id() || holder == ExecutorId::OBJECTS {
        let other = |status: Status| Fault::Other(status.message().to_owned());
        let stream = match holder {
            ExecutorId::OBJECTS => {
                parked::read(exchange, request).await.map_err(|error| Fault::Other(error.to_string()))?
            }
            _ => service::read(exchange, request).map_err(other)?,
        };
        return Ok(stream.map_err(other).boxed());
    }
    let peer = exchange.peers.get(holder).map_err(Fault::Other)?;
    let fault = |peer: &Peer, status| Fault::Call(Box::new((peer.clone(), status)));
    let opened = peer.unless_gone(peer.client.clone().fetch(request)).await;
    let stream = opened.map_err(|status| fault(&peer, status))?.into_inner();
    let step = move |(peer, mut stream): (Peer, Streaming<Fetched>)| async move {
        let fetched = peer.unless_gone(stream.message()).await.map_err(|status| fault(&peer, status))?;
        Ok(fetched.map(|fetched| (fetched, (peer, stream))))
    };
    Ok(futures::stream::try_unfold((peer, stream), step).boxed())
}
