//! How to run each program, and where its figure is. Peers keep their default settings.

use crate::case::Contender;
use crate::launch::{Bench, Run};

pub const MIB: f64 = 1_048_576.0;

pub const C_HELPERS: &str = "C, librdmacm's helpers";
pub const C_SPIN: &str = "C, spin loop";
pub const PERFTEST: &str = "perftest";
pub const RSTREAM: &str = "rstream";
pub const UCX: &str = "UCX";
pub const LIBFABRIC: &str = "libfabric";
pub const SOCKET: &str = "bare TCP socket";

/// A number in the last line that starts with `start`; a negative `index` counts from the end.
fn column(start: &str, index: isize) -> impl Fn(&str) -> Option<f64> + use<> {
    let start = start.to_owned();
    move |output| {
        let line = output
            .lines()
            .rfind(|line| line.trim_start().starts_with(&start) && !line.is_empty())?;
        let words: Vec<&str> = line
            .split([' ', '\t', ','])
            .filter(|word| !word.is_empty())
            .collect();
        words
            .get(index.rem_euclid(words.len() as isize) as usize)?
            .parse()
            .ok()
    }
}

/// One of the examples, whose client prints JSON. `both` goes to the server too.
pub fn example(name: &str, both: &str, client: &str, field: &'static str) -> Run {
    Run::new(
        format!("{name} --listen {{addr}} {both}"),
        format!("{name} --connect {{addr}} --json {both} {client}"),
        move |output| serde_json::from_str::<serde_json::Value>(output).ok()?[field].as_f64(),
    )
}

/// One of this program's own probes.
pub fn probe(job: &str, size: usize, count: usize) -> Run {
    let line = format!("compare probe {job} {{addr}} {size} {count}");
    Run::new(format!("{line} --serve"), line, column("", 0))
}

/// A probe that needs no server.
pub fn lone_probe(job: &str, size: usize, count: usize) -> Run {
    lone_probe_figure(job, size, count, 0)
}

/// The same for one of several figures that it prints.
pub fn lone_probe_figure(job: &str, size: usize, count: usize, index: isize) -> Run {
    Run::new(
        "",
        format!("compare probe {job} {{addr}} {size} {count}"),
        column("", index),
    )
}

/// A C program of ours, which takes its role first and prints its figure first.
pub fn c_peer(program: &str, arguments: &str) -> Run {
    let line = |role: &str| format!("{program} {role} {{ip}} {{port}} {arguments}");
    Run::new(line("server"), line("client"), column("", 0))
}

/// The C baseline both ways: microseconds for `pingpong`, and messages a second for `stream`.
pub fn c_baseline(job: &str, size: usize, count: usize) -> [Contender; 2] {
    let run = |wait: &str| {
        c_peer(
            "c_helpers",
            &format!("{job} {wait} {} {count}", size.max(1)),
        )
    };
    [
        Contender::new(C_HELPERS, run("helper")),
        Contender::new(C_SPIN, run("spin")),
    ]
}

fn perftest(bench: &Bench, program: &str, size: usize, count: usize, index: isize) -> Run {
    let size = size.max(1);
    let line = format!(
        "{program} -R -F -d {} -p {{port}} -s {size} -n {count}",
        bench.device.name()
    );
    Run::new(
        &line,
        format!("{line} {{ip}}"),
        column(&format!("{size} "), index),
    )
}

/// perftest's median for a round trip, in microseconds. For all but Read it prints half of that.
pub fn perftest_latency(bench: &Bench, verb: &str, size: usize, count: usize) -> Contender {
    let factor = if verb == "read" { 1.0 } else { 2.0 };
    Contender::new(
        PERFTEST,
        perftest(bench, &format!("ib_{verb}_lat"), size, count, 4).map(move |us| us * factor),
    )
}

/// perftest's mean for a round trip of Sends, which leaves out its two slowest rounds.
pub fn perftest_mean_latency(bench: &Bench, size: usize, count: usize) -> Contender {
    let run = perftest(bench, "ib_send_lat", size, count, 5);
    Contender::new(PERFTEST, run.map(|us| 2.0 * us))
}

/// perftest's operations a second.
pub fn perftest_rate(bench: &Bench, verb: &str, size: usize, count: usize) -> Contender {
    let program = format!("ib_{verb}_bw");
    // Of its two rounded figures, take the one with more digits.
    let run = match size {
        ..1024 => perftest(bench, &program, size, count, 4).map(|millions| millions * 1e6),
        _ => perftest(bench, &program, size, count, 3).map(move |mib| mib * MIB / size as f64),
    };
    Contender::new(PERFTEST, run)
}

/// rsockets' messages a second.
pub fn rstream_rate(size: usize, count: usize) -> Contender {
    let line = |role: &str| {
        format!(
            "rstream {role} {{ip}} -p {{port}} -S {} -I 1 -C {}",
            size.max(1),
            count.div_ceil(2)
        )
    };
    Contender::new(
        RSTREAM,
        Run::new(line("-b"), line("-s"), column("custom", -1)).map(|us| 1e6 / us),
    )
}

/// librdmacm's own set-up test: microseconds for each of `count` connections made at once.
pub fn cmtime(count: usize) -> Run {
    let line = |role: &str| format!("cmtime {role} {{ip}} -p {{port}} -c {count}");
    let steps = [
        "create id",
        "resolve addr",
        "resolve route",
        "create qp",
        "connect  ",
    ];
    Run::new(line("-b"), line("-s"), move |output| {
        steps.iter().map(|step| column(step, -1)(output)).sum()
    })
}

/// UCX over TCP; by default it would use shared memory, which is not the same job.
fn ucx(test: &str, size: usize, count: usize, index: isize) -> Run {
    let line = "env UCX_TLS=tcp UCX_NET_DEVICES=lo ucx_perftest -p {port}";
    let client = format!(
        "{line} {{ip}} -t {test} -s {} -n {count} -w {} -v -f",
        size.max(1),
        count.div_ceil(10)
    );
    Run::new(line, client, column("", index))
}

/// UCX's and libfabric's round trips, in microseconds. Both print half of that.
pub fn tcp_library_latencies(size: usize, count: usize) -> [Contender; 2] {
    let line = format!("fi_pingpong -p tcp -e msg -d lo -S {size} -I {count}");
    let libfabric = Run::new(
        format!("{line} -B {{port}}"),
        format!("{line} -P {{port}} {{ip}}"),
        column("", -2),
    );
    [
        Contender::new(UCX, ucx("tag_lat", size, count, 3).map(|us| 2.0 * us)),
        Contender::new(LIBFABRIC, libfabric.map(|us| 2.0 * us)),
    ]
}

/// UCX's messages a second.
pub fn ucx_rate(size: usize, count: usize) -> Contender {
    Contender::new(UCX, ucx("tag_bw", size, count, -1))
}
