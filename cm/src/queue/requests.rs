//! Checking each kind of request on its way into the send queue.

use std::fmt;
use std::sync::Arc;

use super::SendQueue;
use super::payload::{Held, same_domain};
use super::send::{Kind, Request};
use crate::error::within;
use crate::memory::OpenBuffer;
use crate::provider::{self, Operation, Remote};
use crate::{Buffer, Domain, Error, Payload, PostError, RemoteSlice, Result, WorkId};

/// The way to one datagram endpoint, from
/// [`Endpoint::route_to_sender`](crate::Endpoint::route_to_sender).
///
/// ```no_run
/// # fn echo(endpoint: &mut rdma_cm::Endpoint) -> rdma_cm::Result<()> {
/// let datagram = endpoint.get_recv_completion()?;
/// let route = endpoint.route_to_sender(&datagram)?;
/// let options = rdma_cm::SendOptions::default().route(&route);
/// endpoint.post_send_with(datagram.into_buffer(), options)?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "ibv_ah")]
pub struct Route(Arc<(Arc<dyn provider::Route>, Domain)>);

impl Route {
    pub(super) fn new(route: Arc<dyn provider::Route>, domain: &Domain) -> Self {
        Self(Arc::new((route, domain.clone())))
    }

    pub(crate) fn provider(&self, domain: &Domain) -> Result<&dyn provider::Route> {
        match self.0.1 == *domain {
            true => Ok(&*self.0.0),
            false => Err(Error::invalid(
                "the route belongs to another domain; get one from this endpoint's route_to_sender",
            )),
        }
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Route").finish_non_exhaustive()
    }
}

/// Extras for one Send or Write.
///
/// ```
#[doc = connected!()]
/// let mut options = rdma_cm::SendOptions::default().solicited();
/// if client.device().capabilities().immediate_data {
///     options = options.immediate(7);
/// }
/// client.post_send_with(client.alloc(0)?, options)?;
/// # Ok::<(), rdma_cm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct SendOptions<'a> {
    immediate: Option<u32>,
    solicited: bool,
    route: Option<&'a Route>,
}

impl<'a> SendOptions<'a> {
    /// Carries `value` to the peer's [completion](crate::RecvCompletion::immediate). A Write
    /// with it uses up one of the peer's receives. iWARP has no immediate data.
    #[doc(alias("IBV_WR_SEND_WITH_IMM", "IBV_WR_RDMA_WRITE_WITH_IMM"))]
    pub fn immediate(mut self, value: u32) -> Self {
        self.immediate = Some(value);
        self
    }

    /// Wakes a peer that waits for [solicited messages only](crate::Config::solicited_only).
    #[doc(alias = "IBV_SEND_SOLICITED")]
    pub fn solicited(mut self) -> Self {
        self.solicited = true;
        self
    }

    /// Sends a datagram along `route`.
    #[doc(alias = "rdma_post_ud_send")]
    pub fn route(mut self, route: &'a Route) -> Self {
        self.route = Some(route);
        self
    }
}

impl SendQueue {
    #[inline(always)]
    pub fn post_send<P: Payload>(
        &mut self,
        payload: P,
        options: SendOptions<'_>,
    ) -> Result<WorkId, PostError<P>> {
        let SendOptions {
            immediate,
            solicited,
            route,
        } = options;
        if let Err(error) = self.check_immediate(immediate) {
            return Err(PostError::new(error, payload));
        }
        let request = Request {
            kind: Kind::Send,
            operation: Operation::Send { immediate },
            solicited,
            route,
        };
        self.post(payload, request)
    }

    pub fn post_write<P: Payload>(
        &mut self,
        payload: P,
        to: RemoteSlice,
        options: SendOptions<'_>,
    ) -> Result<WorkId, PostError<P>> {
        let SendOptions {
            immediate,
            solicited,
            route,
        } = options;
        let check = || {
            let connection = &self.cq.connection;
            payload.check(&connection.domain, connection.segments)?;
            let (segments, length) = payload.segments();
            within(
                "the length of a Write into this remote slice",
                length,
                to.len(),
            )?;
            self.check_immediate(immediate)?;
            Ok((segments, length, self.one_sided(to)?))
        };
        match check() {
            Ok((segments, length, to)) => {
                let operation = Operation::Write { immediate, to };
                // Only a Write that completes a receive can wake anyone.
                let solicited = solicited && immediate.is_some();
                let request = Request {
                    kind: Kind::Write,
                    operation,
                    solicited,
                    route,
                };
                self.post_held(payload, P::hold, segments.as_ref(), length, request)
            }
            Err(error) => Err(PostError::new(error, payload)),
        }
    }

    pub fn post_read(
        &mut self,
        sink: Buffer,
        from: RemoteSlice,
    ) -> Result<WorkId, PostError<Buffer>> {
        let length = from.len();
        let check = || {
            same_domain(sink.domain(), &self.cq.connection.domain)?;
            within(
                "the length of a Read into this buffer",
                length,
                sink.capacity() as u64,
            )?;
            self.answered(from)
        };
        let request = match check() {
            Ok(from) => Request::plain(Kind::Read(length as u32), Operation::Read { from }),
            Err(error) => return Err(PostError::new(error, sink)),
        };
        let mut segment = sink.segment(length as usize);
        if length == 0 || !sink.domain().device().capabilities().read_sink_is_remote {
            return self.post_held(sink, Held::Buffer, &[segment], length, request);
        }
        let open = Box::new(OpenBuffer::new(sink)?);
        segment.key = open.key();
        self.post_held(open, Held::Open, &[segment], length, request)
            .map_err(|failure| failure.map(|mut open| open.close()))
    }

    pub fn post_atomic(
        &mut self,
        at: RemoteSlice,
        operation: impl FnOnce(Remote) -> Operation<'static>,
    ) -> Result<WorkId> {
        let domain = &self.cq.connection.domain;
        if !domain.device().capabilities().atomics {
            return Err(Error::Unsupported("atomics"));
        }
        if at.len() < 8 || !at.address().is_multiple_of(8) {
            return Err(Error::invalid(
                "an atomic needs 8 remote bytes at an address that is a multiple of 8",
            ));
        }
        let request = Request::plain(Kind::Atomic, operation(self.answered(at)?));
        let sink = domain.alloc(8)?;
        let segment = sink.segment(8);
        Ok(self.post_held(sink, Held::Buffer, &[segment], 8, request)?)
    }

    #[inline(always)]
    fn check_immediate(&self, immediate: Option<u32>) -> Result<()> {
        let can = || self.cq.connection.domain.device().capabilities();
        match immediate.is_none() || can().immediate_data {
            true => Ok(()),
            false => Err(Error::Unsupported("immediate data")),
        }
    }

    fn one_sided(&self, remote: RemoteSlice) -> Result<Remote> {
        if self.cq.connection.datagram {
            return Err(Error::Unsupported(
                "Reads, Writes or atomics on a datagram endpoint",
            ));
        }
        remote.start()
    }

    /// For a Read or an atomic, which without a Read depth would never complete.
    fn answered(&self, remote: RemoteSlice) -> Result<Remote> {
        let start = self.one_sided(remote)?;
        if self.cq.connection.can_read() == Some(false) {
            return Err(Error::invalid(
                "this connection allows no Reads or atomics: our initiator_depth or the peer's \
                 responder_resources is 0; raise it in that side's Config",
            ));
        }
        Ok(start)
    }
}

impl<'a> Request<'a> {
    fn plain(kind: Kind, operation: Operation<'a>) -> Self {
        Self {
            kind,
            operation,
            solicited: false,
            route: None,
        }
    }
}
