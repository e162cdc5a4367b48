//! The way to a datagram queue pair.

use std::any::Any;
use std::sync::Arc;

use super::domain::Domain;
use super::ffi::{Handle, Zeroed, destroyed, minus_one, non_null};
use super::sys;
use crate::error::{During, Error, Result};
use crate::provider::{self, DATAGRAM_HEADER, WorkCompletion};

/// Where a datagram queue pair is, before a domain has a handle for it.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    pub path: sys::ibv_ah_attr,
    pub queue_pair: u32,
    pub key: u32,
}

pub(super) struct Route {
    pub(super) ah: Handle<sys::ibv_ah>,
    pub(super) queue_pair: u32,
    pub(super) key: u32,
    domain: Arc<Domain>,
}

impl Route {
    pub(super) fn new(domain: Arc<Domain>, mut to: Destination) -> Result<Self> {
        // SAFETY: the domain is alive, and the path outlives the call.
        let ah = non_null(unsafe { sys::ibv_create_ah(domain.as_ptr(), &mut to.path) })
            .during("create an address handle")?;
        Ok(Self {
            ah,
            queue_pair: to.queue_pair,
            key: to.key,
            domain,
        })
    }

    pub(super) fn to_sender(
        domain: Arc<Domain>,
        port: u8,
        mut completion: WorkCompletion,
        header: &[u8; DATAGRAM_HEADER],
    ) -> Result<Self> {
        const { assert!(size_of::<sys::ibv_grh>() == DATAGRAM_HEADER) };
        let mut path = sys::ibv_ah_attr::zeroed();
        // SAFETY: any 40 bytes are an `ibv_grh`, a completion is laid out as `ibv_wc`, and all
        // three outlive the call.
        minus_one(unsafe {
            let mut header = header.as_ptr().cast::<sys::ibv_grh>().read_unaligned();
            let (context, wc) = (domain.device.context.as_ptr(), (&raw mut completion).cast());
            sys::ibv_init_ah_from_wc(context, port, wc, &mut header, &mut path)
        })
        .during("find the way back to a datagram's sender")?;
        let destination = Destination {
            path,
            queue_pair: completion.source_queue_pair,
            key: sys::RDMA_UDP_QKEY,
        };
        Self::new(domain, destination)
    }

    /// An address handle works only in the domain that made it.
    pub(super) fn within<'a>(route: &'a dyn provider::Route, domain: &Domain) -> Result<&'a Self> {
        ((route as &dyn Any).downcast_ref::<Self>())
            .filter(|route| std::ptr::eq(&*route.domain, domain))
            .ok_or_else(|| Error::invalid("the route belongs to another domain"))
    }
}

impl provider::Route for Route {}

impl Drop for Route {
    fn drop(&mut self) {
        if self.domain.is_ours() {
            // SAFETY: a route outlives the requests that name it.
            destroyed("an address handle", unsafe {
                sys::ibv_destroy_ah(self.ah.as_ptr())
            });
        }
    }
}
