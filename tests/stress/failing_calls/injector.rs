//! A thread on which one chosen system call fails.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::{fmt, panic, process, thread};

use harness::{Result, skip};

use super::calls::{Call, Classifier, FALLIBLE};
use super::seccomp;

/// Counting each kind of call by itself keeps timing from shifting a call out of its turn.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    pub call: Call,
    /// How many calls of its kind succeed first.
    pub after: usize,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} #{}", self.call.name, self.after + 1)
    }
}

#[derive(Default)]
pub struct Record {
    fault: Option<Fault>,
    pub struck: bool,
    /// The calls up to the fault.
    pub seen: BTreeMap<Call, usize>,
}

impl Record {
    fn judge(&mut self, call: Call) -> Option<i32> {
        let count = self.seen.entry(call.clone()).or_default();
        let (errno, after) = (call.errno, *count);
        *count += 1;
        self.struck = self.fault == Some(Fault { call, after });
        self.struck.then_some(errno)
    }
}

pub struct Injector {
    jobs: Sender<Box<dyn FnOnce() + Send>>,
    record: Arc<Mutex<Record>>,
}

impl Injector {
    pub fn start() -> Result<Self> {
        // A panic on one of the library's own threads must fail the test too.
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            process::exit(1);
        }));

        let (jobs, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let record = Arc::<Mutex<Record>>::default();
        let injector = Self { jobs, record };
        thread::spawn(move || queue.into_iter().for_each(|job| job()));
        let numbers: Vec<_> = FALLIBLE.iter().map(|call| call.0).collect();
        let supervisor = match injector
            .spawn(move || seccomp::intercept(&numbers))
            .recv()?
        {
            Ok(supervisor) => supervisor,
            Err(error) => return skip(format!("cannot install a seccomp filter: {error}")),
        };
        let (classifier, record) = (Classifier::new()?, injector.record.clone());
        thread::spawn(move || {
            let judge = |data: &_| {
                let mut record = record.lock().unwrap();
                let call = (!record.struck).then(|| classifier.classify(data))??;
                record.judge(call)
            };
            // It fails once the last thread under the filter has gone.
            while supervisor.answer(judge).is_ok() {}
        });
        Ok(injector)
    }

    /// Runs `job` on the thread whose calls can fail. The threads that it starts are covered too.
    pub fn spawn<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Receiver<T> {
        let (tell, hear) = mpsc::channel();
        let job = Box::new(move || drop(tell.send(job())));
        self.jobs.send(job).expect("the thread waits for jobs");
        hear
    }

    /// Starts counting afresh towards `fault`, and returns what happened since the last time.
    pub fn arm(&self, fault: Option<Fault>) -> Record {
        let fresh = Record {
            fault,
            ..Record::default()
        };
        std::mem::replace(&mut self.record.lock().unwrap(), fresh)
    }
}
