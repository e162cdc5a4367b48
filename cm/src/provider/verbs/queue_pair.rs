//! A queue pair and its two completion queues.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::{io, ptr};

use super::channel::ReadDepths;
use super::completion_queue::CompletionQueue;
use super::domain::Domain;
use super::ffi::{Handle, Zeroed, blank_send, error_number, minus_one, non_null};
use super::id::Id;
use super::request;
use super::shared_queue::SharedQueue;
use super::sys::{self, ibv_qp_state::*, ibv_qp_type::*};
use crate::error::{During, Error, Result};
use crate::provider::{
    Operation, PostFailure, Posted, Queue, QueueOptions, Segment, SendRequest, WorkCompletion,
};

/// No device takes more inline bytes than this.
const MAX_INLINE: u32 = 1024;
const SIW_MAX_INLINE: u32 = 80;
/// The inline size is lowered in steps of this many bytes.
const INLINE_STEP: u32 = 16;

pub(crate) struct QueuePair {
    pub(super) qp: Handle<sys::ibv_qp>,
    id: Handle<sys::rdma_cm_id>,
    cqs: [CompletionQueue; 2],
    pub(super) inline_size: u32,
    pub(super) shared: Option<Arc<SharedQueue>>,
    pub(super) domain: Arc<Domain>,
    destroyed: bool,
}

impl QueuePair {
    /// # Safety
    ///
    /// `id` has a device, and outlives the result.
    pub(super) unsafe fn new(
        id: &Id,
        domain: Arc<Domain>,
        options: &QueueOptions,
        datagram: bool,
    ) -> Result<Self> {
        const STEP: &str = "create a queue pair";
        let shared = options
            .shared
            .clone()
            .map(SharedQueue::downcast)
            .transpose()?;
        let context = &domain.device.context;
        // One more, for the request of our own in `first_frame`.
        let send_depth = options.send_depth + u32::from(domain.device.is_siw);
        let send_cq = CompletionQueue::new(context, send_depth, false)?;
        let recv_cq = CompletionQueue::new(context, options.recv_depth, options.solicited_only)?;

        let create = |inline_size| {
            let mut attributes = sys::ibv_qp_init_attr::zeroed();
            attributes.qp_type = if datagram { IBV_QPT_UD } else { IBV_QPT_RC };
            attributes.send_cq = send_cq.cq.as_ptr();
            attributes.recv_cq = recv_cq.cq.as_ptr();
            attributes.srq = shared.as_ref().map_or(ptr::null_mut(), |srq| srq.as_ptr());
            attributes.cap.max_send_wr = options.send_depth.max(1);
            attributes.cap.max_send_sge = options.segments;
            attributes.cap.max_inline_data = inline_size;
            if shared.is_none() {
                attributes.cap.max_recv_wr = options.recv_depth.max(1);
                attributes.cap.max_recv_sge = options.segments;
            }
            // SAFETY: the id, the domain and the queues are alive, and outlive the queue pair.
            minus_one(unsafe { sys::rdma_create_qp(id.as_ptr(), domain.as_ptr(), &mut attributes) })
        };
        // Verbs has no way to ask for the limit.
        let mut inline_size = options.inline_size.min(match domain.device.is_siw {
            true => SIW_MAX_INLINE,
            false => MAX_INLINE,
        });
        while let Err(error) = create(inline_size) {
            // The connection manager has no attributes for a request whose client gave up.
            let is_invalid = |error: &io::Error| error.raw_os_error() == Some(libc::EINVAL);
            if is_invalid(&error)
                && attributes_for(&id.id, IBV_QPS_INIT).is_err_and(|error| is_invalid(&error))
            {
                return Err(Error::Disconnected);
            }
            if inline_size == 0 || !is_invalid(&error) {
                return Err(error).during(STEP);
            }
            inline_size = (inline_size - 1) / INLINE_STEP * INLINE_STEP;
        }
        Ok(Self {
            // SAFETY: the id is alive.
            qp: non_null(unsafe { (*id.as_ptr()).qp }).during(STEP)?,
            id: non_null(id.as_ptr()).during(STEP)?,
            cqs: [send_cq, recv_cq],
            inline_size,
            shared,
            domain,
            destroyed: false,
        })
    }

    /// A drop that says whether it worked.
    pub(super) fn close(self: Arc<Self>) -> Result<()> {
        let last = Arc::into_inner(self);
        last.expect("the shortcut is dropped first").destroy()
    }

