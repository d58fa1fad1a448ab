mod answers;
mod garbled;
mod limits;
mod refusals;

use berth_cel::{Attribute, Device, Selector};

fn device() -> Device {
    let attributes = [
        ("gpu.example.com/model", Attribute::String("a100".into())),
        ("gpu.example.com/index", Attribute::Int(3)),
        ("gpu.example.com/nvlink", Attribute::Bool(true)),
        ("gpu.example.com/driverVersion", Attribute::Version("570.86.15".into())),
        ("resource.kubernetes.io/pcieRoot", Attribute::String("pci0000:01".into())),
    ];
    let capacity = [("gpu.example.com/memory", "40Gi".parse().unwrap())];
    Device::new("gpu.example.com", false, attributes.iter().map(|(name, value)| (*name, value)), capacity.into_iter())
}

/// `GPU` stands for the device's own attributes, and `MEMORY` for its memory.
fn expand(text: &str) -> String {
    text.replace("GPU", "device.attributes['gpu.example.com']")
        .replace("MEMORY", "device.capacity['gpu.example.com'].memory")
}

fn true_expressions() -> impl Iterator<Item = &'static str> {
    include_str!("true.cel").lines().filter(|line| !line.starts_with("//"))
}

fn answer(text: &str) -> Result<bool, String> {
    let selector = Selector::compile(&expand(text)).unwrap_or_else(|error| panic!("{text:.300}: {error}"));
    selector.matches(&device()).map_err(|error| error.to_string())
}

fn refusal(text: &str) -> String {
    Selector::compile(&expand(text)).expect_err(text).to_string()
}

#[test]
fn threads_share_selectors_and_devices() {
    let (selector, device) = (Selector::compile("device.driver.matches('^gpu')").unwrap(), device());
    let answer = std::thread::scope(|scope| scope.spawn(|| selector.matches(&device)).join());
    assert_eq!(answer.unwrap(), Ok(true));
}

#[test]
fn a_version_follows_semver() {
    for text in ["1.2.3", "0.0.0-rc.1+build.05"] {
        assert_eq!(berth_cel::check_version(text), Ok(()));
    }
    for text in ["", "1.2", "v1.2.3", "01.2.3", "1.2.3-01", "1.2.3 ", "1.2.3+"] {
        assert!(berth_cel::check_version(text).is_err(), "{text}");
    }
}
