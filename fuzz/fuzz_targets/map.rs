//! Map files.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| iotape_fuzz::rules(
    data,
    iotape_transform::path_rules::parse_map
));
