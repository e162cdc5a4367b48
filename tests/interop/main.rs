//! The ported examples against librdmacm's own programs, and the soft provider against kernel
//! siw and Wireshark. `harness` says how to choose the device.

mod dissector;
mod exchange;
mod manual;
mod porting_guide;
mod ports;
mod program;
mod soft_and_siw;

fn main() -> std::process::ExitCode {
    harness::run(&[
        ports::TESTS,
        soft_and_siw::TESTS,
        dissector::TESTS,
        porting_guide::TESTS,
        manual::TESTS,
    ])
}
