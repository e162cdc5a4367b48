//! An `rdma_cm_id`, and the calls on it.
//!
//! librdmacm updates an id's fields while it reads the id's events, so the owner keeps reading
//! events apart from the methods here that read those fields.

use std::ffi::c_int;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{io, ptr};

use socket2::SockAddr;

use super::addresses;
use super::channel::{Channel, ReadDepths};
use super::ffi::{Handle, Zeroed, minus_one, non_null};
use super::sys::{self, rdma_port_space::*};
use crate::error::{During, Result};
use crate::provider::Options;

/// If a neighbour answers before the kernel has queued the request, it looks again only when
/// the request times out. So one resolution is made of many short ones.
const RESOLVE_SLICE_MS: c_int = 25;

pub(super) struct Id {
    pub(super) id: Handle<sys::rdma_cm_id>,
    pub(super) channel: Arc<Channel>,
}

/// What one side tells the other in a connect or an accept.
pub(super) struct Offer<'a> {
    /// Within the transport's limit.
    pub private_data: &'a [u8],
    pub depths: ReadDepths,
    pub options: &'a Options,
    pub queue_pair: u32,
    pub shared_queue: bool,
}

impl Id {
    pub(super) fn new(channel: Arc<Channel>, datagram: bool) -> Result<Self> {
        let space = if datagram { RDMA_PS_UDP } else { RDMA_PS_TCP };
        let mut id = ptr::null_mut();
        // SAFETY: the channel is alive, and `id` outlives the call.
        minus_one(unsafe { sys::rdma_create_id(channel.as_ptr(), &mut id, ptr::null_mut(), space) })
            .and_then(|()| non_null(id))
            .map(|id| Self { id, channel })
            .during("create a connection identifier")
    }

    /// # Safety
    ///
    /// `id` is on `channel`, and has no other owner.
    pub(super) unsafe fn adopt(id: Handle<sys::rdma_cm_id>, channel: Arc<Channel>) -> Self {
        Self { id, channel }
    }

    pub(super) fn as_ptr(&self) -> *mut sys::rdma_cm_id {
        self.id.as_ptr()
    }

    /// Null until the id is tied to a device.
    pub(super) fn context(&self) -> *mut sys::ibv_context {
        // SAFETY: the id is alive.
        unsafe { (*self.as_ptr()).verbs }
    }

    pub(super) fn device_port(&self) -> u8 {
        // SAFETY: the id is alive.
        unsafe { (*self.as_ptr()).port_num }
    }

    /// The local address and the peer's. One that is not known yet is 0.0.0.0:0.
    pub(super) fn addresses(&self) -> (SocketAddr, SocketAddr) {
        let unknown = (Ipv4Addr::UNSPECIFIED, 0).into();
        // SAFETY: the id is alive, and each field is a whole `sockaddr_storage`.
        unsafe {
            let both = &raw const (*self.as_ptr()).route.addr;
            let local = addresses::from_c((&raw const (*both).src_addr_union).cast());
            let peer = addresses::from_c((&raw const (*both).dst_addr_union).cast());
            (local.unwrap_or(unknown), peer.unwrap_or(unknown))
        }
    }

    /// Must come before the route is resolved, or the request accepted.
    pub(super) fn configure(&self, options: &Options) -> Result<()> {
        let set = |name, mut value: u8| {
            let value = (&raw mut value).cast();
            // SAFETY: the id is alive, and both options are one byte long.
            minus_one(unsafe {
                sys::rdma_set_option(self.as_ptr(), sys::RDMA_OPTION_ID, name, value, 1)
            })
        };
        if let Some(tos) = options.tos {
            set(sys::RDMA_OPTION_ID_TOS, tos).during("set the type of service")?;
        }
        if let Some(timeout) = options.ack_timeout.filter(|_| !options.datagram) {
            set(sys::RDMA_OPTION_ID_ACK_TIMEOUT, timeout).during("set the ACK timeout")?;
        }
        Ok(())
    }

    /// Leaves the port free for the other address family. Must come before the bind.
    pub(super) fn keep_to_one_family(&self) -> io::Result<()> {
        let mut on: c_int = 1;
        let (name, value) = (sys::RDMA_OPTION_ID_AFONLY, (&raw mut on).cast());
        // SAFETY: the id is alive, and the option is an `int`.
        minus_one(unsafe {
            sys::rdma_set_option(
                self.as_ptr(),
                sys::RDMA_OPTION_ID,
                name,
                value,
                size_of::<c_int>() as _,
            )
        })
    }

