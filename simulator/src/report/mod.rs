//! One self-contained HTML page that compares policies.

mod distribution;
mod marks;
mod timeline;

use gangway_common::Time;
use html_escape::encode_text;

use self::marks::{name_tag, time_label};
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
