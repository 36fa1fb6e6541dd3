//! Copies what tasks wrote to this process's stdout or stderr.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use futures::StreamExt;
use gangway_client::{Error, Stream, v1};
use indicatif::ProgressBar;
use tokio::time::Instant;

use crate::print::{printable, total};

/// A line that has no end by this length is shown as it is.
const LONGEST_LINE: usize = 1 << 20;
/// A progress bar's newest state has no end until the next comes, so it is shown after this long.
const BAR_DELAY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// The bytes as they are.
    Raw,
    /// Whole lines, so that those of different tasks do not mix. Each state of a progress bar is a line.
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
    let mut lines = Lines { style, unfinished: BTreeMap::new(), ready: Vec::new(), show_bars_at: None };
    loop {
        let next = match lines.show_bars_at {
            Some(at) => tokio::time::timeout_at(at, chunks.next()).await.unwrap_or(Some(Ok(Vec::new()))),
            None => chunks.next().await,
        };
        let end = match next {
            Some(Ok(chunks)) => {
                chunks.into_iter().for_each(|chunk| lines.push(chunk));
                None
            }
            Some(Err(error)) => Some(Err(error.into())),
            None => Some(Ok(())),
        };
        if end.is_some() || lines.show_bars_at.take_if(|at| *at <= Instant::now()).is_some() {
            lines.show_unfinished(end.is_some());
        }
        if !lines.ready.is_empty() {
            write(std::mem::take(&mut lines.ready)).await?;
        }
        if let Some(end) = end {
            return end;
        }
    }
}

/// The job, if that it did not succeed is all that went wrong with a copy of its output.
pub fn failed_job(copied: anyhow::Result<()>) -> anyhow::Result<Option<v1::Job>> {
    match copied.map_err(|error| error.downcast()) {
        Ok(()) => Ok(None),
        Err(Ok(Error::JobFailed(job))) => Ok(Some(*job)),
        Err(Ok(error)) => Err(error.into()),
        Err(Err(error)) => Err(error),
    }
}

struct Lines {
    style: Style,
    /// By the label of the attempt that is writing it.
    unfinished: BTreeMap<String, Unfinished>,
    ready: Vec<u8>,
    show_bars_at: Option<Instant>,
}

/// The start of a line.
#[derive(Default)]
struct Unfinished {
    text: Vec<u8>,
    /// Whether the line has had a `\r`, and some state of it has been shown or is waiting to be.
    is_bar: bool,
}

impl Lines {
    fn push(&mut self, chunk: v1::Chunk) {
        if self.style == Style::Raw {
            return self.ready.extend_from_slice(&chunk.data);
        }
        let label = match chunk.attempt {
            1 => format!("[{} {}] ", printable(&chunk.stage), chunk.task),
            attempt => format!("[{} {}, attempt {attempt}] ", printable(&chunk.stage), chunk.task),
        };
        let mut line = self.unfinished.remove(&label).unwrap_or_default();
        for part in chunk.data.split_inclusive(|byte| b"\r\n".contains(byte)) {
            // Only now is it known that the `\r` was not the start of a CRLF.
            if line.text.ends_with(b"\r") && part != b"\n" {
                self.emit_state(&label, &mut line);
            }
            line.text.extend_from_slice(part);
            if part.ends_with(b"\n") || line.text.len() > LONGEST_LINE {
                let Unfinished { text, is_bar } = std::mem::take(&mut line);
                if !(is_bar && matches!(&text[..], b"\n" | b"\r\n")) {
                    self.emit(&label, &text);
                }
            }
        }
        if line.is_bar || line.text.ends_with(b"\r") {
            self.show_bars_at.get_or_insert_with(|| Instant::now() + BAR_DELAY);
        }
        if line.is_bar || !line.text.is_empty() {
            self.unfinished.insert(label, line);
        }
    }

    /// Shows the newest state of each bar, or with `all` whatever has no end.
    fn show_unfinished(&mut self, all: bool) {
        let mut unfinished = std::mem::take(&mut self.unfinished);
        for (label, line) in &mut unfinished {
            if all || line.is_bar || line.text.ends_with(b"\r") {
                self.emit_state(label, line);
            }
        }
        self.unfinished = unfinished;
    }

    fn emit_state(&mut self, label: &str, line: &mut Unfinished) {
        let text = std::mem::replace(line, Unfinished { text: Vec::new(), is_bar: true }).text;
        let state = text.strip_suffix(b"\r").unwrap_or(&text);
        if !state.is_empty() {
            self.emit(label, state);
        }
    }

    fn emit(&mut self, label: &str, line: &[u8]) {
        if self.style == Style::Labelled {
            self.ready.extend_from_slice(label.as_bytes());
        }
        self.ready.extend_from_slice(line);
        if !line.ends_with(b"\n") {
            self.ready.push(b'\n');
        }
    }
}
