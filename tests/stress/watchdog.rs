//! A deadline for each step of a long test, so that a hang says where it is.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{process, thread};

const PATIENCE: Duration = Duration::from_secs(20);

pub struct Watchdog(Sender<String>);

impl Watchdog {
    pub fn start() -> Self {
        let (sender, steps) = mpsc::channel();
        thread::spawn(move || {
            let mut step = "starting".to_owned();
            loop {
                match steps.recv_timeout(PATIENCE) {
                    Ok(next) => step = next,
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {
                        eprintln!("stuck for {PATIENCE:?}: {step}");
                        process::exit(1);
                    }
                }
            }
        });
        Self(sender)
    }

    /// Ends the process unless the next step begins in time.
    pub fn begin(&self, step: String) {
        self.0.send(step).expect("the watchdog outlives its handle");
    }
}
