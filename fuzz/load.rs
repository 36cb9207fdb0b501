//! A fuzz target that replaces the checksum of its input with a valid one, loads it as a model
//! file, and predicts with the model. Run it with `make fuzz`.

#![no_main]

#[path = "../rust/model/tests/resource_limits/mod.rs"]
mod resource_limits;

use resource_limits::{append_checksum, try_load_and_predict};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    try_load_and_predict(&append_checksum(&file[..file.len().saturating_sub(4)]));
});
