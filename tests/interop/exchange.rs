//! One run of each pair of programs, and what each side must have seen.

use std::thread;

use anyhow::Context;
use harness::{Child, Result, device, ip, skip};

use crate::program::{Side, finish};

/// What the two sides printed.
struct Printed {
    server: Vec<String>,
    client: Vec<String>,
}

/// A side, and its command line with `IP` and `PORT` to fill in.
type Program<'a> = (Side, &'a str);

fn run(server: Program<'_>, client: Program<'_>) -> Result<Printed> {
    let command = |(side, line): Program<'_>, port: u16| {
        let line = line.replace("IP", &ip().to_string());
        let line = line.replace("PORT", &port.to_string());
        let mut words = line.split_whitespace();
        let mut command = side.command(words.next().context("no program")?)?;
        command.args(words);
        anyhow::Ok(command)
    };
    // Skip before anything is started.
    command(client, 0)?;
    let mut serving = Child::spawn(&mut command(server, 0)?)?;
    let port = server.0.port_of(&mut serving)?;
    // Its output would fill the pipe before the client has finished.
    let server = thread::spawn(|| finish(serving));
    let client = finish(Child::spawn(&mut command(client, port)?)?).context("the client")?;
    let server = server.join().expect("it panicked").context("the server")?;
    Ok(Printed { server, client })
}

/// The C programs check no completion's status, so what counts is what ours report.
fn ours_report(expected: &str, server: Program<'_>, client: Program<'_>) -> Result<Printed> {
    let printed = run(server, client)?;
    for (side, lines) in [(server.0, &printed.server), (client.0, &printed.client)] {
        if side != Side::Stock {
            assert_eq!(lines.last().map(String::as_str), Some(expected));
        }
    }
    Ok(printed)
}

pub fn rdma_client(server: Side, client: Side) -> Result<()> {
    let server = (server, "rdma_server -s IP -p PORT");
    let client = (client, "rdma_client -s IP -p PORT");
    ours_report("received 16 bytes", server, client).map(drop)
}

/// `our_flags` go to whichever sides are ours.
pub fn rping(server: Side, client: Side, our_flags: &str) -> Result<()> {
    const ROUNDS: usize = 5;
    const SIZE: usize = 40_000;
    let line = |side, role| {
        let flags = if side == Side::Stock { "" } else { our_flags };
        format!("rping {role} -a IP -p PORT -C {ROUNDS} -S {SIZE} -V -v {flags}")
    };
    let printed = ours_report(
        &format!("{ROUNDS} pings"),
        (server, &line(server, "-s")),
        (client, &line(client, "-c")),
    )?;
    for lines in [printed.server, printed.client] {
        let pings = lines.iter().filter_map(|line| line.split_once("data: "));
        // Ours escape the backslash, which is one of the letters.
        let pings: Vec<_> = pings.map(|(_, text)| text.replace(r"\\", r"\")).collect();
        assert_eq!(pings.len(), ROUNDS);
        for (round, text) in pings.iter().enumerate() {
            let label = format!("rdma-ping-{round}: ");
            let letters = ('A'..='z').cycle().skip(round);
            let expected: String = label.chars().chain(letters).take(SIZE - 1).collect();
            assert!(*text == expected, "ping {round} is {text:.80}");
        }
    }
    Ok(())
}

pub fn cmatose(server: Side, client: Side) -> Result<()> {
    let server = (server, "cmatose -b IP -p PORT -c 3 -C 20 -S 1000");
    let client = (client, "cmatose -s IP -b IP -p PORT -c 3 -C 20 -S 1000");
    ours_report("received 60 messages, 60000 bytes", server, client).map(drop)
}

pub fn udaddy(server: Side, client: Side) -> Result<()> {
    if !device()?.capabilities().datagrams {
        return skip("the device has no datagrams");
    }
    let (server, client) = ((server, "udaddy -b IP"), (client, "udaddy -s IP"));
    ours_report("received 10 datagrams, 1000 bytes", server, client).map(drop)
}
