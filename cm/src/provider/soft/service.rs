//! The background thread, which does a card's work for connections that nobody is polling.
//!
//! It has two epoll sets. It sleeps on the *prompt* one, which holds the few sockets that need
//! it at once. Every open socket is in the *lazy* one, which it looks at once a tick: by then a
//! polled socket has been read and is not reported, so traffic wakes nobody and nothing is
//! scanned. After a tick with no traffic it dozes on both sets, and when the last connection has
//! gone it exits.

use std::collections::BTreeSet;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use slab::Slab;

use super::connection::Shared;
use super::timer::Alarm;
use crate::os::{Process, lock, without_signals};

const TICK: Duration = Duration::from_millis(50);
const EVENTS_AT_ONCE: usize = 128;
const ALARM_KEY: u64 = u64::MAX;

// What has happened since the last tick.
const QUIET: u8 = 0;
const BUSY: u8 = 1;
const DOZING: u8 = 2;

/// How soon a socket is served.
#[derive(Clone, Copy)]
pub(super) enum Urgency {
    Prompt,
    Lazy,
}

/// A process's service. A forked child leaves its parent's alone, lock and all, and chains on.
struct Slot {
    process: Process,
    service: Mutex<Option<Arc<Service>>>,
    child: OnceLock<Box<Slot>>,
}

impl Slot {
    fn current() -> &'static Self {
        static FIRST: OnceLock<Box<Slot>> = OnceLock::new();
        let mut next = &FIRST;
        loop {
            let slot = next.get_or_init(|| {
                Box::new(Self {
                    process: Process::current(),
                    service: Mutex::new(None),
                    child: OnceLock::new(),
                })
            });
            if slot.process.is_current() {
                return slot;
            }
            next = &slot.child;
        }
    }
}

struct Service {
    sets: [OwnedFd; 2],
    alarm: Alarm,
    activity: AtomicU8,
    epoch: Instant,
    /// Taken under a connection's lock, never the other way round.
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    connections: Slab<Arc<Shared>>,
    deadlines: BTreeSet<(Instant, usize)>,
    alarm_at: Option<Instant>,
}

impl Service {
    fn start() -> io::Result<Arc<Self>> {
        let set = || epoll::create(epoll::CreateFlags::CLOEXEC);
        let service = Arc::new(Self {
            sets: [set()?, set()?],
            alarm: Alarm::new()?,
            activity: AtomicU8::new(QUIET),
            epoch: Instant::now(),
            table: Mutex::default(),
        });
        let key = EventData::new_u64(ALARM_KEY);
        epoll::add(
            service.set(Urgency::Prompt),
            &service.alarm,
            key,
            EventFlags::IN,
        )?;
        let (thread, own) = (
            thread::Builder::new().name("rdma-soft".into()),
            service.clone(),
        );
        without_signals(|| thread.spawn(move || own.run()))?;
        Ok(service)
    }

    fn set(&self, urgency: Urgency) -> &OwnedFd {
        &self.sets[urgency as usize]
    }

    fn run(&self) {
        loop {
            let tick = Instant::now() + TICK;
            while let Some(left) = tick.checked_duration_since(Instant::now()) {
                self.serve(Urgency::Prompt, left);
            }
            if self.retire() {
                return;
            }
            if (self
                .activity
                .compare_exchange(QUIET, DOZING, Relaxed, Relaxed))
            .is_ok()
            {
                self.doze();
            }
            self.activity.store(QUIET, Relaxed);
            let rounds = lock(&self.table).connections.len() / EVENTS_AT_ONCE + 1;
            for _ in 0..rounds {
                if self.serve(Urgency::Lazy, Duration::ZERO) < EVENTS_AT_ONCE {
                    break;
                }
            }
        }
    }

    /// Serves only deadlines, until there is traffic.
    fn doze(&self) {
        while self.activity.load(Relaxed) == DOZING {
            let mut sets = self
                .sets
                .each_ref()
                .map(|set| PollFd::new(set, PollFlags::IN));
            let _ = poll(&mut sets, None);
            self.serve(Urgency::Prompt, Duration::ZERO);
            if !sets[Urgency::Lazy as usize].revents().is_empty() {
                return;
            }
        }
    }

    /// Returns how many descriptors were ready.
    fn serve(&self, urgency: Urgency, timeout: Duration) -> usize {
        let mut events = [MaybeUninit::uninit(); EVENTS_AT_ONCE];
        let timeout = Timespec::try_from(timeout).unwrap_or_default();
        let Ok((events, _)) = epoll::wait(self.set(urgency), &mut events, Some(&timeout)) else {
            return 0;
        };
        for event in &*events {
            match { event.data }.u64() {
                ALARM_KEY => self.serve_deadlines(),
                key => self.visit(key as usize, |shared| shared.lock().serve()),
            }
        }
        events.len()
    }

