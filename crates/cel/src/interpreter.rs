//! The `cel` crate, set up once for the process.
//!
//! A checked expression calls only the functions that are added here. Their names start with `@`, which no source can
//! spell, and each charges the evaluation's meter.

use std::any::Any;
use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, ComprehensionExpr, Expr, IdedExpr, ListExpr, LiteralValue, operators};
use cel::common::types::{CelBool, CelMap, CelUInt, DYN_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::context::VariableResolver;
use cel::parser::{Macro, MacroExprHelper, Parser};
use cel::{Context, DeclarationError, Env, ExecutionError, FunctionContext, extensions};

use crate::cost::{Meter, size};
use crate::device::Device;
use crate::error::EvalError;
use crate::functions::{Call, Overload, overloads};
use crate::pattern::Patterns;
use crate::types::Kind;
use crate::values::SortedMap;

/// `@device()` is the device.
pub(crate) const DEVICE: &str = "@device";
/// `@read(variable)` is the variable, which its user may copy.
pub(crate) const READ: &str = "@read";
/// `@range(list or map, steps for each element)` is what a comprehension goes over.
pub(crate) const RANGE: &str = "@range";

const STATE: &str = "@state";

type Outcome<'c, 'v> = Result<CowVal<'c, 'v>, ExecutionError>;
type Function = Box<dyn for<'c, 'v> Fn(&mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> + Send + Sync>;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(env().expect("the libraries do not overlap")));
static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| root().expect("no library has these names"));

pub(crate) fn parser() -> Parser {
    ENV.parser()
}

/// The name under which a checked expression calls the overloads named `name`.
pub(crate) fn metered_name(name: &str) -> String {
    format!("@{}", name.replace('.', ":"))
}

pub(crate) fn evaluate(expression: &IdedExpr, patterns: &Arc<Patterns>, device: &Device) -> Result<bool, EvalError> {
    let state = State { meter: Arc::default(), patterns: patterns.clone(), device_size: device.size };
    let variables = Variables { device, state };
    let mut scope = ROOT.new_inner_scope();
    scope.set_variable_resolver(&variables);
    let value = cel::Value::resolve_val(expression, &scope).map_err(EvalError::from_interpreter)?;
    match value.downcast_ref::<CelBool>() {
        Some(answer) => Ok(*answer.inner()),
        None => Err(EvalError::new(&format!("must evaluate to bool, not {}", Kind::of(value.as_ref()).name()))),
    }
}

fn env() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    extensions::bindings(&mut env)?;
    extensions::two_var_comprehensions(&mut env)?;
    extensions::strings(&mut env)?;
    extensions::lists(&mut env)?;
    extensions::sets(&mut env)?;
    for (name, unwraps) in [("or", false), ("orValue", true)] {
        env.add_macro(Macro::receiver(name, 1, move |helper, target, arguments| {
            Ok(target.take().zip(arguments.pop()).map(|(optional, fallback)| or(helper, optional, fallback, unwraps)))
        }))?;
    }
    Ok(env)
}

/// `or` and `orValue` must not evaluate a fallback that they do not need, and the crate's functions do.
fn or(helper: &mut MacroExprHelper, optional: IdedExpr, fallback: IdedExpr, unwraps: bool) -> IdedExpr {
    const NAME: &str = "@optional";
    let mut node = |expr| helper.next_expr(expr);
    let variable = node(Expr::Ident(NAME.into()));
    let method = |name: &str| {
        Expr::Call(CallExpr { func_name: name.into(), target: Some(Box::new(variable.clone())), args: Vec::new() })
    };
    let present = if unwraps { node(method("value")) } else { variable.clone() };
    let args = vec![node(method("hasValue")), present, fallback];
    let binding = ComprehensionExpr {
        iter_range: node(Expr::List(ListExpr::default())),
        iter_var: "@unused".into(),
        iter_var2: None,
        accu_var: NAME.into(),
        accu_init: optional,
        loop_cond: node(Expr::Literal(LiteralValue::Boolean(false.into()))),
        loop_step: variable,
        result: node(Expr::Call(CallExpr { func_name: operators::CONDITIONAL.into(), target: None, args })),
    };
    node(Expr::Comprehension(Box::new(binding)))
}

fn root() -> Result<Context<'static, 'static>, DeclarationError> {
    let mut root = Context::with_env(ENV.clone());
    root.add_function(DEVICE, Box::new(device) as Function)?;
    root.add_function(READ, Box::new(read) as Function)?;
    root.add_function(RANGE, Box::new(range) as Function)?;
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for overload in overloads() {
        by_name.entry(overload.name).or_default().push(overload);
    }
    for (name, overloads) in by_name {
        let function: Function = Box::new(move |context| call(name, &overloads, context));
        root.add_function(&metered_name(name), function)?;
    }
    Ok(root)
}

fn device<'c, 'v>(context: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
    let state = State::of(context);
    state.meter.charge(state.device_size)?;
    Ok(context.ptx.get_variable(DEVICE).expect("an evaluation has a device"))
}

fn read<'c, 'v>(context: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
    let value = context.args.swap_remove(0);
    State::of(context).meter.charge(size(value.as_ref()))?;
    Ok(value)
}

fn range<'c, 'v>(context: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
    let steps = context.args[1].downcast_ref::<CelUInt>().map_or(0, |steps| *steps.inner());
    let range = context.args.swap_remove(0);
    let length = range.as_sizer().map_or(0, |range| range.size().inner().unsigned_abs());
    State::of(context).meter.charge(length * steps + size(range.as_ref()))?;
    // The order of a hash map would make results differ from run to run.
    let sorted = range.downcast_ref::<CelMap>().map(|map| CowVal::owned(SortedMap(map.clone())));
    Ok(sorted.unwrap_or(range))
}

fn call<'c, 'v>(name: &'static str, overloads: &[&Overload], context: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
    let State { meter, patterns, .. } = State::of(context);
    let arguments = mem::take(&mut context.args);
    let call = Call { name: name.trim_start_matches('.'), arguments: &arguments, meter, patterns };
    meter.charge(arguments.iter().map(|argument| size(argument.as_ref())).sum())?;
    let kinds = || arguments.iter().map(|argument| Kind::of(argument.as_ref()));
    let overload = overloads.iter().find(|overload| overload.accepts(kinds())).ok_or_else(|| call.no_overload())?;
    meter.charge((overload.extra_steps)(&call))?;
    if let Some(outcome) = (overload.exception)(&call) {
        return outcome.map(CowVal::Owned);
    }
    if let Some(body) = overload.body {
        return body(&call).map(CowVal::Owned);
    }
    let builtin = ENV.function(call.name).and_then(|function| function.find_overload(name != call.name, &arguments));
    builtin.ok_or_else(|| call.no_overload())?(arguments)
}

struct Variables<'d> {
    device: &'d Device,
    state: State,
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        match name {
            DEVICE => Some(CowVal::Borrowed(&self.device.fields)),
            STATE => Some(CowVal::Borrowed(&self.state)),
            _ => None,
        }
    }
}

/// What one evaluation's functions share. It is a variable, since a function can reach nothing else.
#[derive(Clone, Debug)]
struct State {
    meter: Arc<Meter>,
    patterns: Arc<Patterns>,
    device_size: u64,
}

impl State {
    fn of<'c>(context: &FunctionContext<'c, '_>) -> &'c Self {
        let state = match context.ptx.get_variable(STATE) {
            Some(CowVal::Borrowed(state)) => state.downcast_ref(),
            _ => None,
        };
        state.expect("an evaluation lends its state")
    }
}

impl StaticVal for State {}

impl Val for State {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &DYN_TYPE
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}
