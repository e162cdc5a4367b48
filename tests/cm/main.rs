//! rdma-cm through its public API. `harness` says how to choose the device.

mod atomics;
mod buffer;
mod capabilities;
mod datagram;
mod domain;
mod endpoint;
mod fixtures;
#[allow(unsafe_code)]
mod fork;
mod memlock;
#[allow(unsafe_code)]
mod raw;
mod read_write;
mod region;
mod segments;
mod send_options;
mod shared_buffer;
mod shared_receive_queue;

fn main() -> std::process::ExitCode {
    harness::run(&[
        atomics::TESTS,
        buffer::TESTS,
        capabilities::TESTS,
        datagram::TESTS,
        domain::TESTS,
        endpoint::TESTS,
        fork::TESTS,
        memlock::TESTS,
        raw::TESTS,
        read_write::TESTS,
        region::TESTS,
        segments::TESTS,
        send_options::TESTS,
        shared_buffer::TESTS,
        shared_receive_queue::TESTS,
    ])
}
