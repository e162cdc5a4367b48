//! A connection as the layer above holds it.

use std::any::Any;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use socket2::Socket;

use super::connection::{Connection, Shared, Signals};
use super::domain::Domain;
use super::memory::{Sink, Source};
use super::protocol::Request;
use super::protocol::handshake::MAX_PRIVATE_DATA;
use super::wire::fpdu::Place;
use super::wire::mpa::Frame;
use super::{device, socket, timer};
use crate::error::{Error, Result};
use crate::provider::{
    self, Event, Operation, Options, PostFailure, Posted, PrivateDataLimits, Queue, QueueLimits,
    QueueOptions, Remote, Segment, SendRequest, Sources, Watch, Watches, WorkCompletion,
};

/// An inline request goes straight to the socket, and is copied only if it has to wait.
const INLINE_SIZE: u32 = 64 * 1024;

pub(super) struct Link {
    shared: Arc<Shared>,
    socket: Arc<Socket>,
    peer: SocketAddr,
    /// Made with the queues, so that a request costs one descriptor until it is wanted.
    signals: Option<Arc<Signals>>,
}

impl Link {
    pub(super) fn to(peer: SocketAddr, options: &Options) -> Result<Self> {
        let socket = Arc::new(socket::open(peer, options.tos)?);
        if let Some(source) = options.source {
            if source.is_ipv4() != peer.is_ipv4() {
                return Err(Error::invalid(format!(
                    "the source address {source} and {peer} are of different IP versions"
                )));
            }
            socket::bind(&socket, SocketAddr::new(source, 0))?;
        }
        Ok(Self {
            shared: Connection::initiator(socket.clone(), peer),
            socket,
            peer,
            signals: None,
        })
    }

    pub(super) fn requested(socket: Socket, peer: SocketAddr, request: Frame) -> Self {
        let socket = Arc::new(socket);
        Self {
            shared: Connection::responder(socket.clone(), peer, request),
            socket,
            peer,
            signals: None,
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.shared.lock().abandon();
    }
}

fn place(remote: Remote) -> Place {
    Place {
        key: remote.key,
        address: remote.address,
    }
}

impl provider::Link for Link {
    fn device(&self) -> Result<Arc<dyn provider::Device>> {
        Ok(device::get())
    }

    fn local_addr(&self) -> SocketAddr {
        let address = self.socket.local_addr().ok();
        (address.as_ref().and_then(socket::plain_address))
            .unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into())
    }

    fn peer_addr(&self) -> SocketAddr {
        self.peer
    }

    fn private_data_limits(&self) -> PrivateDataLimits {
        PrivateDataLimits {
            connect: MAX_PRIVATE_DATA,
            accept: MAX_PRIVATE_DATA,
            reject: MAX_PRIVATE_DATA,
        }
    }

    fn create_queues(
        &mut self,
        domain: Arc<dyn provider::Domain>,
        options: &QueueOptions,
    ) -> Result<QueueLimits> {
        if options.shared.is_some() {
            return Err(Error::Unsupported("shared receive queues"));
        }
        if options.solicited_only {
            return Err(Error::Unsupported("solicited-only waits"));
        }
        let domain = (domain as Arc<dyn Any + Send + Sync>)
            .downcast::<Domain>()
            .map_err(|_| Error::invalid("the domain belongs to another device"))?;
        let signals = Arc::new(Signals::new()?);
        (self.shared.lock()).equip(self.shared.clone(), domain, signals.clone())?;
        self.signals = Some(signals);
        Ok(QueueLimits {
            inline_size: INLINE_SIZE,
            message_size: device::CAPABILITIES.max_message_size,
        })
    }

    fn connect(&self, private_data: &[u8], options: &Options) -> Result<()> {
        self.shared.lock().connect(private_data, options)
    }

    fn accept(&self, private_data: &[u8], options: &Options) -> Result<()> {
        self.shared.lock().accept(private_data, options)
    }

