//! Carries messages of any size in frames of a bounded size, so that heartbeats get through between them.

use std::collections::VecDeque;

use bytes::Bytes;
use tonic::Status;

use crate::convert::Unreadable;
use crate::executor::Frame;
use crate::executor::frame::Part;

const PIECE_BYTES: usize = 2 << 20;

/// A message that frames carry.
pub trait Decode: Sized + Send + 'static {
    fn decode(bytes: &[u8]) -> Result<Self, Unreadable>;
}

impl Frame {
    /// For a message that is known to be short.
    pub fn whole(payload: impl Into<Bytes>) -> Frame {
        Frame { payload: payload.into(), part: Part::Whole.into() }
    }
}

/// The frames of the message that these parts make up. Nothing is copied.
pub fn split(parts: Vec<Bytes>) -> impl Iterator<Item = Frame> + Send {
    let (mut parts, mut is_first) = (VecDeque::from(parts), true);
    std::iter::from_fn(move || {
        let mut payload = parts.pop_front()?;
        if payload.len() > PIECE_BYTES {
            parts.push_front(payload.split_off(PIECE_BYTES));
        }
        let part = match (std::mem::take(&mut is_first), parts.is_empty()) {
            (true, true) => Part::Whole,
            (false, true) => Part::LastPiece,
            (_, false) => Part::Piece,
        };
        Some(Frame { payload, part: part.into() })
    })
}

/// Puts the messages of one stream together again.
#[derive(Default)]
pub struct Joiner {
    pieces: Vec<u8>,
}

impl Joiner {
    /// Gives the message that this frame completes, if any, with its size.
    pub async fn take<T: Decode>(&mut self, frame: Frame) -> Result<Option<(T, usize)>, Status> {
        let malformed =
            |cause: Unreadable| Status::invalid_argument(format!("a message is malformed: {cause}"));
        let read = move |bytes: &[u8]| Ok(Some((T::decode(bytes).map_err(malformed)?, bytes.len())));
        let part =
            Part::try_from(frame.part).map_err(|_| malformed(Unreadable::unknown("a frame's part")))?;
        if part == Part::Whole {
            return read(&frame.payload);
        }
        self.pieces.extend_from_slice(&frame.payload);
        if part == Part::Piece {
            return Ok(None);
        }
        let bytes = std::mem::take(&mut self.pieces);
        off_loop(move || read(&bytes)).await
    }
}

/// For the work on a long message, which would hold up the event loop.
pub(crate) async fn off_loop<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is stopping, and is about to drop the caller too.
        Err(_) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Decode for Vec<u8> {
        fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
            Ok(bytes.to_vec())
        }
    }

    #[tokio::test]
    async fn long_messages_arrive_whole_with_short_ones_between_their_pieces() {
        let piece = PIECE_BYTES;
        for lengths in [&[0][..], &[piece], &[piece + 1], &[3, 2 * piece, 0], &[5 * piece, 7]] {
            let parts: Vec<_> =
                (1..).zip(lengths).map(|(byte, &length)| Bytes::from(vec![byte; length])).collect();
            let (mut joiner, mut arrived) = (Joiner::default(), Vec::new());
            for frame in split(parts.clone()) {
                assert!(frame.payload.len() <= PIECE_BYTES);
                let short: Option<(Vec<u8>, _)> = joiner.take(Frame::whole("short")).await.unwrap();
                assert_eq!(short.unwrap().0, b"short");
                arrived.extend(joiner.take::<Vec<u8>>(frame).await.unwrap().map(|(message, _)| message));
            }
            assert!(arrived == [parts.concat()]);
        }
    }
}
