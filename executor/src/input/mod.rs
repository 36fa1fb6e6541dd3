//! A stage's `input` and `each`: finding their files, and dealing them out among tasks.

mod cut;
mod find;
mod items;
mod objects;
mod opened;
mod survey;
mod wildcards;

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gangway_common::plan::Records;
use gangway_common::questions::{Input, InputFile, Origin};

pub use cut::Cut;
pub use find::{Folders, real_paths};
pub use items::{from_globs, from_lines};
pub use opened::Opened;
pub use survey::survey;

/// The end of a file whose length after decompression is not known.
const END: u64 = u64::MAX;

/// A file, and where this executor has it just now. For an object that is its URI.
pub struct Found {
    pub origin: Origin,
    pub path: PathBuf,
}

/// The files of `input`, laid end to end.
pub struct Laid {
    pub input: Arc<Input>,
    ends: Vec<u64>,
}

impl Laid {
    pub fn new(input: Arc<Input>) -> Laid {
        let add = |end: &mut u64, file: &InputFile| {
            *end += file.size;
            Some(*end)
        };
        Laid { ends: input.files.iter().scan(0, add).collect(), input }
    }

    fn total(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The file in which a task's share of the bytes begins, and where in it.
    fn boundary(&self, task: u32, tasks: u32) -> (usize, u64) {
        let position = share(self.total(), task, tasks);
        let file = self.ends.partition_point(|&end| end <= position);
        (file, position - file.checked_sub(1).map_or(0, |before| self.ends[before]))
    }

    /// The files of one task, each with the range in which the task's records begin.
    pub fn cuts(&self, records: Records, task: u32, tasks: u32) -> Vec<(&InputFile, Range<u64>)> {
        let files = &self.input.files;
        if records == Records::Bytes {
            let [first, end] = [task, task + 1].map(|task| share(files.len() as u64, task, tasks) as usize);
            return files[first..end].iter().map(|file| (file, 0..END)).collect();
        }
        let [(first, start), (last, end)] = [task, task + 1].map(|task| {
            let (file, offset) = self.boundary(task, tasks);
            (file, self.input.starts.get(&task).copied().unwrap_or(offset))
        });
        let range = |file| (if file == first { start } else { 0 })..(if file == last { end } else { END });
        let cuts =
            files.iter().enumerate().take(last + 1).skip(first).map(|(index, file)| (file, range(index)));
        cuts.filter(|(_, range)| !range.is_empty()).collect()
    }
}

fn share(total: u64, task: u32, tasks: u32) -> u64 {
    (u128::from(total) * u128::from(task) / u128::from(tasks)) as u64
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn name_of(origin: &Origin) -> String {
    match origin {
        Origin::Path { path, .. } | Origin::Artifact(path) => as_path(path).display().to_string(),
        Origin::Fetched(remote) => remote.to_string(),
        Origin::Object(uri, _) => uri.clone(),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn gzip(content: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(content).unwrap();
        encoder.finish().unwrap()
    }

    fn cut_among(contents: &[Vec<u8>], records: Records, tasks: u32) -> Vec<Vec<u8>> {
        let (dir, format) = (tempfile::tempdir().unwrap(), records.separated_by(None));
        for (index, content) in contents.iter().enumerate() {
            std::fs::write(dir.path().join(index.to_string()), content).unwrap();
        }
        let found = Folders { job: dir.path().into(), artifacts: None }.find("*").unwrap();
        let laid = Laid::new(Arc::new(survey(found, format, tasks).unwrap()));
        let read = |(file, range): (&InputFile, _)| {
            let Origin::Path { path, .. } = &file.origin else { panic!() };
            let opened = Opened::new(&file.origin, as_path(path)).unwrap();
            let mut cut = Cut::new(opened, file.clone(), range, format).unwrap();
            std::iter::from_fn(move || cut.next_block().unwrap()).flatten()
        };
        (0..tasks).map(|task| laid.cuts(records, task, tasks).into_iter().flat_map(read).collect()).collect()
    }

    #[test]
    fn every_record_goes_whole_to_one_task_however_many_there_are() {
        let lines: [&[u8]; 5] =
            [b"a\nbb\n\nccc", b"", b"\xef\xbb\xbfa long line that several cuts fall into\n", b"\n", b"\xffz"];
        let csv: [&[u8]; 3] =
            [b"\xef\xbb\xbf\"k\",v\r\n1,\"a\r\nk,v\"\r\n\r\n2,b", b"", b",\nK,v\n3,\"\n\n\"\n4,d\n"];
        for (records, files, whole, ends) in [
            (
                Records::Lines,
                &lines[..],
                &b"a\nbb\n\nccc\na long line that several cuts fall into\n\n\xffz\n"[..],
                &[0, 2, 5, 6, 10, 50, 51, 54][..],
            ),
            (Records::Csv, &csv[..], b"1,\"a\r\nk,v\"\n2,b\n3,\"\n\n\"\n4,d\n", &[0, 11, 15, 22, 26]),
        ] {
            for (tasks, store) in (1..70).flat_map(|tasks| [<[u8]>::to_vec, gzip].map(|store| (tasks, store)))
            {
                let cuts =
                    cut_among(&files.iter().map(|file| store(file)).collect::<Vec<_>>(), records, tasks);
                assert_eq!(cuts.concat(), whole, "{tasks}");
                assert!((0..cuts.len()).all(|task| ends.contains(&cuts[..task].concat().len())), "{cuts:?}");
            }
        }
    }

    #[test]
    fn seeking_ahead_passes_over_just_what_reading_would_have_given() {
        let (dir, format) = (tempfile::tempdir().unwrap(), Records::Lines.separated_by(None));
        let text: String = (0..150_000).map(|number| format!("\n{number}")).collect();
        let path = dir.path().join("in");
        std::fs::write(&path, format!("\u{feff}{text}")).unwrap();
        let found = Folders { job: dir.path().into(), artifacts: None }.find("in").unwrap();
        let file = survey(found, format, 1).unwrap().files.remove(0);
        for (starts, wanted) in
            [0..END, 1000..700_000].into_iter().flat_map(|range| [(range.clone(), 300_000), (range, END)])
        {
            let opened = || Opened::new(&file.origin, &path).unwrap();
            let open = || Cut::new(opened(), file.clone(), starts.clone(), format).unwrap();
            let rest = |mut cut: Cut| {
                std::iter::from_fn(move || cut.next_block().unwrap()).flatten().collect::<Vec<_>>()
            };
            let (whole, mut cut) = (rest(open()), open());
            let (first, skipped) =
                (cut.next_block().unwrap().unwrap().len(), cut.seek_ahead(wanted).unwrap() as usize);
            assert!(skipped >= 300_000 && rest(cut) == whole[first + skipped..]);
        }
    }

    #[test]
    fn one_compressed_file_is_shared_evenly() {
        let numbers: String = (100_000..200_000).map(|number| format!("{number}\n")).collect();
        let cuts = cut_among(&[gzip(numbers.as_bytes())], Records::Lines, 4);
        assert!(cuts.iter().all(|cut| cut.len().abs_diff(numbers.len() / 4) < numbers.len() / 40));
    }
}
