//! rdma-msg through its public API. `harness` says how to choose the device.

mod bad_peers;
mod bursts;
mod byte_stream;
mod connection;
mod ending;
mod examples;
mod listener;
mod memory;
mod split;
mod support;
mod waiting;

fn main() -> std::process::ExitCode {
    harness::run(&[
        connection::TESTS,
        waiting::TESTS,
        bursts::TESTS,
        ending::TESTS,
        split::TESTS,
        listener::TESTS,
        memory::TESTS,
        bad_peers::TESTS,
        byte_stream::TESTS,
        examples::TESTS,
    ])
}
