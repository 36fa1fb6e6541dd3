//! Results go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use gangway_client::v1;
use gangway_common::units::brief;
use gangway_proto::time::{Timestamp, from_timestamp, now};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

pub fn result(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// Unlike `eprintln!`, it does not panic when stderr is closed.
pub fn note(text: impl Display) {
    _ = writeln!(io::stderr(), "{text}");
}

pub fn json(value: &impl Serialize) -> anyhow::Result<ExitCode> {
    result(serde_json::to_string_pretty(value)?)?;
    Ok(ExitCode::SUCCESS)
}

/// A column with nothing in it is left out.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).collect();
    let is_shown = |&column: &usize| rows.len() == 1 || rows[1..].iter().any(|row| !row[column].is_empty());
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0) + 2;
    let columns: Vec<_> = (0..N).filter(is_shown).map(|column| (column, width(column))).collect();
    let mut text = String::new();
    for row in &rows {
        for &(column, width) in &columns {
            text.push_str(&row[column]);
            text.extend(std::iter::repeat_n(' ', width - row[column].width()));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text.pop();
    result(text)
}

/// Users' text, made safe for a terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|letter| if letter.is_control() { letter.escape_debug().to_string() } else { letter.into() })
        .collect()
}

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// The time from `start` to `end`, or to now.
pub fn span(start: Option<Timestamp>, end: Option<Timestamp>) -> String {
    start.map_or("-".into(), |start| brief(end.map_or_else(now, from_timestamp) - from_timestamp(start)))
}

/// How many of the job's tasks have succeeded, and how many it has.
pub fn tasks_done(job: &v1::Job) -> (u64, u64) {
    (total(job, |stage| stage.succeeded), total(job, |stage| stage.tasks))
}

pub fn total(job: &v1::Job, count: impl Fn(&v1::Stage) -> u32) -> u64 {
    job.stages.iter().map(|stage| u64::from(count(stage))).sum()
}

/// Says why a finished job did not succeed, and gives the exit code that goes with it.
pub fn ending(job: &v1::Job) -> ExitCode {
    match job.state() {
        v1::JobState::Succeeded => return ExitCode::SUCCESS,
        v1::JobState::Failed => note(format_args!("error: job {} failed: {}", job.id, job.error())),
        state => note(format_args!("job {} was {state}", job.id)),
    }
    ExitCode::FAILURE
}
