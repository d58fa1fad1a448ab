//! Tables. On a narrow screen each row becomes a block, in which every cell carries its column's heading.

use maud::{Markup, html};

/// What a column holds, which decides how it is aligned and where it wraps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Wraps anywhere, and is never cut: long names often differ only at the end.
    Name,
    Number,
    /// A badge, a time or the like.
    Short,
    Text,
    Picture,
}

/// Makes a row of anything that renders.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { [$(maud::Render::render(&$cell)),*] };
}
pub(crate) use row;

pub(crate) fn table<const N: usize>(
    columns: [(&str, Kind); N],
    rows: impl IntoIterator<Item = [Markup; N]>,
    if_empty: &str,
) -> Markup {
    let class = |kind| match kind {
        Kind::Name => "name",
        Kind::Number => "number",
        Kind::Short => "short",
        Kind::Text => "text",
        Kind::Picture => "picture",
    };
    let mut rows = rows.into_iter().peekable();
    html! {
        @if rows.peek().is_none() { p.empty { (if_empty) } } @else {
            table {
                thead { tr { @for (heading, kind) in columns { th scope="col" class=(class(kind)) { (heading) } } } }
                tbody {
                    @for cells in rows {
                        tr {
                            @for (index, (cell, (heading, kind))) in cells.into_iter().zip(columns).enumerate() {
                                @let speaks_for_itself = matches!(kind, Kind::Text | Kind::Picture) || (index == 0 && kind != Kind::Number);
                                td class=(class(kind)) data-label=[(!speaks_for_itself).then_some(heading)] { (cell) }
                            }
                        }
                    }
                }
            }
        }
    }
}
