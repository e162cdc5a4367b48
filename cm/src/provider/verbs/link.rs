//! One connection: an id, its handshake and, later, its queues.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::event::PollFlags;

use super::alarm::{Alarm, Subscription};
use super::channel::{CmEvent, ReadDepths};
use super::domain::Domain;
use super::first_send::FirstSend;
use super::handshake::{Handshake, Phase};
use super::id::Id;
use super::last_frame::LastFrame;
use super::queue_pair::QueuePair;
use super::route::Route;
use super::tcp;
use super::{farewell, first_frame, outcome, resolution};
use crate::error::{During, Error, Result};
use crate::os::{Errand, lock};
use crate::provider::{self, *};

/// The fields are in the order in which they must be dropped.
pub(super) struct Link {
    /// From [`farewell`], or on siw from [`first_frame`].
    errand: OnceLock<Errand>,
    subscription: Option<Subscription>,
    queues: Option<Arc<QueuePair>>,
    first_send: FirstSend,
    last_frame: LastFrame,
    id: Id,
    /// None while a request is on its listener's channel, where it costs no descriptor.
    alarm: Option<Arc<Alarm>>,
    handshake: Mutex<Handshake>,
}

impl Link {
    pub(super) fn resolve(peer: SocketAddr, options: &Options) -> Result<Self> {
        let (id, timeout) = (resolution::start(peer, options)?, options.timeout);
        let mut link = Self::new(id, Phase::Resolving { timeout }, options.datagram);
        link.alarm = Some(Arc::new(Alarm::new()?));
        Ok(link)
    }

    pub(super) fn requested(id: Id, event: &CmEvent, datagram: bool) -> Result<Self> {
        let link = Self::new(id, Phase::Requested, datagram);
        let mut handshake = lock(&link.handshake);
        (handshake.depths, handshake.request_data) = (event.depths, event.private_data.len());
        handshake.set_device(&link.id)?;
        drop(handshake);
        Ok(link)
    }

    fn new(id: Id, phase: Phase, datagram: bool) -> Self {
        let (local, peer) = id.addresses();
        Self {
            errand: OnceLock::new(),
            subscription: None,
            queues: None,
            first_send: FirstSend::default(),
            last_frame: LastFrame::default(),
            id,
            alarm: None,
            handshake: Mutex::new(Handshake {
                phase,
                datagram,
                device: None,
                local,
                peer,
                depths: ReadDepths::default(),
                request_data: 0,
                first_frame: None,
            }),
        }
    }

    #[inline]
    fn queues(&self) -> &QueuePair {
        self.queues
            .as_ref()
            .expect("queues are made before they are used")
    }

    fn queues_on_siw(&self) -> Option<&Arc<QueuePair>> {
        (self.queues.as_ref()).filter(|queues| queues.domain.device.is_siw)
    }

    fn own_alarm(&mut self) -> Result<Arc<Alarm>> {
        if let Some(alarm) = &self.alarm {
            return Ok(alarm.clone());
        }
        let alarm = Arc::new(Alarm::new()?);
        self.id.migrate()?;
        Ok(self.alarm.insert(alarm).clone())
    }
}

impl provider::Link for Link {
    fn device(&self) -> Result<Arc<dyn Device>> {
        Ok(lock(&self.handshake).device()?.clone())
    }

    fn local_addr(&self) -> SocketAddr {
        lock(&self.handshake).local
    }

    fn peer_addr(&self) -> SocketAddr {
        lock(&self.handshake).peer
    }

    fn private_data_limits(&self) -> PrivateDataLimits {
        let handshake = lock(&self.handshake);
        let (connect, accept, reject) = match (handshake.is_iwarp(), handshake.datagram) {
            // siw adds its 4 bytes of Read depths to the length in an 8-bit variable.
            (true, _) => (251, 251, 251),
            (false, true) => (180, 136, 136),
            (false, false) => (56, 196, 148),
        };
        PrivateDataLimits {
            connect,
            accept,
            reject,
        }
    }

