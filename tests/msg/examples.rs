//! The examples `echo`, `stream` and `transfer`.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{ChildStderr, Command, Stdio};

use anyhow::Context;
use harness::{Child, Result, example};
use rustix::process::Signal;

use crate::support::*;

harness::tests![
    echo_answers,
    stream_prints_its_figures_in_every_mode,
    transfer_copies_a_file,
    a_cut_off_transfer_leaves_no_file,
    a_failure_is_one_line_and_status_1,
];

fn address_in(line: &str) -> Result<String> {
    let address = line.trim_end().strip_prefix("listening at ");
    Ok(address.with_context(|| line.to_owned())?.to_owned())
}

/// Starts a server, and returns it with its address and the rest of its standard error.
fn listen(command: &mut Command) -> Result<(Child, String, BufReader<ChildStderr>)> {
    command.arg("--listen").arg(harness::address().to_string());
    let mut server = Child::spawn(command.stderr(Stdio::piped()))?;
    let mut errors = BufReader::new(server.process.stderr.take().context("no pipe")?);
    let mut line = String::new();
    errors.read_line(&mut line)?;
    Ok((server, address_in(&line)?, errors))
}

fn receive_into(path: &Path) -> Result<(Child, String, BufReader<ChildStderr>)> {
    listen(example("transfer")?.arg("--output").arg(path))
}

fn echo_answers() -> Result<()> {
    let mut server = Child::spawn(example("echo")?.arg(harness::address().to_string()))?;
    let address = address_in(&server.line()?)?;
    let _idle = rdma_msg::connect(&address)?;
    let mut client = rdma_msg::connect(&address)?;
    client.send("ping")?;
    assert_eq!(next(&mut client)?, "ping");
    Ok(client.close()?)
}

fn stream_prints_its_figures_in_every_mode() -> Result<()> {
    for mode in ["--size=0", "--batch", "--bytes", "--pingpong", "--mixed"] {
        let (mut server, address, _errors) = listen(&mut example("stream")?)?;
        let arguments = ["--connect", &address, "--count=200", "--json", mode];
        let mut client = Child::spawn(example("stream")?.args(arguments))?;
        let figures: serde_json::Value = serde_json::from_str(&client.line()?)?;
        assert!(figures["messages_per_s"].as_f64() > Some(0.0), "{figures}");
        assert!(figures["bytes_per_s"].is_u64(), "{figures}");
        assert_eq!(figures["median_us"].is_f64(), mode == "--pingpong");
        assert!(client.wait()?.success() && server.wait()?.success());
    }
    Ok(())
}

fn transfer_copies_a_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (from, to) = (folder.path().join("from"), folder.path().join("to"));
    for size in [3 * MIB + 1, 0] {
        fs::write(&from, pattern(1, size))?;
        let (mut receiver, address, _errors) = receive_into(&to)?;
        let mut sender = Child::spawn(
            example("transfer")?
                .args(["--connect", &address])
                .arg(&from),
        )?;
        assert!(sender.wait()?.success());
        assert!(fs::read(&to)? == pattern(1, size));
        assert!(receiver.wait()?.success());
    }
    assert_eq!(fs::read_dir(folder.path())?.count(), 2);
    Ok(())
}

fn a_cut_off_transfer_leaves_no_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (mut receiver, address, mut errors) = receive_into(&folder.path().join("to"))?;
    let arguments = ["--connect", &address, "/proc/self/fd/0"];
    let mut sender = Child::spawn(example("transfer")?.args(arguments))?;
    let input = sender.process.stdin.as_mut().context("no pipe")?;
    input.write_all(&pattern(1, 3 * MIB))?;
    sender.signal(Signal::KILL)?;

    assert_eq!(receiver.wait()?.code(), Some(1));
    let mut text = String::new();
    errors.read_to_string(&mut text)?;
    assert_eq!(text.lines().count(), 1, "{text}");
    assert_eq!(fs::read_dir(folder.path())?.count(), 0);
    Ok(())
}

fn a_failure_is_one_line_and_status_1() -> Result<()> {
    let unused = harness::vacant_address(harness::ip())?.to_string();
    for (name, arguments, problem) in [
        ("echo", &["nonsense"][..], "not an address"),
        ("stream", &["--connect", &unused], "nothing listens"),
        ("stream", &["--batch", "--bytes"], "cannot be used with"),
        ("transfer", &[], "required"),
        (
            "transfer",
            &["--connect", &unused, "/no/such/file"],
            "cannot read",
        ),
        (
            "transfer",
            &["--listen", &unused, "--output", "/no/such/file"],
            "cannot write",
        ),
    ] {
        let output = example(name)?.args(arguments).output()?;
        let text = String::from_utf8_lossy(&output.stderr);
        assert_eq!(
            (output.status.code(), text.lines().count()),
            (Some(1), 1),
            "{text}"
        );
        assert!(text.contains(problem), "{text}");
    }
    Ok(())
}
