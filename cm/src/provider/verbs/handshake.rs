//! A link's way from an address or a request to a connection, and to its end.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::channel::{CmEvent, ReadDepths};
use super::device::{Device, removed};
use super::first_frame::FirstFrame;
use super::id::{Id, Offer};
use super::queue_pair::QueuePair;
use super::route::Route;
use super::sys::rdma_cm_event_type::*;
use super::{outcome, tcp};
use crate::error::{During, Error, Result};
use crate::provider::{Device as _, Event, Options};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Resolving {
        timeout: Duration,
    },
    Resolved,
    Connecting {
        rnr_timer: u8,
    },
    Requested,
    Accepting,
    Connected,
    /// Rejected or disconnected by this side.
    Closed,
}

/// All that changes during a link's life. Its lock also orders the calls on the id.
pub(super) struct Handshake {
    pub phase: Phase,
    pub datagram: bool,
    pub device: Option<Arc<Device>>,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// What the peer's request allows, and then what this side offered.
    pub depths: ReadDepths,
    /// The length of the request's private data.
    pub request_data: usize,
    /// On siw: what holds back the news that a connect succeeded, and the accept's private data.
    pub first_frame: Option<(FirstFrame, Bytes)>,
}

impl Handshake {
    pub(super) fn device(&self) -> Result<&Arc<Device>> {
        (self.device.as_ref()).ok_or_else(|| Error::invalid("the address is not resolved yet"))
    }

    pub(super) fn is_iwarp(&self) -> bool {
        self.device.as_ref().is_some_and(|device| device.is_iwarp())
    }

    fn is_siw(&self) -> bool {
        self.device.as_ref().is_some_and(|device| device.is_siw)
    }

    /// Whether the queue pair is taken to RTS by [`QueuePair::make_ready`].
    fn is_made_ready_by_hand(&self) -> bool {
        !self.datagram && !self.is_iwarp()
    }

    /// Whether a disconnect may come too early to reach the peer.
    pub(super) fn is_unconfirmed(&self) -> bool {
        self.phase == Phase::Accepting && self.is_made_ready_by_hand()
    }

    /// Whether an accepted siw connection has had a frame. No other device can tell.
    pub(super) fn has_initiator_spoken(&self) -> bool {
        self.is_siw()
            && tcp::inspect(self.local, self.peer)
                .is_some_and(|ours| ours.has_frame(self.request_data))
    }

    /// Whether an initiator on this host has yet to read siw's reply.
    pub(super) fn is_reply_unread(&self) -> bool {
        self.is_siw() && tcp::inspect(self.peer, self.local).is_some_and(|theirs| theirs.unread > 0)
    }

    pub(super) fn set_device(&mut self, id: &Id) -> Result<()> {
        let device = Device::with_context(id.context())?;
        if self.datagram && device.is_iwarp() {
            return Err(Error::Unsupported("datagrams"));
        }
        self.device = Some(device);
        Ok(())
    }

