//! rdma-msg's handshake, and its frames as an echoing server reads them.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| rdma_msg::fuzz(input));