    pub(super) fn bind(&self, address: SocketAddr) -> io::Result<()> {
        let address = SockAddr::from(address);
        // SAFETY: the id is alive, and the address is only read.
        minus_one(unsafe { sys::rdma_bind_addr(self.as_ptr(), pointer(&address)) })
    }

    /// With the kernel's own limit, since it gives no reason to those that it turns away.
    pub(super) fn listen(&self) -> io::Result<()> {
        // SAFETY: the id is alive.
        minus_one(unsafe { sys::rdma_listen(self.as_ptr(), c_int::MAX) })
    }

    /// After a timeout it may be called again, with no source.
    pub(super) fn resolve_address(
        &self,
        from: Option<SocketAddr>,
        to: SocketAddr,
    ) -> io::Result<()> {
        let from = from.map(SockAddr::from);
        let to = SockAddr::from(to);
        let from = from.as_ref().map_or(ptr::null_mut(), pointer);
        // SAFETY: the id is alive, and the addresses are only read.
        minus_one(unsafe {
            sys::rdma_resolve_addr(self.as_ptr(), from, pointer(&to), RESOLVE_SLICE_MS)
        })
    }

    /// Only after the address is resolved.
    pub(super) fn resolve_route(&self, timeout: Duration) -> io::Result<()> {
        assert!(!self.context().is_null());
        // SAFETY: the id is alive, and has a device.
        minus_one(unsafe { sys::rdma_resolve_route(self.as_ptr(), milliseconds(timeout)) })
    }

    /// Moves the id to a channel of its own.
    pub(super) fn migrate(&mut self) -> Result<()> {
        let channel = Channel::new()?;
        // SAFETY: the id and both channels are alive.
        minus_one(unsafe { sys::rdma_migrate_id(self.as_ptr(), channel.as_ptr()) })
            .during("move a request to its own event channel")?;
        self.channel = channel;
        Ok(())
    }

    /// On iWARP this blocks for the TCP connect.
    pub(super) fn connect(&self, offer: &Offer<'_>) -> io::Result<()> {
        // SAFETY: the id is alive, and so is the private data.
        minus_one(unsafe { sys::rdma_connect(self.as_ptr(), &mut offer.to_c()) })
    }

    pub(super) fn accept(&self, offer: &Offer<'_>) -> io::Result<()> {
        // SAFETY: the id is alive, and so is the private data.
        minus_one(unsafe { sys::rdma_accept(self.as_ptr(), &mut offer.to_c()) })
    }

    /// Answers the listener's reply, when the queue pair was made ready by hand.
    pub(super) fn establish(&self) -> io::Result<()> {
        // SAFETY: the id is alive.
        minus_one(unsafe { sys::rdma_establish(self.as_ptr()) })
    }

    pub(super) fn reject(&self, private_data: &[u8]) -> io::Result<()> {
        let (start, length) = (private_data.as_ptr().cast(), private_data.len() as u8);
        // SAFETY: the id is alive, and `length` is within the slice.
        minus_one(unsafe { sys::rdma_reject(self.as_ptr(), start, length) })
    }

    pub(super) fn disconnect(&self) -> io::Result<()> {
        // SAFETY: the id is alive.
        minus_one(unsafe { sys::rdma_disconnect(self.as_ptr()) })
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: its queue pair is gone, and all its events are acknowledged.
        if let Err(error) = minus_one(unsafe { sys::rdma_destroy_id(self.as_ptr()) }) {
            log::warn!("cannot destroy a connection identifier: {error}");
        }
    }
}

impl Offer<'_> {
    fn to_c(&self) -> sys::rdma_conn_param {
        sys::rdma_conn_param {
            private_data: self.private_data.as_ptr().cast(),
            private_data_len: self.private_data.len() as u8,
            responder_resources: self.depths.responder,
            initiator_depth: self.depths.initiator,
            retry_count: self.options.retry_count,
            rnr_retry_count: self.options.rnr_retry_count,
            srq: self.shared_queue.into(),
            qp_num: self.queue_pair,
            ..Zeroed::zeroed()
        }
    }
}

fn pointer(address: &SockAddr) -> *mut libc::sockaddr {
    address.as_ptr().cast_mut().cast()
}

fn milliseconds(timeout: Duration) -> c_int {
    timeout.as_millis().clamp(1, c_int::MAX as u128) as c_int
}
