//! Reads blocks from whichever store has them, and checks them.

use anyhow::ensure;
use bytes::Bytes;
use tonic::Status;

use super::{Extent, Part, Piece, Segments};
use crate::driver::stopping;
use crate::postgres::Files;

#[derive(Clone)]
pub enum Reader {
    Embedded(Segments),
    Shared(Files),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// That of the parts, with a piece for each.
    Given,
    /// That of their positions.
    Arrival,
}

impl Reader {
    pub async fn read(&self, parts: &[Part], order: Order) -> Result<Vec<Piece>, Status> {
        self.read_checked(parts, order).await.map_err(|error| match self {
            Reader::Shared(files) if !files.term.is_held() || error.is::<tokio_postgres::Error>() => stopping(),
            _ => Status::data_loss(format!(
                "cannot read what the job wrote: {error:#}; restore that from a backup, or submit the job again"
            )),
        })
    }

    async fn read_checked(&self, parts: &[Part], order: Order) -> anyhow::Result<Vec<Piece>> {
        let extents = parts.iter().filter_map(|part| match part {
            Part::Stored(block) if !block.is_cut() => Some(block.extent),
            _ => None,
        });
        let (mut loaded, mut pieces) = (self.load(extents.collect()).await?.into_iter(), Vec::new());
        for part in parts {
            let block = match part {
                Part::Stored(block) => block,
                Part::Held(piece) => {
                    pieces.push(piece.clone());
                    continue;
                }
            };
            let bytes = if block.is_cut() { Bytes::new() } else { loaded.next().unwrap_or_default() };
            ensure!(block.is_intact(&bytes), "{} is damaged", self.name(block.extent.segment));
            match order {
                Order::Given => pieces.push(block.joined(bytes)),
                Order::Arrival => pieces.extend(block.pieces(bytes)),
            }
        }
        if order == Order::Arrival {
            pieces.sort_by_key(|piece| piece.at);
        }
        Ok(pieces)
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