    fn create_queues(
        &mut self,
        domain: Arc<dyn provider::Domain>,
        options: &QueueOptions,
    ) -> Result<QueueLimits> {
        let domain = Domain::downcast(domain)?;
        let device = domain.device.clone();
        if device.context.as_ptr() != self.id.context() {
            return Err(Error::invalid("the domain belongs to another device"));
        }
        let datagram = lock(&self.handshake).datagram;
        let message_size = match datagram {
            true => 128 << device.context.port(self.id.device_port())?.active_mtu,
            false => device.capabilities().max_message_size,
        };
        let alarm = self.own_alarm()?;
        // SAFETY: the id has the domain's device, and is dropped after the queues.
        let queues = unsafe { QueuePair::new(&self.id, domain, options, datagram) }?;
        self.subscription = Some(device.alarms.subscribe(&alarm, queues.objects())?);
        Ok(QueueLimits {
            inline_size: self.queues.insert(Arc::new(queues)).inline_size,
            message_size,
        })
    }

    fn destroy_queues(&mut self) -> Result<()> {
        self.errand.take();
        self.subscription = None;
        self.queues.take().map_or(Ok(()), QueuePair::close)
    }

    fn connect(&self, private_data: &[u8], options: &Options) -> Result<()> {
        let mut handshake = lock(&self.handshake);
        if handshake.phase != Phase::Resolved {
            return Err(Error::Closed);
        }
        let offer = handshake.offer(self.queues(), private_data, options);
        let (peer, rnr_timer) = (handshake.peer, options.rnr_timer);
        handshake.phase = Phase::Connecting { rnr_timer };
        // iWARP's connect blocks, and on iWARP no other call changes the id meanwhile.
        let _ordered = (!handshake.is_iwarp()).then_some(handshake);
        (self.id.connect(&offer)).map_err(|cause| outcome::of_connect(cause, peer))
    }

    fn accept(&self, private_data: &[u8], options: &Options) -> Result<()> {
        let mut handshake = lock(&self.handshake);
        let offer = handshake.offer(self.queues(), private_data, options);
        handshake.accept(&self.id, self.queues(), &offer)?;
        if handshake.is_iwarp() {
            self.first_send.hold();
        }
        if let Some(queues) = self.queues_on_siw()
            && offer.depths.initiator > 0
        {
            let errand = first_frame::as_responder(queues, handshake.local, handshake.peer);
            let _ = errand.map(|errand| self.errand.set(errand));
        }
        // The kernel has no more to say about an answered look-up, so `next_event` says it.
        if let Some(alarm) = self.alarm.as_ref().filter(|_| handshake.datagram) {
            alarm.nudge();
        }
        Ok(())
    }

    fn sends_held_until(&self) -> Option<Instant> {
        (self.first_send).held_until(|| lock(&self.handshake).is_reply_unread())
    }

    fn unanswered_for(&self) -> Option<Duration> {
        self.queues_on_siw()?;
        let ours = tcp::inspect(self.local_addr(), self.peer_addr())?;
        Some(ours.unanswered_for.unwrap_or_default())
    }

    fn has_delivered(&self, messages: u64) -> bool {
        self.queues_on_siw().is_none_or(|queues| {
            (self.last_frame).has_arrived(messages, queues, self.local_addr(), self.peer_addr())
        })
    }

    fn reject(&self, private_data: &[u8]) -> Result<()> {
        lock(&self.handshake).phase = Phase::Closed;
        match self.id.reject(private_data) {
            // The client gave up first.
            Err(cause) if cause.raw_os_error() == Some(libc::ECONNRESET) => Ok(()),
            result => result.during("reject the connection"),
        }
    }

    fn disconnect(&self) {
        let mut handshake = lock(&self.handshake);
        let unconfirmed = handshake.is_unconfirmed();
        if let Err(error) = handshake.close(&self.id, self.queues.as_deref()) {
            // Either side may be gone already, and dropping the link finishes the job.
            log::debug!("{}: {error}", handshake.peer);
        }
        if unconfirmed {
            // SAFETY: it is dropped before the queues and the id.
            match unsafe { farewell::start(&self.id) } {
                Ok(errand) => drop(self.errand.set(errand)),
                Err(error) => log::warn!("{} may not hear of the end: {error}", handshake.peer),
            }
        }
        self.first_send.release();
        if let Some(alarm) = &self.alarm {
            alarm.raise(Error::Closed);
        }
    }

