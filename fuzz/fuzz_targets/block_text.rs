//! Any format, starting from the text of ftrace, perf, biosnoop and the published sets.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| iotape_fuzz::read(data, iotape_fuzz::any_format));
