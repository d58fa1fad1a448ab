//! Columns over time, stacked by series.

use maud::{Markup, html};

use crate::widgets::length;

/// How many `.pN` colours the style sheet has.
const COLOURS: usize = 10;

/// A class of the style sheet.
pub(crate) fn colour(index: usize) -> String {
    format!("p{}", index % COLOURS)
}

pub(crate) struct Series<'a> {
    pub(crate) name: &'a str,
    pub(crate) class: String,
    /// One for each period.
    pub(crate) values: Vec<f64>,
}

/// `periods` has the label of each, and `show` prints a value.
pub(crate) fn columns(series: &[Series], periods: &[String], show: impl Fn(f64) -> String, if_empty: &str) -> Markup {
    let total = |period: usize| series.iter().map(|it| it.values[period]).sum::<f64>();
    let (top, step) = ((0..periods.len()).map(total).fold(0.0, f64::max), 100.0 / periods.len() as f64);
    let segments = |period: usize| {
        series.iter().filter(move |it| it.values[period] > 0.0).scan(100.0, move |y, it| {
            let height = 100.0 * it.values[period] / top;
            *y -= height;
            Some((it, *y, height))
        })
    };
    html! {
        @if top == 0.0 { p.empty { (if_empty) } } @else {
            p.scale { (show(top)) }
            svg.chart role="img" aria-label={ "At most " (show(top)) } {
                @for (period, label) in periods.iter().enumerate() {
                    @for (it, y, height) in segments(period) {
                        rect class=(it.class) x=(length(step * (period as f64 + 0.08))) width=(length(step * 0.84)) y=(length(y)) height=(length(height)) {
                            title { (label) ", " (it.name) ": " (show(it.values[period])) }
                        }
                    }
                }
            }
            div.ends { span { (periods[0]) } span { (periods[periods.len() - 1]) } }
        }
    }
}
