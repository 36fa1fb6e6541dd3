//! Materialized output in an object store, where an executor leaves it that has no peer.
//!
//! Each task's file is copied as it is, and its list of runs goes in a second object, with a checksum.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use gangway_common::protocol::Handover;
use gangway_common::{AttemptId, ExecutorId};
use gangway_objects::{AT_ONCE, Place, Upload};
use gangway_proto::executor::{Copied, FetchRequest, Producer, Run};
use xxhash_rust::xxh3::xxh3_64;

use super::Exchange;
use super::handover::pieces;
use super::run::{seal, unseal};
use super::service::{FetchStream, partition_of};
use super::store::Indexed;

const UPLOADS_AT_ONCE: usize = 4;

pub struct Parked {
    place: Place,
    runs: Vec<Run>,
}

impl Indexed for Parked {
    type Open = Place;
    const BLOCKS_AT_ONCE: u64 = 8;

    fn name(&self) -> String {
        self.place.to_string()
    }

    fn runs(&self) -> &[Run] {
        &self.runs
    }

    fn open(&self) -> io::Result<Place> {
        Ok(self.place.clone())
    }

    fn read(place: &Place, range: Range<u64>) -> io::Result<Bytes> {
        gangway_objects::wait(place.read_range(range))
    }
}

fn file_name(Producer { task, attempt }: Producer) -> String {
    format!("{task}-{attempt}")
}

fn parking(exchange: &Exchange, job: u64, stage: u32) -> io::Result<Place> {
    let uri = exchange
        .peers
        .address(ExecutorId::OBJECTS)
        .ok_or_else(|| io::Error::other("the scheduler has no --objects"))?;
    Ok(Place::parse(&uri)?.join(&format!("{job}/{stage}")))
}

pub async fn park(exchange: &Exchange, Handover { job, stage, outputs, .. }: &Handover) -> io::Result<()> {
    let folder = parking(exchange, job.0, stage.0)?;
    let copy = |(task, AttemptId(attempt))| {
        park_one(exchange, folder.clone(), job.0, stage.0, Producer { task, attempt })
    };
    futures::stream::iter(outputs.to_vec()).map(copy).buffer_unordered(UPLOADS_AT_ONCE).try_collect().await
}

async fn park_one(
    exchange: &Exchange,
    folder: Place,
    job: u64,
    stage: u32,
    producer: Producer,
) -> io::Result<()> {
    let lost = |status: tonic::Status| io::Error::other(status.message().to_owned());
    let (name, mut pieces) =
        (file_name(producer), pieces(exchange.stores.find(job, stage, &[producer]).map_err(lost)?).boxed());
    let mut upload = Upload::new(folder.clone(), &name);
    while let Some(Copied { data, runs, last }) = pieces.try_next().await.map_err(lost)? {
        upload.write(&data).await?;
        if last {
            let runs: Vec<_> =
                runs.iter().map(|run| (run.outlet, run.partitions, run.offset, run.seed)).collect();
            let mut index = serde_json::to_vec(&runs)?;
            seal(&mut index, 0, xxh3_64(name.as_bytes()));
            folder.join(&format!("{name}.runs")).write(index.into()).await?;
        }
    }
    upload.finish().await
}

pub(super) async fn read(exchange: &Exchange, request: FetchRequest) -> io::Result<FetchStream> {
    let folder = parking(exchange, request.job, request.stage)?;
    let indexes =
        futures::stream::iter(request.producers.clone()).map(|producer| load(folder.clone(), producer));
    Ok(partition_of(&request, indexes.buffered(AT_ONCE).try_collect().await?))
}

async fn load(folder: Place, producer: Producer) -> io::Result<Arc<Parked>> {
    let name = file_name(producer);
    let place = folder.join(&format!("{name}.runs"));
    let index = place.read().await.and_then(|index| unseal(index, xxh3_64(name.as_bytes())));
    let index = index.map_err(|error| io::Error::other(format!("{place}: {error}")))?;
    let runs: Vec<_> = serde_json::from_slice(&index)?;
    let runs = runs
        .into_iter()
        .map(|(outlet, partitions, offset, seed)| Run { outlet, partitions, offset, seed })
        .collect();
    Ok(Arc::new(Parked { place: folder.join(&name), runs }))
}
