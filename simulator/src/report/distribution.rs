//! Each policy's cumulative distribution of one measure, on a logarithmic axis.

use super::marks::{label, name_tag, points};
use crate::{Metrics, Outcome};

const LEFT: f64 = 50.0;
const WIDTH: f64 = 480.0;
const TOP: f64 = 8.0;
const HEIGHT: f64 = 150.0;

/// Empty if there is no job of the kind. `values` are sorted, and those below 1 count as 1.
pub fn figure(
    title: &str,
    verb: &str,
    outcomes: &[Outcome],
    values: fn(&Metrics) -> &[f64],
    tick: fn(f64) -> String,
) -> String {
    let Some(largest) =
        outcomes.iter().filter_map(|outcome| values(&outcome.metrics).last().copied()).reduce(f64::max)
    else {
        return String::new();
    };
    let decades = largest.log10().ceil().max(1.0);
    let y = |part: f64| TOP + HEIGHT * (1.0 - part);
    let mut svg = String::new();
    for part in [0.0, 0.25, 0.5, 0.75, 1.0] {
        svg += &format!(r#"<path class="grid" d="M{LEFT} {}h{WIDTH}"/>"#, y(part));
        svg += &label(LEFT - 6.0, y(part) + 4.0, "end", &format!("{}%", part * 100.0));
    }
    for decade in 0..=decades as i32 {
        svg += &label(
            LEFT + WIDTH * f64::from(decade) / decades,
            y(0.0) + 15.0,
            "middle",
            &tick(10f64.powi(decade)),
        );
    }
    let mut keys = String::new();
    for (index, outcome) in outcomes.iter().enumerate() {
        let values = values(&outcome.metrics);
        let at_most = |x: f64| {
            values.partition_point(|&value| value <= 10f64.powf(decades * x / WIDTH)) as f64
                / values.len() as f64
        };
        let line = points((0..=WIDTH as u32).map(f64::from).map(|x| (LEFT + x, y(at_most(x)))));
        svg += &format!(r#"<polyline class="policy{}" points="{line}"/>"#, index % 4);
        keys += &name_tag(index, outcome);
    }
    format!(
        r#"<figure><figcaption><b>{title}</b> <small>the part that {verb} this much; higher is better</small></figcaption><svg viewBox="0 0 556 180" role="img">{svg}</svg><p class="keys">{keys}</p></figure>"#
    )
}
