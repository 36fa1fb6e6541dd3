//! Copies what tasks wrote to this process's stdout or stderr.

use std::collections::BTreeMap;
use std::io::{self, Write};

use futures::TryStreamExt;
use gangway_client::{Stream, v1};
use indicatif::ProgressBar;

use crate::print::{printable, total};

/// A line that has no end by this length is shown as it is.
const LONGEST_LINE: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// The bytes as they are.
    Raw,
    /// Whole lines, so that those of different tasks do not mix.
    Lines,
    /// Whole lines, each after the name of its task.
    Labelled,
}

impl Style {
    /// With only one task there is nothing to keep apart.
    pub fn unless_alone(self, job: &v1::Job) -> Style {
        if total(job, |stage| stage.tasks) == 1 { Style::Raw } else { self }
    }
}

pub async fn copy<W>(
    mut chunks: Stream<Vec<v1::Chunk>>,
    style: Style,
    out: fn() -> W,
    bar: &ProgressBar,
) -> anyhow::Result<()>
where
    W: Write + 'static,
{
    let write = async |bytes: Vec<u8>| -> io::Result<()> {
        let bar = bar.clone();
        // Off the runtime, so that a reader who is slow does not hold up Ctrl-C.
        let write = move || bar.suspend(|| out().write_all(&bytes).and_then(|()| out().flush()));
        tokio::task::spawn_blocking(write).await?
    };
    let mut lines = Lines { style, unfinished: BTreeMap::new(), ready: Vec::new() };
    while let Some(chunks) = chunks.try_next().await? {
        chunks.into_iter().for_each(|chunk| lines.push(chunk));
        if !lines.ready.is_empty() {
            write(std::mem::take(&mut lines.ready)).await?;
        }
    }
    for (label, rest) in std::mem::take(&mut lines.unfinished) {
        lines.emit(&label, &rest);
    }
    if !lines.ready.is_empty() {
        write(lines.ready).await?;
    }
    Ok(())
}

struct Lines {
    style: Style,
    /// The start of a line, by the label of the attempt that is writing it.
    unfinished: BTreeMap<String, Vec<u8>>,
    ready: Vec<u8>,
}

impl Lines {
    fn push(&mut self, chunk: v1::Chunk) {
        if self.style == Style::Raw {
            return self.ready.extend_from_slice(&chunk.data);
        }
        let stage = printable(&chunk.stage);
        let label = match chunk.attempt {
            1 => format!("[{stage} {}] ", chunk.task),
            attempt => format!("[{stage} {}, attempt {attempt}] ", chunk.task),
        };
        let mut text = self.unfinished.remove(&label).unwrap_or_default();
        text.extend_from_slice(&chunk.data);
        let whole = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let rest = text.split_off(if text.len() - whole > LONGEST_LINE { text.len() } else { whole });
        text.split_inclusive(|&byte| byte == b'\n').for_each(|line| self.emit(&label, line));
        if !rest.is_empty() {
            self.unfinished.insert(label, rest);
        }
    }

    fn emit(&mut self, label: &str, line: &[u8]) {
        if self.style == Style::Labelled {
            self.ready.extend_from_slice(label.as_bytes());
        }
        self.ready.extend_from_slice(line);
        self.ready.extend((!line.ends_with(b"\n")).then_some(b'\n'));
    }
}