    /// This is `rdma_destroy_qp`, which would keep a failure to itself.
    fn destroy(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.destroyed, true) {
            return Ok(());
        }
        // SAFETY: the id is alive, and this is the queue pair's last use.
        let code = unsafe {
            (*self.id.as_ptr()).qp = ptr::null_mut();
            sys::ibv_destroy_qp(self.qp.as_ptr())
        };
        match error_number(code) {
            // The kernel destroyed it when the device was unplugged.
            Err(error) if error.raw_os_error() == Some(libc::EIO) => Ok(()),
            result => result.during("destroy a queue pair"),
        }
    }

    pub(super) fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive.
        unsafe { (*self.qp.as_ptr()).qp_num }
    }

    #[inline]
    pub(super) fn cq(&self, queue: Queue) -> &CompletionQueue {
        &self.cqs[queue as usize]
    }

    /// The addresses by which asynchronous events name these queues.
    pub(super) fn objects(&self) -> impl Iterator<Item = usize> {
        let cqs = self.cqs.iter().map(|cq| cq.cq.as_ptr().addr());
        let shared = self.shared.iter().map(|srq| srq.as_ptr().addr());
        cqs.chain(shared).chain([self.qp.as_ptr().addr()])
    }

    /// Runs `call` while librdmacm cannot see the queue pair, so that it leaves its state to us.
    /// No other call on the id may run meanwhile.
    pub(super) fn hidden<T>(&self, call: impl FnOnce() -> T) -> T {
        // SAFETY: the id outlives the queue pair.
        let show = |qp| unsafe { (*self.id.as_ptr()).qp = qp };
        show(ptr::null_mut());
        let result = call();
        show(self.qp.as_ptr());
        result
    }

    /// Takes an InfiniBand or RoCE connection to RTS, as librdmacm would but for the RNR timer.
    ///
    /// rdma_cm always asks for 655 ms. Lowering that afterwards is too late for a first message
    /// that beats its receive.
    pub(super) fn make_ready(&self, depths: ReadDepths, rnr_timer: u8) -> io::Result<()> {
        for state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
            let (mut attributes, mask) = attributes_for(&self.id, state)?;
            // The mask says which of these belong to this step.
            attributes.min_rnr_timer = rnr_timer;
            attributes.max_dest_rd_atomic = depths.responder;
            attributes.max_rd_atomic = depths.initiator;
            self.modify(attributes, mask)?;
        }
        Ok(())
    }

    /// InfiniBand's connection manager has no attributes to give once it has had a reject.
    pub(super) fn peer_has_withdrawn(&self) -> bool {
        let refusal = attributes_for(&self.id, IBV_QPS_INIT).err();
        refusal.is_some_and(|cause| cause.raw_os_error() == Some(libc::EINVAL))
    }

    /// Moves to the error state, which completes every request that is posted.
    pub(super) fn flush(&self) -> io::Result<()> {
        let mut attributes = sys::ibv_qp_attr::zeroed();
        attributes.qp_state = IBV_QPS_ERR;
        self.modify(attributes, sys::ibv_qp_attr_mask::IBV_QP_STATE.0 as c_int)
    }

    pub(super) fn flush_if_failed(&self) -> io::Result<()> {
        let (mut now, mut initial) = (sys::ibv_qp_attr::zeroed(), sys::ibv_qp_init_attr::zeroed());
        let (qp, mask) = (
            self.qp.as_ptr(),
            sys::ibv_qp_attr_mask::IBV_QP_STATE.0 as c_int,
        );
        // SAFETY: the queue pair is alive, and both results outlive the call.
        error_number(unsafe { sys::ibv_query_qp(qp, &mut now, mask, &mut initial) })?;
        match now.qp_state {
            IBV_QPS_ERR => self.flush(),
            _ => Ok(()),
        }
    }

    fn modify(&self, mut attributes: sys::ibv_qp_attr, mask: c_int) -> io::Result<()> {
        // SAFETY: the queue pair is alive, and `attributes` outlives the call.
        error_number(unsafe { sys::ibv_modify_qp(self.qp.as_ptr(), &mut attributes, mask) })
    }

    /// # Safety
    ///
    /// As for [`Link::post_send`](crate::provider::Link::post_send).
    #[inline(always)]
    pub(crate) unsafe fn post_send(&self, request: &SendRequest<'_>) -> Posted {
        let (code, refused) = {
            let (mut wr, mut refused) = (MaybeUninit::uninit(), ptr::null_mut());
            let wr = blank_send(&mut wr);
            request::send(wr, request, &self.domain).map_err(PostFailure::refused)?;
            // SAFETY: the queue pair is alive, and the caller vouches for the request.
            let code = unsafe { sys::ibv_post_send(self.qp.as_ptr(), wr, &mut refused) };
            (code, refused)
        };
        request::posted("post to the send queue", code, refused)
    }

    /// Posts a Read or a Write of no bytes, under an id that the layer above never uses.
    pub(super) fn post_empty(&self, operation: Operation<'_>, signalled: bool) -> Posted {
        let request = SendRequest {
            id: u64::MAX,
            operation,
            segments: &[Segment::default()],
            signalled,
            inline: false,
            solicited: false,
        };
        // SAFETY: the request names no memory.
        unsafe { self.post_send(&request) }
    }

    /// # Safety
    ///
    /// As for [`Link::post_recv`](crate::provider::Link::post_recv).
    #[inline(always)]
    pub(crate) unsafe fn post_recv(&self, id: u64, segments: &[Segment]) -> Posted {
        let (code, refused) = {
            let mut wr = request::receive(id, segments, &self.domain);
            let mut refused = ptr::null_mut();
            // SAFETY: the queue pair is alive, and the caller vouches for the segments.
            let code = unsafe { sys::ibv_post_recv(self.qp.as_ptr(), &mut wr, &mut refused) };
            (code, refused)
        };
        request::posted("post a receive", code, refused)
    }

    /// As [`Link::poll`](crate::provider::Link::poll).
    #[inline(always)]
    pub(crate) fn poll(&self, queue: Queue, into: &mut [WorkCompletion]) -> Result<usize> {
        self.cq(queue).poll(into)
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        if let Err(error) = self.destroy() {
            log::warn!("{error}");
        }
    }
}

/// The attributes, and their mask, that the connection manager wants for the step to `state`.
fn attributes_for(
    id: &Handle<sys::rdma_cm_id>,
    state: u32,
) -> io::Result<(sys::ibv_qp_attr, c_int)> {
    let (mut attributes, mut mask) = (sys::ibv_qp_attr::zeroed(), 0);
    attributes.qp_state = state;
    // SAFETY: the id is alive, and both results outlive the call.
    minus_one(unsafe { sys::rdma_init_qp_attr(id.as_ptr(), &mut attributes, &mut mask) })?;
    Ok((attributes, mask))
}
