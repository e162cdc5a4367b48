//! Completion events, and waking those who sleep on a connection.
//!
//! A sleeper watches the socket and its queue's eventfd. The eventfd covers what the socket
//! cannot: another thread took the bytes, the socket must be watched for something else, or the
//! connection has ended.
//!
//! Until a connection is split it has only one sleeper, so one eventfd serves. That is
//! readable only for the channels that the sleeper last asked about.

use std::mem;
use std::sync::{Arc, OnceLock};

use rustix::event::PollFlags;

use super::{Actor, Connection, Phase};
use crate::error::Result;
use crate::os::{Signal, get_or_try_init};
use crate::provider::{Event, Queue, Sources};

const QUEUES: [Queue; 2] = [Queue::Send, Queue::Recv];

const SEND: usize = Queue::Send as usize;
const RECV: usize = Queue::Recv as usize;
/// After the queues' channels comes one for a sleeper that waits for nothing but the end.
const END_ONLY: usize = 2;
const CHANNELS: usize = 3;
const SOURCES: [Sources; CHANNELS] = [Sources::SEND, Sources::RECV, Sources::STATE];

/// The eventfd of a connection, and the one that its send queue gets at a split.
pub(crate) struct Signals {
    common: Signal,
    send: OnceLock<Signal>,
}

impl Signals {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            common: Signal::new()?,
            send: OnceLock::new(),
        })
    }

    fn is_split(&self) -> bool {
        self.send.get().is_some()
    }

    /// The eventfd that tells of `channel`, and its number: `SEND` or `RECV`.
    fn slot(&self, channel: usize) -> (usize, &Signal) {
        match self.send.get() {
            Some(signal) if channel == SEND => (SEND, signal),
            _ => (RECV, &self.common),
        }
    }

    /// The eventfds that `agenda` names, each with what it tells of.
    pub(crate) fn of(&self, agenda: &Agenda) -> [Option<(&Signal, Sources)>; 2] {
        let mut all = [None; 2];
        for channel in (0..CHANNELS).filter(|&channel| agenda.channels[channel]) {
            let (slot, signal) = self.slot(channel);
            let known = all[slot].map_or(Sources::STATE, |(_, sources)| sources);
            all[slot] = Some((signal, known | SOURCES[channel]));
        }
        all
    }
}

/// What one sleeper must watch.
pub(crate) struct Agenda {
    pub socket: PollFlags,
    channels: [bool; CHANNELS],
}

#[derive(Default)]
struct Channel {
    armed: bool,
    /// An event is queued.
    event: bool,
    /// Its sleeper has to look again.
    raised: bool,
    /// The sleeper that it shares an eventfd with has not asked about it.
    muted: bool,
    /// The eventfd of the same number is readable.
    readable: bool,
    /// What this channel's sleeper was last told to watch the socket for.
    told: Option<PollFlags>,
}

#[derive(Default)]
pub(super) struct Sleepers {
    signals: Option<Arc<Signals>>,
    channels: [Channel; CHANNELS],
    /// Someone sleeps who will call nothing but `next_event`.
    pub state_watched: bool,
}

impl Sleepers {
    pub(super) fn attach(&mut self, signals: Arc<Signals>) {
        self.signals = Some(signals);
    }

    pub(super) fn detach(&mut self) {
        self.signals = None;
    }

    fn set_raised(&mut self, channel: usize, raised: bool) {
        if mem::replace(&mut self.channels[channel].raised, raised) != raised {
            self.show(channel);
        }
    }

    /// Brings `channel`'s eventfd up to date. News makes an edge even if it is readable already.
    fn show(&mut self, channel: usize) {
        let Some(signals) = &self.signals else {
            return self.channels[channel].raised = false;
        };
        let (slot, signal) = signals.slot(channel);
        let has_news = |at: usize| self.channels[at].raised && !self.channels[at].muted;
        let is_news = has_news(channel);
        let readable = (0..CHANNELS).any(|other| signals.slot(other).0 == slot && has_news(other));
        if mem::replace(&mut self.channels[slot].readable, readable) && !readable {
            signal.clear();
        } else if is_news {
            signal.raise();
        }
    }

    /// Lets only the channels in `asked` make a shared eventfd readable.
    fn listen_to(&mut self, asked: [bool; CHANNELS]) {
        let is_split = self.signals.as_deref().is_some_and(Signals::is_split);
        for (channel, asked) in asked.into_iter().enumerate() {
            let muted = !asked && (channel == END_ONLY || !is_split);
            if mem::replace(&mut self.channels[channel].muted, muted) != muted {
                self.show(channel);
            }
        }
    }

