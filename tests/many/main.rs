//! Many connections on few threads: the dispatcher, outside loops and tokio.

mod crowd;
mod dispatcher;
mod outside_loop;
mod serve;
mod support;
mod tokio_cm;
mod tokio_msg;

fn main() -> std::process::ExitCode {
    harness::run(&[
        dispatcher::TESTS,
        crowd::TESTS,
        outside_loop::TESTS,
        serve::TESTS,
        tokio_cm::TESTS,
        tokio_msg::TESTS,
    ])
}
