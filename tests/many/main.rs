//! Many connections on few threads: the dispatcher, outside loops and tokio.

mod crowd;
mod dispatcher;
mod outside_loop;
mod support;
mod tokio_cm;

fn main() -> std::process::ExitCode {
    harness::run(&[
        dispatcher::TESTS,
        crowd::TESTS,
        outside_loop::TESTS,
        tokio_cm::TESTS,
    ])
}
