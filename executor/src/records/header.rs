//! CSV headers: what their columns are, and how a reader of many writers gets just one.

use bytes::{Buf, Bytes, BytesMut};
use csv_core::ReadFieldResult;
use rustc_hash::FxHashMap;

use super::excerpt;

/// Decodes the fields of whole CSV records.
pub(super) struct Fields {
    reader: Box<csv_core::Reader>,
    buffer: Vec<u8>,
}

impl Fields {
    pub fn new(separator: u8) -> Self {
        Fields {
            reader: Box::new(csv_core::ReaderBuilder::new().delimiter(separator).build()),
            buffer: Vec::new(),
        }
    }

    /// `position` counts from 0.
    pub fn get(&mut self, mut record: &[u8], position: usize) -> Option<&[u8]> {
        self.reader.reset();
        self.buffer.resize(self.buffer.len().max(record.len() + 1), 0);
        for _ in 0..position {
            let (result, read, _) = self.reader.read_field(record, &mut self.buffer);
            record = (result == ReadFieldResult::Field { record_end: false }).then_some(&record[read..])?;
        }
        let (.., written) = self.reader.read_field(record, &mut self.buffer);
        Some(&self.buffer[..written])
    }
}

pub struct Columns {
    names: Vec<String>,
    separator: u8,
    header: String,
}

const MOST_COLUMNS: usize = 100_000;

impl Columns {
    pub fn of(header: &[u8], separator: u8) -> Result<Columns, String> {
        let mut reader =
            csv::ReaderBuilder::new().delimiter(separator).has_headers(false).from_reader(header);
        let record =
            reader.byte_records().next().transpose().map_err(|error| error.to_string())?.unwrap_or_default();
        let names = record.iter().take(MOST_COLUMNS).map(|name| String::from_utf8_lossy(name).into_owned());
        let columns = Columns { names: names.collect(), separator, header: excerpt(header) };
        if header.len() == 5 && header[..4].eq_ignore_ascii_case(b"sep=") {
            return Err(format!(
                "its first line, {}, is not a header; take it out, and set `separator`",
                columns.header
            ));
        }
        let other = [(b';', "\";\""), (b'\t', "tab"), (b',', "\",\""), (b'|', "\"|\"")]
            .into_iter()
            .find(|(other, _)| header.contains(other));
        // One column that is quoted as a whole can hold anything.
        let quoted = |name: &String| format!("\"{}\"", name.replace('"', "\"\""));
        let is_alone =
            matches!(&columns.names[..], [name] if quoted(name) != String::from_utf8_lossy(header));
        match other.filter(|_| is_alone) {
            Some((_, other)) => {
                Err(format!("the header {} has just one column; set `separator: {other}`", columns.header))
            }
            None => Ok(columns),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.names.len()
    }

    /// A name in another letter case, or with spaces around it, counts where there is no exact one.
    pub(super) fn find(&self, name: &str) -> Result<usize, String> {
        let matching = |same: fn(&str, &str) -> bool| -> Vec<usize> {
            (0..self.names.len()).filter(|&column| same(&self.names[column], name)).collect()
        };
        let exact = matching(|one, other| one == other);
        match if exact.is_empty() { matching(are_alike) } else { exact }[..] {
            [column] => Ok(column),
            [] => Err(format!("there is no column `{name}` in the header {}", self.header)),
            _ => Err(format!("there is more than one column `{name}` in the header {}", self.header)),
        }
    }

    pub fn check_same(&self, other: &Columns) -> Result<(), String> {
        let alike = self.names.iter().zip(&other.names).all(|(one, other)| are_alike(one, other));
        if alike && (self.names.len(), self.separator) == (other.names.len(), other.separator) {
            return Ok(());
        }
        Err(format!("the header {} differs from the first, {}", other.header, self.header))
    }
}

fn are_alike(one: &str, other: &str) -> bool {
    one.trim().to_lowercase() == other.trim().to_lowercase()
}

/// What a writer sends each of its readers first.
pub fn announce(header: &[u8]) -> Vec<u8> {
    [&(header.len() as u32).to_le_bytes(), header].concat()
}

/// Takes the announced header off each writer's data.
#[derive(Default)]
pub struct Headers {
    first: Option<Columns>,
    /// Whether the reader has had a header.
    is_given: bool,
    /// By edge and writer: what has come of its header, or `None` once all has.
    partial: FxHashMap<(u32, u32), Option<BytesMut>>,
}

impl Headers {
    /// `is_given` is for a reader that had its header before a restart.
    pub fn new(is_given: bool) -> Headers {
        Headers { is_given, ..Headers::default() }
    }

    pub fn is_given(&self) -> bool {
        self.is_given
    }

    /// Returns what the reader is to get of `data`.
    pub fn pass(&mut self, from: (u32, u32), data: Bytes, separator: u8) -> Result<Bytes, String> {
        let state = self.partial.entry(from).or_insert_with(|| Some(BytesMut::new()));
        let Some(partial) = state else { return Ok(data) };
        partial.extend_from_slice(&data);
        let Ok(len) = (&partial[..]).try_get_u32_le().map(|len| len as usize) else {
            return Ok(Bytes::new());
        };
        let Some(mut header) = state.take_if(|partial| partial.len() >= 4 + len) else {
            return Ok(Bytes::new());
        };
        header.advance(4);
        let rest = header.split_off(len);
        let columns = Columns::of(&header, separator)?;
        if let Some(first) = &self.first {
            let hint = "inputs with other columns need names of their own, with `as`";
            return first
                .check_same(&columns)
                .map(|()| rest.freeze())
                .map_err(|cause| format!("{cause}; {hint}"));
        }
        self.first = Some(columns);
        if std::mem::replace(&mut self.is_given, true) {
            return Ok(rest.freeze());
        }
        Ok([&header, &b"\n"[..], &rest].concat().into())
    }
}