    fn reject(&self, private_data: &[u8]) -> Result<()> {
        self.shared.lock().reject(private_data);
        Ok(())
    }

    fn disconnect(&self) {
        self.shared.lock().disconnect();
    }

    fn holds_messages(&self) -> bool {
        self.shared.lock().holds_messages()
    }

    fn linger(&self, limit: Duration) -> bool {
        let deadline = timer::after(limit);
        // No descriptor reports an acknowledgement.
        let mut pause = Duration::from_micros(20);
        loop {
            if let Some(delivered) = self.shared.lock().delivered() {
                return delivered;
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return false;
            };
            thread::sleep(pause.min(left));
            pause = (2 * pause).min(Duration::from_millis(4));
        }
    }

    fn next_event(&self) -> Option<Event> {
        self.shared.lock().next_event()
    }

    fn watches(&self, sources: Sources) -> Watches<'_> {
        let agenda = self.shared.lock().expect_sleeper(sources);
        let socket = (!agenda.socket.is_empty()).then(|| Watch {
            fd: self.socket.as_fd(),
            events: agenda.socket,
            sources: Sources::STATE,
        });
        let signals = self.signals.as_ref().map(|signals| signals.of(&agenda));
        let [send, recv] = signals.unwrap_or_default().map(|signal| {
            signal.map(|(signal, sources)| Watch {
                fd: signal.as_fd(),
                events: PollFlags::IN,
                sources,
            })
        });
        [socket, send, recv, None]
    }

    fn separate_queues(&self) -> Result<()> {
        self.shared.lock().separate_queues()
    }

    fn pending(&self) -> Option<Sources> {
        Some(self.shared.lock().pending())
    }

    fn take_progress(&self) -> bool {
        std::mem::take(&mut self.shared.lock().progress)
    }

    unsafe fn post_send(&self, posted: &SendRequest<'_>) -> Posted {
        let unsupported = |feature| PostFailure::refused(Error::Unsupported(feature));
        // SAFETY: the caller keeps the bytes as they are until the request completes, which drops
        // the source, or if it is inline until we return, by when the connection has let go.
        let source = || unsafe { Source::new(posted.segments) };
        let request = match posted.operation {
            Operation::Send { immediate: None } => Request::Send {
                source: source(),
                solicited: posted.solicited,
            },
            Operation::Write {
                immediate: None,
                to,
            } => Request::Write {
                source: source(),
                to: place(to),
            },
            Operation::Read { from } => Request::Read {
                // SAFETY: the caller leaves the memory to us until the Read completes, and
                // completing it drops the sink.
                sink: unsafe { Sink::new(posted.segments) },
                from: place(from),
            },
            Operation::Send { .. } | Operation::Write { .. } => {
                return Err(unsupported("immediate data"));
            }
            Operation::SendTo { .. } => return Err(unsupported("datagrams")),
            Operation::CompareSwap { .. } | Operation::FetchAdd { .. } => {
                return Err(unsupported("atomics"));
            }
        };
        self.shared.lock().post_send(posted, request);
        Ok(())
    }

    unsafe fn post_recv(&self, id: u64, segments: &[Segment]) -> Posted {
        // SAFETY: the caller leaves the memory to us until the receive completes or the link is
        // dropped, and either drops the sink.
        let sink = unsafe { Sink::new(segments) };
        self.shared.lock().post_recv(id, sink);
        Ok(())
    }

    fn poll(&self, queue: Queue, into: &mut [WorkCompletion]) -> Result<usize> {
        Ok(self.shared.lock_after_others().poll(queue, into))
    }

    fn arm(&self, queue: Queue) -> Result<()> {
        self.shared.lock().arm(queue);
        Ok(())
    }

    fn raise_event(&self, queue: Queue) {
        self.shared.lock().raise_event(queue);
    }

    fn read_event(&self, queue: Queue) -> Result<bool> {
        Ok(self.shared.lock().read_event(queue))
    }

    fn ack_event(&self, _: Queue) {}
}
