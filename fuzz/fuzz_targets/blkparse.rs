//! Any format, starting from blkparse's text.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| iotape_fuzz::read(data, iotape_fuzz::any_format));
