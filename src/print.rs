//! Results go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use comfy_table::{Table, presets};
use gangway_client::v1;
use gangway_common::units::brief;
use gangway_proto::time::{Timestamp, from_timestamp, now};
use serde::Serialize;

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
    let (mut table, rows) = (Table::new(), Vec::from_iter(rows));
    let shown: Vec<_> =
        (0..N).filter(|&column| rows.is_empty() || rows.iter().any(|row| !row[column].is_empty())).collect();
    table.load_style(presets::NOTHING).set_header(shown.iter().map(|&column| header[column]));
    table.add_rows(rows.iter().map(|row| shown.iter().map(|&column| &row[column])));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    result(table.trim_fmt())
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
