//! What is wrong with a job file, and where.

use super::located::Located;

/// Reads `FILE:LINE: cause`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct JobFileError(String);

impl JobFileError {
    pub(super) fn new(file_name: &str, Fault { line, cause }: Fault) -> Self {
        JobFileError(match (file_name, line) {
            ("", _) => cause,
            (_, 0) => format!("{file_name}: {cause}"),
            _ => format!("{file_name}:{line}: {cause}"),
        })
    }
}

pub(super) struct Fault {
    /// From 1, or 0 if the fault has no place.
    pub line: u64,
    pub cause: String,
}

impl Fault {
    pub fn at<T>(value: &Located<T>, cause: impl Into<String>) -> Fault {
        Fault { line: value.line, cause: cause.into() }
    }
}

/// Says that `word` is not a known `kind`, and offers the nearest spelling or else the choices.
pub(super) fn unknown<'a>(kind: &str, word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    const LISTED: usize = 30;
    let word: String = word.chars().take(crate::limits::NAME_BYTES).collect();
    let lowercase = word.to_lowercase();
    let nearest = known
        .clone()
        .map(|choice| (strsim::jaro_winkler(&lowercase, &choice.to_lowercase()), choice))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .filter(|(likeness, _)| *likeness > 0.8);
    let word = word.escape_debug();
    match nearest {
        Some((_, choice)) => format!("unknown {kind} `{word}`; did you mean `{choice}`?"),
        None => {
            format!("unknown {kind} `{word}`; expected {}", known.take(LISTED).collect::<Vec<_>>().join(", "))
        }
    }
}
