//! The threads, which carry out the scheduler's orders.

use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Instant;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::retry_on_intr;

use super::pause::Round;
use super::scheduler::{Key, Order, Reasons, Report, Scheduler};
use super::timers::Timers;
use super::{Exit, Handle, Next, Registry, Source, Turn};
use crate::error::During;
use crate::os::{Alarm, Process, Signal, lock};
use crate::{Error, Result};

const EVENTS_AT_ONCE: usize = 256;

/// The empty turns of a source that has slept. A crowd that only timers woke must not be polled.
const IDLE: u32 = u32::MAX;

// Tokens in the epoll set. A source's is its key, whose slot never comes near these.
const BELL: u64 = u64::MAX;
const ALARM: u64 = u64::MAX - 1;

pub(super) struct Job {
    source: Box<dyn Source>,
    handle: Handle,
    empty_turns: u32,
    /// Its last turn polled in vain.
    only_polled: bool,
}

pub(super) struct Shared {
    scheduler: Mutex<Scheduler<Job>>,
    /// Taken before the scheduler's lock, never after.
    timers: Mutex<Timers>,
    epoll: OwnedFd,
    /// Each raise makes an edge, so it is never cleared.
    bell: Signal,
    alarm: Alarm,
    process: Process,
}

impl Shared {
    pub fn new() -> Result<Self> {
        let shared = Self {
            scheduler: Mutex::new(Scheduler::new()),
            timers: Mutex::default(),
            epoll: epoll::create(CreateFlags::CLOEXEC).during("create an epoll set")?,
            bell: Signal::new()?,
            alarm: Alarm::new().during("create a timer")?,
            process: Process::current(),
        };
        shared.watch(&shared.bell, BELL)?;
        shared.watch(&shared.alarm, ALARM)?;
        Ok(shared)
    }

    pub fn is_ours(&self) -> bool {
        self.process.is_current()
    }

    pub fn sources(&self) -> usize {
        lock(&self.scheduler).sources()
    }

    /// Changes the schedule from outside the threads' loop.
    pub fn change(&self, change: impl FnOnce(&mut Scheduler<Job>)) {
        let mut scheduler = lock(&self.scheduler);
        change(&mut scheduler);
        let ring = scheduler.must_ring();
        drop(scheduler);
        if ring {
            self.bell.raise();
        }
    }

    pub fn stop(&self, reasons: Reasons) {
        self.change(|scheduler| scheduler.stop(reasons));
    }

    pub fn add(&self, source: Box<dyn Source>, registry: &Registry) -> Result<Handle> {
        let Some(key) = lock(&self.scheduler).reserve() else {
            return Err(turn_away(source, Error::Closed));
        };
        let token = u64::from(key.slot) << 32 | u64::from(key.generation);
        if let Err(error) = guarded(|| self.watch(source.as_fd()?, token)).and_then(|added| added) {
            let error = turn_away(source, error);
            self.change(|scheduler| scheduler.record(Report::Closed(key)));
            return Err(error);
        }
        let registry = registry.clone();
        let handle = Handle { registry, key };
        let job = Job {
            source,
            handle: handle.clone(),
            empty_turns: IDLE,
            only_polled: false,
        };
        self.change(|scheduler| scheduler.record(Report::Ran(key, job, Next::Yield)));
        Ok(handle)
    }

    pub fn wake_at(&self, key: Key, time: Instant) {
        let mut timers = lock(&self.timers);
        if let Some(time) = timers.set(key, time) {
            self.alarm.set(Some(time));
        }
    }

    /// One thread's life.
    pub fn work(&self) {
        let mut ready = Vec::with_capacity(EVENTS_AT_ONCE);
        let (mut report, mut round) = (Report::<Job>::Started, Round::default());
        loop {
            if let Report::Ran(_, job, Next::Yield) = &report {
                round.count(job.only_polled);
            }
            let (order, ring) = lock(&self.scheduler).advance(report);
            if ring {
                self.bell.raise();
            }
            report = match order {
                Order::Run(key, job, reasons) => self.run(key, job, reasons),
                Order::Poll { block } => {
                    let ended = mem::take(&mut round);
                    if !block {
                        ended.pause();
                    }
                    self.poll(block, &mut ready)
                }
                Order::Exit => return,
            };
        }
    }

    fn run(&self, key: Key, mut job: Job, reasons: Reasons) -> Report<'static, Job> {
        let next = match reasons.contains(Reasons::ABORT) {
            true => Err(Error::Closed),
            false => guarded(|| {
                let turn = Turn::new(&job.handle, reasons, job.empty_turns);
                let next = job.source.turn(&turn);
                job.only_polled = turn.only_polled();
                job.empty_turns = match next {
                    Next::Yield => turn.empty_turns(),
                    _ => IDLE,
                };
                next
            }),
        };
        let exit = match next {
            Ok(Next::Close) => Exit::Finished,
            Ok(next) => return Report::Ran(key, job, next),
            Err(error) => Exit::Aborted(error),
        };
        // Closing the descriptor would not do: a forked child may hold it too.
        let _ = guarded(|| job.source.as_fd().map(|fd| epoll::delete(&self.epoll, fd)));
        close(job.source, exit);
        lock(&self.timers).cancel(key);
        Report::Closed(key)
    }

    fn poll<'a>(&self, block: bool, ready: &'a mut Vec<Key>) -> Report<'a, Job> {
        let mut events = [MaybeUninit::uninit(); EVENTS_AT_ONCE];
        let timeout = (!block).then(Timespec::default);
        let mut heard_bell = false;
        ready.clear();
        let polled = retry_on_intr(|| {
            for event in epoll::wait(&self.epoll, &mut events, timeout.as_ref())?.0 {
                match { event.data }.u64() {
                    BELL => heard_bell = true,
                    ALARM => self.expire_timers(),
                    token => ready.push(Key {
                        slot: (token >> 32) as u32,
                        generation: token as u32,
                    }),
                }
            }
            Ok(())
        });
        polled.expect("the epoll set is open and the arguments are valid");
        Report::Polled {
            block,
            ready,
            heard_bell,
        }
    }

    fn expire_timers(&self) {
        let mut timers = lock(&self.timers);
        // This thread is about to ask for an order, which rings the bell if need be.
        let wake = |key| lock(&self.scheduler).notify(key, Reasons::WOKEN);
        self.alarm.set(timers.expire(Instant::now(), wake));
    }

    fn watch(&self, fd: impl AsFd, token: u64) -> Result<()> {
        let (token, by_edge) = (EventData::new_u64(token), EventFlags::IN | EventFlags::ET);
        epoll::add(&self.epoll, fd, token, by_edge).during("watch the connection's descriptor")
    }
}

/// Closes a source that could not be added, and hands `error` back.
pub(super) fn turn_away(source: Box<dyn Source>, error: Error) -> Error {
    close(source, Exit::Aborted(error.clone()));
    error
}

fn close(mut source: Box<dyn Source>, exit: Exit) {
    // Apart, since a panic in a drop during a panic would end the process.
    let _ = guarded(|| source.close(exit));
    let _ = guarded(|| drop(source));
}

/// Runs the user's code. The panic hook has reported a panic by the time it gets here.
pub(super) fn guarded<T>(call: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|_| Error::Panicked)
}
