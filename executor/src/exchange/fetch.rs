//! Reads one partition of a materialized edge, in the order of its producers, wherever they ran.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use gangway_common::protocol::{Location, Outcome};
use gangway_common::{ExecutorId, JobId, StageId};
use gangway_proto::executor::{Block, FetchRequest, Fetched, Producer};
use tonic::{Code, Streaming};

use super::Exchange;
use super::peers::Peer;

/// Bounds the streams, and so the buffers, that one reader has open.
const HOLDERS_AT_ONCE: usize = 8;
const PRODUCERS_AT_ONCE: usize = 10_000;
/// A brief fault in the network should not cost a rerun of the producers.
const REDIALS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1000)];

type Answers = BoxStream<'static, Result<Fetched, String>>;

pub struct Fetch<'a> {
    exchange: &'a Exchange,
    /// With no producers.
    request: FetchRequest,
    /// Those not yet read to their end. The first `requested` of them have been asked for.
    producers: &'a [(u32, Location)],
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
        producers: &'a [(u32, Location)],
    ) -> Self {
        let request = FetchRequest { job: job.0, stage: stage.0, outlet, partition, producers: Vec::new() };
        Fetch { exchange, request, producers, requested: 0, streams: BTreeMap::new() }
    }

    /// Gives data with the index of its producer. `None` only once every producer has been read to its end.
    pub async fn next(&mut self) -> Result<Option<(u32, Bytes)>, Outcome> {
        while let Some(&(producer, Location { executor: holder, .. })) = self.producers.first() {
            let Some((stream, blocks)) = self.streams.get_mut(&holder).filter(|_| self.requested > 0) else {
                self.request_more().await?;
                continue;
            };
            let Some(block) = blocks.pop_front() else {
                let fetched = stream.next().await.unwrap_or_else(|| Err("the stream stopped short".into()));
                blocks.extend(fetched.map_err(|cause| lost(&self.request, holder, cause))?.blocks);
                continue;
            };
            if block.last {
                (self.producers, self.requested) = (&self.producers[1..], self.requested - 1);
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

    async fn request_more(&mut self) -> Result<(), Outcome> {
        self.finish_streams().await;
        let mut by_holder: BTreeMap<ExecutorId, Vec<Producer>> = BTreeMap::new();
        for &(task, Location { executor, attempt }) in self.producers.iter().take(PRODUCERS_AT_ONCE) {
            if by_holder.len() == HOLDERS_AT_ONCE && !by_holder.contains_key(&executor) {
                break;
            }
            by_holder.entry(executor).or_default().push(Producer { task, attempt: attempt.0 });
            self.requested += 1;
        }
        let (exchange, request) = (self.exchange, &self.request);
        let opened = by_holder.into_iter().map(|(holder, producers)| async move {
            let stream = open(exchange, holder, FetchRequest { producers, ..request.clone() }).await;
            stream
                .map(|stream| (holder, (stream, VecDeque::new())))
                .map_err(|cause| lost(request, holder, cause))
        });
        self.streams = futures::future::try_join_all(opened).await?.into_iter().collect();
        Ok(())
    }
}

async fn open(exchange: &Exchange, holder: ExecutorId, request: FetchRequest) -> Result<Answers, String> {
    if holder == exchange.id() {
        let stream = exchange.read(request).map_err(|status| status.message().to_owned())?;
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

fn lost(request: &FetchRequest, holder: ExecutorId, cause: String) -> Outcome {
    Outcome::InputLost {
        stage: StageId(request.stage),
        holder,
        cause: format!("its input could not be read: {cause}"),
    }
}
