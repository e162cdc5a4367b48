//! rdma-cm through its public API. `harness` says how to choose the device.

mod addresses;
#[allow(unsafe_code)]
mod arming;
mod atomics;
mod buffer;
mod canceller;
mod capabilities;
mod datagram;
mod dropping;
mod ending;
mod endpoint;
mod event_loop;
mod fixtures;
#[allow(unsafe_code)]
mod fork;
mod halves;
mod keepalive;
mod memlock;
mod model;
mod network;
#[allow(unsafe_code)]
mod overtaken;
mod pingpong;
mod providers;
#[allow(unsafe_code)]
mod raw;
mod read_write;
mod region;
mod remote;
#[allow(unsafe_code)]
mod retries;
mod segments;
mod send_options;
mod setup;
mod shared_buffer;
mod shared_receive_queue;
#[allow(unsafe_code)]
mod signals;
mod spin;
mod waiting;

fn main() -> std::process::ExitCode {
    harness::run(&[
        addresses::TESTS,
        arming::TESTS,
        atomics::TESTS,
        buffer::TESTS,
        canceller::TESTS,
        capabilities::TESTS,
        datagram::TESTS,
        dropping::TESTS,
        ending::TESTS,
        endpoint::TESTS,
        event_loop::TESTS,
        fork::TESTS,
        halves::TESTS,
        keepalive::TESTS,
        memlock::TESTS,
        model::TESTS,
        network::TESTS,
        overtaken::TESTS,
        pingpong::TESTS,
        providers::TESTS,
        raw::TESTS,
        read_write::TESTS,
        region::TESTS,
        remote::TESTS,
        retries::TESTS,
        segments::TESTS,
        send_options::TESTS,
        setup::TESTS,
        shared_buffer::TESTS,
        shared_receive_queue::TESTS,
        signals::TESTS,
        spin::TESTS,
        waiting::TESTS,
    ])
}
