//! MPA request and reply frames, and the negotiation that follows from them.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| rdma_cm::fuzz::handshake(input));
