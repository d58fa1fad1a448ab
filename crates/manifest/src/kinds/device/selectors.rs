//! CEL selectors. Each distinct expression of an input is compiled once, to check it.

use berth_cel::Selector;
use berth_engine::Name;
use foldhash::HashMap;

use crate::error::Result;
use crate::limits::MAX_SELECTOR_TEXT;
use crate::syntax::Field;

const MOST_SELECTORS: usize = 32;
const LONGEST_EXPRESSION: usize = 10 * 1024;

#[derive(Default)]
pub(super) struct Selectors {
    /// Each expression, and what is wrong with it.
    checked: HashMap<Name, Result<(), String>>,
    /// The length of them all.
    bytes: usize,
}

impl Selectors {
    pub(super) fn read(&mut self, list: Field) -> Result<Vec<Name>> {
        list.at_most(MOST_SELECTORS)?.list(|selector| {
            let cel = selector.known(&["cel"])?.get("cel").required()?;
            self.expression(cel.known(&["expression"])?.get("expression").required()?)
        })
    }

    fn expression(&mut self, field: Field) -> Result<Name> {
        let text = field.text_up_to(LONGEST_EXPRESSION)?;
        if let Some((expression, verdict)) = self.checked.get_key_value(text) {
            return field.check(verdict.clone()).map(|()| expression.clone());
        }
        if self.bytes + text.len() > MAX_SELECTOR_TEXT {
            return Err(field.past_limit(format!("a request's distinct selectors may have {MAX_SELECTOR_TEXT} bytes")));
        }
        self.bytes += text.len();
        let (expression, verdict) = (Name::from(text), Selector::compile(text).map(drop).map_err(|it| it.to_string()));
        self.checked.insert(expression.clone(), verdict.clone());
        field.check(verdict).map(|()| expression)
    }
}
