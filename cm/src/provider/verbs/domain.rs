//! Protection domains and registered memory.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};

use super::context::initialise;
use super::device::Device;
use super::ffi::{Handle, destroyed, error_number, non_null};
use super::shared_queue::SharedQueue;
use super::sys::{self, ibv_access_flags as access};
use crate::error::{During, Error, Result};
use crate::provider::{self, Permissions};

pub(super) struct Domain {
    pd: Handle<sys::ibv_pd>,
    pub(super) device: Arc<Device>,
}

impl Domain {
    pub(super) fn new(device: Arc<Device>) -> Result<Self> {
        initialise()?;
        // SAFETY: the context is open.
        let pd = non_null(unsafe { sys::ibv_alloc_pd(device.context.as_ptr()) })
            .during("create a protection domain")?;
        Ok(Self { pd, device })
    }

    pub(super) fn downcast(domain: Arc<dyn provider::Domain>) -> Result<Arc<Self>> {
        (domain as Arc<dyn Any + Send + Sync>)
            .downcast()
            .map_err(|_| Error::invalid("the domain belongs to another provider"))
    }

    pub(super) fn as_ptr(&self) -> *mut sys::ibv_pd {
        self.pd.as_ptr()
    }

    pub(super) fn is_ours(&self) -> bool {
        self.device.context.is_ours()
    }
}

impl provider::Domain for Domain {
    unsafe fn register(
        self: Arc<Self>,
        memory: NonNull<[u8]>,
        permissions: Permissions,
    ) -> Result<Box<dyn provider::Registration>> {
        let (start, length) = (memory.as_ptr().cast(), memory.len());
        // SAFETY: the domain is alive, and the caller vouches for the memory.
        let mr = unsafe { sys::ibv_reg_mr(self.as_ptr(), start, length, flags(permissions)) };
        let mr = non_null(mr).map_err(|cause| registration_error(cause, length))?;
        // SAFETY: the registration was just made.
        let (local_key, remote_key) = unsafe { ((*mr.as_ptr()).lkey, (*mr.as_ptr()).rkey) };
        Ok(Box::new(Registration {
            mr: Some(mr),
            local_key,
            remote_key,
            _domain: self,
        }))
    }

    fn create_shared_queue(
        self: Arc<Self>,
        depth: u32,
        segments: u32,
    ) -> Result<Arc<dyn provider::SharedQueue>> {
        Ok(Arc::new(SharedQueue::new(self, depth, segments)?))
    }

    fn raw(&self) -> Option<NonNull<c_void>> {
        Some(self.pd.erased())
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        if self.is_ours() {
            // SAFETY: whatever was made from the domain kept it alive, so nothing uses it.
            destroyed("a protection domain", unsafe {
                sys::ibv_dealloc_pd(self.as_ptr())
            });
        }
    }
}

fn flags(permissions: Permissions) -> c_int {
    // Verbs lets a peer change only memory that the local device may write.
    let writable = permissions.local_write || permissions.remote_write || permissions.remote_atomic;
    let flags = [
        (writable, access::IBV_ACCESS_LOCAL_WRITE),
        (permissions.remote_read, access::IBV_ACCESS_REMOTE_READ),
        (permissions.remote_write, access::IBV_ACCESS_REMOTE_WRITE),
        (permissions.remote_atomic, access::IBV_ACCESS_REMOTE_ATOMIC),
    ];
    let wanted = flags.into_iter().filter(|&(wanted, _)| wanted);
    wanted.fold(0, |all, (_, flag)| all | flag.0 as c_int)
}

fn registration_error(cause: io::Error, bytes: usize) -> Error {
    match (cause.raw_os_error(), getrlimit(Resource::Memlock).current) {
        (Some(libc::ENOMEM | libc::EPERM), Some(limit)) => Error::MemoryLock { bytes, limit },
        _ => Error::os("register memory", cause),
    }
}

struct Registration {
    /// Taken by the one attempt to deregister.
    mr: Option<Handle<sys::ibv_mr>>,
    local_key: u32,
    remote_key: u32,
    _domain: Arc<Domain>,
}

impl Registration {
    fn release(&mut self) -> Result<()> {
        let Some(mr) = self.mr.take() else {
            return Ok(());
        };
        // SAFETY: the registration is alive, and this is its last use.
        match error_number(unsafe { sys::ibv_dereg_mr(mr.as_ptr()) }) {
            // The kernel deregistered it when the device was unplugged.
            Err(error) if error.raw_os_error() == Some(libc::EIO) => Ok(()),
            result => result.during("deregister memory"),
        }
    }
}

impl provider::Registration for Registration {
    fn local_key(&self) -> u32 {
        self.local_key
    }

    fn remote_key(&self) -> u32 {
        self.remote_key
    }

    fn deregister(mut self: Box<Self>) -> Result<()> {
        self.release()
    }

    fn raw(&self) -> Option<NonNull<c_void>> {
        self.mr.as_ref().map(Handle::erased)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            log::warn!("{error}");
        }
    }
}
