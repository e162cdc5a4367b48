//! rdma-cm through its public API. `harness` says how to choose the device.

mod endpoint;

fn main() -> std::process::ExitCode {
    harness::run(&[endpoint::TESTS])
}
