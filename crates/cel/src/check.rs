//! Checks an expression's names and types, and rewrites it so that its work is charged.
//!
//! An expression without comprehensions visits each node once, so its length bounds that work. What can grow is
//! charged: each read of a variable, each call, and the nodes of a comprehension's body for each element.

use std::mem;

use cel::common::ast::operators::{ADD, EQUALS, OPT_SELECT};
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, LiteralValue, SourceInfo};

use crate::cost::{BYTES_PER_STEP, size};
use crate::error::{CompileError, no_overload};
use crate::functions::{self, check_format, overloads};
use crate::interpreter::{DEVICE, RANGE, READ, metered_name};
use crate::operators::{field, is_operator, operation, optional_field};
use crate::pattern::{self, Pattern, Patterns};
use crate::types::{Kind, Type};

/// With macros expanded.
const MAX_DEPTH: usize = 160;
/// To find a function and its overload.
const CALL_STEPS: u64 = 4;

/// The variable in which a macro gathers its result.
const ACCUMULATOR: &str = "@result";
const NAMESPACES: [&str; 9] = ["cel", "format", "ip", "jsonpatch", "lists", "math", "optional", "sets", "strings"];
const TYPE_NAMES: [&str; 11] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "optional_type", "string", "type", "uint"];
const REGEX_FUNCTIONS: [&str; 4] = ["matches", ".matches", ".find", ".findAll"];

#[derive(Default)]
pub(crate) struct Checked {
    pub(crate) patterns: Patterns,
    /// Of the deepest node.
    pub(crate) depth: usize,
    /// To visit each node once.
    pub(crate) steps: u64,
}

pub(crate) fn check(expression: &mut IdedExpr, source: &SourceInfo) -> Result<Checked, CompileError> {
    let mut checker = Checker { source, variables: Vec::new(), depth: 0, checked: Checked::default() };
    match checker.expression(expression)?.kind {
        Kind::Bool | Kind::Dyn => Ok(checker.checked),
        kind => Err(CompileError::new(1, 1, &format!("must evaluate to bool, not {}", kind.name()))),
    }
}

struct Checker<'s> {
    source: &'s SourceInfo,
    /// The innermost is last.
    variables: Vec<(String, Type)>,
    depth: usize,
    checked: Checked,
}

