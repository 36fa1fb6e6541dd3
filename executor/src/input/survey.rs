//! Looks into the files of `input` once, for all that a task cannot tell from its own cut.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gangway_common::limits;
use gangway_common::plan::{Format, Records};
use gangway_common::questions::{Input, InputFile, Origin};
use rustc_hash::FxHashSet;

use super::opened::Opened;
use super::{END, Found, Laid, name_of};
use crate::compression;
use crate::records::{Columns, Splitter};

/// How many record ends are noted for each cut, which is how even the cuts are.
const MARKS_PER_CUT: usize = 64;

pub fn survey(mut found: Vec<Found>, format: Format, tasks: u32) -> Result<Input, String> {
    let mut seen = FxHashSet::default();
    // Two URIs with the same bytes share one path in the cache.
    let uri =
        |origin: &Origin| if let Origin::Fetched(remote) = origin { Some(remote.clone()) } else { None };
    found.retain(|found| seen.insert((found.path.clone(), uri(&found.origin))));
    if found.len() > limits::INPUT_FILES {
        return Err(format!("`input` may match at most {} files", limits::INPUT_FILES));
    }
    let (mut input, mut columns, mut paths) = (Input::default(), None::<Columns>, Vec::new());
    let looks = look_at_all(&found, format);
    for (Found { origin, path }, look) in found.into_iter().zip(looks) {
        let unreadable = |cause: String| format!("cannot read {}: {cause}", name_of(&origin));
        let (file, header) = look.map_err(|error| unreadable(error.to_string()))?;
        if let Some(header) = header {
            let own = Columns::of(&header, format.separator).map_err(unreadable)?;
            match &columns {
                Some(first) => first.check_same(&own).map_err(unreadable)?,
                None => (columns, input.header) = (Some(own), header),
            }
        }
        input.files.push(file);
        paths.push(path);
    }
    let laid = Laid::new(Arc::new(input));
    let starts = starts(&laid, &paths, format, tasks)?;
    Ok(Input { starts, ..Arc::unwrap_or_clone(laid.input) })
}

/// A file, and its header if it has one.
type Look = io::Result<(InputFile, Option<Vec<u8>>)>;

/// Objects are looked at side by side, since each look waits for the network.
fn look_at_all(found: &[Found], format: Format) -> Vec<Look> {
    let look = |Found { origin, path }: &Found| {
        let file = describe(path, InputFile { origin: origin.clone(), size: 0, compression: None }, format)?;
        let header = if format.records == Records::Csv { header(path, &file, format)? } else { None };
        Ok((file, header))
    };
    if !found.iter().any(|found| matches!(found.origin, Origin::Object(..))) {
        return found.iter().map(look).collect();
    }
    std::thread::scope(|scope| {
        let shares = found.chunks(found.len().div_ceil(gangway_objects::AT_ONCE));
        let threads: Vec<_> =
            shares.map(|share| scope.spawn(move || share.iter().map(look).collect::<Vec<_>>())).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

fn describe(path: &Path, file: InputFile, format: Format) -> io::Result<InputFile> {
    let opened = Opened::new(&file.origin, path)?;
    let size = opened.size()?;
    if size == 0 && matches!(opened, Opened::File(_)) && !opened.head()?.is_empty() {
        return Err(io::Error::other("it is not empty, yet its size is given as 0; copy it to a plain file"));
    }
    let head = if format.records == Records::Bytes { Vec::new() } else { opened.head()? };
    let compression = compression::detect(&head);
    let start = if compression.is_some() {
        compression::head(opened.decompress(compression)?)?
    } else {
        head.clone()
    };
    let is_text = !matches!(format.records, Records::Bytes | Records::Nul);
    if compression::is_zip(&head) {
        Err(io::Error::other(
            "it is a zip archive; list it in `artifacts` and read its files, or set `records: bytes`",
        ))
    } else if is_text && matches!(start[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        Err(io::Error::other("it is UTF-16 text; save it as UTF-8"))
    } else {
        Ok(InputFile { size, compression, ..file })
    }
}

/// Gives each record, with the offset that follows it, for as long as `each` wants more.
fn scan(
    path: &Path,
    file: &InputFile,
    format: Format,
    mut each: impl FnMut(&[u8], u64) -> bool,
) -> io::Result<()> {
    let mut reader = Opened::new(&file.origin, path)?.decompress(file.compression)?;
    let (mut splitter, mut block, mut wanted) = (Splitter::of_file(format), Vec::new(), true);
    while wanted {
        block.clear();
        wanted = reader.by_ref().take(64 << 10).read_to_end(&mut block)? > 0;
        let pushed = splitter.push(wanted.then_some(&block), |record, end| {
            wanted &= each(record, end);
            Ok(())
        });
        pushed.map_err(io::Error::other)?;
    }
    Ok(())
}

fn header(path: &Path, file: &InputFile, format: Format) -> io::Result<Option<Vec<u8>>> {
    let mut header = None;
    scan(path, file, format, |record, _| header.get_or_insert_with(|| record.to_vec()).is_empty())?;
    Ok(header)
}

fn starts(laid: &Laid, paths: &[PathBuf], format: Format, tasks: u32) -> Result<BTreeMap<u32, u64>, String> {
    let files = &laid.input.files;
    let needs_scan = |file: &InputFile| file.compression.is_some() || format.records == Records::Csv;
    let mut by_file: BTreeMap<usize, Vec<(u32, u64)>> = BTreeMap::new();
    for (task, (file, offset)) in (1..tasks).map(|task| (task, laid.boundary(task, tasks))) {
        if offset > 0 && needs_scan(&files[file]) {
            by_file.entry(file).or_default().push((task, offset));
        }
    }
    let mut starts = BTreeMap::new();
    for (index, cuts) in by_file {
        let file = &files[index];
        // A file that is small beside a task's share is not worth a reading, and goes whole.
        let marks = if file.size < laid.total() / u64::from(tasks) / 2 {
            Vec::new()
        } else {
            let marks = record_ends(&paths[index], file, format, MARKS_PER_CUT * cuts.len());
            marks.map_err(|error| format!("cannot read {}: {error}", name_of(&file.origin)))?
        };
        for (task, offset) in cuts {
            let target = (u128::from(marks.last().copied().unwrap_or(0)) * u128::from(offset)
                / u128::from(file.size)) as u64;
            let whole = if marks.is_empty() && offset < file.size / 2 { 0 } else { END };
            starts.insert(
                task,
                marks.get(marks.partition_point(|&mark| mark < target)).copied().unwrap_or(whole),
            );
        }
    }
    Ok(starts)
}

/// About `wanted` ends of records, spread evenly over a file of any length.
fn record_ends(path: &Path, file: &InputFile, format: Format, wanted: usize) -> io::Result<Vec<u64>> {
    let (mut marks, mut step) = (Vec::new(), 1);
    scan(path, file, format, |_, end| {
        if marks.last().is_none_or(|last| end - last >= step) {
            marks.push(end);
        }
        if marks.len() == 2 * wanted {
            (marks, step) = (marks.iter().copied().step_by(2).collect(), end / wanted as u64);
        }
        true
    })?;
    Ok(marks)
}
