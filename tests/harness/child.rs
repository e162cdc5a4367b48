//! Other processes: peers that can be stopped and killed, and the examples.

use std::any::type_name_of_val;
use std::env;
use std::io::{BufRead, BufReader};
use std::process::{self, Command, ExitStatus, Stdio};

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::Result;
use crate::runner::ROLE;

/// A command that runs `function`, which a [`tests!`](crate::tests) lists under `peers:`.
pub fn peer(function: impl Fn(&[String]) -> Result<()>) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.env(ROLE, type_name_of_val(&function));
    Ok(command)
}

/// A command that runs one of the examples, which `cargo test` builds beside the tests.
pub fn example(name: &str) -> Result<Command> {
    let path = env::current_exe()?
        .ancestors()
        .nth(2)
        .context("no target folder")?
        .join("examples")
        .join(name);
    ensure!(
        path.exists(),
        "{} is missing; run `cargo build --examples`",
        path.display()
    );
    Ok(Command::new(path))
}

/// A running process whose standard output can be read by line. Dropping it kills the process.
#[derive(Debug)]
pub struct Child {
    /// The process. Its standard input is a pipe.
    pub process: process::Child,
    output: BufReader<process::ChildStdout>,
}

impl Child {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process =
            spawned.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let output = BufReader::new(process.stdout.take().context("no pipe")?);
        Ok(Self { process, output })
    }

    /// Blocks for the next line that it prints.
    pub fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(
            self.output.read_line(&mut line)? > 0,
            "the process ended: {}",
            self.wait()?
        );
        Ok(line.trim_end().to_owned())
    }

    /// Sends it `signal`.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.process), signal)?)
    }

    /// Stops it, and blocks until it has stopped.
    pub fn stop(&self) -> Result<()> {
        self.signal(Signal::STOP)?;
        waitid(
            WaitId::Pid(Pid::from_child(&self.process)),
            WaitIdOptions::STOPPED,
        )?;
        Ok(())
    }

    /// Closes its standard input, and blocks until it exits.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        Ok(self.process.wait()?)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
