//! A stage's `input`: finding its files, and cutting them among tasks at record ends.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use gangway_common::limits;
use gangway_common::plan::{Records, Stage};
use gangway_common::protocol::InputFile;

const BLOCK_BYTES: u64 = 256 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const COMPRESSED: [&str; 5] = ["gz", "zst", "xz", "bz2", "zip"];

pub fn resolve(stage: &Stage) -> Result<Arc<[InputFile]>, String> {
    let workdir =
        std::path::absolute(Path::new(".").join(&stage.workdir)).map_err(|error| error.to_string())?;
    if !workdir.is_dir() {
        return Err(format!(
            "there is no folder {}; set `workdir` to one that every executor has",
            workdir.display()
        ));
    }
    let (mut files, mut seen) = (Vec::new(), BTreeSet::new());
    for pattern in &stage.input {
        let mut matched = false;
        for path in matches(&workdir, pattern)? {
            let metadata =
                path.metadata().map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            matched |= metadata.is_file();
            if !metadata.is_file() || !seen.insert(path.clone()) {
                continue;
            }
            let is_compressed =
                |suffix: &OsStr| COMPRESSED.iter().any(|known| suffix.eq_ignore_ascii_case(known));
            if stage.records != Records::Bytes && path.extension().is_some_and(is_compressed) {
                return Err(format!(
                    "{} is compressed; set `records: bytes` and unpack it in `run`",
                    path.display()
                ));
            }
            if files.len() == limits::INPUT_FILES {
                return Err(format!("`input` may match at most {} files", limits::INPUT_FILES));
            }
            files.push(describe(path, &metadata));
        }
        if !matched {
            let hint = if workdir.join(pattern).is_dir() { "; for a folder's files, add /*" } else { "" };
            return Err(format!("`input` {pattern} matches no file in {}{hint}", workdir.display()));
        }
    }
    Ok(files.into())
}

/// In order of name.
fn matches(workdir: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    // So that a name with brackets in it can be given as it is.
    if workdir.join(pattern).is_file() {
        return Ok(vec![workdir.join(pattern)]);
    }
    let full = Path::new(&glob::Pattern::escape(&workdir.to_string_lossy())).join(pattern);
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let paths = glob::glob_with(&full.to_string_lossy(), options).map_err(|error| error.to_string())?;
    paths.take(2 * limits::INPUT_FILES).map(|path| path.map_err(|error| error.to_string())).collect()
}

fn describe(path: PathBuf, metadata: &Metadata) -> InputFile {
    let modified_nanos = metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec());
    InputFile { path: path.into_os_string().into_vec(), size: metadata.len(), modified_nanos }
}

pub struct Input {
    files: Arc<[InputFile]>,
    /// Where each file ends, with all of them laid end to end.
    ends: Vec<u64>,
}

impl Input {
    pub fn new(files: Arc<[InputFile]>) -> Input {
        let add = |end: &mut u64, file: &InputFile| {
            *end += file.size;
            Some(*end)
        };
        let ends = files.iter().scan(0, add).collect();
        Input { files, ends }
    }

    /// The files of one task, each with the range in which the task's records begin.
    pub fn cuts(&self, records: Records, task: u32, tasks: u32) -> Vec<(&InputFile, Range<u64>)> {
        let share = |total: u64, task: u32| (u128::from(total) * u128::from(task) / u128::from(tasks)) as u64;
        if records == Records::Bytes {
            let [first, end] = [task, task + 1].map(|task| share(self.files.len() as u64, task) as usize);
            return self.files[first..end].iter().map(|file| (file, 0..file.size)).collect();
        }
        let [start, end] = [task, task + 1].map(|task| share(self.ends.last().copied().unwrap_or(0), task));
        let first = self.ends.partition_point(|&file_end| file_end <= start);
        let files = self.files[first..]
            .iter()
            .zip(&self.ends[first..])
            .map(|(file, file_end)| (file, file_end - file.size));
        let overlapping = files.take_while(|&(_, offset)| offset < end);
        overlapping
            .map(|(file, offset)| (file, start.saturating_sub(offset)..file.size.min(end - offset)))
            .collect()
    }
}

/// Reads the whole records that begin within a range of a file.
pub struct Cut {
    expected: InputFile,
    file: File,
    left: Range<u64>,
    delimiter: Option<u8>,
}

