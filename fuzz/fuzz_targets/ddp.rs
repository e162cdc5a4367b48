//! DDP and RDMAP, through the soft provider's state machine and into real memory.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| rdma_cm::fuzz::stream(input));
