//! One input of a task, into which its records are written.

use std::fs::File;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use bytes::{Buf, Bytes};
use gangway_common::plan::{Edge, Records, Stage};
use gangway_common::protocol::Outcome;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tokio::net::unix::pipe::Sender;

use super::outcome::failed;
use crate::exchange::{EdgeWriter, ScratchFile, disk_failure};
use crate::records::Headers;
use crate::saved::{self, Packer, Unpacker};

/// Why feeding stopped short.
pub enum Short {
    /// The task has closed its input, which it is free to do.
    Closed,
    Fault(Outcome),
}

impl From<Outcome> for Short {
    fn from(outcome: Outcome) -> Short {
        Short::Fault(outcome)
    }
}

/// A part of an input that can be read again, and is then the same: a cut of a file, or one writer's output.
/// Pieces are fed in their order.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Piece {
    /// 0 for the files of `input`, and then the edges from 1.
    pub origin: u32,
    pub index: u32,
}

/// A pipe to the task. Its bookmark moves with each write, so it can be saved whenever the feeding waits.
pub struct Inlet(Mutex<(Sender, Bookmark)>);

/// After a restart, feeding goes on from here.
#[derive(Clone, Default)]
struct Bookmark {
    piece: Piece,
    written: u64,
    /// Whether an earlier piece has given the task a CSV header.
    has_header: bool,
    /// The piece's file, kept open since its path may be deleted or given to another.
    file: Option<Arc<File>>,
}

impl Inlet {
    pub fn new(pipe: Sender) -> Inlet {
        Inlet(Mutex::new((pipe, Bookmark::default())))
    }

    async fn write_all(&self, mut data: Bytes) -> io::Result<()> {
        std::future::poll_fn(|context| {
            let (pipe, bookmark) = &mut *self.0.lock();
            while !data.is_empty() {
                let written = std::task::ready!(Pin::new(&mut *pipe).poll_write(context, &data))?;
                bookmark.written += written as u64;
                data.advance(written);
            }
            Poll::Ready(Ok(()))
        })
        .await
    }

    pub fn save(&self, packer: &Packer) -> saved::Stdin {
        let (ref pipe, Bookmark { piece: Piece { origin, index }, written, has_header, ref file }) =
            *self.0.lock();
        let file = file.as_ref().map(|file| packer.file(file));
        saved::Stdin { pipe: packer.file(pipe), origin, index, written, has_header, file }
    }

    pub fn restore(saved: saved::Stdin, unpacker: &Unpacker) -> io::Result<Inlet> {
        let saved::Stdin { pipe, origin, index, written, has_header, file } = saved;
        let file = file.map(|file| unpacker.file(file)).transpose()?.map(|file| Arc::new(file.into()));
        let bookmark = Bookmark { piece: Piece { origin, index }, written, has_header, file };
        Ok(Inlet(Mutex::new((Sender::from_owned_fd_unchecked(unpacker.file(pipe)?)?, bookmark))))
    }
}

pub enum Sink<'a> {
    Pipe(&'a Inlet),
    File(&'a mut ScratchFile),
}

pub struct Port<'a> {
    stage: &'a Stage,
    sink: Sink<'a>,
    headers: Headers,
    piece: Piece,
    /// How much more of that piece the task had before a restart.
    skip: u64,
}

impl<'a> Port<'a> {
    pub fn new(stage: &'a Stage, sink: Sink<'a>) -> Self {
        let Bookmark { piece, written, has_header, .. } = match sink {
            Sink::Pipe(inlet) => inlet.0.lock().1.clone(),
            Sink::File(_) => Bookmark::default(),
        };
        Port { stage, sink, headers: Headers::new(has_header), piece, skip: written }
    }

    /// Whether the task has had all of it.
    pub fn is_past(&self, piece: Piece) -> bool {
        piece < self.piece
    }

    /// How much more of the present piece the task had before a restart. Whoever passes over some of it lowers this.
    pub fn already_fed(&mut self) -> &mut u64 {
        &mut self.skip
    }

    /// The present piece's file, if it was open before a restart.
    pub fn kept_file(&self) -> Option<Arc<File>> {
        if let Sink::Pipe(inlet) = self.sink { inlet.0.lock().1.file.clone() } else { None }
    }

    pub fn keep_file(&mut self, file: Option<Arc<File>>) {
        if let Sink::Pipe(inlet) = self.sink {
            inlet.0.lock().1.file = file;
        }
    }

    /// Says which piece the next writes belong to.
    pub fn reach(&mut self, piece: Piece) {
        if piece > self.piece {
            (self.piece, self.skip) = (piece, 0);
            if let Sink::Pipe(inlet) = self.sink {
                inlet.0.lock().1 =
                    Bookmark { piece, written: 0, has_header: self.headers.is_given(), file: None };
            }
        }
    }

    pub async fn write(&mut self, from: EdgeWriter, mut data: Bytes) -> Result<(), Short> {
        let format = self.stage.from.get(from.0 as usize).map_or(self.stage.format(), Edge::format);
        if format.records == Records::Csv {
            data = self
                .headers
                .pass(from, data, format.separator)
                .map_err(|cause| failed(format!("in its input, {cause}")))?;
        }
        let skipped = self.skip.min(data.len() as u64);
        self.skip -= skipped;
        data.advance(skipped as usize);
        match &mut self.sink {
            Sink::Pipe(inlet) => inlet.write_all(data).await.map_err(|_| Short::Closed),
            Sink::File(file) => Ok(file.append(data).await.map(drop).map_err(disk_failure)?),
        }
    }
}
