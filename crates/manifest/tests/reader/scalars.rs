//! Quantities, names and selectors.

use berth_engine::Labels;
use berth_manifest::{parse_quantity, parse_selector, validate_label_key, validate_label_value, validate_name};
use fastrand::Rng;

use crate::{pod, refusal, spec};

#[test]
fn quantities_are_exact_and_round_up() {
    for (resource, text, amount) in [
        ("cpu", "0.1", 100),
        ("cpu", ".5", 500),
        ("cpu", "1.", 1000),
        ("cpu", "+1", 1000),
        ("cpu", "100u", 1),
        ("cpu", "1.0000000000000000000000000001", 1001),
        ("cpu", "-0", 0),
        ("memory", "1e3", 1000),
        ("memory", "1E3", 1000),
        ("memory", "15e-1", 2),
        ("memory", "1k", 1000),
        ("memory", "1.5Gi", 3 << 29),
        ("memory", " 1Gi ", 1 << 30),
        ("memory", "0.1Ki", 103),
        ("memory", "1E", 1_000_000_000_000_000_000),
        ("memory", "9007199254740993", 9_007_199_254_740_993),
        ("memory", "0e2000000000", 0),
        ("memory", "1e-2000000000", 1),
        ("nvidia.com/gpu", "2000m", 2000),
        ("nvidia.com/gpu", "1E", i64::MAX),
        ("example.com/fpga", "2000m", 2),
    ] {
        assert_eq!(parse_quantity(resource, text), Ok(amount), "{text}");
    }
}

#[test]
fn a_quantity_too_large_to_represent_stays_huge() {
    for text in ["50E", "8Ei", "9223372036854775808", "1e2000000000", "99999999999999999999999999.5Ei"] {
        assert_eq!(parse_quantity("memory", text), Ok(i64::MAX), "{text}");
    }
}

#[test]
fn quantities_agree_with_wide_arithmetic() {
    let mut rng = Rng::with_seed(1);
    let units = [("n", 1, 1_000_000_000), ("m", 1, 1000), ("", 1, 1), ("G", 1_000_000_000, 1), ("Ti", 1 << 40, 1)];
    for _ in 0..20_000 {
        let (suffix, times, over) = units[rng.usize(..units.len())];
        let (bits, places) = (rng.u32(1..50), rng.usize(1..12));
        let digits = rng.u128(..1 << bits);
        let scale = 10u128.pow(places as u32);
        let text = format!("{}.{:0places$}{suffix}", digits / scale, digits % scale);
        let millis = (digits * times * 1000).div_ceil(scale * over);
        assert_eq!(parse_quantity("cpu", &text), Ok(millis.try_into().unwrap_or(i64::MAX)), "{text}");
    }
}

#[test]
fn a_misspelt_quantity_gets_its_likely_spelling() {
    for (text, hint) in [
        ("500MB", r#""500M" or "500Mi""#),
        ("1gi", r#""1Gi""#),
        ("2GiB", r#""2Gi""#),
        ("1K", r#""1k" or "1Ki""#),
        ("1 Gi", r#""1Gi""#),
        ("1,5", r#""1.5""#),
        ("1,500Mi", r#""1500Mi""#),
        ("-1", r#"negative; did you mean "1""#),
        ("", "such as 500m"),
        ("lots", "such as 500m"),
    ] {
        let problem = parse_quantity("memory", text).unwrap_err();
        assert!(problem.contains(hint), "{problem}");
    }
}

#[test]
fn half_a_device_is_refused() {
    assert_eq!(parse_quantity("nvidia.com/gpu", "0.5").unwrap_err(), r#""0.5" is not a whole number"#);
}

#[test]
fn a_bare_number_is_the_quantity_that_it_spells() {
    let asking = |cpu: &str| format!("containers: [{{resources: {{requests: {{cpu: {cpu}}}}}}}]");
    for (number, millis) in
        [("0.1", 100), ("1.1", 1100), (".5", 500), ("1.", 1000), ("+1", 1000), ("1e3", 1_000_000), ("010", 8000)]
    {
        assert_eq!(spec(&asking(number)).containers[0].requests.amount("cpu"), millis, "{number}");
    }
    for number in ["-1", ".inf", ".nan", "true", "null"] {
        assert_eq!(refusal(&pod(&asking(number))).field, "spec.containers[0].resources.requests.cpu", "{number}");
    }
}

#[test]
fn names_follow_the_rules_of_kubernetes() {
    assert_eq!(validate_name("a.b-1"), Ok(()));
    assert_eq!(validate_label_key("example.com/A_b"), Ok(()));
    assert_eq!(validate_label_value(""), Ok(()));
    for name in ["", "Web", "-a", "a..b", "a/b", "a\0", "é", &"a".repeat(254)] {
        assert!(validate_name(name).is_err(), "{name}");
    }
    for key in ["", "/a", "a/", "a/b/c", "A.com/b", &"a".repeat(64)] {
        assert!(validate_label_key(key).is_err(), "{key}");
    }
}

#[test]
fn selectors_mean_what_they_mean_to_kubectl() {
    let labels: Labels = [("tier", "gold".into()), ("size", "8".into()), ("in", "".into())].into_iter().collect();
    let matches = |text| parse_selector(text).unwrap().matches(&labels);
    for text in
        ["", "tier", "!spot", "tier = gold,size==8", "spot!=yes", "tier in (a, gold), size notin(1)", "size>7", "in="]
    {
        assert!(matches(text), "{text}");
    }
    for text in ["spot", "! tier", "tier=silver", "tier=gold,size<8", "tier notin (gold)", "spot in (yes)"] {
        assert!(!matches(text), "{text}");
    }
    for text in [",", "a,", "a in b", "a in (b", "a b", "a=b=c", "a>b", "!a=b", "=a"] {
        assert!(parse_selector(text).is_err(), "{text}");
    }
}
