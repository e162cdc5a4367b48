//! Starts each test in a process of its own, and judges how that ends.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::RwLock;
use std::time::Duration;
use std::{env, fmt, io, thread};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use crate::{Result, network};

type Test = fn() -> Result<()>;
type Peer = fn(&[String]) -> Result<()>;

/// What [`tests!`](crate::tests) makes.
#[derive(Debug)]
pub struct Module {
    /// The module's path.
    pub path: &'static str,
    /// Each test's name, body and deadline in seconds.
    pub tests: &'static [(&'static str, Test, u64)],
    /// The functions that can play a peer.
    pub peers: &'static [(&'static str, Peer)],
}

/// The error of a test that cannot run here.
#[derive(Debug)]
pub struct Skip(String);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}

/// `return skip(reason)` shows the test as skipped, with the reason.
pub fn skip<T>(reason: impl Into<String>) -> Result<T> {
    Err(Skip(reason.into()).into())
}

/// Call this first in a test that needs the machine's devices or processors to itself. If other
/// tests may be running, it ends this attempt, and the runner starts the test again without them.
pub fn alone() {
    if env::var_os(ALONE).is_none() {
        std::process::exit(WANTS_TO_BE_ALONE.into());
    }
}

/// Names the one function that this process is to run.
pub(crate) const ROLE: &str = "RDMA_TEST_ROLE";
const ALONE: &str = "RDMA_TEST_ALONE";
const SKIPPED: u8 = 77;
const WANTS_TO_BE_ALONE: u8 = 78;

/// The `main` of a test binary.
pub fn run(modules: &[Module]) -> ExitCode {
    if let Ok(role) = env::var(ROLE) {
        return play(modules, &role);
    }
    let arguments = Arguments::from_args();
    let trials = modules.iter().flat_map(|module| {
        module.tests.iter().map(|&(name, _, seconds)| {
            let role = format!("{}::{name}", module.path);
            let shown = role
                .split_once("::")
                .map_or(name, |(_, rest)| rest)
                .to_owned();
            let show_output = arguments.nocapture;
            Trial::ignorable_test(shown, move || {
                supervise(&role, Duration::from_secs(seconds), show_output)
            })
        })
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

fn play(modules: &[Module], role: &str) -> ExitCode {
    env_logger::init();
    let (path, name) = role.rsplit_once("::").expect("a role is a path");
    let module = modules
        .iter()
        .find(|module| module.path == path)
        .expect("the module is not listed");
    let outcome = match module.tests.iter().find(|test| test.0 == name) {
        Some((_, test, _)) => test(),
        None => {
            let peer = module
                .peers
                .iter()
                .find(|peer| peer.0 == name)
                .expect("the peer is not listed");
            peer.1(&env::args().skip(1).collect::<Vec<_>>())
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Skip>() => {
            eprintln!("\n{error}");
            ExitCode::from(SKIPPED)
        }
        Err(error) => {
            eprintln!("{role}: {error:?}");
            ExitCode::FAILURE
        }
    }
}

fn supervise(role: &str, deadline: Duration, show_output: bool) -> Result<Completion, Failed> {
    static MACHINE: RwLock<()> = RwLock::new(());
    let sharing = MACHINE.read()?;
    let (mut status, mut output) = attempt(role, deadline, false)?;
    drop(sharing);
    if status.and_then(|status| status.code()) == Some(WANTS_TO_BE_ALONE.into()) {
        let _alone = MACHINE.write()?;
        (status, output) = attempt(role, deadline, true)?;
        network::remove_leftovers()?;
    }
    if show_output {
        print!("{output}");
    }
    match status {
        None => Err(format!("still running after {deadline:?}\n{output}").into()),
        Some(status) if status.success() => Ok(Completion::Completed),
        Some(status) if status.code() == Some(SKIPPED.into()) => Ok(Completion::ignored_with(
            output.lines().last().unwrap_or_default(),
        )),
        Some(status) => Err(format!("{status}\n{output}").into()),
    }
}

/// The test's exit status, if it ended in time, and its output.
fn attempt(role: &str, deadline: Duration, alone: bool) -> Result<(Option<ExitStatus>, String)> {
    let (mut reader, writer) = io::pipe()?;
    let mut command = Command::new(env::current_exe()?);
    command
        .env(ROLE, role)
        .process_group(0)
        .stdout(writer.try_clone()?)
        .stderr(writer);
    if env::var_os("RDMA_TEST_ADDR").is_none() {
        command.env("RDMA_CM_PROVIDER", "soft");
    }
    if alone {
        command.env(ALONE, "1");
    }
    let mut child = command.spawn()?;
    drop(command);
    let output = thread::spawn(move || {
        let mut bytes = Vec::new();
        reader
            .read_to_end(&mut bytes)
            .map(|_| String::from_utf8_lossy(&bytes).into_owned())
    });

    let pid = Pid::from_child(&child);
    let exit = pidfd_open(pid, PidfdFlags::empty())?;
    let deadline_spec = deadline.try_into()?;
    let mut watch = [PollFd::new(&exit, PollFlags::IN)];
    let in_time = rustix::io::retry_on_intr(|| poll(&mut watch, Some(&deadline_spec)))? > 0;
    // This also ends any peer that the test left behind.
    kill_process_group(pid, Signal::KILL)?;
    let status = child.wait()?;
    let output = output.join().expect("reading a pipe does not panic")?;
    Ok((in_time.then_some(status), output))
}
