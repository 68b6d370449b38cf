//! The case reader and the protocol decoder must not panic on any bytes.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    opdiff::internal::decode_message(bytes);
    opdiff::internal::decode_message(&[&(bytes.len() as u32).to_le_bytes(), bytes].concat());
    opdiff::internal::read_cases(&String::from_utf8_lossy(bytes));
});
