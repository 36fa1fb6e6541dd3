//! Reads one partition of a materialized edge, in the order of its producers, wherever they ran.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use gangway_common::protocol::{Location, Outcome};
use gangway_common::{ExecutorId, JobId, StageId};
use gangway_proto::executor::{Block, FetchRequest, Fetched, Producer};
use tonic::{Code, Streaming};

use super::Exchange;
use super::peers::Peer;
use super::store::JobStore;

/// Bounds the streams, and so the buffers, that one reader has open.
const HOLDERS_AT_ONCE: usize = 8;
const PRODUCERS_AT_ONCE: usize = 10_000;
/// A brief fault in the network should not cost a rerun of the producers.
const REDIALS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1000)];

/// Word that output has moved can come a moment after its old holder has deleted it.
const NEWS_OF_A_MOVE: Duration = Duration::from_secs(2);

type Answers = BoxStream<'static, Result<Fetched, String>>;

/// A holder that could not be read from, and why.
type Broken = (ExecutorId, String);

pub struct Fetch<'a> {
    exchange: &'a Exchange,
    store: Arc<JobStore>,
    /// With no producers. Its `skip` is how much of the first one has been read.
    request: FetchRequest,
    /// When the scheduler said where the producers' output is.
    told_at: Instant,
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
        told_at: Instant,
    ) -> Self {
        let request =
            FetchRequest { job: job.0, stage: stage.0, outlet, partition, producers: Vec::new(), skip: 0 };
        Fetch {
            exchange,
            store: exchange.store(job),
            request,
            producers: producers.into(),
            told_at,
            requested: 0,
            streams: BTreeMap::new(),
        }
    }

    /// Gives data with the index of its producer. `None` only once every producer has been read to its end.
    pub async fn next(&mut self) -> Result<Option<(u32, Bytes)>, Outcome> {
        loop {
            let (holder, cause) = match self.read().await {
                Ok(data) => return Ok(data),
                Err(broken) => broken,
            };
            (self.streams, self.requested) = Default::default();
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
                let fetched = stream.next().await.unwrap_or_else(|| Err("the stream stopped short".into()));
                blocks.extend(fetched.map_err(|cause| (holder, cause))?.blocks);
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
            stream.map(|stream| (holder, (stream, VecDeque::new()))).map_err(|cause| (holder, cause))
        });
        self.streams = futures::future::try_join_all(opened).await?.into_iter().collect();
        Ok(())
    }
}

async fn open(exchange: &Exchange, holder: ExecutorId, request: FetchRequest) -> Result<Answers, String> {
    if holder == exchange.id() || holder == ExecutorId::OBJECTS {
        let stream = match holder {
            ExecutorId::OBJECTS => exchange.read_parked(request).await.map_err(|error| error.to_string())?,
            _ => exchange.read(request).map_err(|status| status.message().to_owned())?,
        };
        return Ok(stream.map_err(|status| status.message().to_owned()).boxed());
    }
    let peer = exchange.peers.get(holder)?;
    let (mut client, mut redials) = (peer.client.clone(), REDIALS.into_iter());
    let stream = loop {
        match peer.unless_gone(client.fetch(request.clone())).await {
            Ok(response) => break response.into_inner(),
            Err(status) => match redials.next().filter(|_| status.code() == Code::Unavailable) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Err(peer.describe(&status)),
            },
        }
    };
    let step = |(peer, mut stream): (Peer, Streaming<Fetched>)| async move {
        let fetched = peer.unless_gone(stream.message()).await.map_err(|status| peer.describe(&status))?;
        Ok(fetched.map(|fetched| (fetched, (peer, stream))))
    };
    Ok(futures::stream::try_unfold((peer, stream), step).boxed())
}
