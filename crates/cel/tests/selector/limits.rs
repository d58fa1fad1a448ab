//! No expression takes much stack, time or memory.

use berth_cel::Selector;

use crate::{answer, device, refusal};

const OVER_THE_LIMIT: &str = "the cost limit of 20000 steps is exceeded";

fn nest(before: &str, inside: &str, after: &str, times: usize) -> String {
    format!("{}{inside}{}", before.repeat(times), after.repeat(times))
}

fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(512 << 10).spawn(test).unwrap().join().unwrap();
}

#[test]
fn an_expression_has_at_most_10_kib() {
    assert_eq!(answer(&format!("{:10240}", true)), Ok(true));
    assert_eq!(
        refusal(&format!("{:10241}", true)),
        "line 1, column 10241: the expression has 10241 bytes, and the limit is 10240"
    );
}

#[test]
fn a_long_flat_expression_is_not_deep() {
    assert_eq!(answer(&nest("GPU.index == 0 || ", "true", "", 150)), Ok(true));
}

#[test]
fn nesting_is_evaluated_up_to_the_limit_and_refused_past_it() {
    on_a_small_stack(|| {
        for (before, inside, after) in [
            ("(", "true", ")"),
            ("dyn(", "true", ")"),
            ("!(", "true", ")"),
            ("[", "1", "]"),
            ("{1:", "1", "}"),
            ("[0][", "0", "]"),
            ("false?true:", "true", ""),
            ("", "1", "+1"),
            ("", "''", ".trim()"),
            ("", "[1]", ".map(x,x)"),
            ("", "[1]", ".sortBy(x,x)"),
            ("", "optional.of(1)", ".optMap(x,x)"),
            ("", "optional.of({})", ".a"),
            ("[1].all(x,", "true", ")"),
            ("[1].map(x,true,", "1", ")"),
            ("cel.bind(x,1,", "x", ")"),
        ] {
            let text = |times| format!("{} != null", nest(before, inside, after, times));
            let deepest = (20..50).rev().find_map(|times| Selector::compile(&text(times)).ok());
            let deepest = deepest.unwrap_or_else(|| panic!("{} is refused", text(20)));
            let outcome = deepest.matches(&device()).map_err(|error| error.to_string());
            assert!(outcome == Ok(true) || outcome == Err(OVER_THE_LIMIT.into()), "{}: {outcome:?}", text(2));
            assert!(refusal(&text(60)).contains("the expression nests"), "{}", text(2));
        }
    });
}

#[test]
fn the_longest_chains_are_refused() {
    on_a_small_stack(|| {
        for text in [nest("(", "", "", 10_000), nest("", "1", "+1", 5000), nest("", "a", ".a", 5000)] {
            assert!(refusal(&text).ends_with("the expression nests more than 48 levels deep"), "{text:.9}");
        }
    });
}

#[test]
fn work_and_memory_that_multiply_meet_the_cost_limit() {
    let long = format!("'{}'", "a".repeat(4000));
    let bound = |first: &str, next: &str| {
        format!("cel.bind(x, {first}, {})", nest(&format!("cel.bind(x, {next}, "), "x == x", ")", 20))
    };
    on_a_small_stack(move || {
        for text in [
            "lists.range(2000).all(x, lists.range(9000).exists(y, true))".into(),
            "lists.range(9223372036854775807).size() > 0".into(),
            "lists.range(5000).distinct().size() > 0".into(),
            "sets.intersects(lists.range(5000), lists.range(5000))".into(),
            nest("[1, 2, 3, 4, 5, 6, 7, 8].all(x, ", "true", ")", 20),
            bound(&long, "x + x + x"),
            bound(&format!("[{long}]"), "[x, x, x]"),
            bound(&long, "{1: x, 2: x, 3: x}"),
            bound("1", "[[[[[x]]]]]"),
            bound("'aa'", "x.replace('a', x)"),
            bound("'aaa'", "x.split('').join(x)"),
            bound(&long, "'%x%x'.format([x, x])"),
            format!("{long}.replace('a', 'aaaaaaaaaaaaaaaaaaaa').indexOf({long} + 'b') > 0"),
            format!("{long}.matches('(a?){{1000}}b')"),
            format!("{long}.findAll('a.*b|a').size() > 0"),
            "lists.range(100).all(x, !''.matches('a{' + '5000}'))".into(),
        ] {
            // No operator hides the error.
            assert_eq!(
                answer(&format!("[0, 1].exists(i, i == 1 || {text} || true)")),
                Err(OVER_THE_LIMIT.into()),
                "{text:.60}"
            );
        }
    });
}

#[test]
fn a_loop_of_a_sensible_size_is_within_the_limit() {
    assert_eq!(answer("lists.range(16).all(i, lists.range(16).all(j, GPU.index + i + j > 0))"), Ok(true));
    assert_eq!(answer("lists.range(200).map(i, [i].map(j, j)).size() == 200"), Ok(true));
}

#[test]
fn regular_expressions_are_bounded_in_size() {
    let many: Vec<_> = (5000..5010).map(|times| format!("''.matches('a{{{times}}}')")).collect();
    for (text, problem) in [
        ("''.matches('((a{1000}){1000}){1000}')".into(), "size limit"),
        (format!("''.matches('{}')", "(a)".repeat(1000)), "the regular expression is too large"),
        (format!("''.matches('{}')", nest("(", "a", ")", 4000)), "nesting"),
        (many.join(" || "), "the regular expressions are too large together"),
    ] {
        assert!(refusal(&text).contains(problem), "{}", refusal(&text));
    }
    on_a_small_stack(|| {
        let computed = format!("'a'.matches('' + '{}')", nest("(?:", "a", ")*", 24));
        assert_eq!(answer(&computed), Ok(true));
    });
}
