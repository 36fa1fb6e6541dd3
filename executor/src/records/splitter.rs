//! Cuts a stream into whole records.

use bytesize::ByteSize;
use gangway_common::limits;
use gangway_common::plan::{Format, Records};
use memchr::{memchr, memchr_iter, memchr3};

use super::{BYTE_ORDER_MARK, excerpt};
use crate::saved;

/// In CSV and JSON Lines it leaves out a byte order mark and blank lines, and ends records at CRLF as at LF.
pub struct Splitter {
    format: Format,
    /// Whether to leave out CSV rows with only separators too, which is how spreadsheets save blank ones.
    drops_empty_rows: bool,
    /// The start of a record whose end has not come.
    carried: Vec<u8>,
    /// How many bytes came before the present chunk.
    offset: u64,
    quoted: bool,
    /// Where a quote would be the second of a doubled pair.
    after_closing_quote: u64,
}

impl Splitter {
    pub fn new(format: Format) -> Self {
        let (carried, after_closing_quote) = (Vec::new(), u64::MAX);
        Splitter { format, drops_empty_rows: false, carried, offset: 0, quoted: false, after_closing_quote }
    }

    pub fn of_file(format: Format) -> Self {
        Splitter { drops_empty_rows: format.records == Records::Csv, ..Splitter::new(format) }
    }

    /// Calls `each` with every record that ends in `chunk`, without its delimiter, and with the offset
    /// that follows it. `None` is the end of the stream.
    pub fn push(
        &mut self,
        chunk: Option<&[u8]>,
        mut each: impl FnMut(&[u8], u64) -> Result<(), String>,
    ) -> Result<(), String> {
        let Some(chunk) = chunk else {
            return match std::mem::take(&mut self.carried) {
                last if self.quoted => {
                    Err(format!("a quote is never closed, in the record {}", excerpt(&last)))
                }
                last if last.is_empty() => Ok(()),
                last => self.emit(&last, |record| each(record, self.offset)),
            };
        };
        let has_mark = self.offset == 0 && self.is_tidied() && chunk.starts_with(BYTE_ORDER_MARK);
        let mut start = if has_mark { BYTE_ORDER_MARK.len() } else { 0 };
        while let Some(end) = self.find_end(chunk, start) {
            let each = |record: &[u8]| each(record, self.offset + end as u64 + 1);
            if self.carried.is_empty() {
                self.emit(&chunk[start..end], each)?;
            } else {
                self.carried.extend_from_slice(&chunk[start..end]);
                self.emit(&self.carried, each)?;
                self.carried = Vec::new();
            }
            start = end + 1;
        }
        self.carried.extend_from_slice(&chunk[start..]);
        self.offset += chunk.len() as u64;
        if self.carried.len() > limits::RECORD_BYTES {
            let (most, record) = (ByteSize(limits::RECORD_BYTES as u64), excerpt(&self.carried));
            let hint = if self.quoted { ", as when a quote is not closed" } else { "" };
            return Err(format!("a record is longer than {most}{hint}: {record}"));
        }
        Ok(())
    }

    fn is_tidied(&self) -> bool {
        matches!(self.format.records, Records::Csv | Records::Jsonl)
    }

    fn find_end(&mut self, chunk: &[u8], start: usize) -> Option<usize> {
        if self.format.records != Records::Csv {
            return Some(start + memchr(self.format.records.delimiter()?, &chunk[start..])?);
        }
        let mut at = start;
        loop {
            at += if self.quoted {
                memchr(b'"', &chunk[at..])
            } else {
                memchr3(b'"', b'\n', b'\r', &chunk[at..])
            }?;
            let position = self.offset + at as u64;
            if chunk[at] != b'"' {
                return Some(at);
            } else if std::mem::take(&mut self.quoted) {
                self.after_closing_quote = position + 1;
            } else {
                // In the middle of a field, as in `5" disk`, a quote is only a character.
                let before = chunk[start..at].last().or(self.carried.last());
                self.quoted = position == self.after_closing_quote
                    || before.is_none_or(|&byte| byte == self.format.separator);
            }
            at += 1;
        }
    }

    fn emit(&self, record: &[u8], each: impl FnOnce(&[u8]) -> Result<(), String>) -> Result<(), String> {
        // Files that were joined with `cat` have a mark each.
        let unmarked = record.strip_prefix(BYTE_ORDER_MARK).filter(|_| self.format.records == Records::Jsonl);
        let record = unmarked.unwrap_or(record);
        let is_empty =
            |&byte: &u8| byte.is_ascii_whitespace() || self.drops_empty_rows && byte == self.format.separator;
        let has_fields = || {
            !self.drops_empty_rows
                && self.format.records == Records::Csv
                && record.contains(&self.format.separator)
        };
        if !self.is_tidied() {
            return each(record);
        }
        if record.iter().all(is_empty) && !has_fields() {
            return Ok(());
        }
        let record = record.strip_suffix(b"\r").unwrap_or(record);
        let parts_objects = |at: usize| record[..at].ends_with(b"}") && record[at..].starts_with(b"\r{");
        if self.format.records == Records::Jsonl && memchr_iter(b'\r', record).any(parts_objects) {
            return Err("its lines end in CR alone; save it with LF line ends".into());
        }
        each(record)
    }

    /// Fills in only its own part.
    pub fn save(&self) -> saved::Parser {
        let &Splitter { format: _, drops_empty_rows: _, ref carried, offset, quoted, after_closing_quote } =
            self;
        saved::Parser { carried: carried.clone(), offset, quoted, after_closing_quote, ..Default::default() }
    }

    pub fn restore(&mut self, saved: saved::Parser) {
        let saved::Parser { carried, offset, quoted, after_closing_quote, .. } = saved;
        *self = Splitter { carried, offset, quoted, after_closing_quote, ..*self };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str, chunk: usize) -> Result<Vec<String>, String> {
        let (mut splitter, mut records) = (Splitter::of_file(Records::Csv.separated_by(None)), Vec::new());
        for chunk in text.as_bytes().chunks(chunk).map(Some).chain([None]) {
            splitter.push(chunk, |record, _| {
                records.push(String::from_utf8(record.to_vec()).unwrap());
                Ok(())
            })?;
        }
        Ok(records)
    }

    #[test]
    fn csv_records_are_the_same_wherever_chunks_end_and_however_lines_do() {
        let rows = ["\"a\r\nb\r\",c", "1,\"x \"\"\n\"\" y\"", "5\" disk,\"\"", "\"\"\"\",\",\n\""];
        let clean = rows.join("\n");
        let saved = format!("\u{feff}{}\r\n\r\n,\r\n", rows.join("\r\n"));
        for chunk in 3..40 {
            for text in [&clean, &saved, &rows.join("\r\n"), &rows.join("\r")] {
                assert_eq!(split(text, chunk).unwrap(), rows, "{chunk}: {text:?}");
            }
        }
        assert!(split("a\n\"b\nc\n", 5).unwrap_err().contains("never closed"));
    }
}
