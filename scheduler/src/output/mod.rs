//! Tasks' output and logs: bytes in a few large files, and an index of them by job.

mod index;
mod segments;

pub use index::{Chunk, Index, JobOutput};
pub use segments::{Extent, SegmentWriter, Segments};

use bytes::Bytes;
use tonic::Status;

use crate::driver::stopping;
use crate::postgres::Files;

#[derive(Clone)]
pub enum Reader {
    Embedded(Segments),
    Shared(Files),
}

impl Reader {
    pub async fn read(self, extents: Vec<Extent>) -> Result<Vec<Bytes>, Status> {
        let read = match self {
            Reader::Embedded(segments) => {
                async { Ok(tokio::task::spawn_blocking(move || segments.read(&extents)).await??) }.await
            }
            Reader::Shared(files) => match files.read_output(&extents).await {
                Err(error) if !files.term.is_held() || error.is::<tokio_postgres::Error>() => {
                    return Err(stopping());
                }
                read => read,
            },
        };
        read.map_err(|error| Status::data_loss(format!("cannot read what the job wrote: {error:#}")))
    }
}
