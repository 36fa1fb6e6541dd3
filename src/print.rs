//! Results go to stdout, and everything else to stderr.
//!
//! Any text can hold what some user or peer wrote, so none leaves here with a character that steers a terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use gangway_client::v1;
use gangway_common::units::brief;
use gangway_proto::time::{Timestamp, from_timestamp, now};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

pub fn result(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable_lines(text))
}

/// Unlike `eprintln!`, it does not panic when stderr is closed.
pub fn note(text: impl Display) {
    _ = writeln!(io::stderr(), "{}", printable_lines(text));
}

pub fn json(value: &impl Serialize) -> anyhow::Result<ExitCode> {
    // JSON itself escapes only the first 32 characters.
    let is_left = |letter| letter >= ' ' && steers(letter);
    result(escape(&serde_json::to_string_pretty(value)?, is_left, |letter| {
        format!("\\u{:04x}", letter as u32)
    }))?;
    Ok(ExitCode::SUCCESS)
}

/// A column with nothing in it is left out.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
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

/// For text that must also stay on one line.
pub fn printable(text: &str) -> String {
    escape(text, steers, |letter| letter.escape_default().to_string())
}

fn printable_lines(text: impl Display) -> String {
    let is_unsafe = |letter| steers(letter) && !['\n', '\t'].contains(&letter);
    escape(&text.to_string(), is_unsafe, |letter| letter.escape_default().to_string())
}

/// Control characters, and those that turn the direction of what follows them.
fn steers(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, is_unsafe: impl Fn(char) -> bool, spell: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unsafe(letter) { escaped.push_str(&spell(letter)) } else { escaped.push(letter) }
    }
    escaped
}

/// For a command that is given several things: says why one was refused, so that the rest can go on.
pub fn unless_refused<T>(
    answer: gangway_client::Result<T>,
    code: &mut ExitCode,
) -> gangway_client::Result<Option<T>> {
    match answer {
        Err(error @ gangway_client::Error::Refused(_)) => {
            note(format_args!("error: {error}"));
            *code = ExitCode::FAILURE;
            Ok(None)
        }
        answer => answer.map(Some),
    }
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
    last_words(job).iter().for_each(note);
    ExitCode::FAILURE
}

/// The lines that show the end of what a failed task wrote, and how to see the rest.
pub fn last_words(job: &v1::Job) -> Vec<String> {
    let (Some(failed), mut lines) = (&job.failed_task, Vec::new()) else { return Vec::new() };
    for (stream, end) in [("stdout", &failed.stdout), ("stderr", &failed.stderr)] {
        lines.extend((!end.is_empty()).then(|| format!("its {stream} ended with:")));
        lines.extend(end.lines().map(|line| format!("  | {}", line)));
    }
    if !failed.stderr.is_empty() {
        let is_plain = failed.stage.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter));
        let stage = if is_plain {
            failed.stage.clone()
        } else {
            format!("'{}'", failed.stage.replace('\'', r"'\''"))
        };
        let command = format!("gangway logs {} --stage={} --task={}", job.id, stage, failed.task);
        lines.push(format!("hint: `{command}` prints its whole log"));
    }
    if !failed.stdout.is_empty() && failed.stdout_is_kept {
        lines.push(format!("hint: `gangway output {} --live` prints the stdout of every attempt", job.id));
    }
    lines
}
