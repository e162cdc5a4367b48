//! The `pingpong` example's command line.

use std::io::{BufRead, BufReader, Read};
use std::process::{ChildStderr, Command, Stdio};

use anyhow::Context;
use harness::{Child, Result, assert_error, bind, example};
use rdma_cm::{Config, Connector, Error};

harness::tests![
    it_runs_both_ends_with_no_address,
    a_listener_outlasts_a_stranger_serves_a_client_and_exits,
    a_failure_is_one_line_and_status_1,
];

fn pingpong(arguments: &str) -> Result<Command> {
    let mut command = example("pingpong")?;
    command.args(arguments.split(' ')).env_remove("RUST_LOG");
    Ok(command)
}

fn succeed(arguments: &str) -> Result<String> {
    let output = pingpong(arguments)?.output()?;
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    Ok(String::from_utf8(output.stdout)?)
}

fn listen() -> Result<(Child, String, BufReader<ChildStderr>)> {
    let mut command = pingpong(&format!("--listen {}", harness::address()))?;
    let mut server = Child::spawn(command.stderr(Stdio::piped()))?;
    let mut errors = BufReader::new(server.process.stderr.take().context("no pipe")?);
    let mut line = String::new();
    errors.read_line(&mut line)?;
    let address = line
        .trim_end()
        .strip_prefix("listening at ")
        .context(line.clone())?;
    Ok((server, address.to_owned(), errors))
}

fn it_runs_both_ends_with_no_address() -> Result<()> {
    let report = succeed("--count 50 --size 0 --spin never")?;
    for part in ["device", "50 of 0 bytes", "median", "p99", "arms"] {
        assert!(report.contains(part), "{report}");
    }
    Ok(())
}

fn a_listener_outlasts_a_stranger_serves_a_client_and_exits() -> Result<()> {
    for size in [64, 100_000] {
        let (mut server, address, mut errors) = listen()?;
        let stranger = Connector::resolve(&address, &Config::default())?.connect();
        assert_error!(stranger, Error::Rejected { .. });

        let line = succeed(&format!(
            "--connect {address} --size {size} --count 20 --json"
        ))?;
        assert_eq!(line.lines().count(), 1);
        let report: serde_json::Value = serde_json::from_str(&line)?;
        assert_eq!(report["device"], harness::device()?.name());
        let [mean, median, p99] =
            ["mean_us", "median_us", "p99_us"].map(|key| report[key].as_f64());
        assert!(
            mean > Some(0.0) && median > Some(0.0) && p99 >= median,
            "{line}"
        );

        let mut complaints = String::new();
        errors.read_to_string(&mut complaints)?;
        assert!(
            server.wait()?.success() && complaints.is_empty(),
            "{complaints}"
        );
    }
    Ok(())
}

fn a_failure_is_one_line_and_status_1() -> Result<()> {
    let taken = bind(&Config::default())?;
    let vacant = harness::vacant_address(harness::ip())?;
    for (arguments, cause) in [
        (format!("--connect {vacant}"), "nothing listens"),
        (format!("--listen {}", taken.local_addr()), "another port"),
        (
            format!("--listen {vacant} --connect {vacant}"),
            "cannot be used with",
        ),
        ("--connect 7471".into(), "host:port"),
        ("--count 0".into(), "--count"),
        ("--size 4G".into(), "--size"),
        ("--sise 4".into(), "--sise"),
    ] {
        let output = pingpong(&arguments)?.output()?;
        let text = String::from_utf8_lossy(&output.stderr);
        assert_eq!(
            (output.status.code(), text.lines().count()),
            (Some(1), 1),
            "{text}"
        );
        assert!(text.contains(cause) && output.stdout.is_empty(), "{text}");
    }
    Ok(())
}
