//! ioapps' binary format.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| iotape_fuzz::read(data, iotape_formats::ioapps::open));
