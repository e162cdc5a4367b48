//! The connection manager's events.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::{io, ptr, slice};

use bytes::Bytes;

use super::context::initialise;
use super::diagnosis;
use super::ffi::{Handle, found, minus_one, non_null, set_nonblocking};
use super::id::Id;
use super::route::Destination;
use super::sys::{self, rdma_cm_event_type::*, rdma_port_space::RDMA_PS_UDP};
use crate::error::{During, Result};

/// A non-blocking `rdma_event_channel`. Its ids keep it alive.
pub(super) struct Channel(Handle<sys::rdma_event_channel>);

/// How many Reads may be in flight, as seen from this side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ReadDepths {
    pub initiator: u8,
    pub responder: u8,
}

/// A copy of an `rdma_cm_event`.
#[derive(Default)]
pub(super) struct CmEvent {
    pub kind: u32,
    /// A negative error number, or a positive InfiniBand reason.
    pub status: i32,
    pub private_data: Bytes,
    pub depths: ReadDepths,
    /// What a datagram look-up found.
    pub destination: Option<Destination>,
    /// The new id of a connection request. Dropping it rejects the peer.
    pub request: Option<Id>,
}

impl Channel {
    pub(super) fn new() -> Result<Arc<Self>> {
        initialise()?;
        // SAFETY: the libraries are loaded.
        let channel = non_null(unsafe { sys::rdma_create_event_channel() });
        let channel = Self(channel.map_err(diagnosis::cannot_open)?);
        set_nonblocking(channel.as_fd()).during("create an event channel")?;
        Ok(Arc::new(channel))
    }

    pub(super) fn as_ptr(&self) -> *mut sys::rdma_event_channel {
        self.0.as_ptr()
    }

    /// The next event, already acknowledged, so that destroying an id never waits.
    pub(super) fn next_event(self: &Arc<Self>) -> Result<Option<CmEvent>> {
        let mut event = ptr::null_mut();
        // SAFETY: the channel is alive, `event` outlives the call, and `errno` is this thread's.
        let code = unsafe {
            *libc::__errno_location() = 0;
            sys::rdma_get_cm_event(self.as_ptr(), &mut event)
        };
        let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
        if !found(minus_one(code)).during("read a connection event")? {
            return Ok(None);
        }
        // SAFETY: the event is ours until the acknowledgement, which is its last use.
        unsafe {
            let mut copy = self.copy(&*event);
            sys::rdma_ack_cm_event(event);
            // When its own work on an event fails, librdmacm leaves the reason in `errno`.
            if copy.status == -1 && errno != 0 {
                copy.status = -errno;
            }
            Ok(Some(copy))
        }
    }

    /// # Safety
    ///
    /// `event` came from this channel, is not yet acknowledged, and is copied only once.
    unsafe fn copy(self: &Arc<Self>, event: &sys::rdma_cm_event) -> CmEvent {
        let mut copy = CmEvent {
            kind: event.event,
            status: event.status,
            ..CmEvent::default()
        };
        // SAFETY: an unacknowledged event keeps its id and private data alive. The id's port
        // space says which member of the union is in use, and both start with the private data.
        unsafe {
            let conn = &event.param.conn;
            if !conn.private_data.is_null() {
                let length = conn.private_data_len.into();
                let data = slice::from_raw_parts(conn.private_data.cast(), length);
                copy.private_data = Bytes::copy_from_slice(data);
            }
            if (*event.id).ps != RDMA_PS_UDP {
                copy.depths.initiator = conn.initiator_depth;
                copy.depths.responder = conn.responder_resources;
            } else if event.event == RDMA_CM_EVENT_ESTABLISHED {
                copy.destination = Some(Destination {
                    path: event.param.ud.ah_attr,
                    queue_pair: event.param.ud.qp_num,
                    key: event.param.ud.qkey,
                });
            }
            if event.event == RDMA_CM_EVENT_CONNECT_REQUEST {
                copy.request = non_null(event.id)
                    .ok()
                    .map(|id| Id::adopt(id, self.clone()));
            }
        }
        copy
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.as_ptr()).fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: each id kept the channel alive, so none is left.
        unsafe { sys::rdma_destroy_event_channel(self.as_ptr()) };
    }
}
