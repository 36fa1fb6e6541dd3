//! The small pieces of HTML and SVG that the figures share.

use html_escape::encode_text;

use crate::Outcome;

/// A policy's name, in the colour of its lines.
pub fn name_tag(index: usize, outcome: &Outcome) -> String {
    format!(r#"<span class="key policy{}">{}</span>"#, index % 4, encode_text(&outcome.name))
}

pub fn time_label(seconds: f64) -> String {
    let units = [(86_400.0 * 2.0, 86_400.0, "d"), (3600.0, 3600.0, "h"), (60.0, 60.0, "min")];
    let (_, size, unit) = units.into_iter().find(|&(from, ..)| seconds >= from).unwrap_or((0.0, 1.0, "s"));
    let scale = if seconds / size < 10.0 { 10.0 } else { 1.0 };
    format!("{} {unit}", (seconds / size * scale).round() / scale)
}

pub fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
}

pub fn points(points: impl Iterator<Item = (f64, f64)>) -> String {
    points.map(|(x, y)| format!("{x:.1},{y:.1} ")).collect()
}
