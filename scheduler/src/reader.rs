//! Reads blocks from whichever store has them, and checks them.

use anyhow::anyhow;
use bytes::Bytes;
use gangway_objects::Place;
use tonic::Status;

use crate::driver::stopping;
use crate::output::{Extent, Order, Part, Piece, Segments};
use crate::postgres::Files;
use crate::storage::Storage;

#[derive(Clone)]
pub enum Reader {
    Embedded(Segments),
    Shared(Files),
}

impl Reader {
    pub fn new(storage: Storage, objects: Option<Place>) -> Reader {
        match storage {
            Storage::Embedded(segments) => Reader::Embedded(segments),
            Storage::Shared(term) => Reader::Shared(Files { term, objects }),
        }
    }

    pub async fn read(&self, parts: &[Part], order: Order) -> Result<Vec<Piece>, Status> {
        self.read_checked(parts, order).await.map_err(|error| match self {
            Reader::Shared(files) if !files.term.is_held() || error.is::<tokio_postgres::Error>() => stopping(),
            _ => Status::data_loss(format!(
                "cannot read what the job wrote: {error:#}; restore that from a backup, or submit the job again"
            )),
        })
    }

    async fn read_checked(&self, parts: &[Part], order: Order) -> anyhow::Result<Vec<Piece>> {
        let loaded = self.load(Part::extents(parts)).await?;
        Part::pieces(parts, loaded, order)
            .map_err(|damaged| anyhow!("{} is damaged", self.name(damaged.segment)))
    }

    async fn load(&self, extents: Vec<Extent>) -> anyhow::Result<Vec<Bytes>> {
        match self.clone() {
            _ if extents.is_empty() => Ok(Vec::new()),
            Reader::Embedded(segments) => {
                Ok(tokio::task::spawn_blocking(move || segments.read(&extents)).await??)
            }
            Reader::Shared(files) => files.read_output(&extents).await,
        }
    }

    fn name(&self, segment: u64) -> String {
        match self {
            Reader::Embedded(segments) => segments.path(segment).display().to_string(),
            Reader::Shared(_) => {
                format!("{} in PostgreSQL or the object store", Files::segment_name(segment))
            }
        }
    }
}