    fn serve_deadlines(&self) {
        let now = Instant::now();
        loop {
            let mut table = lock(&self.table);
            match table.deadlines.first().copied() {
                Some((deadline, key)) if deadline <= now => {
                    table.deadlines.pop_first();
                    drop(table);
                    self.visit(key, |shared| shared.lock().serve_deadlines(now));
                }
                next => {
                    table.alarm_at = next.map(|(deadline, _)| deadline);
                    return self.alarm.set(table.alarm_at);
                }
            }
        }
    }

    /// The key may have passed to another connection by now, which a visit does not harm.
    fn visit(&self, key: usize, visit: impl FnOnce(&Shared)) {
        let shared = lock(&self.table).connections.get(key).cloned();
        if let Some(shared) = shared {
            visit(&shared);
        }
    }

    fn retire(&self) -> bool {
        let mut slot = lock(&Slot::current().service);
        let is_idle = lock(&self.table).connections.is_empty();
        if is_idle {
            *slot = None;
        }
        is_idle
    }

    fn wake_by(&self, table: &mut Table, deadline: Instant) {
        if table.alarm_at.is_none_or(|set| deadline < set) {
            table.alarm_at = Some(deadline);
            self.alarm.set(table.alarm_at);
        }
    }

    #[inline]
    fn note_activity(&self) {
        if self.activity.load(Relaxed) != BUSY && self.activity.swap(BUSY, Relaxed) == DOZING {
            self.wake_by(&mut lock(&self.table), Instant::now());
        }
    }
}

/// A connection's place with the service, which keeps the connection alive until this is dropped.
pub(super) struct Enrolment {
    service: Arc<Service>,
    key: usize,
    watched: [PollFlags; 2],
    deadline: Option<Instant>,
}

impl Enrolment {
    /// Starts the thread if this process has none.
    pub(super) fn new(connection: Arc<Shared>) -> io::Result<Self> {
        let mut slot = lock(&Slot::current().service);
        let service = match &*slot {
            Some(service) => service.clone(),
            None => slot.insert(Service::start()?).clone(),
        };
        let key = lock(&service.table).connections.insert(connection);
        Ok(Self {
            service,
            key,
            watched: [PollFlags::empty(); 2],
            deadline: None,
        })
    }

    #[inline]
    pub(super) fn watched(&self, urgency: Urgency) -> PollFlags {
        self.watched[urgency as usize]
    }

    /// Has the socket served whenever `events` hold. With none, it leaves the set.
    pub(super) fn watch(
        &mut self,
        urgency: Urgency,
        socket: BorrowedFd<'_>,
        events: PollFlags,
    ) -> io::Result<()> {
        let (set, key) = (
            self.service.set(urgency),
            EventData::new_u64(self.key as u64),
        );
        let flags = EventFlags::from_bits_retain(events.bits().into());
        match self.watched(urgency) {
            before if before == events => {}
            before if before.is_empty() => epoll::add(set, socket, key, flags)?,
            _ if events.is_empty() => epoll::delete(set, socket)?,
            _ => epoll::modify(set, socket, key, flags)?,
        }
        self.watched[urgency as usize] = events;
        Ok(())
    }

    /// Asks for a visit no later than `deadline`.
    pub(super) fn visit_by(&mut self, deadline: Instant) {
        if self.deadline.is_some_and(|set| set <= deadline) {
            return;
        }
        let mut table = lock(&self.service.table);
        if let Some(later) = self.deadline.replace(deadline) {
            table.deadlines.remove(&(later, self.key));
        }
        table.deadlines.insert((deadline, self.key));
        self.service.wake_by(&mut table, deadline);
    }

    /// Says that the visits asked for until `now` have come.
    pub(super) fn visited(&mut self, now: Instant) {
        self.deadline.take_if(|deadline| *deadline <= now);
    }

    /// Up to `slack` before `deadline`, at an instant that other connections will choose too.
    pub(super) fn align(&self, deadline: Instant, slack: Duration) -> Instant {
        let excess = (deadline - self.service.epoch).as_nanos() % slack.as_nanos().max(1);
        deadline - Duration::from_nanos(excess as u64)
    }

    /// Keeps the thread from dozing on the lazy set, where each message would wake it.
    #[inline]
    pub(super) fn note_traffic(&self) {
        self.service.note_activity();
    }
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        let mut table = lock(&self.service.table);
        if let Some(deadline) = self.deadline {
            table.deadlines.remove(&(deadline, self.key));
        }
        let connection = table.connections.remove(self.key);
        drop((table, connection));
        // A tick must come, to see whether this was the last.
        self.service.note_activity();
    }
}
