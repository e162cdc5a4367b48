//! rdma-msg: streams and round trips.

use super::round_trips::{OURS, pingpong};
use super::{rate_case, size_name};
use crate::case::{Case, Contender, Unit};
use crate::contenders::*;
use crate::launch::{Bench, Run};

const SEND: &str = "rdma-msg, send";
const FEED: &str = "rdma-msg, feed (batched)";
const BYTES: &str = "rdma-msg, byte stream";
const DEVICE_PEERS: &[&str] = &[C_HELPERS, C_SPIN, PERFTEST, RSTREAM];

fn stream(mode: &str, size: usize, count: usize, field: &'static str) -> Run {
    let arguments = format!("{mode} --size {size} --count {count}");
    example("stream", "", &arguments, field)
}

fn rate(name: &str, mode: &str, size: usize, count: usize) -> Contender {
    Contender::new(name, stream(mode, size, count, "messages_per_s"))
}

fn count(bench: &Bench, size: usize) -> usize {
    bench.count(size) * if size < 1024 { 4 } else { 1 }
}

fn peers(bench: &Bench, size: usize) -> Vec<Contender> {
    let count = count(bench, size);
    if bench.is_soft() {
        let socket = Contender::new(SOCKET, probe("tcp-stream", size, count));
        return vec![ucx_rate(size, count), socket];
    }
    let mut peers = vec![
        perftest_rate(bench, "send", size, count),
        rstream_rate(size, count),
    ];
    // It posts 64 receives of the message's size, and sends in rounds of that many.
    if size == 64 {
        peers.extend(c_baseline("stream", size, count));
    }
    peers
}

pub fn cases(bench: &Bench) -> Vec<Case> {
    let case = |title: String, size, ours: Vec<Contender>| {
        rate_case(title, size, peers(bench, size).into_iter().chain(ours))
    };
    let (many, large) = (count(bench, 64), 1 << 20);
    let small_ones = vec![
        rate(SEND, "", 64, many)
            .goal(2.0, DEVICE_PEERS)
            .goal(2.0, &[UCX]),
        rate(FEED, "--batch", 64, 25 * many)
            .goal(10.0, DEVICE_PEERS)
            .goal(5.0, &[SOCKET]),
        rate(BYTES, "--bytes", 64, many).goal(0.0, &[RSTREAM, SOCKET]),
    ];
    let large_ones = vec![
        rate(SEND, "", large, count(bench, large))
            .goal(0.9, &[PERFTEST])
            .goal(2.0, &[RSTREAM, UCX])
            .goal(0.8, &[SOCKET]),
        rate(BYTES, "--bytes", large, count(bench, large)).goal(0.0, &[RSTREAM, SOCKET]),
    ];
    let mut cases = vec![
        case("messages: stream of 64 B".into(), 64, small_ones),
        case("messages: stream of 1 MiB".into(), large, large_ones),
    ];

    for (size, goal) in [(64, 0.91), (4096, 0.0), (large, 0.0)] {
        let count = bench.count(4 * size);
        let ours = stream("--pingpong", size, count, "mean_us");
        let contenders = [
            Contender::new(OURS, pingpong("adaptive", size, count)),
            Contender::new(SEND, ours).goal(goal, &[OURS]),
        ];
        let title = format!("messages: round trip of {}", size_name(size));
        let case = Case::new(title, Unit::Micros, contenders);
        cases.push(if size == 64 { case.scattered() } else { case });
    }

    // Odd sizes, and both sides of: siw's inline limit, a base receive, a shared allocation,
    // gathering, the reserved send buffer, sending without a copy, the longest frames, and huge pages.
    let edges = [
        68,
        244,
        1024,
        4096,
        7156,
        (32 << 10) - 1,
        (2 << 20) - 12,
        (4 << 20) - 12,
        (31 << 20) - 1,
    ];
    let sizes = edges.into_iter().flat_map(|edge| [edge, edge + 1]);
    for size in [0].into_iter().chain(sizes).chain([100_003, 64 << 20]) {
        let ours = rate(SEND, "", size, count(bench, size))
            .goal(0.0, &[PERFTEST, SOCKET])
            .goal(0.0, &[RSTREAM, UCX]);
        let title = format!("sizes: message stream of {}", size_name(size));
        cases.push(case(title, size, vec![ours]));
    }

    // No peer sends mixed sizes, so ours is shown beside a stream of their mean size.
    let mean = (large as f64 / (large as f64).ln()) as usize;
    let contenders = [
        rate("rdma-msg, the mean size", "", mean, count(bench, mean)),
        rate(SEND, "--mixed", large, count(bench, mean)).goal(0.0, &["rdma-msg, the mean size"]),
    ];
    let title = "sizes: messages of 0 B to 1 MiB, mixed";
    cases.push(Case::new(title, Unit::PerSecond, contenders));
    cases
}
