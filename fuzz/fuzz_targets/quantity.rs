//! Any text is an amount or is refused in printable words, and the amounts of one text agree with each other.

#![no_main]

use berth_manifest::parse_quantity;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match ["cpu", "memory", "nvidia.com/gpu"].map(|resource| parse_quantity(resource, text)) {
        [Ok(millicores), Ok(bytes), devices] => {
            assert!(millicores == i64::MAX || millicores.unsigned_abs().div_ceil(1000) == bytes.unsigned_abs());
            assert!(millicores >= bytes && bytes >= 0 && devices.ok().is_none_or(|devices| devices == millicores));
            assert_eq!(parse_quantity("cpu", &format!("{millicores}m")), Ok(millicores));
        }
        [Err(problem), Err(_), Err(_)] => assert!(problem.len() < 2000 && !problem.contains(char::is_control)),
        amounts => panic!("it is a quantity of some resources only: {amounts:?}"),
    }
});
