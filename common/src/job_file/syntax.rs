//! A job file as it is written, with the position of each value.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Error, MessageFormatter, Spanned, UserMessageFormatter};

use super::error::{Fault, unknown};
use crate::plan::{Mode, OnFailure, Partition, Records};
use crate::{limits, units};

/// Fields of the job model that this version cannot honour. They get a plainer message than a typo.
const UNSUPPORTED: &[&str] = &[
    "affinity",
    "artifacts",
    "as",
    "each",
    "key",
    "max_parallel",
    "node_selector",
    "output",
    "overwrite",
    "resources",
    "secrets",
    "separator",
    "success",
    "tasks_per_executor",
    "tolerations",
];

type Field<T> = Option<Spanned<T>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a job, with a list of `stages`")]
pub struct Job {
    pub name: Field<String>,
    pub mode: Option<Mode>,
    pub priority: Option<i32>,
    pub fallback_after: Option<Span>,
    pub on_failure: Option<OnFailure>,
    pub defaults: Field<Stage>,
    pub stages: Spanned<Vec<Spanned<Stage>>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a stage, with `name` and `run`")]
pub struct Stage {
    pub name: Field<String>,
    pub run: Field<OneOrMany<String>>,
    pub input: Field<OneOrMany<String>>,
    pub tasks: Field<String>,
    pub from: Field<OneOrMany<Spanned<Source>>>,
    pub partition: Option<Partition>,
    pub materialize: Option<bool>,
    pub records: Option<Records>,
    pub after: Field<OneOrMany<String>>,
    pub gang: Option<bool>,
    pub exclusive: Option<bool>,
    pub vcores: Field<String>,
    pub memory: Option<Size>,
    pub pausable: Option<bool>,
    pub restartable: Option<bool>,
    pub rerun: Option<bool>,
    pub retries: Field<String>,
    pub time_limit: Field<Span>,
    pub env: Field<BTreeMap<String, String>>,
    pub workdir: Field<String>,
}

/// An entry of `from`: a stage's name, or a map.
pub struct Source(pub SourceFields);

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceFields {
    pub stage: String,
    pub partition: Option<Partition>,
    pub materialize: Option<bool>,
    pub records: Option<Records>,
}

pub enum OneOrMany<T> {
    One(String),
    Many(Vec<T>),
}

impl OneOrMany<String> {
    pub fn items(&self) -> &[String] {
        match self {
            OneOrMany::One(item) => std::slice::from_ref(item),
            OneOrMany::Many(items) => items,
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
    let options = serde_saphyr::options! {
        // `run: yes` is a command.
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: limits::JOB_FILE_BYTES / 4,
            max_events: limits::JOB_FILE_BYTES / 2,
            max_aliases: limits::STAGES * 10,
            max_merge_keys: limits::STAGES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| Fault {
        line: error.location().map_or(0, |location| location.line()),
        cause: describe(error.original_error()),
    })
}

fn describe(error: &Error) -> String {
    match error {
        Error::SerdeUnknownField { field, .. } if UNSUPPORTED.contains(&field.as_str()) => {
            format!("this version of Gangway does not support `{field}`")
        }
        Error::SerdeUnknownField { field, expected, .. } => unknown("field", field, expected.iter().copied()),
        Error::SerdeUnknownVariant { variant, expected, .. } => {
            unknown("value", variant, expected.iter().copied())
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
        ("invalid i32", "this should be a whole number"),
    ];
    advice
        .iter()
        .find(|(complaint, _)| message.contains(complaint))
        .map_or(message, |(_, advice)| advice)
        .to_owned()
}

// These two have visitors of their own because untagged enums lose the position of an error.

/// Reads plain scalars such as `true` and `7` as the words that they are here.
macro_rules! visit_scalars_as_text {
    () => {
        fn visit_bool<E: de::Error>(self, word: bool) -> Result<Self::Value, E> {
            self.visit_str(&word.to_string())
        }

        fn visit_u64<E: de::Error>(self, word: u64) -> Result<Self::Value, E> {
            self.visit_str(&word.to_string())
        }
    };
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = OneOrMany<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string or a list")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                Ok(OneOrMany::One(text.to_owned()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items)).map(OneOrMany::Many)
            }

            visit_scalars_as_text!();
        }

        deserializer.deserialize_any(Either(PhantomData))
    }
}

impl<'de> Deserialize<'de> for Source {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = Source;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a stage's name, or a map with `stage`")
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<Source, E> {
                Ok(Source(SourceFields { stage: name.to_owned(), ..SourceFields::default() }))
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Source, A::Error> {
                SourceFields::deserialize(MapAccessDeserializer::new(fields)).map(Source)
            }

            visit_scalars_as_text!();
        }

        deserializer.deserialize_any(Either)
    }
}