impl Checker<'_> {
    fn expression(&mut self, node: &mut IdedExpr) -> Result<Type, CompileError> {
        let id = node.id;
        self.depth += 1;
        self.checked.depth = self.checked.depth.max(self.depth);
        self.checked.steps += 1;
        if self.depth > MAX_DEPTH {
            return Err(self.error(id, "the expression nests too deeply, with its macros expanded"));
        }
        let found = match &mut node.expr {
            Expr::Literal(literal) => {
                let value = literal.to_val();
                self.checked.steps += size(value.as_ref()) - 1;
                Kind::of(value.as_ref()).into()
            }
            Expr::Ident(name) => {
                let name = name.clone();
                self.variable(node, &name)?
            }
            Expr::Select(select) => {
                self.checked.steps += select.field.len() as u64 / BYTES_PER_STEP;
                let operand = self.expression(&mut select.operand)?;
                let field = field(&operand, &select.field).map_err(|problem| self.error(id, &problem))?;
                if select.test { Kind::Bool.into() } else { field }
            }
            Expr::List(list) => {
                // The interpreter searches the optional indices for each element.
                self.checked.steps += (list.elements.len() * list.optional_indices.len()) as u64 / 64;
                let elements = list.elements.iter_mut().enumerate();
                self.container(Kind::List, elements.map(|(at, value)| (value, list.optional_indices.contains(&at))))?
            }
            Expr::Map(map) => {
                let mut values = Vec::new();
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.expression(&mut entry.key)?;
                        values.push((&mut entry.value, entry.optional));
                    }
                }
                self.container(Kind::Map, values.into_iter())?
            }
            Expr::Call(call) if call.target.is_none() && is_operator(&call.func_name) => self.operator(id, call)?,
            Expr::Call(call) => self.function(id, call)?,
            Expr::Comprehension(comprehension) => self.comprehension(id, comprehension)?,
            Expr::Struct(message) => return Err(self.error(id, &format!("unknown type '{}'", message.type_name))),
            Expr::Unspecified => return Err(self.error(id, "syntax error")),
        };
        self.depth -= 1;
        Ok(found)
    }

    fn variable(&mut self, node: &mut IdedExpr, name: &str) -> Result<Type, CompileError> {
        self.checked.steps += name.len() as u64 / BYTES_PER_STEP;
        match self.variables.iter().rfind(|(known, _)| known == name) {
            Some((_, found)) => {
                if name != ACCUMULATOR && !found.kind.has_fixed_size() {
                    *node = internal_call(READ, vec![mem::take(node)]);
                }
                Ok(found.clone())
            }
            None if name == "device" || name == ".device" => {
                *node = internal_call(DEVICE, Vec::new());
                Ok(Kind::Device.into())
            }
            None if TYPE_NAMES.contains(&name) => Ok(Kind::Type.into()),
            None => Err(self.error(node.id, &format!("unknown variable '{name}'"))),
        }
    }

    /// Each value comes with whether it is marked `?`.
    fn container<'e>(
        &mut self,
        kind: Kind,
        values: impl Iterator<Item = (&'e mut IdedExpr, bool)>,
    ) -> Result<Type, CompileError> {
        let mut container = Type::from(kind);
        for (value, optional) in values {
            let found = self.expression(value)?;
            container = container.union(Type::containing(kind, if optional { found.element() } else { found }));
        }
        Ok(container)
    }

    fn arguments(&mut self, call: &mut CallExpr) -> Result<Vec<Type>, CompileError> {
        call.args.iter_mut().map(|argument| self.expression(argument)).collect()
    }

    fn operator(&mut self, id: u64, call: &mut CallExpr) -> Result<Type, CompileError> {
        let operands = self.arguments(call)?;
        let found = match (call.func_name.as_str(), &call.args[..]) {
            (OPT_SELECT, [_, name]) => {
                let name = text(name).unwrap_or_default();
                optional_field(&operands[0], name).map_err(|problem| self.error(id, &problem))?
            }
            (name, _) => operation(name, &operands).ok_or_else(|| self.error(id, &mismatch(name, &operands)))?,
        };
        // The interpreter appends to an accumulator in place, if it finds the macro's own `+`.
        let appends = matches!(&call.args[0].expr, Expr::Ident(name) if name == ACCUMULATOR);
        match (call.func_name.as_str(), operands[0].kind) {
            (ADD, _) if !appends && !found.kind.has_fixed_size() => call.func_name = metered_name(ADD),
            (EQUALS, Kind::Dyn | Kind::Quantity | Kind::Semver) => call.func_name = metered_name(functions::EQUALS),
            _ => {}
        }
        Ok(found)
    }

    fn function(&mut self, id: u64, call: &mut CallExpr) -> Result<Type, CompileError> {
        let written = mem::take(&mut call.func_name);
        let name = match call.target.take() {
            None => written.trim_start_matches('.').to_owned(),
            Some(target) => match &target.expr {
                Expr::Ident(prefix) if self.is_namespace(prefix, &written) => format!("{prefix}.{written}"),
                _ => {
                    call.args.insert(0, *target);
                    format!(".{written}")
                }
            },
        };
        let shown = name.trim_start_matches('.');
        let arguments = self.arguments(call)?;
        if !overloads().any(|overload| overload.name.trim_start_matches('.') == shown) {
            return Err(self.call_error(id, &written, &format!("unknown or unsupported function '{shown}'")));
        }
        let kinds = || arguments.iter().map(|argument| argument.kind);
        let fitting = overloads().filter(|overload| overload.name == name && overload.accepts(kinds()));
        let found = fitting.map(|overload| overload.result(&arguments)).reduce(Type::union);
        let found = found.ok_or_else(|| self.call_error(id, &written, &mismatch(shown, &arguments)))?;
        if REGEX_FUNCTIONS.contains(&name.as_str()) {
            self.pattern(&call.args[1])?;
        }
        if let (".format", Some(format)) = (name.as_str(), call.args.first().and_then(text)) {
            check_format(format).map_err(|problem| self.call_error(id, &written, &format!("format: {problem}")))?;
        }
        self.checked.steps += CALL_STEPS;
        call.func_name = metered_name(&name);
        Ok(found)
    }

    /// Whether `prefix.function` is one name, as in `sets.contains`, and not a variable's method.
    fn is_namespace(&self, prefix: &str, function: &str) -> bool {
        overloads().any(|overload| overload.name.split_once('.') == Some((prefix, function)))
            || NAMESPACES.contains(&prefix) && self.variables.iter().all(|(name, _)| name != prefix)
    }

    /// Compiles a regular expression that is spelt out.
    fn pattern(&mut self, node: &IdedExpr) -> Result<(), CompileError> {
        let Some(source) = text(node).filter(|&source| !self.checked.patterns.contains_key(source)) else {
            return Ok(());
        };
        let pattern = Pattern::new(source).map_err(|problem| self.error(node.id, &problem))?;
        self.checked.patterns.insert(source.into(), pattern);
        if self.checked.patterns.values().map(Pattern::bytes).sum::<usize>() > pattern::MAX_BYTES {
            return Err(self.error(node.id, "the regular expressions are too large together"));
        }
        Ok(())
    }

    fn comprehension(&mut self, id: u64, comprehension: &mut ComprehensionExpr) -> Result<Type, CompileError> {
        let ComprehensionExpr { iter_range, iter_var, iter_var2, accu_var, accu_init, loop_cond, loop_step, result } =
            comprehension;
        let (outside, is_loop) = (self.variables.len(), accu_var == ACCUMULATOR);
        let initial = self.expression(accu_init)?;
        let names = iter_var.len() + iter_var2.as_ref().map_or(0, String::len) + accu_var.len();
        self.checked.steps += 4 + names as u64 / BYTES_PER_STEP;
        // `cel.bind` is a comprehension over nothing, whose accumulator is the variable.
        let accumulated = if is_loop {
            // For the call that will be put around it.
            self.depth += 1;
            let range = self.expression(iter_range)?;
            self.depth -= 1;
            let first = match (range.kind, &iter_var2) {
                (Kind::List, None) => range.element(),
                (Kind::List, Some(_)) => Kind::Int.into(),
                (Kind::Map | Kind::Dyn, _) => Kind::Dyn.into(),
                (kind, _) => return Err(self.error(id, &format!("cannot iterate over {}", kind.name()))),
            };
            self.variables.extend([(accu_var.clone(), initial.clone()), (iter_var.clone(), first)]);
            self.variables.extend(iter_var2.clone().map(|name| (name, range.element())));
            let before = self.checked.steps;
            self.expression(loop_cond)?;
            let step = self.expression(loop_step)?;
            self.variables.truncate(outside);
            let steps = self.checked.steps - before + names as u64 / BYTES_PER_STEP;
            let steps = IdedExpr { id, expr: Expr::Literal(LiteralValue::UInt(steps.into())) };
            *iter_range = internal_call(RANGE, vec![mem::take(iter_range), steps]);
            initial.union(step)
        } else {
            initial
        };
        self.variables.push((accu_var.clone(), accumulated));
        let found = self.expression(result);
        self.variables.truncate(outside);
        found
    }

    fn offset(&self, id: u64) -> usize {
        self.source.source.floor_char_boundary(self.source.offset_for(id).map_or(0, |(start, _)| start as usize))
    }

    fn error(&self, id: u64, message: &str) -> CompileError {
        CompileError::at(&self.source.source, self.offset(id), message)
    }

    /// Points at the function's name. The parser places a call at its parenthesis.
    fn call_error(&self, id: u64, name: &str, message: &str) -> CompileError {
        let (text, offset) = (&self.source.source, self.offset(id));
        CompileError::at(text, text[..offset].trim_end().strip_suffix(name).map_or(offset, str::len), message)
    }
}

fn internal_call(name: &str, args: Vec<IdedExpr>) -> IdedExpr {
    let id = args.first().map_or(0, |argument| argument.id);
    IdedExpr { id, expr: Expr::Call(CallExpr { func_name: name.into(), target: None, args }) }
}

fn text(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

fn mismatch(name: &str, arguments: &[Type]) -> String {
    no_overload(name, &arguments.iter().map(|argument| argument.kind.name()).collect::<Vec<_>>())
}
