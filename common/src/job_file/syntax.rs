//! A job file as it is written, with the position of each value.

use std::collections::BTreeMap;

use std::time::Duration;

use bytesize::ByteSize;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_saphyr::{Error, MessageFormatter, Spanned, UserMessageFormatter};

use super::error::{Fault, unknown};
use super::extensions::Extended;
use super::pod_spec::{Affinity, Tolerations};
use super::shapes::{Entries, Field, Shaped, Words, deserialize_any_shape};
use crate::placement::Labels;
use crate::plan::{Each, Mode, OnFailure, Partition, Records};
use crate::{limits, units};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a job, with a list of `stages`")]
pub struct Job {
    pub name: Field<String>,
    pub mode: Option<Mode>,
    pub priority: Option<i32>,
    pub fallback_after: Option<Span>,
    pub on_failure: Option<OnFailure>,
    #[serde(alias = "nodeSelector")]
    pub node_selector: Field<Labels>,
    pub affinity: Field<Affinity>,
    pub tolerations: Field<Tolerations>,
    pub defaults: Field<Stage>,
    pub stages: Spanned<Vec<Spanned<Stage>>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a stage, with `name` and `run`")]
pub struct Stage {
    pub name: Field<String>,
    pub run: Field<Words>,
    pub input: Field<Words>,
    pub tasks: Field<String>,
    pub each: Field<Items>,
    pub max_parallel: Field<String>,
    pub from: Field<Entries<WrittenEdge>>,
    pub partition: Option<Partition>,
    pub key: Option<String>,
    pub separator: Option<Separator>,
    pub materialize: Option<bool>,
    pub records: Option<Records>,
    pub after: Field<Entries<After>>,
    pub output: Field<String>,
    pub overwrite: Option<bool>,
    pub gang: Option<bool>,
    pub tasks_per_executor: Field<String>,
    pub exclusive: Option<bool>,
    pub vcores: Field<String>,
    pub memory: Option<Size>,
    pub resources: Field<BTreeMap<String, String>>,
    #[serde(alias = "nodeSelector")]
    pub node_selector: Field<Labels>,
    pub affinity: Field<Affinity>,
    pub tolerations: Field<Tolerations>,
    pub pausable: Option<bool>,
    pub restartable: Option<bool>,
    pub rerun: Option<bool>,
    pub retries: Field<String>,
    pub time_limit: Field<Span>,
    pub success: Field<Words>,
    pub secrets: Field<Words>,
    pub artifacts: Field<Entries<Artifact>>,
    pub env: Field<BTreeMap<String, String>>,
    pub workdir: Field<String>,
}

/// An entry of `from`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenEdge {
    pub stage: String,
    pub partition: Option<Partition>,
    pub key: Option<String>,
    pub separator: Option<Separator>,
    #[serde(rename = "as")]
    pub name: Option<String>,
    pub materialize: Option<bool>,
    pub records: Option<Records>,
}

impl From<String> for WrittenEdge {
    fn from(stage: String) -> Self {
        WrittenEdge { stage, ..WrittenEdge::default() }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct After {
    pub stage: String,
    #[serde(default)]
    pub each: bool,
}

impl From<String> for After {
    fn from(stage: String) -> Self {
        After { stage, each: false }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Artifact {
    #[serde(alias = "path")]
    pub uri: String,
    pub sha256: Option<String>,
    #[serde(rename = "as")]
    pub name: Option<String>,
    pub unpack: Option<bool>,
}

impl From<String> for Artifact {
    fn from(uri: String) -> Self {
        Artifact { uri, ..Artifact::default() }
    }
}

pub struct Items(pub Each);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ItemFiles {
    glob: Option<Words>,
    lines: Option<String>,
}

impl<'de> Shaped<'de> for Items {
    const EXPECTED: &'static str = "a list of items, `{glob: PATTERN}` or `{lines: FILE}`";

    fn from_list<D: Deserializer<'de>>(list: D) -> Option<Result<Self, D::Error>> {
        Some(Vec::deserialize(list).map(|items| Items(Each::List(items))))
    }

    fn from_map<D: Deserializer<'de>>(map: D) -> Option<Result<Self, D::Error>> {
        match ItemFiles::deserialize(map) {
            Ok(ItemFiles { glob: Some(globs), lines: None }) => {
                Some(Ok(Items(Each::Glob(globs.items().to_vec()))))
            }
            Ok(ItemFiles { glob: None, lines: Some(file) }) => Some(Ok(Items(Each::Lines(file)))),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        }
    }
}

deserialize_any_shape!(Items);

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

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Span, String> {
        units::parse_duration(&text).map(Span)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Size, String> {
        units::parse_size(&text).map(Size)
    }
}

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
    let mut documents = serde_saphyr::iter_from_str_with_options::<Spanned<Extended<T>>>(text, options);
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
    // `Spanned` wraps each field.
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn fields_of<T: serde::de::DeserializeOwned>() -> BTreeSet<String> {
        let error = serde_json::from_str::<T>(r#"{"?": 0}"#).err().unwrap().to_string();
        error.split('`').skip(3).step_by(2).map(str::to_owned).collect()
    }

    #[test]
    fn the_schema_has_just_the_fields_that_are_parsed() {
        let schema: serde_json::Value = serde_json::from_str(crate::job_file::SCHEMA).unwrap();
        for (place, parsed) in [
            ("/definitions/stage", fields_of::<Stage>()),
            ("/definitions/source", fields_of::<WrittenEdge>()),
            ("/definitions/after", fields_of::<After>()),
            ("/definitions/artifact", fields_of::<Artifact>()),
            ("/definitions/affinity", fields_of::<Affinity>()),
            ("", fields_of::<Job>()),
        ] {
            let listed = schema.pointer(place).unwrap()["properties"].as_object().unwrap().keys().cloned();
            assert_eq!(listed.collect::<BTreeSet<_>>(), parsed, "{place}");
        }
    }
}
