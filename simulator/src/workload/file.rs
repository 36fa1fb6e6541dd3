//! Reads a workload from a file, in whichever format its name says.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use flate2::read::MultiGzDecoder;

use super::{Workload, jsonl, swf};

const LINE_BYTES: u64 = 256 << 20;
const FILE_BYTES: u64 = 4 << 30;

/// Reads JSON Lines, or an SWF log if the name has `.swf` in it. Either may end in `.gz`.
/// `vcores` replaces the size in a log's header.
pub fn read(path: &Path, vcores: Option<u32>) -> anyhow::Result<Workload> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let file: Box<dyn Read> =
        if name.ends_with(".gz") { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let lines = lines(BufReader::new(file));
    let is_log = name.contains(".swf");
    ensure!(
        is_log || vcores.is_none(),
        "--vcores is for SWF logs; {} states its own cluster",
        path.display()
    );
    let read = if is_log { swf::read(lines, vcores) } else { jsonl::read(lines) };
    let mut workload = read.with_context(|| path.display().to_string())?;
    ensure!(!workload.jobs.is_empty(), "{} has no job that could run", path.display());
    workload.jobs.sort_by(|one, other| one.submit.total_cmp(&other.submit));
    Ok(workload)
}

/// The lines that are not blank, trimmed and numbered from 1. They may end in LF, CRLF or CR.
fn lines(reader: impl BufRead) -> impl Iterator<Item = anyhow::Result<(usize, String)>> {
    let mut reader = reader.take(FILE_BYTES);
    let mut read = move || {
        let mut bytes = Vec::new();
        let len = reader.by_ref().take(LINE_BYTES).read_until(b'\n', &mut bytes)?;
        ensure!(
            len as u64 != LINE_BYTES && reader.limit() > 0,
            "a line may be at most 256 MiB, and a workload 4 GiB"
        );
        ensure!(!bytes.contains(&0), "it is not UTF-8 text; save it with that encoding");
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    let (mut text, mut start) = (String::new(), 0);
    let next = move |number: usize| {
        if start >= text.len() {
            (text, start) = match read().with_context(|| format!("line {number}")) {
                Ok(text) => (text, 0),
                Err(error) => return Some(Err(error)),
            };
            if text.ends_with("\r\n") {
                text.pop();
            }
        }
        let line = text[start..].split_inclusive('\r').next()?;
        start += line.len();
        Some(Ok((number, line.trim_start_matches('\u{feff}').trim().to_owned())))
    };
    (1..).map_while(next).filter(|line| !line.as_ref().is_ok_and(|(_, text)| text.is_empty()))
}