    /// Settles this side's Read depths, and says what to tell the peer.
    pub(super) fn offer<'a>(
        &mut self,
        queues: &QueuePair,
        private_data: &'a [u8],
        options: &'a Options,
    ) -> Offer<'a> {
        let limit = queues.domain.device.capabilities().max_read_depth;
        let mut depths = ReadDepths {
            initiator: options.initiator_depth.min(limit),
            responder: options.responder_resources.min(limit),
        };
        if self.phase == Phase::Requested {
            depths.initiator = depths.initiator.min(self.depths.initiator);
            // An MPA revision 1 request carries no depths, yet its sender may issue Reads.
            if !self.is_iwarp() {
                depths.responder = depths.responder.min(self.depths.responder);
            }
        } else {
            self.request_data = private_data.len();
        }
        depths.initiator = power_of_two_below(depths.initiator);
        self.depths = depths;
        Offer {
            private_data,
            depths,
            options,
            queue_pair: queues.number(),
            shared_queue: queues.shared.is_some(),
        }
    }

    pub(super) fn accept(&mut self, id: &Id, queues: &QueuePair, offer: &Offer<'_>) -> Result<()> {
        id.configure(offer.options)?;
        let accepted = if self.is_made_ready_by_hand() {
            (queues.make_ready(offer.depths, offer.options.rnr_timer))
                .and_then(|()| queues.hidden(|| id.accept(offer)))
        } else {
            id.accept(offer)
        };
        // A failed accept is the only sign of a client that gave up.
        accepted.map_err(|cause| match cause.raw_os_error() {
            Some(libc::EINVAL | libc::ECONNRESET | libc::EPIPE) => Error::Disconnected,
            _ => Error::os("accept the connection", cause),
        })?;
        self.phase = Phase::Accepting;
        Ok(())
    }

    /// Reads events until one matters to the layer above.
    pub(super) fn advance(&mut self, id: &Id, queues: Option<&QueuePair>) -> Result<Option<Event>> {
        loop {
            if let (Some((frame, private_data)), Some(queues)) = (&mut self.first_frame, queues) {
                if !frame.is_over(queues, &id.channel)? {
                    return Ok(None);
                }
                let private_data = private_data.clone();
                self.first_frame = None;
                return Ok(Some(self.established(private_data, None)));
            }
            let connecting = matches!(self.phase, Phase::Connecting { .. });
            let event = match queues.filter(|_| connecting && self.is_made_ready_by_hand()) {
                Some(queues) => queues.hidden(|| id.channel.next_event()),
                None => id.channel.next_event(),
            };
            let Some(event) = event? else {
                return Ok(None);
            };
            if let Some(news) = self.handle(event, id, queues)? {
                return Ok(Some(news));
            }
        }
    }

    fn handle(
        &mut self,
        event: CmEvent,
        id: &Id,
        queues: Option<&QueuePair>,
    ) -> Result<Option<Event>> {
        log::trace!(
            "{}: rdma_cm event {}, status {}",
            self.peer,
            event.kind,
            event.status
        );
        match (event.kind, self.phase, queues) {
            (RDMA_CM_EVENT_ADDR_RESOLVED, Phase::Resolving { timeout }, _) => {
                self.local = id.addresses().0;
                self.set_device(id)?;
                id.resolve_route(timeout)
                    .map_err(|cause| outcome::of_errno(cause, self.peer))?;
                Ok(None)
            }
            // The layer above keeps the deadline.
            (RDMA_CM_EVENT_ADDR_ERROR, Phase::Resolving { .. }, _)
                if event.status == -libc::ETIMEDOUT =>
            {
                id.resolve_address(None, self.peer)
                    .map_err(|cause| outcome::of_errno(cause, self.peer))?;
                Ok(None)
            }
            (RDMA_CM_EVENT_ROUTE_RESOLVED, Phase::Resolving { .. }, _) => {
                self.phase = Phase::Resolved;
                Ok(Some(Event::Resolved))
            }
            (RDMA_CM_EVENT_CONNECT_RESPONSE, Phase::Connecting { rnr_timer }, Some(queues)) => {
                let initiator = self.depths.initiator.min(event.depths.initiator);
                self.depths.initiator = power_of_two_below(initiator);
                let confirmed = (queues.make_ready(self.depths, rnr_timer))
                    .and_then(|()| queues.hidden(|| id.establish()));
                match confirmed {
                    // The server accepted and has since withdrawn, which the next event says.
                    // Its messages may have arrived in between.
                    Err(_) if queues.peer_has_withdrawn() => {}
                    result => result.map_err(|cause| outcome::of_errno(cause, self.peer))?,
                }
                Ok(Some(self.established(event.private_data, None)))
            }
            (RDMA_CM_EVENT_ESTABLISHED, Phase::Connecting { .. }, Some(queues)) => {
                // The kernel reports an iWARP connection's outbound depth as `responder`.
                self.depths.initiator = self.depths.initiator.min(event.depths.responder);
                if queues.domain.device.is_siw && self.depths.initiator > 0 {
                    self.phase = Phase::Connected;
                    let frame = FirstFrame::post(queues, self.local, self.peer, self.request_data)?;
                    self.first_frame = Some((frame, event.private_data));
                    return Ok(None);
                }
                let route = event
                    .destination
                    .map(|to| Route::new(queues.domain.clone(), to));
                Ok(Some(
                    self.established(event.private_data, route.transpose()?),
                ))
            }
            (RDMA_CM_EVENT_ESTABLISHED, Phase::Accepting, _) => {
                Ok(Some(self.established(Bytes::new(), None)))
            }
            // Another thread closed the link just before this one took `farewell`'s cue.
            (RDMA_CM_EVENT_ESTABLISHED, Phase::Closed, _) if self.is_made_ready_by_hand() => {
                id.disconnect().during("disconnect").map(|()| None)
            }
            (RDMA_CM_EVENT_DEVICE_REMOVAL, ..) => {
                self.device
                    .iter()
                    .for_each(|device| device.retire(&removed()));
                Err(removed())
            }
            (kind, ..) if !is_failure(kind) => Ok(None),
            (_, Phase::Resolving { .. } | Phase::Resolved | Phase::Connecting { .. }, _) => {
                Err(outcome::of_event(event, self.peer))
            }
            (RDMA_CM_EVENT_UNREACHABLE, ..) => Err(outcome::of_event(event, self.peer)),
            _ => Err(Error::Disconnected),
        }
    }

    pub(super) fn established(&mut self, private_data: Bytes, route: Option<Route>) -> Event {
        self.phase = Phase::Connected;
        Event::Established {
            private_data,
            can_read: !self.datagram && self.depths.initiator > 0,
            route: route.map(|route| Arc::new(route) as _),
        }
    }

    /// Flushes the queues and tells the peer.
    pub(super) fn close(&mut self, id: &Id, queues: Option<&QueuePair>) -> Result<()> {
        self.first_frame = None;
        // This comes first because iWARP's disconnect leaves Reads outstanding.
        let flushed = queues.map_or(Ok(()), QueuePair::flush);
        let told = match std::mem::replace(&mut self.phase, Phase::Closed) {
            Phase::Requested => id.reject(&[]),
            _ if self.datagram => Ok(()),
            Phase::Accepting | Phase::Connected => id.disconnect(),
            // Destroying the id withdraws a request. A call now could wait behind `connect`.
            _ => Ok(()),
        };
        flushed.and(told).during("disconnect")
    }
}

fn is_failure(kind: u32) -> bool {
    matches!(
        kind,
        RDMA_CM_EVENT_ADDR_ERROR
            | RDMA_CM_EVENT_ROUTE_ERROR
            | RDMA_CM_EVENT_CONNECT_ERROR
            | RDMA_CM_EVENT_UNREACHABLE
            | RDMA_CM_EVENT_REJECTED
            | RDMA_CM_EVENT_DISCONNECTED
    )
}

/// Devices round an outbound Read depth up to a power of two, which could overrun the peer.
fn power_of_two_below(depth: u8) -> u8 {
    depth.checked_ilog2().map_or(0, |log| 1 << log)
}
