//! Round trips through each of rdma-cm's interfaces.

use super::size_name;
use crate::case::{Case, Contender, Unit};
use crate::contenders::*;
use crate::launch::{Bench, Run};

pub const OURS: &str = "rdma-cm";
pub const OURS_SLEEPING: &str = "rdma-cm, Spin::Never";

pub fn pingpong(spin: &str, size: usize, count: usize) -> Run {
    example(
        "pingpong",
        &format!("--spin {spin}"),
        &format!("--size {size} --count {count}"),
        "mean_us",
    )
}

fn peers(bench: &Bench, size: usize, count: usize) -> Vec<Contender> {
    if !bench.is_soft() {
        return c_baseline("pingpong", size, count).into();
    }
    let socket = Contender::new(SOCKET, probe("tcp-round-trip", size, count));
    tcp_library_latencies(size, count)
        .into_iter()
        .chain([socket])
        .collect()
}

pub fn cases(bench: &Bench) -> Vec<Case> {
    let count = bench.count(64) / 2;
    let headline = [
        Contender::new(OURS, pingpong("adaptive", 64, count))
            .goal(2.0, &[C_HELPERS])
            .goal(0.91, &[C_SPIN, SOCKET])
            .goal(1.0, &[UCX, LIBFABRIC]),
        Contender::new(OURS_SLEEPING, pingpong("never", 64, count)).goal(1.0, &[C_HELPERS]),
        Contender::new(
            "Spin::Never, C's calls",
            probe("posted-sleeping", 64, count),
        )
        .goal(1.0, &[C_HELPERS]),
    ];
    let interfaces = [
        ("post_send and wait", "posted"),
        ("split", "split"),
        ("outside loop", "outside-loop"),
        ("dispatcher", "dispatched"),
    ];
    let interfaces = interfaces.map(|(name, job)| {
        Contender::new(format!("rdma-cm, {name}"), probe(job, 64, count))
            .goal(0.0, &[C_HELPERS, SOCKET])
    });
    let crowd = [
        Contender::new(OURS_SLEEPING, probe("crowd-sleeping", 64, count / 4)),
        Contender::new(OURS, probe("crowd", 64, count / 4)).goal(0.91, &[OURS_SLEEPING]),
    ];
    let mut cases = vec![
        Case::new(
            "round trip, 64 B",
            Unit::Micros,
            peers(bench, 64, count).into_iter().chain(headline),
        )
        .scattered(),
        Case::new(
            "interfaces, 64 B round trip",
            Unit::Micros,
            peers(bench, 64, count).into_iter().chain(interfaces),
        ),
        Case::new("8 ping-pongs at once, 64 B", Unit::Micros, crowd),
    ];
    // Odd sizes, and both sides of the inline limits, of `pingpong`'s copy limit and of a frame.
    for size in [0, 81, 129, 2048, 2049, 30_001, 65_537, 1 << 20] {
        let count = bench.count(4 * size) / 2;
        let ours = Contender::new(OURS, pingpong("adaptive", size, count))
            .goal(0.0, &[C_HELPERS, UCX, LIBFABRIC])
            .goal(0.0, &[C_SPIN, SOCKET]);
        let contenders = peers(bench, size, count).into_iter().chain([ours]);
        cases.push(Case::new(
            format!("sizes: round trip of {}", size_name(size)),
            Unit::Micros,
            contenders,
        ));
    }
    cases
}