impl Cut {
    pub fn open(expected: InputFile, starts: Range<u64>, records: Records) -> io::Result<Cut> {
        let (file, size) = (File::open(path_of(&expected))?, expected.size);
        let mut cut = Cut { expected, file, left: starts, delimiter: records.delimiter() };
        cut.check_unchanged()?;
        let start = cut.next_record(cut.left.start, cut.left.end)?;
        cut.left = if start < cut.left.end { start..cut.next_record(cut.left.end, size)? } else { 0..0 };
        let has_mark = |cut: &Cut| Ok::<_, io::Error>(cut.read(0..cut.left.end.min(3))? == BYTE_ORDER_MARK);
        if records == Records::Lines && cut.left.start == 0 && has_mark(&cut)? {
            cut.left.start = BYTE_ORDER_MARK.len() as u64;
        }
        Ok(cut)
    }

    pub fn next_block(&mut self) -> io::Result<Option<Bytes>> {
        if self.left.is_empty() {
            return Ok(None);
        }
        let end = self.left.end.min(self.left.start + BLOCK_BYTES);
        let block = self.read(self.left.start..end);
        // After the read, so that no task gets bytes from after a change.
        self.check_unchanged()?;
        let mut block = block?;
        self.left.start = end;
        // The file's last record must not run into the next file's first.
        block.extend(
            self.delimiter.filter(|&delimiter| self.left.is_empty() && block.last() != Some(&delimiter)),
        );
        Ok(Some(block.into()))
    }

    /// Where the first record begins that does so at or after `position`, looking no further than `limit`.
    fn next_record(&self, position: u64, limit: u64) -> io::Result<u64> {
        let (Some(delimiter), Some(mut at)) = (self.delimiter, position.checked_sub(1)) else {
            return Ok(position);
        };
        while at < limit {
            let block = self.read(at..limit.min(at + BLOCK_BYTES / 16))?;
            if let Some(found) = memchr::memchr(delimiter, &block) {
                return Ok(at + found as u64 + 1);
            }
            at += block.len() as u64;
        }
        Ok(limit)
    }

    fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut block = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut block, range.start)?;
        Ok(block)
    }

    fn check_unchanged(&self) -> io::Result<()> {
        if describe(path_of(&self.expected).into(), &self.file.metadata()?) != self.expected {
            return Err(io::Error::other("it has changed since `input` was resolved"));
        }
        Ok(())
    }
}

pub fn path_of(file: &InputFile) -> &Path {
    Path::new(OsStr::from_bytes(&file.path))
}

#[cfg(test)]
mod tests {
    use gangway_common::plan::Run;

    use super::*;

    fn cut_among(contents: &[&[u8]], tasks: u32) -> Vec<Vec<u8>> {
        let dir = tempfile::tempdir().unwrap();
        for (index, content) in contents.iter().enumerate() {
            std::fs::write(dir.path().join(format!("{index}.txt")), content).unwrap();
        }
        let mut stage = Stage::new("read", Run::Script("cat".into()));
        (stage.input, stage.workdir) = (vec!["*.txt".into()], dir.path().to_str().unwrap().into());
        let input = Input::new(resolve(&stage).unwrap());
        let read = |(file, range): (&InputFile, _)| {
            let mut cut = Cut::open(file.clone(), range, Records::Lines).unwrap();
            std::iter::from_fn(move || cut.next_block().unwrap()).flatten()
        };
        (0..tasks)
            .map(|task| input.cuts(Records::Lines, task, tasks).into_iter().flat_map(read).collect())
            .collect()
    }

    #[test]
    fn every_record_goes_whole_to_one_task_however_many_there_are() {
        let files: [&[u8]; 5] =
            [b"a\nbb\n\nccc", b"", b"\xef\xbb\xbfa long line that several cuts fall into\n", b"\n", b"\xffz"];
        for tasks in 1..70 {
            let cuts = cut_among(&files, tasks);
            assert_eq!(
                cuts.concat(),
                b"a\nbb\n\nccc\na long line that several cuts fall into\n\n\xffz\n",
                "{tasks}"
            );
            assert!(cuts.iter().all(|cut| cut.last().is_none_or(|&last| last == b'\n')));
        }
    }
}
