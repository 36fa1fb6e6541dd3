//! One self-contained HTML page that compares policies.

mod distribution;
mod timeline;

use gangway_common::Time;
use html_escape::encode_text;

use crate::{COLUMNS, Outcome, Workload};

pub fn report(title: &str, workload: &Workload, outcomes: &[Outcome]) -> String {
    let ends = outcomes.iter().flat_map(|outcome| &outcome.schedule.spans).map(|span| span.end);
    let window =
        workload.jobs.first().map_or(Time::ZERO, |job| job.submitted())..ends.max().unwrap_or_default();
    let longest_wait =
        outcomes.iter().filter_map(|outcome| outcome.metrics.gang_waits.last()).copied().fold(1.0, f64::max);
    let timelines: String = outcomes
        .iter()
        .enumerate()
        .map(|(index, outcome)| timeline::figure(workload, outcome, index, &window, longest_wait))
        .collect();
    let waits = distribution::figure(
        "Gang waits",
        "waited at most",
        outcomes,
        |metrics| &metrics.gang_waits,
        time_label,
    );
    let slowdowns = distribution::figure(
        "Blocking jobs' slowdowns",
        "were slowed at most",
        outcomes,
        |metrics| &metrics.blocking_slowdowns,
        |times| format!("{times}×"),
    );
    let pausable = workload.jobs.iter().filter(|job| job.pausable).count();
    let gangs = workload.jobs.iter().filter(|job| job.is_gang()).count();
    format!(
        include_str!("page.html"),
        title = encode_text(title),
        style = include_str!("style.css"),
        summary = format_args!(
            "{gangs} gangs and {} blocking jobs ({pausable} pausable), {} tasks in all, on {} vcores",
            workload.jobs.len() - gangs,
            workload.tasks(),
            workload.capacity()
        ),
        table = table(outcomes),
        timelines = timelines,
        distributions = waits + &slowdowns,
    )
}

fn table(outcomes: &[Outcome]) -> String {
    let header: String = COLUMNS.iter().map(|column| format!("<th>{column}</th>")).collect();
    let row = |(index, outcome): (usize, &Outcome)| {
        let cells: String =
            outcome.metrics.row("")[1..].iter().map(|cell| format!("<td>{cell}</td>")).collect();
        format!("<tr><th>{}</th>{cells}</tr>", name_tag(index, outcome))
    };
    format!("<table><tr>{header}</tr>{}</table>", outcomes.iter().enumerate().map(row).collect::<String>())
}

/// A policy's name, in the colour of its lines.
fn name_tag(index: usize, outcome: &Outcome) -> String {
    format!(r#"<span class="key policy{}">{}</span>"#, index % 4, encode_text(&outcome.name))
}

fn time_label(seconds: f64) -> String {
    let units = [(86_400.0 * 2.0, 86_400.0, "d"), (3600.0, 3600.0, "h"), (60.0, 60.0, "min")];
    let (_, size, unit) = units.into_iter().find(|&(from, ..)| seconds >= from).unwrap_or((0.0, 1.0, "s"));
    let scale = if seconds / size < 10.0 { 10.0 } else { 1.0 };
    format!("{} {unit}", (seconds / size * scale).round() / scale)
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
}

fn points(points: impl Iterator<Item = (f64, f64)>) -> String {
    points.map(|(x, y)| format!("{x:.1},{y:.1} ")).collect()
}
