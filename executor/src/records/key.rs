//! Hashes a record's key by its value, so that equal keys meet whatever format they were written in.

use std::borrow::Cow;
use std::fmt;

use gangway_common::plan::{Format, Records};
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use super::header::Fields;
use super::{Columns, excerpt};
use crate::saved;

pub struct Key {
    name: String,
    format: Format,
    /// From 0. For a CSV column with a name, it is known once the header has come.
    position: Option<usize>,
    fields: Fields,
    /// How many a CSV header has.
    columns: usize,
}

impl Key {
    pub fn new(name: &str, format: Format) -> Key {
        let position = name.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        Key { name: name.to_owned(), format, position, fields: Fields::new(format.separator), columns: 0 }
    }

    pub fn learn(&mut self, columns: &Columns) -> Result<(), String> {
        // A number past the last column can only be a name, such as a year.
        let position = self.position.filter(|&position| position < columns.count());
        (self.position, self.columns) =
            (Some(position.map_or_else(|| columns.find(&self.name), Ok)?), columns.count());
        Ok(())
    }

    /// `None` for a blank line, which has no key and is no error.
    pub fn hash(&mut self, record: &[u8]) -> Result<Option<u64>, String> {
        let (position, separator) = (self.position.unwrap_or(0), self.format.separator);
        let text = if self.format.records == Records::Nul {
            record
        } else {
            record.strip_suffix(b"\r").unwrap_or(record)
        };
        let plain = || text.split(|&byte| byte == separator).nth(position);
        let hash = match self.format.records {
            Records::Jsonl => json_hash(text, &self.name)
                .or_else(|error| json_hash(&quote_non_finite(text), &self.name).map_err(|_| error))
                .map_err(|error| format!("this is not a JSON object ({error}): {}", excerpt(record)))?,
            Records::Csv => self.csv_hash(text, position)?,
            _ => plain().map(hash_of),
        };
        if hash.is_none() && !text.trim_ascii().is_empty() {
            return Err(format!("this record has no key `{}`: {}", self.name, excerpt(record)));
        }
        Ok(hash)
    }

    fn csv_hash(&mut self, record: &[u8], position: usize) -> Result<Option<u64>, String> {
        let separator = self.format.separator;
        let has_quotes = memchr::memchr(b'"', record).is_some();
        let mut field = |position| {
            if has_quotes {
                self.fields.get(record, position).map(hash_of)
            } else {
                record.split(|&byte| byte == separator).nth(position).map(hash_of)
            }
        };
        // A separator that should have been quoted shifts the key into another column.
        if memchr::memchr_iter(separator, record).count() >= self.columns
            && field(self.columns).is_some_and(|extra| extra != hash_of(b""))
        {
            return Err(format!("this record has more fields than the header: {}", excerpt(record)));
        }
        Ok(field(position))
    }

    pub fn save(&self) -> saved::Key {
        let &Key { name: _, format: _, position, fields: _, columns } = self;
        saved::Key { position: position.map(|position| position as u64), columns: columns as u64 }
    }

    pub fn restore(&mut self, saved::Key { position, columns }: saved::Key) {
        (self.position, self.columns) = (position.map(|position| position as usize), columns as usize);
    }
}

/// Spaces around it do not count, and a number counts in its plainest spelling: 1000 for 1e3 and for 1000.0.
fn hash_of(value: &[u8]) -> u64 {
    let value = value.trim_ascii();
    let looks_real = value.first().is_some_and(|first| matches!(first, b'0'..=b'9' | b'-'))
        && (value == b"-0" || value.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')));
    let number = || std::str::from_utf8(value).ok()?.parse::<f64>().ok().filter(|number| number.is_finite());
    match looks_real.then(number).flatten() {
        // The sum turns -0 into 0.
        Some(number) => xxh3_64((number + 0.0).to_string().as_bytes()),
        None => xxh3_64(value),
    }
}

fn json_hash(record: &[u8], name: &str) -> serde_json::Result<Option<u64>> {
    let mut json = serde_json::Deserializer::from_slice(record);
    let found = json.deserialize_map(Member(name))?;
    json.end()?;
    let Some(raw) = found.map(RawValue::get) else { return Ok(None) };
    Ok(Some(match raw.as_bytes()[0] {
        b'"' => hash_of(serde_json::from_str::<Text>(raw)?.0.as_bytes()),
        // As an empty CSV field.
        b'n' => hash_of(b""),
        b'{' | b'[' => {
            let mut value: Value = serde_json::from_str(raw)?;
            value.sort_all_objects();
            hash_of(value.to_string().as_bytes())
        }
        _ => hash_of(raw.as_bytes()),
    }))
}

/// Python and others write these bare, though JSON has no such numbers. As keys they count as that text.
fn quote_non_finite(record: &[u8]) -> Vec<u8> {
    const WORDS: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
    let (mut quoted, mut rest, mut in_string) = (Vec::with_capacity(record.len()), record, false);
    while let Some(&byte) = rest.first() {
        let word = WORDS.into_iter().find(|word| !in_string && rest.starts_with(word));
        let len = word.map_or(if byte == b'\\' { rest.len().min(2) } else { 1 }, <[u8]>::len);
        let quote = word.map(|_| b'"');
        quoted.extend(quote.iter().chain(&rest[..len]).chain(&quote));
        (rest, in_string) = (&rest[len..], in_string != (byte == b'"'));
    }
    quoted
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Finds one member of an object, and builds none of the others.
struct Member<'a>(&'a str);

impl<'de> Visitor<'de> for Member<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(Text(name)) = members.next_key()? {
            if name == self.0 {
                found = Some(members.next_value()?);
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(records: Records, key: &str, record: &str) -> Result<Option<u64>, String> {
        let mut key = Key::new(key, records.separated_by(None));
        if records == Records::Csv {
            key.learn(&Columns::of(b"a,b,c", b',')?)?;
        }
        key.hash(record.as_bytes())
    }

    #[test]
    fn equal_values_hash_alike_in_every_format() {
        for (plain, csv, json) in [
            ("42", "\"42\"", "4.2e1"),
            ("42", " 42.0", "\"42\""),
            ("é, \"x\"", "\"é, \"\"x\"\"\"", "\"\\u00e9, \\\"x\\\"\""),
            ("", "", "null"),
            ("0", "-0", "-0.0"),
            ("-Infinity", "-Infinity", "-Infinity"),
            ("\"NaN", "\"\"\"NaN\"", "\"\\\"NaN\", \"b\": [NaN, Infinity]"),
        ] {
            let expected = Ok(Some(xxh3_64(plain.as_bytes())));
            assert_eq!(hash(Records::Lines, "2", &format!("a\t{plain}\r")), expected);
            assert_eq!(hash(Records::Csv, "2", &format!("\"a,\nb\",{csv}")), expected);
            assert_eq!(hash(Records::Csv, "2", &format!("a,{csv},c")), expected);
            assert_eq!(
                hash(Records::Jsonl, "k", &format!("{{\"a\": {{\"k\": 1}}, \"\\u006b\" : {json} }}")),
                expected
            );
        }
    }

    #[test]
    fn a_record_without_the_key_is_an_error_and_a_blank_line_is_not() {
        assert!(hash(Records::Csv, "3", "a,\"b,c\"").unwrap_err().contains("no key `3`"));
        assert!(hash(Records::Jsonl, "k", "{\"a\": {\"k\": 1}}").unwrap_err().contains("no key `k`"));
        assert!(hash(Records::Jsonl, "k", "{\"k\": 1} x").unwrap_err().contains("not a JSON object"));
        assert_eq!(hash(Records::Lines, "2", ""), Ok(None));
    }
}
