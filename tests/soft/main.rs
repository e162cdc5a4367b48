//! What only the soft provider does, over loopback, partly against a bare TCP socket.

mod background;
mod congestion;
mod departure;
mod handshake;
mod silence;
mod sleepers;
mod tcp_peer;

fn main() -> std::process::ExitCode {
    harness::run(&[
        background::TESTS,
        congestion::TESTS,
        departure::TESTS,
        handshake::TESTS,
        silence::TESTS,
        sleepers::TESTS,
    ])
}
