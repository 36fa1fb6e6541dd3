//! Carries messages of any size in frames of a bounded size, so that heartbeats get through between them.

use std::io::{self, Write};

use futures::future::Either;
use futures::{Stream, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tonic::Status;

use crate::executor::Frame;
use crate::executor::frame::Part;

const PIECE_BYTES: usize = 2 << 20;

impl Frame {
    /// For a message that is known to be short.
    pub fn of(message: &impl Serialize) -> Frame {
        Frame::new(
            postcard::to_stdvec(message).expect("messages hold nothing that postcard refuses"),
            Part::Whole,
        )
    }

    fn new(payload: Vec<u8>, part: Part) -> Frame {
        Frame { payload: payload.into(), part: part.into() }
    }
}

/// Gathers bytes, and passes each full piece on.
struct Pieces {
    piece: Vec<u8>,
    /// With none, a full piece is an error.
    frames: Option<mpsc::Sender<Frame>>,
}

impl Pieces {
    fn pass_on(&mut self, part: Part) -> io::Result<()> {
        let frames = self.frames.as_ref().ok_or(io::ErrorKind::StorageFull)?;
        frames.blocking_send(Frame::new(std::mem::take(&mut self.piece), part)).map_err(io::Error::other)
    }
}

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.piece.len() == PIECE_BYTES {
            self.pass_on(Part::Piece)?;
        }
        let taken = bytes.len().min(PIECE_BYTES - self.piece.len());
        self.piece.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A long message is encoded only as fast as it is sent, so one plan for a thousand executors is not in
/// memory a thousand times.
pub fn split<T: Serialize + Send + 'static>(message: T) -> impl Stream<Item = Frame> + Send + Unpin {
    if let Ok(Pieces { piece, .. }) = postcard::to_io(&message, Pieces { piece: Vec::new(), frames: None }) {
        return Either::Left(stream::iter([Frame::new(piece, Part::Whole)]));
    }
    let (frames, mut encoded) = mpsc::channel(1);
    // Not one of the runtime's threads, since a silent peer can hold it for long.
    std::thread::spawn(move || {
        let pieces = postcard::to_io(&message, Pieces { piece: Vec::new(), frames: Some(frames) });
        pieces.map(|mut pieces| pieces.pass_on(Part::LastPiece))
    });
    Either::Right(stream::poll_fn(move |context| encoded.poll_recv(context)))
}

/// Puts the messages of one stream together again.
#[derive(Default)]
pub struct Joiner {
    pieces: Vec<u8>,
}

impl Joiner {
    /// Gives the message that this frame completes, if any, with its size.
    pub async fn take<T: DeserializeOwned + Send + 'static>(
        &mut self,
        frame: Frame,
    ) -> Result<Option<(T, usize)>, Status> {
        let read = |bytes: &[u8]| match postcard::from_bytes(bytes) {
            Ok(message) => Ok(Some((message, bytes.len()))),
            Err(error) => Err(Status::invalid_argument(format!("bad frame: {error}"))),
        };
        if frame.part() == Part::Whole {
            return read(&frame.payload);
        }
        self.pieces.extend_from_slice(&frame.payload);
        if frame.part() == Part::Piece {
            return Ok(None);
        }
        let bytes = std::mem::take(&mut self.pieces);
        tokio::task::spawn_blocking(move || read(&bytes))
            .await
            .map_err(|error| Status::internal(error.to_string()))?
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;

    use super::*;

    #[tokio::test]
    async fn long_messages_arrive_whole_with_short_ones_between_their_pieces() {
        for length in [0, PIECE_BYTES - 3, PIECE_BYTES - 2, PIECE_BYTES, 2 * PIECE_BYTES - 4, 5 * PIECE_BYTES]
        {
            let (long, mut joiner, mut arrived) = ("x".repeat(length), Joiner::default(), Vec::new());
            let mut frames = split(long.clone());
            while let Some(frame) = frames.next().await {
                assert!(frame.payload.len() <= PIECE_BYTES);
                let short: Option<(String, _)> = joiner.take(Frame::of(&"short")).await.unwrap();
                assert_eq!(short.unwrap().0, "short");
                arrived.extend(joiner.take::<String>(frame).await.unwrap().map(|(message, _)| message));
            }
            assert!(arrived == [long]);
        }
    }
}
