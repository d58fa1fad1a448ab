//! What is refused before it meets a device.

use crate::refusal;

#[test]
fn a_refusal_names_the_fault_and_its_position() {
    for (text, start) in [
        ("devices.driver == 'a'", "line 1, column 1: unknown variable 'devices'"),
        ("true ||\n  device.foo", "line 2, column 9: unknown field 'foo'; a device has driver,"),
        ("has(device.foo)", "line 1, column 4: unknown field 'foo'"),
        ("device.?foo.hasValue()", "line 1, column 7: unknown field 'foo'"),
        ("cel.bind(d, device, d.foo)", "line 1, column 22: unknown field 'foo'"),
        ("[device].map(d, d).all(d, d.foo)", "line 1, column 28: unknown field 'foo'"),
        ("device.driver.name == ''", "line 1, column 14: unknown field 'name' of string"),
        ("[1].all(i, true) && i > 0", "line 1, column 21: unknown variable 'i'"),
        ("'é' == 'é' || frob(1)", "line 1, column 15: unknown or unsupported function 'frob'"),
        ("device.driver.shout()", "line 1, column 15: unknown or unsupported function 'shout'"),
        ("isURL(device.driver)", "line 1, column 1: unknown or unsupported function 'isURL'"),
        ("duration('1s') > duration('0s')", "line 1, column 1: unknown or unsupported function 'duration'"),
        ("math.abs(1) == 1", "line 1, column 6: unknown or unsupported function 'math.abs'"),
        ("'%.1f'.format([1.5]) == ''", "line 1, column 8: format: %e, %f and precisions are unsupported"),
        ("Device{a: 1} == 1", "line 1, column 7: unknown type 'Device'"),
        ("device.driver.startsWith()", "line 1, column 15: no such overload: 'startsWith' applied to (string)"),
        ("quantity(1).isInteger()", "line 1, column 1: no such overload: 'quantity' applied to (int)"),
        ("MEMORY > quantity('1')", "line 1, column 43: no such overload: '>' applied to (quantity, quantity)"),
        ("MEMORY == '40Gi'", "line 1, column 43: no such overload: '==' applied to (quantity, string)"),
        ("1 && true", "line 1, column 3: no such overload: '&&' applied to (int, bool)"),
        ("device.driver.all(c, true)", "line 1, column 18: cannot iterate over string"),
        ("device.driver.matches('(')", "line 1, column 23: invalid regular expression"),
        ("device.driver = 'a'", "line 1, column 15: syntax error"),
        ("true &&\n", "line 2, column 1: syntax error"),
        ("", "line 1, column 1: syntax error"),
    ] {
        let refusal = refusal(text);
        assert!(refusal.starts_with(start), "{text}: {refusal}");
    }
}

#[test]
fn an_expression_that_cannot_be_a_bool_is_refused() {
    for (text, kind) in [
        ("1", "int"),
        ("device", "device"),
        ("device.driver", "string"),
        ("GPU", "map"),
        ("MEMORY", "quantity"),
        ("GPU.index + 1", "int"),
        ("GPU.?nvlink", "optional"),
        ("GPU.model.size()", "int"),
        ("GPU.driverVersion.compareTo(semver('1.0.0'))", "int"),
        ("GPU.nvlink ? 'a' : 'b'", "string"),
        ("[1].map(i, i > 0)", "list"),
        ("cel.bind(x, 1, x)", "int"),
    ] {
        assert_eq!(refusal(text), format!("line 1, column 1: must evaluate to bool, not {kind}"));
    }
}