    /// siw flushes before `disconnect` returns, and has no event for this.
    fn await_last_receive(&self, limit: Duration) {
        let iwarp = lock(&self.handshake).is_iwarp();
        if let Some(alarm) = self.alarm.as_ref().filter(|_| !iwarp)
            && !alarm.await_drained(limit)
        {
            log::warn!("the device may have kept a receive of the shared queue");
        }
    }

    fn next_event(&self) -> Option<Event> {
        let alarm = self.alarm.as_ref()?;
        let mut handshake = lock(&self.handshake);
        if handshake.datagram && handshake.phase == Phase::Accepting {
            alarm.settle();
            return Some(handshake.established(Bytes::new(), None));
        }
        // A device's error says more than the disconnect that follows from it.
        match handshake.advance(&self.id, self.queues.as_deref()) {
            Ok(Some(event)) => Some(event),
            Ok(None) => alarm.cause().map(Event::Ended),
            Err(error) => Some(Event::Ended(alarm.cause().unwrap_or(error))),
        }
    }

    fn longest_sleep(&self) -> Option<Duration> {
        Some(lock(&self.handshake).first_frame.as_ref()?.0.pause())
    }

    fn watches(&self, wanted: Sources) -> Watches<'_> {
        let cq = |queue| Some(self.queues.as_ref()?.cq(queue).as_fd());
        let alarm = self.alarm.as_ref().map(|alarm| alarm.as_fd());
        let fds: [(Option<BorrowedFd<'_>>, _); MAX_WATCHES] = [
            (cq(Queue::Send), Sources::SEND),
            (cq(Queue::Recv), Sources::RECV),
            (alarm.and(Some(self.id.channel.as_fd())), Sources::STATE),
            (alarm, Sources::STATE),
        ];
        fds.map(|(fd, sources)| {
            let (fd, events) = (fd.filter(|_| wanted.contains(sources))?, PollFlags::IN);
            Some(Watch {
                fd,
                events,
                sources,
            })
        })
    }

    fn flush_if_failed(&self) {
        if let Err(error) = self.queues().flush_if_failed() {
            log::debug!(
                "cannot inspect the queue pair to {}: {error}",
                self.peer_addr()
            );
        }
    }

    fn queue_pair(&self) -> Option<Arc<QueuePair>> {
        self.queues.clone()
    }

    unsafe fn post_send(&self, request: &SendRequest<'_>) -> Posted {
        if self.first_send.is_held() {
            self.first_send.wait(
                || lock(&self.handshake).has_initiator_spoken(),
                || lock(&self.handshake).is_reply_unread(),
            );
        }
        // SAFETY: the caller's promise is the same.
        unsafe { self.queues().post_send(request) }
    }

    unsafe fn post_recv(&self, id: u64, segments: &[Segment]) -> Posted {
        // SAFETY: the caller's promise is the same.
        unsafe { self.queues().post_recv(id, segments) }
    }

    fn poll(&self, queue: Queue, into: &mut [WorkCompletion]) -> Result<usize> {
        let count = self.queues().poll(queue, into)?;
        // While sends are held, a completion can only be a receive's.
        if self.first_send.is_held() && count > 0 {
            self.first_send.release();
        }
        Ok(count)
    }

    fn arm(&self, queue: Queue) -> Result<()> {
        self.queues().cq(queue).arm()
    }

    fn read_event(&self, queue: Queue) -> Result<bool> {
        self.queues().cq(queue).read_event()
    }

    fn ack_event(&self, queue: Queue) {
        self.queues().cq(queue).ack_event();
    }

    fn route_to_sender(
        &self,
        completion: &WorkCompletion,
        header: &[u8; DATAGRAM_HEADER],
    ) -> Result<Arc<dyn provider::Route>> {
        let (domain, port) = (self.queues().domain.clone(), self.id.device_port());
        Ok(Arc::new(Route::to_sender(
            domain,
            port,
            *completion,
            header,
        )?))
    }

    fn raw(&self) -> Option<RawLink> {
        let queues = self.queues.as_ref()?;
        Some(RawLink {
            id: self.id.id.erased(),
            queue_pair: queues.qp.erased(),
            queue_pair_number: queues.number(),
            send_cq: queues.cq(Queue::Send).cq.erased(),
            recv_cq: queues.cq(Queue::Recv).cq.erased(),
        })
    }
}
