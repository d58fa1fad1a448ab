//! One kind of plot: stacked columns, drawn as inline SVG.
//!
//! Only the shapes are stretched to the page's width, so that labels keep their size on a phone.

use std::fmt::Write as _;

use maud::{Markup, html};

use crate::units::rounded;

/// The height of the shapes' own coordinates.
const HEIGHT: f64 = 1000.0;

pub(super) struct Plot {
    /// From the bottom up, all of the same length.
    pub(super) layers: Vec<Layer>,
    /// A level to read the layers against, and its name.
    pub(super) level: Option<(f64, &'static str)>,
    /// Labels, at fractions of the width.
    pub(super) ticks: Vec<(f64, String)>,
    /// Whether the columns are counts, which stand apart, and not a quantity over time.
    pub(super) is_histogram: bool,
}

pub(super) struct Layer {
    pub(super) name: String,
    pub(super) colour: &'static str,
    pub(super) values: Vec<f64>,
}

impl Plot {
    fn columns(&self) -> usize {
        self.layers.first().map_or(0, |layer| layer.values.len())
    }

    pub(super) fn highest(&self) -> f64 {
        let totals = (0..self.columns()).map(|column| self.layers.iter().map(|layer| layer.values[column]).sum());
        totals.chain(self.level.map(|(level, _)| level)).fold(0.0, f64::max)
    }

    /// The axis reaches at least `highest`, so that plots side by side can share a scale.
    pub(super) fn draw(&self, label: &str, highest: f64) -> Markup {
        // Rounding in the sums must not add a step to the axis.
        let highest = rounded(highest, 6);
        let step = round_step(highest / 4.0, if self.is_histogram || highest == 0.0 { 1.0 } else { 0.001 });
        let steps = (highest / step).ceil().max(1.0);
        let top = step * steps;
        let y = |value: f64| format!("{:.1}%", 100.0 - 100.0 * value / top);
        html! {
            svg.plot role="img" aria-label=(label) {
                @for value in (0..=steps as u32).map(|index| f64::from(index) * step) {
                    line.grid x1="0" x2="100%" y1=(y(value)) y2=(y(value)) {}
                    text x="-6" y=(y(value)) dy="4" text-anchor="end" { (short(value)) }
                }
                svg viewBox={ "0 0 " (self.columns()) " " (HEIGHT) } preserveAspectRatio="none" {
                    @for (layer, outline) in self.layers.iter().zip(self.outlines(top)).rev() {
                        path fill=(layer.colour) d=(outline) { title { (layer.name) } }
                    }
                }
                @if let Some((level, name)) = self.level {
                    line.level x1="0" x2="100%" y1=(y(level)) y2=(y(level)) {}
                    text.level x="100%" y=(y(level)) dy="-5" text-anchor="end" { (name) " " (short(level)) }
                }
                @for (fraction, label) in &self.ticks {
                    text x={ (format!("{:.1}%", 100.0 * fraction)) } y="100%" dy="16" text-anchor="middle" { (label) }
                }
            }
        }
    }

    /// Each reaches down to the axis and is drawn behind those below it, which leaves no seams.
    fn outlines(&self, top: f64) -> Vec<String> {
        let mut totals = vec![0.0; self.columns()];
        let outline = |layer: &Layer| {
            let mut path = format!("M0 {HEIGHT}");
            for (column, (total, value)) in totals.iter_mut().zip(&layer.values).enumerate() {
                *total += value;
                let y = (HEIGHT * (1.0 - *total / top)).floor();
                _ = match self.is_histogram {
                    true => write!(path, "H{column}.1V{y}H{column}.9V{HEIGHT}"),
                    false => write!(path, "V{y}H{}", column + 1),
                };
            }
            format!("{path}V{HEIGHT}Z")
        };
        self.layers.iter().map(outline).collect()
    }
}

/// The least of 1, 2 and 5 times a power of ten that is as large as both.
fn round_step(wanted: f64, least: f64) -> f64 {
    let wanted = wanted.max(least);
    let power = 10f64.powf(wanted.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power).find(|step| *step >= wanted).unwrap_or(10.0 * power)
}

fn short(value: f64) -> String {
    let (size, suffix) =
        [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|it| value >= 10.0 * it.0).unwrap_or((1.0, ""));
    format!("{}{suffix}", rounded(value / size, 3))
}
