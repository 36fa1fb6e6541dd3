//! One policy's use of the cluster over time, with each gang's wait below it.

use std::ops::Range;

use gangway_common::Time;

use super::marks::{label, name_tag, points, time_label};
use crate::{Outcome, Workload};

const LEFT: f64 = 50.0;
const WIDTH: f64 = 500.0;
const TOP: f64 = 8.0;
const HEIGHT: f64 = 100.0;
const WAITS_BASE: f64 = 176.0;
const WAITS_HEIGHT: f64 = 54.0;
const BUCKETS: usize = 250;

pub fn figure(
    workload: &Workload,
    outcome: &Outcome,
    index: usize,
    window: &Range<Time>,
    longest_wait: f64,
) -> String {
    let length = (window.end - window.start).as_secs_f64().max(1e-6);
    let bucket_at = |time: Time| (time - window.start).as_secs_f64() / length * BUCKETS as f64;
    let x = |bucket: usize| LEFT + WIDTH * bucket as f64 / BUCKETS as f64;
    let mut svg = format!(r#"<rect class="ground" x="{LEFT}" y="{TOP}" width="{WIDTH}" height="{HEIGHT}"/>"#);
    let mut area = |class: &str, base: f64, heights: Vec<f64>| {
        let tops = heights
            .iter()
            .enumerate()
            .flat_map(|(bucket, height)| [bucket, bucket + 1].map(|edge| (x(edge), base - height)));
        svg += &format!(
            r#"<polygon class="{class}" points="{}"/>"#,
            points(tops.chain([(x(BUCKETS), base), (x(0), base)]))
        );
    };
    // Each layer includes those drawn over it, which stacks them.
    let usage = usage(workload, outcome, bucket_at);
    for (layers, class) in [(3, "idle"), (2, "blocking"), (1, "gangs")] {
        area(
            class,
            TOP + HEIGHT,
            usage.iter().map(|parts| HEIGHT * parts[..layers].iter().sum::<f64>()).collect(),
        );
    }
    let waits = oldest_waits(
        workload,
        outcome,
        |bucket| window.start.seconds() + length * bucket as f64 / BUCKETS as f64,
        bucket_at,
    );
    area("waits", WAITS_BASE, waits.iter().map(|wait| WAITS_HEIGHT * wait / longest_wait).collect());

    svg += &format!(r#"<path class="grid" d="M{LEFT} {WAITS_BASE}h{WIDTH}"/>"#);
    let sides = [
        (TOP + 8.0, "100%".to_owned()),
        (TOP + HEIGHT, "0".into()),
        (WAITS_BASE - WAITS_HEIGHT + 8.0, time_label(longest_wait)),
        (WAITS_BASE, "0".into()),
    ];
    svg.extend(sides.map(|(y, text)| label(LEFT - 6.0, y, "end", &text)));
    let ticks = [(0.0, "start"), (0.25, "middle"), (0.5, "middle"), (0.75, "middle"), (1.0, "end")];
    svg.extend(ticks.map(|(part, anchor)| {
        label(LEFT + WIDTH * part, WAITS_BASE + 15.0, anchor, &time_label(length * part))
    }));
    format!(
        r#"<figure><figcaption>{}</figcaption><svg viewBox="0 0 556 196" role="img">{svg}</svg></figure>"#,
        name_tag(index, outcome)
    )
}

/// For each bucket, the parts of the cluster that gangs used, blocking tasks used, and were held idle.
fn usage(workload: &Workload, outcome: &Outcome, bucket_at: impl Fn(Time) -> f64) -> Vec<[f64; 3]> {
    let (steps, capacity) = (outcome.schedule.steps(workload), workload.capacity());
    let mut buckets = vec![[0.0; 3]; BUCKETS];
    for (step, next) in steps.iter().zip(steps.iter().skip(1)) {
        let (start, end) = (bucket_at(step.at), bucket_at(next.at));
        for (bucket, parts) in buckets.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize) {
            let overlap = end.min(bucket as f64 + 1.0) - start.max(bucket as f64);
            for (part, vcores) in parts.iter_mut().zip([step.gangs, step.blocking, step.held_idle(capacity)])
            {
                *part += overlap * vcores as f64 / capacity as f64;
            }
        }
    }
    buckets
}

/// For each bucket, the longest that a gang which was waiting in it had waited.
fn oldest_waits(
    workload: &Workload,
    outcome: &Outcome,
    seconds_at: impl Fn(usize) -> f64,
    bucket_at: impl Fn(Time) -> f64,
) -> Vec<f64> {
    let mut buckets = vec![0.0f64; BUCKETS];
    for span in outcome.schedule.spans.iter().filter(|span| span.first && span.task == 0) {
        let job = &workload.jobs[span.job as usize];
        let waited_in = buckets
            .iter_mut()
            .enumerate()
            .take(bucket_at(span.start) as usize + 1)
            .skip(bucket_at(job.submitted()) as usize);
        for (bucket, oldest) in waited_in.filter(|_| job.is_gang()) {
            *oldest = oldest.max(seconds_at(bucket + 1).min(span.start.seconds()) - job.submit);
        }
    }
    buckets
}
