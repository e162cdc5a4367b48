//! Send, Read and Write beside perftest.

use super::round_trips::{OURS, pingpong};
use super::{rate_case, size_name};
use crate::case::{Case, Contender, Unit};
use crate::contenders::*;
use crate::launch::Bench;

pub fn cases(bench: &Bench) -> Vec<Case> {
    let mut cases = Vec::new();
    for verb in ["send", "read", "write"] {
        for size in [64, 64 << 10, 1 << 20] {
            let title = |what: &str| format!("verbs: {verb} {what}, {}", size_name(size));
            let count = (bench.count(4 * size) / 2).max(30);
            let ours = match verb {
                "send" => example(
                    "pingpong",
                    "",
                    &format!("--size {size} --count {count}"),
                    "median_us",
                ),
                _ => probe(&format!("{verb}-latency"), size, count),
            };
            let peer = (!bench.is_soft()).then(|| perftest_latency(bench, verb, size, count));
            let ours = Contender::new(OURS, ours).goal(0.91, &[PERFTEST]);
            let latency = Case::new(
                title("latency"),
                Unit::Micros,
                peer.into_iter().chain([ours]),
            );
            cases.push(if size == 64 {
                latency.scattered()
            } else {
                latency
            });

            let count = bench.count(size) * if size < 1024 { 4 } else { 1 };
            let peer = match bench.is_soft() {
                true => Contender::new(SOCKET, probe("tcp-stream", size, count)),
                false => perftest_rate(bench, verb, size, count),
            };
            let ours = Contender::new(OURS, probe(&format!("{verb}-stream"), size, count));
            cases.push(rate_case(
                title("stream"),
                size,
                [peer, ours.goal(0.9, &[PERFTEST]).goal(0.0, &[SOCKET])],
            ));
        }
    }
    if !bench.is_soft() {
        // A loop that never yields has a better median on rxe, and stalls for milliseconds.
        let count = bench.count(64) / 2;
        let ours = Contender::new(OURS, pingpong("adaptive", 64, count)).goal(0.91, &[PERFTEST]);
        let contenders = [perftest_mean_latency(bench, 64, count), ours];
        cases.push(
            Case::new("verbs: send latency, 64 B, mean", Unit::Micros, contenders).scattered(),
        );
    }
    cases
}
