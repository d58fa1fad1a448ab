use berth_quantity::{ParseError, Quantity, is_whole_number};

#[test]
fn parsing_rounds_away_from_zero_and_caps_binary_amounts() {
    for (text, quantity) in [
        ("1.5Gi", Quantity::whole(3 << 29)),
        ("-500m", Quantity::from_nanos(-500_000_000)),
        ("0.1n", Quantity::from_nanos(1)),
        ("-0.1n", Quantity::from_nanos(-1)),
        ("0.0000000001Ki", Quantity::from_nanos(103)),
        ("12e3", Quantity::whole(12_000)),
        ("0e999", Quantity::ZERO),
        ("8Ei", Quantity::whole(i64::MAX)),
        ("-9Ei", Quantity::whole(-i64::MAX)),
        ("50E", Quantity::from_nanos(50 * 10i128.pow(27))),
        ("1e99", Quantity::from_nanos(i128::MAX)),
    ] {
        assert_eq!(text.parse(), Ok(quantity), "{text}");
    }
}

#[test]
fn an_error_says_which_part_is_wrong() {
    use ParseError::{NoNumber, TooLong, UnknownSuffix};
    let long = "1".repeat(101);
    for (text, error) in
        [("", NoNumber), (" 1", NoNumber), ("1GB", UnknownSuffix), ("1e", UnknownSuffix), (&long, TooLong)]
    {
        assert_eq!(text.parse::<Quantity>(), Err(error), "{text}");
    }
}

#[test]
fn rounding_does_not_make_a_whole_number() {
    assert_eq!(["2000m", "0.5Ki", "0.9999999999", "x"].map(is_whole_number), [true, true, false, false]);
}

#[test]
fn display_is_short() {
    for (text, shown) in [
        ("0Gi", "0"),
        ("40960Mi", "40Gi"),
        ("0.5", "500m"),
        ("1000", "1k"),
        ("1001", "1001"),
        ("50G", "50G"),
        ("-1.5Gi", "-1536Mi"),
        ("9223372036854775808", "9223372036854775808"),
    ] {
        assert_eq!(text.parse::<Quantity>().unwrap().to_string(), shown);
    }
}

#[test]
fn display_parses_back() {
    let mut rng = fastrand::Rng::with_seed(1);
    let random = (0..20_000).map(|_| {
        let number = i128::from(rng.i64(..) >> rng.u32(..64));
        number.saturating_mul(10i128.pow(rng.u32(..28))).saturating_mul(1 << rng.u32(..61))
    });
    for quantity in random.chain([i128::MIN, i128::MAX]).map(Quantity::from_nanos) {
        assert_eq!(quantity.to_string().parse(), Ok(quantity));
    }
}

#[test]
fn arithmetic_saturates() {
    let [least, most] = [i128::MIN, i128::MAX].map(Quantity::from_nanos);
    let mut total: Quantity = [1, 2, 3].map(Quantity::whole).into_iter().sum();
    total -= Quantity::whole(2);
    assert_eq!(total, Quantity::whole(4));
    total += most;
    assert_eq!((total, least - total), (most, least));
}
