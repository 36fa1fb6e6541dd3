//! Durations, sizes and counts, as people write and read them.

use std::time::Duration;

use bytesize::ByteSize;

/// Parses `30s`, `1.5h` or `2m 30s`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // To the library that is months.
    if text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("`{text}` is not a duration; write minutes with a small `m`"));
    }
    humantime::parse_duration(text)
        .map_err(|_| format!("`{text}` is not a duration; write it with a unit, like 500ms, 30s, 10m or 2h"))
}

/// Parses `512MiB` or `8GB` into bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    // A bare number is refused: other schedulers read it as megabytes.
    match text.parse::<ByteSize>() {
        Ok(size) if text.ends_with(char::is_alphabetic) => Ok(size.as_u64()),
        _ => Err(format!("`{text}` is not a size; write it with a unit, like 512MiB or 8GiB")),
    }
}

/// A duration with only the digits that a reader wants.
pub fn brief(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..10 => format!("{}s", (duration.as_secs_f64() * 10.0).round() / 10.0),
        seconds @ 10..3600 => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
        seconds => humantime::format_duration(Duration::from_secs(seconds / 60 * 60)).to_string(),
    }
}

/// `1 task`, `2 tasks`.
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}
