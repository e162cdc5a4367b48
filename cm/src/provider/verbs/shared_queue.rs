//! A receive queue that many queue pairs draw from.

use std::any::Any;
use std::ptr;
use std::sync::Arc;

use super::domain::Domain;
use super::ffi::{Handle, Zeroed, destroyed, non_null};
use super::{request, sys};
use crate::error::{During, Error, Result, within};
use crate::provider::{self, Posted, Segment};

pub(super) struct SharedQueue {
    srq: Handle<sys::ibv_srq>,
    domain: Arc<Domain>,
}

impl SharedQueue {
    pub(super) fn new(domain: Arc<Domain>, depth: u32, segments: u32) -> Result<Self> {
        let device = domain.device.context.attributes()?;
        if device.max_srq <= 0 {
            return Err(Error::Unsupported("shared receive queues"));
        }
        let (max_depth, max_segments) = (device.max_srq_wr as u64, device.max_srq_sge as u64);
        within("the shared queue's depth", depth.into(), max_depth)?;
        within("the number of segments", segments.into(), max_segments)?;

        let mut attributes = sys::ibv_srq_init_attr::zeroed();
        attributes.attr.max_wr = depth;
        attributes.attr.max_sge = segments;
        // SAFETY: the domain is alive, and `attributes` outlives the call.
        let srq = non_null(unsafe { sys::ibv_create_srq(domain.as_ptr(), &mut attributes) })
            .during("create a shared receive queue")?;
        Ok(Self { srq, domain })
    }

    pub(super) fn downcast(queue: Arc<dyn provider::SharedQueue>) -> Result<Arc<Self>> {
        (queue as Arc<dyn Any + Send + Sync>)
            .downcast()
            .map_err(|_| Error::invalid("the shared queue belongs to another provider"))
    }

    pub(super) fn as_ptr(&self) -> *mut sys::ibv_srq {
        self.srq.as_ptr()
    }
}

impl provider::SharedQueue for SharedQueue {
    unsafe fn post_recv(&self, id: u64, segments: &[Segment]) -> Posted {
        let mut request = request::receive(id, segments, &self.domain);
        let mut refused = ptr::null_mut();
        // SAFETY: the queue is alive, and the caller vouches for the segments.
        let code = unsafe { sys::ibv_post_srq_recv(self.as_ptr(), &mut request, &mut refused) };
        request::posted("post a receive", code, refused)
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        if self.domain.is_ours() {
            // SAFETY: each queue pair that drew from it kept it alive, so none is left.
            destroyed("a shared receive queue", unsafe {
                sys::ibv_destroy_srq(self.as_ptr())
            });
        }
    }
}
