//! While completions are ready, the verbs data path allocates nothing and makes no system call.

mod data_path;
#[allow(unsafe_code)]
mod watchdog;

fn main() -> std::process::ExitCode {
    harness::run(&[data_path::TESTS])
}
