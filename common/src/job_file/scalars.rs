//! Single values that a job file writes as text: numbers, durations, sizes and separators.

use std::time::Duration;

use serde::Deserialize;

use super::stand_ins::json_shape;
use crate::units;

/// A whole number from `LEAST` to `MOST`. It stays text until it is used, so that an error can name its field.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Whole<const LEAST: u32, const MOST: u32>(String);

impl<const LEAST: u32, const MOST: u32> Whole<LEAST, MOST> {
    pub fn parse(&self, field: &str) -> Result<u32, String> {
        let number = self.0.parse().ok().filter(|number| (LEAST..=MOST).contains(number));
        number.ok_or_else(|| {
            format!("`{field}` must be a whole number from {LEAST} to {MOST}, not {:.40}", self.0)
        })
    }
}

json_shape!([const LEAST: u32, const MOST: u32] Whole<LEAST, MOST>, {
    "type": ["integer", "string"], "minimum": LEAST, "maximum": MOST, "pattern": "^[0-9]+$"
});

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Separator(pub u8);

impl TryFrom<String> for Separator {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Separator, Self::Error> {
        match text.as_bytes() {
            b"\\t" | b"tab" => Ok(Separator(b'\t')),
            &[byte] if !b"\"\r\n\0".contains(&byte) => Ok(Separator(byte)),
            _ => Err("`separator` must be one ASCII character, and not a quote or a line end"),
        }
    }
}

json_shape!([] Separator, {"type": ["string", "number"], "pattern": r"^(tab|\\t|[^\r\n])$"});

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Span, String> {
        units::parse_duration(&text).map(Span)
    }
}

// By the title, the Python client takes a `timedelta` for it.
json_shape!([] Span, {
    "title": "duration", "type": "string", "pattern": "^0$|[0-9].*[^0-9. ]", "examples": ["500ms", "30s", "2h"]
});

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Size, String> {
        units::parse_size(&text).map(Size)
    }
}

json_shape!([] Size, {"type": "string", "pattern": "[0-9].*[A-Za-z]$", "examples": ["512MiB", "8GB"]});
