//! Any text is refused or evaluated, with one printable line for an error and the same outcome each time.

use berth_cel::Selector;
use fastrand::Rng;

use crate::{device, expand, true_expressions};

const ROUNDS: usize = 500;

const OPERANDS: [&str; 20] = [
    "0",
    "-1",
    "9223372036854775807",
    "-9223372036854775808",
    "1u",
    "1e308",
    "(0.0 / 0.0)",
    "''",
    "'é('",
    "b'\\xff'",
    "null",
    "true",
    "[]",
    "[1, 'a']",
    "{1: 2, 3: 4}",
    "device",
    "device.attributes",
    "optional.none()",
    "int",
    "quantity('1e99')",
];

/// Words and numbers stay whole, as do strings.
fn tokens(text: &str) -> Vec<&str> {
    let (mut tokens, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' => rest[1..].find('"').map_or(1, |end| end + 2),
            _ => rest.find(|c: char| !c.is_alphanumeric()).unwrap_or(rest.len()).max(first.len_utf8()),
        };
        let token;
        (token, rest) = rest.split_at(length);
        tokens.push(token);
    }
    tokens
}

/// Whether `text` compiled.
fn try_out(text: &str) -> bool {
    let outcome = std::panic::catch_unwind(|| {
        let selector = Selector::compile(&expand(text)).map_err(|error| error.to_string())?;
        let [first, second] = [device(), device()].map(|device| selector.matches(&device));
        assert_eq!(first, second);
        Ok::<_, String>(first.err().map(|error| error.to_string()))
    });
    let outcome = outcome.unwrap_or_else(|_| panic!("{text}"));
    if let Ok(Some(error)) | Err(error) = &outcome {
        assert!(error.len() < 1000 && !error.contains(char::is_control), "{text}: {error}");
    }
    outcome.is_ok()
}

#[test]
fn garbled_syntax_never_panics() {
    let mut rng = Rng::with_seed(1);
    let texts: Vec<_> = true_expressions().map(tokens).collect();
    let spare = [texts.concat(), tokens("'`\\\n\0é?:{}[]().,-!'''")].concat();
    for _ in 0..ROUNDS {
        let mut text = texts[rng.usize(..texts.len())].clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..=text.len());
            let end = text.len().min(at + rng.usize(..3));
            let rarest = spare.len() - if rng.bool() { 20 } else { spare.len() };
            text.splice(at..end, (0..rng.usize(..3)).map(|_| spare[rng.usize(rarest..spare.len())]));
        }
        try_out(&text.concat());
    }
}

#[test]
fn operands_of_any_type_and_size_never_panic() {
    let mut rng = Rng::with_seed(2);
    // `dyn` takes them past the type check.
    let operands = OPERANDS.map(|operand| format!("dyn({operand})"));
    let texts: Vec<_> = true_expressions().flat_map(|text| text.split(" && ")).map(tokens).collect();
    let mut compiled = 0;
    for _ in 0..ROUNDS {
        let mut text = texts[rng.usize(..texts.len())].clone();
        for token in &mut text {
            if (token.starts_with('"') || token.parse::<u64>().is_ok() || ["GPU", "MEMORY"].contains(token))
                && rng.u8(..3) == 0
            {
                *token = &operands[rng.usize(..operands.len())];
            }
        }
        compiled += usize::from(try_out(&text.concat()));
    }
    assert!(compiled > ROUNDS / 2, "only {compiled} reached evaluation");
}
