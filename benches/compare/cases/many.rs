//! Many connections on two threads, and the async forms.

use rdma_cm::Transport;

use super::round_trips::{OURS_SLEEPING, pingpong};
use crate::case::{Case, Contender, Unit};
use crate::contenders::*;
use crate::launch::{Bench, Run};

const C_THREADS: &str = "C, a thread for each";
const C_FLOOR: &str = "C, polling one queue";
const MESSAGES_SLEEPING: &str = "rdma-msg, Spin::Never";

fn kv(server: &str, clients: usize, idle: usize, requests: usize) -> Run {
    let load = format!("--clients {clients} --idle {idle} --requests {requests}");
    Run::new(
        server,
        format!("kv --connect {{addr}} --json {load}"),
        |output| serde_json::from_str::<serde_json::Value>(output).ok()?["requests_per_s"].as_f64(),
    )
}

fn async_round_trips(count: usize) -> Case {
    let run = |layer| {
        example(
            "async_pingpong",
            layer,
            &format!("--count {count}"),
            "mean_us",
        )
    };
    let contenders = [
        Contender::new(OURS_SLEEPING, pingpong("never", 64, count)),
        Contender::new("rdma-cm, tokio", run("")).goal(0.8, &[OURS_SLEEPING]),
        Contender::new(MESSAGES_SLEEPING, probe("messages-sleeping", 64, count)),
        Contender::new("rdma-msg, tokio", run("--messages")).goal(0.8, &[MESSAGES_SLEEPING]),
    ];
    Case::new("async round trip, 64 B", Unit::Micros, contenders)
}

pub fn cases(bench: &Bench) -> Vec<Case> {
    const SERVER: &str = "kv --listen {addr} --threads 2";
    const FEWEST: &str = "100 connections";
    let count = bench.count(64);
    let crowds: &[usize] = if bench.is_soft() {
        &[1000, 5000]
    } else {
        &[500]
    };

    let under_load = |name, server| Contender::new(name, kv(server, 256, 0, 10 * count));
    let mut busy = vec![
        under_load("kv", SERVER)
            .goal(2.0, &[C_THREADS])
            .goal(0.0, &[C_FLOOR]),
    ];
    // The C server inlines every reply, and siw takes only 80 bytes that way.
    if bench.device.transport() != Transport::Iwarp {
        busy.push(under_load(C_THREADS, "c_kv threads {ip} {port}"));
        busy.push(under_load(C_FLOOR, "c_kv floor {ip} {port}").goal(0.0, &[C_THREADS]));
    }
    let among = |connections: usize| kv(SERVER, 16, connections - 16, 2 * count);
    let larger = crowds.iter().map(|&connections| {
        Contender::new(format!("{connections} connections"), among(connections))
            .goal(0.83, &[FEWEST])
    });
    let scaling = [Contender::new(FEWEST, among(100))]
        .into_iter()
        .chain(larger);

    let most = crowds[crowds.len() - 1];
    let idle = |title, unit, job| {
        let server = Contender::new("kv", lone_probe(job, 0, most));
        Case::new(format!("{most} idle clients: {title}"), unit, [server])
    };
    vec![
        async_round_trips(count / 2),
        Case::new("kv, 256 busy clients", Unit::PerSecond, busy),
        Case::new(
            "kv, 16 busy clients among idle ones",
            Unit::PerSecond,
            scaling,
        ),
        idle("processor", Unit::PercentOfCore, "server-idle"),
        idle("descriptors", Unit::Each, "server-descriptors"),
        idle("resident bytes", Unit::Each, "server-resident"),
        idle("pinned bytes", Unit::Each, "server-pinned"),
    ]
}