    /// Makes a channel's sleeper look again.
    fn prod(&mut self, channel: usize) {
        self.channels[channel].told = None;
        self.set_raised(channel, true);
    }

    pub(super) fn prod_all(&mut self) {
        (0..CHANNELS).for_each(|channel| self.prod(channel));
    }

    /// Queues the event that was asked for, if one was.
    #[inline]
    fn fire(&mut self, queue: Queue) -> bool {
        let channel = &mut self.channels[queue as usize];
        let armed = mem::take(&mut channel.armed);
        if armed {
            channel.event = true;
            self.prod(queue as usize);
        }
        armed
    }

    /// Has every sleeper work the socket again. A queue's takes an event for that: a mere prod
    /// could be cleared between this poll and its sleep.
    pub(super) fn call_back(&mut self) {
        for queue in QUEUES {
            self.fire(queue);
        }
        self.prod(END_ONLY);
    }
}

impl Connection {
    /// Returns whether it raised a completion event.
    #[inline]
    pub(super) fn tell_sleepers(&mut self, actor: Actor) -> bool {
        let mut raised = false;
        for queue in QUEUES {
            let grew = self.session.completions(queue).grew();
            raised |= grew && actor != Actor::Poller(queue) && self.sleepers.fire(queue);
        }
        for channel in 0..CHANNELS {
            let told = self.sleepers.channels[channel].told;
            if told.is_some_and(|told| !told.contains(self.interest())) {
                self.sleepers.prod(channel);
            }
        }
        raised
    }

    /// After the end the eventfds stay readable, for sleepers that are yet to come.
    fn lower(&mut self, channel: usize) {
        if !self.has_ended() && !self.departure.is_reported() {
            self.sleepers.set_raised(channel, false);
        }
    }

    /// Gives the send queue an eventfd of its own. Nobody is asleep.
    pub(crate) fn separate_queues(&mut self) -> Result<()> {
        if let Some(signals) = &self.sleepers.signals {
            get_or_try_init(&signals.send, Signal::new)?;
        }
        for channel in [SEND, RECV] {
            self.sleepers.channels[channel].muted = false;
            self.sleepers.show(channel);
        }
        Ok(())
    }

    pub(crate) fn arm(&mut self, queue: Queue) {
        self.sleepers.channels[queue as usize].armed = true;
    }

    pub(crate) fn raise_event(&mut self, queue: Queue) {
        self.sleepers.fire(queue);
    }

    pub(crate) fn read_event(&mut self, queue: Queue) -> bool {
        self.lower(queue as usize);
        mem::take(&mut self.sleepers.channels[queue as usize].event)
    }

    /// Whether it falls to `next_event` to work the socket.
    fn is_driven_by_events(&self) -> bool {
        self.sleepers.state_watched || matches!(self.phase, Phase::Connecting(..))
    }

    pub(crate) fn next_event(&mut self) -> Option<Event> {
        self.lower(END_ONLY);
        if self.events.is_empty() && self.is_driven_by_events() {
            self.sleepers.state_watched = false;
            self.advance(Actor::Caller);
            self.outwait_departure();
            self.settle(Actor::Caller);
        }
        self.events.pop_front()
    }

    pub(crate) fn pending(&self) -> Sources {
        let state = match !self.events.is_empty() || self.is_driven_by_events() {
            true => Sources::STATE,
            false => Sources::NONE,
        };
        (self.sleepers.channels.iter().zip(SOURCES))
            .filter(|(channel, _)| channel.raised)
            .fold(state, |all, (_, source)| all | source)
    }

    /// Notes that someone is about to sleep until there is news from `sources`.
    pub(crate) fn expect_sleeper(&mut self, sources: Sources) -> Agenda {
        let [send, recv] = QUEUES.map(|queue| sources.contains(queue.into()));
        let channels = [send, recv, !send && !recv];
        self.sleepers.state_watched |= channels[END_ONLY];
        // The peer may have left since this sleeper's poll, and then no socket would wake it.
        if self.session.is_stalled() {
            self.outwait_departure();
            self.settle(Actor::Caller);
        }
        self.sleepers.listen_to(channels);
        // Winding down is the service thread's work.
        let socket = match self.has_ended() {
            true => PollFlags::empty(),
            false => self.interest(),
        };
        if self.is_open() {
            for channel in (0..CHANNELS).filter(|&channel| channels[channel]) {
                self.sleepers.channels[channel].told = Some(socket);
            }
        }
        Agenda { socket, channels }
    }
}
