//! What an expression says of a device.

use crate::{answer, true_expressions};

#[test]
fn true_expressions_match_and_their_negations_do_not() {
    let answers = true_expressions().map(|text| (text, answer(text), answer(&format!("!({text})"))));
    assert_eq!(answers.filter(|(_, yes, no)| (yes, no) != (&Ok(true), &Ok(false))).collect::<Vec<_>>(), []);
}

#[test]
fn a_fault_is_an_error_that_names_it() {
    for (text, error) in [
        ("GPU.speed > 1", "no such key: speed"),
        ("device.attributes['absent.example.com'].model == 'l4'", "no such key: model"),
        ("device.capacity['gpu.example.com'].cores.isInteger()", "no such key: cores"),
        ("GPU.model", "must evaluate to bool, not string"),
        ("GPU.driverVersion == '570.86.15'", "no such overload: '==' applied to (semver, string)"),
        ("GPU.model.major() == 1", "no such overload: 'major' applied to (string)"),
        ("GPU.model > 1", "no such overload: '>' applied to (string, int)"),
        ("GPU.index / 0 == 1", "division by zero"),
        ("GPU.index % 0 == 1", "modulus by zero"),
        ("GPU.index * 9223372036854775807 > 0", "integer overflow"),
        ("-9223372036854775808 / (2 - GPU.index) > 0", "integer overflow"),
        ("-(-9223372036854775805 - GPU.index) > 0", "integer overflow"),
        ("[9223372036854775807, 1].sum() > 0", "integer overflow"),
        ("[true][GPU.index]", "index out of bounds"),
        ("[true][-1]", "index out of bounds"),
        ("GPU.model.substring(9) == ''", "substring: index out of range: 9"),
        ("'%s'.format([GPU]) == ''", "format: a double, list or map is unsupported"),
        ("[].min() == 1", "min: the list is empty"),
        ("quantity('500m').asInteger() == 0", "asInteger: 500m is not a 64-bit integer"),
        ("MEMORY == quantity('a\\nb')", r#"quantity: "a\nb": a quantity starts with a number, as in 500m, 2 or 1.5Gi"#),
    ] {
        assert_eq!(answer(text), Err(error.into()), "{text}");
    }
}

#[test]
fn a_map_gives_its_keys_in_order() {
    for text in [
        "GPU.map(name, name) == ['driverVersion', 'index', 'model', 'nvlink']",
        "device.attributes.map(domain, domain) == ['gpu.example.com', 'resource.kubernetes.io']",
        "{4: 0, 2: 0, 5: 0, 1: 0, 3: 0}.transformList(key, value, key) == [1, 2, 3, 4, 5]",
    ] {
        assert!((0..20).all(|_| answer(text) == Ok(true)), "{text}");
    }
}
