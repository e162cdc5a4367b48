//! A completion queue, with a channel of its own.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;

use super::context::Context;
use super::ffi::{Handle, destroyed, error_number, found, minus_one, non_null, set_nonblocking};
use super::sys;
use crate::error::{During, Error, Result};
use crate::provider::WorkCompletion;

pub(super) struct CompletionQueue {
    pub(super) cq: Handle<sys::ibv_cq>,
    solicited_only: bool,
    channel: CompletionChannel,
}

struct CompletionChannel {
    channel: Handle<sys::ibv_comp_channel>,
    context: Arc<Context>,
}

impl CompletionQueue {
    pub(super) fn new(context: &Arc<Context>, depth: u32, solicited_only: bool) -> Result<Self> {
        let channel = CompletionChannel::new(context.clone())?;
        let (depth, events) = (depth.max(1) as c_int, channel.channel.as_ptr());
        // SAFETY: the context and the channel are alive, and outlive the queue.
        let cq = unsafe { sys::ibv_create_cq(context.as_ptr(), depth, ptr::null_mut(), events, 0) };
        Ok(Self {
            cq: non_null(cq).during("create a completion queue")?,
            solicited_only,
            channel,
        })
    }

    #[inline]
    pub(super) fn poll(&self, into: &mut [WorkCompletion]) -> Result<usize> {
        #[cold]
        fn failed() -> Error {
            Error::Device("polling a completion queue failed".into())
        }
        let (room, start) = (into.len() as c_int, into.as_mut_ptr().cast());
        // SAFETY: the queue is alive, and `into` is laid out as at least `room` of `ibv_wc`.
        let count = unsafe { sys::ibv_poll_cq(self.cq.as_ptr(), room, start) };
        usize::try_from(count).map_err(|_| failed())
    }

    pub(super) fn arm(&self) -> Result<()> {
        // SAFETY: the queue is alive.
        let code = unsafe { sys::ibv_req_notify_cq(self.cq.as_ptr(), self.solicited_only.into()) };
        error_number(code).during("arm a completion queue")
    }

    pub(super) fn read_event(&self) -> Result<bool> {
        let (mut cq, mut tag) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and both results outlive the call.
        let code =
            unsafe { sys::ibv_get_cq_event(self.channel.channel.as_ptr(), &mut cq, &mut tag) };
        found(minus_one(code)).during("read a completion event")
    }

    pub(super) fn ack_event(&self) {
        // SAFETY: the queue is alive.
        unsafe { sys::ibv_ack_cq_events(self.cq.as_ptr(), 1) };
    }
}

impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        if self.channel.context.is_ours() {
            // SAFETY: its queue pair is gone, and every event that was read has been acknowledged.
            destroyed("a completion queue", unsafe {
                sys::ibv_destroy_cq(self.cq.as_ptr())
            });
        }
    }
}

impl CompletionChannel {
    fn new(context: Arc<Context>) -> Result<Self> {
        const STEP: &str = "create a completion channel";
        // SAFETY: the context is open.
        let channel = unsafe { sys::ibv_create_comp_channel(context.as_ptr()) };
        let channel = non_null(channel).during(STEP)?;
        let this = Self { channel, context };
        set_nonblocking(this.as_fd()).during(STEP)?;
        Ok(this)
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }
}

impl Drop for CompletionChannel {
    fn drop(&mut self) {
        if !self.context.is_ours() {
            return;
        }
        let channel = self.channel.as_ptr();
        // SAFETY: this is the channel's last use. libibverbs refuses, and leaves the descriptor
        // open, if it could not destroy the queue: that happens once a card is unplugged.
        unsafe {
            if sys::ibv_destroy_comp_channel(channel) != 0 {
                libc::close((*channel).fd);
            }
        }
    }
}
