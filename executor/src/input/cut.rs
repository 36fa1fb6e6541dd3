//! Reads the whole records that begin within a range of a file.

use std::io::{self, BufRead, BufReader, Read, Take};
use std::ops::Range;

use bytes::Bytes;
use gangway_common::plan::{Format, Records};
use gangway_common::questions::InputFile;

use super::opened::Opened;
use crate::records::{BYTE_ORDER_MARK, Splitter};

const BLOCK_BYTES: u64 = 256 << 10;

/// A CSV file's header is left out.
pub struct Cut {
    expected: InputFile,
    file: Opened,
    reader: Take<Box<dyn Read + Send>>,
    /// Where in the file the reader stops.
    end: u64,
    records: Records,
    splitter: Splitter,
    /// Whether the file's byte order mark or header is still to come.
    at_start: bool,
    /// Of what has been read.
    last_byte: Option<u8>,
    ended: bool,
}

impl Cut {
    pub fn new(file: Opened, expected: InputFile, mut starts: Range<u64>, format: Format) -> io::Result<Cut> {
        file.check_unchanged(&expected)?;
        let reader = if expected.compression.is_none() {
            starts = starts.start.min(expected.size)..starts.end.min(expected.size);
            if let Some(delimiter) = format.records.delimiter().filter(|_| format.records != Records::Csv) {
                let start = next_record(&file, delimiter, starts.clone())?;
                let end = if start < starts.end {
                    next_record(&file, delimiter, starts.end..expected.size)?
                } else {
                    start
                };
                starts = start..end;
            }
            file.read_from(starts.start)?
        } else {
            let mut reader = file.decompress(expected.compression)?;
            io::copy(&mut reader.by_ref().take(starts.start), &mut io::sink())?;
            reader
        };
        Ok(Cut {
            expected,
            file,
            reader: reader.take(starts.end - starts.start),
            end: starts.end,
            records: format.records,
            splitter: Splitter::of_file(format),
            at_start: starts.start == 0,
            last_byte: None,
            ended: false,
        })
    }

    /// A block can be empty, and need not end with a record.
    pub fn next_block(&mut self) -> io::Result<Option<Bytes>> {
        if self.ended {
            return Ok(None);
        }
        let mut block = Vec::with_capacity(BLOCK_BYTES as usize + 1);
        let read = self.reader.by_ref().take(BLOCK_BYTES).read_to_end(&mut block);
        // After the read, so that no task gets bytes from after a change.
        self.file.check_unchanged(&self.expected)?;
        self.ended = (read? as u64) < BLOCK_BYTES;
        Ok(Some(
            match self.records {
                Records::Csv | Records::Jsonl => self.whole_records(&block).map_err(io::Error::other)?,
                Records::Lines | Records::Nul | Records::Bytes => self.plain(block),
            }
            .into(),
        ))
    }

    /// Passes over up to `bytes` of what the next blocks would hold, where that takes no reading. Returns how many.
    pub fn seek_ahead(&mut self, bytes: u64) -> io::Result<u64> {
        let is_parsed = matches!(self.records, Records::Csv | Records::Jsonl);
        // The last byte is still read, since it tells whether a delimiter must follow.
        let skipped = bytes.min(self.reader.limit().saturating_sub(1));
        if skipped == 0 || is_parsed || self.at_start || self.expected.compression.is_some() {
            return Ok(0);
        }
        let left = self.reader.limit() - skipped;
        self.reader = self.file.read_from(self.end - left)?.take(left);
        Ok(skipped)
    }

    fn plain(&mut self, mut block: Vec<u8>) -> Vec<u8> {
        if std::mem::take(&mut self.at_start)
            && self.records == Records::Lines
            && block.starts_with(BYTE_ORDER_MARK)
        {
            block.drain(..BYTE_ORDER_MARK.len());
        }

        self.last_byte = block.last().copied().or(self.last_byte);
        // The file's last record must not run into the next file's first.
        block.extend(
            self.records
                .delimiter()
                .filter(|&end| self.ended && self.last_byte.is_some_and(|last| last != end)),
        );
        block
    }

    fn whole_records(&mut self, block: &[u8]) -> Result<Vec<u8>, String> {
        let mut records = Vec::with_capacity(block.len() + 1);
        for chunk in [Some(block)].into_iter().chain(self.ended.then_some(None)) {
            self.splitter.push(chunk, |record, _| {
                if !(std::mem::take(&mut self.at_start) && self.records == Records::Csv) {
                    records.extend_from_slice(record);
                    records.push(b'\n');
                }
                Ok(())
            })?;
        }
        Ok(records)
    }
}

/// Where the first record begins that does so within `range`, or else the range's end.
fn next_record(file: &Opened, delimiter: u8, range: Range<u64>) -> io::Result<u64> {
    let Some(at) = range.start.checked_sub(1) else { return Ok(0) };
    let mut rest = BufReader::new(file.read_from(at)?.take(range.end.saturating_sub(at)));
    Ok(range.end.min(at + rest.skip_until(delimiter)? as u64))
}
