//! Failing system calls, the soak program, many cycles, limits, and the page that cites tests.

mod cycles;
mod failing_calls;
mod guarantees;
mod limits;
mod soak;
mod watchdog;

fn main() -> std::process::ExitCode {
    harness::run(&[
        cycles::TESTS,
        failing_calls::TESTS,
        guarantees::TESTS,
        limits::TESTS,
        soak::TESTS,
    ])
}
