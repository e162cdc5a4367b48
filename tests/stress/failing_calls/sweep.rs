//! Runs a scenario once for each system call that it makes, with that call failing.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Error, ensure};
use harness::{Result, Usage, eventually};

use super::injector::{Fault, Injector};
use crate::watchdog::Watchdog;

/// Past this a call only repeats itself, as when rdma-msg takes buffer after buffer.
const MOST_OF_A_KIND: usize = 48;

/// `scenario` returns the errors that our side met, once both sides have let go of everything.
/// Calls that are named in `spared` never fail.
pub fn sweep(
    spared: &[&str],
    mut scenario: impl FnMut(&Injector) -> Result<Vec<Error>>,
) -> Result<()> {
    let (injector, watchdog) = (Injector::start()?, Watchdog::start());
    // Devices are opened once, and stay open.
    if harness::device()?.provider() != rdma_cm::Provider::Soft {
        scenario(&injector)?;
    }
    let mut before = Usage::now()?;
    let (mut waiting, mut tried) = (BTreeSet::from([None::<Fault>]), BTreeSet::new());
    let (mut struck, mut reported, mut complaints) = (0, 0, 0);

    while let Some(fault) = waiting.pop_first() {
        let name = fault.as_ref().map_or("nothing".into(), Fault::to_string);
        watchdog.begin(format!("running with {name} failing"));
        injector.arm(fault.clone());
        let errors = scenario(&injector).map_err(|error| error.context(name.clone()))?;
        // The error of a post holds its buffer.
        let errors: Vec<_> = errors.into_iter().map(|error| error.to_string()).collect();

        watchdog.begin(format!("cleaning up after {name} failed"));
        if fault.as_ref().is_some_and(|fault| fault.call.destroys) {
            before.pinned_kib = Usage::now()?.pinned_kib;
        }
        let deadline = Instant::now() + Duration::from_secs(10);
        eventually(|| Ok(Usage::now()?.is_within(before) || Instant::now() > deadline))?;
        let after = Usage::now()?;
        if !after.is_within(before) {
            eprintln!("with {name} failing, {before:?} became {after:?}");
            (before, complaints) = (after, complaints + 1);
        }

        let record = injector.arm(None);
        let cause = fault.as_ref().filter(|_| record.struck);
        for error in &errors {
            log::info!("{name}: {error}");
            if !cause.is_some_and(|fault| explains(error, fault)) {
                eprintln!("with {name} failing, the error is: {error}");
                complaints += 1;
            }
        }
        if cause.is_some() && errors.is_empty() {
            log::info!("{name}: survived");
        }
        struck += usize::from(record.struck);
        reported += errors.len();

        tried.insert(fault);
        for (call, count) in
            (record.seen.into_iter()).filter(|(call, _)| !spared.contains(&&*call.name))
        {
            let faults = (0..count.min(MOST_OF_A_KIND)).map(|after| {
                let call = call.clone();
                Some(Fault { call, after })
            });
            waiting.extend(faults.filter(|fault| !tried.contains(fault)));
        }
    }
    println!("{struck} calls failed, which gave {reported} errors");
    ensure!(complaints == 0, "{complaints} leaks or unclear errors");
    ensure!(reported >= 5, "too few calls failed to show anything");
    Ok(())
}

/// Whether an error's `text` names a step, and the reason that the call gave.
fn explains(text: &str, fault: &Fault) -> bool {
    let errno = fault.call.errno;
    let reason = io::Error::from_raw_os_error(errno).to_string();
    let gives_reason = text.contains(&reason)
        || errno == libc::ENOMEM && text.contains("memlock")
        // librdmacm tries a second path, and reports that one's error.
        || fault.call.name == "openat" && text.contains("open the RDMA device");
    text.starts_with("cannot ") && gives_reason
}
