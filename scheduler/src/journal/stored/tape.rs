//! The index of output and logs, in postcard.

use bytes::BytesMut;
use gangway_common::protocol;
use serde::{Deserialize, Serialize};

use super::convert::{Stores, stores_enum, stores_struct};
use super::ids::{AttemptId, TaskId};
use crate::output;

#[derive(Serialize, Deserialize)]
pub enum Row {
    Page(Page),
    Draft(Vec<Write>),
    Discarded { page: Page, spoiled: bool },
}
stores_enum!(Row, output::Row { Page(page), Draft(writes), Discarded { page, spoiled } });

#[derive(Serialize, Deserialize)]
pub struct Page {
    start: u64,
    end: u64,
    blocks: Vec<Block>,
}
stores_struct!(Page, output::Page { start, end, blocks });

#[derive(Serialize, Deserialize)]
struct Block {
    writer: Writer,
    at: u64,
    extent: Extent,
    order_bytes: u32,
    checksum: Option<u64>,
    in_tail: bool,
}
stores_struct!(Block, output::Block { writer, at, extent, order_bytes, checksum, in_tail });

#[derive(Serialize, Deserialize)]
pub struct Write {
    writer: Writer,
    at: u64,
    data: BytesMut,
}
stores_struct!(Write, output::Write { writer, at, data });

#[derive(Serialize, Deserialize)]
struct Writer {
    task: TaskId,
    attempt: AttemptId,
    number: u32,
}
stores_struct!(Writer, output::Writer { task, attempt, number });

#[derive(Serialize, Deserialize)]
struct Extent {
    segment: u64,
    offset: u32,
    len: u32,
}
stores_struct!(Extent, output::Extent { segment, offset, len });

/// Formats 1 and 2 have one for each write, among the job's entries.
#[derive(Serialize, Deserialize)]
pub struct Chunk {
    writer: Writer,
    stream: Stream,
    extent: Extent,
}
stores_struct!(Chunk, output::format_2::Chunk { writer, stream, extent });

#[derive(Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}
stores_enum!(Stream, protocol::Stream { Stdout, Stderr });
