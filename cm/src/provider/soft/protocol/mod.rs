//! One end of an iWARP stream. It owns no socket and reads no clock: bytes come from any
//! [`Read`](std::io::Read) and go to any [`Write`], so that tests can stand in for the network.

mod batch;
mod ending;
pub(super) mod handshake;
mod inbound;
mod outbound;
mod placement;
mod queues;
#[cfg(any(test, fuzzing))]
#[allow(unsafe_code)]
pub(super) mod simulation;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::sync::Arc;

use super::domain::Domain;
use super::memory::{Sink, Source};
use super::wire::fpdu::{Message, Place, ReadRequest};
use super::wire::terminate::{Terminate, Violation};
use crate::provider::Queue;
use handshake::{Opening, Terms};
use inbound::Inbound;
use outbound::{COPY_LIMIT, Outbound};
use placement::Expected;
use queues::{Completions, RecvQueue, SendQueue, Work};

/// What to put on the send queue.
pub(crate) enum Request {
    Send { source: Source, solicited: bool },
    Write { source: Source, to: Place },
    Read { sink: Sink, from: Place },
}

/// Why bytes stopped moving. Unless it is `Io`, the session must be [failed](Session::fail).
#[derive(Debug)]
pub(crate) enum Stop {
    Io(io::Error),
    /// The FPDU that is being taken breaks a rule.
    Violation(Violation),
    /// A region was revoked while it was being read.
    Revoked,
    TooLong {
        capacity: usize,
    },
    Terminated(Terminate),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Violation> for Stop {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

#[derive(Default)]
pub(crate) struct Session {
    domain: Option<Arc<Domain>>,
    terms: Terms,
    sends: SendQueue,
    receives: RecvQueue,
    outbound: Outbound,
    inbound: Inbound,
    expected: Expected,
    sends_posted: u32,
    reads_posted: u32,
    /// From `start` until sending is closed.
    running: bool,
    sends_closed: bool,
    closed: bool,
    /// A responder may not speak until the initiator has.
    held: bool,
    /// An FPDU has come from the peer.
    heard: bool,
}

impl Session {
    pub(crate) fn set_domain(&mut self, domain: Arc<Domain>) {
        self.domain = Some(domain);
    }

    /// Puts an MPA frame ahead of all FPDUs.
    pub(crate) fn preface(&mut self, frame: &[u8]) {
        self.outbound.batch.own.extend_from_slice(frame);
    }

    /// Begins the exchange of FPDUs. `segment_size` is the most that one TCP segment carries.
    pub(crate) fn start(&mut self, terms: Terms, segment_size: usize) {
        self.outbound.start(&terms, segment_size);
        self.terms = terms;
        self.running = true;
        match terms.opening {
            Opening::Speak => {}
            Opening::AwaitReady | Opening::AwaitAnything => self.held = true,
            Opening::ReadyWrite => self.probe(),
            Opening::ReadyRead => self.post_own(Request::Read {
                sink: Sink::default(),
                from: Place::NOWHERE,
            }),
            Opening::ReadySend => self.post_own(Request::Send {
                source: Source::default(),
                solicited: false,
            }),
        }
    }

    /// Lets a responder speak first after all.
    pub(crate) fn release(&mut self) {
        self.held = false;
    }

    /// Sees that there is something to write, which the peer's application need not notice.
    pub(crate) fn probe(&mut self) {
        if self.running && !self.held {
            self.outbound.probe();
        }
    }

    fn post_own(&mut self, request: Request) {
        self.post(None, false, request);
    }

    /// Queues a request, and returns its number. Only one with an `id` can make a completion.
    #[inline]
    pub(crate) fn post(&mut self, id: Option<u64>, signalled: bool, request: Request) -> u64 {
        let next = |count: &mut u32| {
            *count = count.wrapping_add(1);
            *count
        };
        let (message, source, sink) = match request {
            Request::Send { source, solicited } => {
                let message = Message::Send {
                    solicited,
                    sequence: next(&mut self.sends_posted),
                    offset: 0,
                };
                (message, source, None)
            }
            Request::Write { source, to } => (Message::Write(to), source, None),
            Request::Read { sink, from } => {
                let sequence = next(&mut self.reads_posted);
                let message = Message::ReadRequest(ReadRequest {
                    sequence,
                    // This key is good for the one response alone: a Write never looks here.
                    sink: Place {
                        key: sequence | 1 << 31,
                        address: 0,
                    },
                    length: sink.len() as u32,
                    source: from,
                });
                (message, Source::default(), Some(sink))
            }
        };
        let number = self.sends.push(Work {
            id,
            signalled,
            message,
            source,
            sink,
            end: None,
        });
        if self.sends_closed {
            self.sends.flush();
        }
        number
    }

    /// Ends all use of the memory that request `number` was posted with, by copying if need be.
    #[inline]
    pub(crate) fn let_go(&mut self, number: u64) {
        let written = self.outbound.batch.written();
        if let Some(work) = self.sends.get_mut(number) {
            match work.end {
                Some(end) if end <= written || work.source.len() <= COPY_LIMIT => {
                    work.source = Source::default();
                }
                _ => work.source.keep(),
            }
        }
    }

    #[inline]
    pub(crate) fn post_recv(&mut self, id: u64, sink: Sink) -> Result<(), Stop> {
        self.receives.push(id, sink);
        if self.closed {
            self.receives.flush();
        } else if self.is_stalled() {
            self.resume()?;
        }
        Ok(())
    }

    /// Frames what can be framed, and returns how many bytes are ready to be written.
    #[inline]
    pub(crate) fn frame(&mut self) -> Result<usize, Stop> {
        // Topping up a batch that is partly written could keep it from ever being emptied.
        if self.running && !self.held && !self.outbound.batch.is_begun() {
            self.outbound.fill(&mut self.sends)?;
        }
        Ok(self.outbound.batch.len())
    }

    /// Makes one write and returns its length, or returns 0 if there is nothing to write.
    #[inline]
    pub(crate) fn transmit(&mut self, to: &mut impl Write) -> Result<usize, Stop> {
        if self.frame()? == 0 {
            return Ok(0);
        }
        let count = self.outbound.batch.write(&self.sends, to)?;
        self.sends.retire_written(self.outbound.batch.written());
        Ok(count)
    }

    #[inline]
    pub(crate) fn completions(&mut self, queue: Queue) -> &mut Completions {
        match queue {
            Queue::Send => &mut self.sends.completions,
            Queue::Recv => &mut self.receives.completions,
        }
    }

    /// Whether a Send is waiting for a receive, and holds up everything behind it.
    #[inline]
    pub(crate) fn is_stalled(&self) -> bool {
        self.inbound.is_stalled()
    }

    /// Whether anything is yet to be written, even if it may not be written now.
    #[inline]
    pub(crate) fn has_unsent(&self) -> bool {
        !self.outbound.batch.is_empty() || (self.running && self.outbound.has_unframed(&self.sends))
    }

    /// How many of the last bytes written the peer could do without.
    pub(crate) fn dispensable(&self) -> u64 {
        (self.outbound.batch.written()).saturating_sub(self.outbound.news_end)
    }

    #[inline]
    pub(crate) fn has_reads_in_flight(&self) -> bool {
        self.outbound.reads_in_flight > 0
    }

    #[inline]
    pub(crate) fn is_all_framed(&self) -> bool {
        !self.outbound.has_unframed(&self.sends)
    }

    #[inline]
    pub(crate) fn is_open_to_peer(&self) -> bool {
        (self.domain.as_ref()).is_some_and(|domain| domain.is_open_to_peers())
    }

    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        self.held
    }

    pub(crate) fn has_heard(&self) -> bool {
        self.heard
    }

    #[inline]
    pub(crate) fn terms(&self) -> &Terms {
        &self.terms
    }
}
