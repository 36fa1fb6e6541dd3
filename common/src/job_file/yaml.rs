//! Reads YAML or JSON, and says what is wrong with it in words that a user can act on.

use bytesize::ByteSize;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

use super::error::{Fault, unknown};
use super::extensions::Extended;
use super::located::Located;
use super::syntax::Job;
use crate::limits;

pub fn parse(text: &str) -> Result<Job, Fault> {
    if text.len() > limits::JOB_FILE_BYTES {
        let most = ByteSize(limits::JOB_FILE_BYTES as u64);
        return Err(Fault { line: 0, cause: format!("a job file may be at most {most}") });
    }
    let job = one_document(text, options())
        .map_err(|fault| Fault { cause: fault.cause + &place_of_error(text), ..fault })?;
    job.ok_or_else(|| Fault { line: 0, cause: "it is empty; a job needs a list of `stages`".into() })
}

/// Reads other YAML or JSON, with tags, `x-` fields and documents as in job files. `None` if it is empty.
pub fn read_yaml<T: DeserializeOwned>(text: &str) -> Result<Option<T>, String> {
    let options = serde_saphyr::options! { reject_unsupported_tags: true, coerce_quoted_scalars: true, with_snippet: false };
    one_document(text, options).map_err(|Fault { line, cause }| format!("line {line}: {cause}"))
}

/// Empty documents do not count, such as the one after a `---` at the end.
fn one_document<T: DeserializeOwned>(text: &str, options: serde_saphyr::Options) -> Result<Option<T>, Fault> {
    let mut documents = serde_saphyr::iter_from_str_with_options::<Located<Extended<T>>>(text, options);
    let fault = |error: Error| {
        let line = error.location().map_or(0, |location| location.line());
        let written = text.lines().nth((line as usize).saturating_sub(1)).unwrap_or_default();
        Fault { line, cause: describe(error.original_error()) + hint_for(written) }
    };
    let mut next = || documents.next().transpose().map_err(fault);
    match (next()?, next()?) {
        (_, Some(second)) => {
            Err(Fault::at(&second, "a second document starts here, after `---`; give each its own file"))
        }
        (first, None) => Ok(first.map(|first| first.value.0)),
    }
}

fn hint_for(line: &str) -> &'static str {
    if line.contains('\u{a0}') {
        "; this line has a non-breaking space, which YAML does not take for a space"
    } else if line.trim_start().starts_with("//") {
        "; a comment starts with `#`, and not `//`"
    } else {
        ""
    }
}

fn options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        // `run: yes` is a command.
        strict_booleans: true,
        // `from: 2024_01` and `input: 007` are names.
        allow_numeric_underscores: false,
        leading_zero_numbers_as_strings: true,
        // Or `!secret name` would be read as `name`.
        reject_unsupported_tags: true,
        // Templates put quotes around every value.
        coerce_quoted_scalars: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: limits::JOB_FILE_BYTES / 4,
            max_events: limits::JOB_FILE_BYTES / 2,
            max_aliases: limits::STAGES * 10,
            max_merge_keys: limits::STAGES,
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// In a job that a program has written on one line, the line's number says nothing.
fn place_of_error(text: &str) -> String {
    let mut track = serde_path_to_error::Track::new();
    if text.trim().lines().count() == 1 {
        _ = serde_saphyr::with_deserializer_from_str_with_options(text, options(), |yaml| {
            Extended::<Job>::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
        });
    }
    // The parser wraps each `Located` field in a `value`.
    let path = track.path().to_string().replace(".value", "");
    if path.len() > 1 { format!(" (in {:.200})", path.escape_debug().to_string()) } else { String::new() }
}

fn describe(error: &Error) -> String {
    match error {
        Error::SerdeUnknownField { field, .. }
            if ["podAffinity", "podAntiAffinity"].contains(&field.as_str()) =>
        {
            format!(
                "`{field}` is not supported; to keep a gang's tasks apart or together, set `tasks_per_executor`"
            )
        }
        Error::SerdeUnknownField { field, expected, .. } => unknown("field", field, expected.iter().copied()),
        Error::SerdeUnknownVariant { variant, expected, .. } => {
            unknown("value", variant, expected.iter().copied())
        }
        Error::UnsupportedIncludeForm { .. } => "unknown tag `!include`".into(),
        Error::UnsupportedTag { tag, .. } => {
            format!("unknown tag `{tag:.200}`; put quotes around a value that starts with `!`")
        }
        _ => plain(&UserMessageFormatter.format_message(error)),
    }
}

/// Puts the parser's commonest complaints in terms of what to write.
fn plain(message: &str) -> String {
    let advice = [
        ("expected mapping start", "this should be a map of `name: value` pairs"),
        ("expected sequence start", "this should be a list, with `- ` before each entry"),
        (
            "mapping values are not allowed",
            "check the indentation, and put quotes around a value that has `: ` in it",
        ),
        ("reference to unknown value", "put quotes around a value that starts with `*`"),
        ("expected string scalar", "this should be a single value, and not a list or a map"),
        ("null is not allowed", "a value is missing or null; write \"\" for empty text"),
        ("invalid i32", "this should be a whole number"),
        ("invalid u32", "this should be a whole number, from 0"),
    ];
    advice
        .iter()
        .find(|(complaint, _)| message.contains(complaint))
        .map_or(message, |(_, advice)| advice)
        .to_owned()
}
