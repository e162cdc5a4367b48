//! Set-up, allocation and idleness.

use super::round_trips::OURS;
use super::size_name;
use crate::case::{Case, Contender, Unit};
use crate::contenders::*;
use crate::launch::Bench;

const C_SET_UP: &str = "C, the same queues";

/// Each call, and each pair of calls, beside its raw form.
fn own_work() -> Case {
    let count = |name: String, job: &str, figure| {
        Contender::new(name, lone_probe_figure(job, 64, 256, figure))
    };
    let mut contenders = vec![count("send".into(), "null-send", 0)];
    for queue in ["send", "recv"] {
        let parts = ["", "'s completion", " and completion"];
        for (figure, part) in (0..).zip(parts) {
            contenders.extend([("ibv_", "raw"), ("", "null")].map(|(prefix, job)| {
                let name = format!("{prefix}post_{queue}{part}");
                count(name, &format!("{job}-post-{queue}"), figure)
            }));
        }
    }
    let title = "our own work, over a do-nothing device";
    Case::new(title, Unit::Instructions, contenders)
}

pub fn cases(bench: &Bench) -> Vec<Case> {
    // With more, siw fails the C program, whose queues reach a page that libsiw cannot map.
    let connections = 8;
    let ours =
        |name, job| Contender::new(name, probe(job, 4096, connections)).goal(1.0, &[C_SET_UP]);
    let mut set_up = vec![
        ours(OURS, "set-up"),
        ours("rdma-cm, one domain as in C", "set-up-in-one-domain"),
    ];
    if !bench.is_soft() {
        set_up.push(Contender::new(
            C_SET_UP,
            c_peer("c_setup", &connections.to_string()),
        ));
        set_up.push(Contender::new("cmtime, 1-deep queues", cmtime(connections)));
    }
    let mut cases = vec![
        Case::new("connection set-up", Unit::Micros, set_up).scattered(),
        Case::new(
            "idle waiter",
            Unit::PercentOfCore,
            [Contender::new(OURS, probe("idle", 64, 100))],
        ),
    ];
    if !bench.is_soft() {
        cases.push(own_work());
    }
    for size in [4096, 1 << 20] {
        let contenders = [
            Contender::new("Domain::register", lone_probe("register", size, 200)),
            Contender::new("Domain::alloc", lone_probe("alloc", size, 200_000))
                .goal(20.0, &["Domain::register"]),
        ];
        cases.push(Case::new(
            format!("getting {} of memory", size_name(size)),
            Unit::Nanos,
            contenders,
        ));
    }
    cases
}
