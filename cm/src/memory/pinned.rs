//! Memory together with its registration.

use std::ffi::c_void;
use std::mem;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::error::{During, Result};
use crate::os::Process;
use crate::provider::{self, Permissions, Registration};

pub(super) const LOCAL: Permissions = Permissions {
    local_write: true,
    remote_read: false,
    remote_write: false,
    remote_atomic: false,
};

/// A provider's protection domain, and a count of what is registered in it.
pub(super) struct Protection {
    pub domain: Arc<dyn provider::Domain>,
    pub registered_bytes: AtomicUsize,
    pub process: Process,
}

/// A registration of memory that someone else keeps alive.
pub(super) struct Window {
    /// `None` once closed.
    registration: Option<Box<dyn Registration>>,
    length: usize,
    protection: Arc<Protection>,
}

impl Window {
    /// # Safety
    ///
    /// `memory` stays valid for `permissions` until [`close`](Self::close) has succeeded.
    pub unsafe fn open(
        protection: &Arc<Protection>,
        memory: NonNull<[u8]>,
        permissions: Permissions,
    ) -> Result<Self> {
        protection.process.check()?;
        let registration = match memory.is_empty() {
            true => None,
            // SAFETY: the memory is not empty, and the caller keeps it valid.
            false => Some(unsafe { protection.domain.clone().register(memory, permissions) }?),
        };
        protection.registered_bytes.fetch_add(memory.len(), Relaxed);
        Ok(Self {
            registration,
            length: memory.len(),
            protection: protection.clone(),
        })
    }

    pub fn registration(&self) -> Option<&dyn Registration> {
        self.registration.as_deref()
    }

    pub fn local_key(&self) -> u32 {
        self.registration().map_or(0, Registration::local_key)
    }

    /// After an error the device may still reach the memory, which must then be leaked.
    pub fn close(&mut self) -> Result<()> {
        let Some(registration) = self.registration.take() else {
            return Ok(());
        };
        if let Err(inherited) = self.protection.process.check() {
            mem::forget(registration);
            return Err(inherited);
        }
        registration.deregister()?;
        self.protection
            .registered_bytes
            .fetch_sub(self.length, Relaxed);
        Ok(())
    }
}

/// Zeroed pages of our own.
struct Mapping(NonNull<[u8]>);

impl Mapping {
    fn new(length: usize) -> Result<Self> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
        // SAFETY: the kernel picks the address, so nothing is overwritten.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), length.max(1), access, flags) };
        let start = NonNull::new(start.during("map memory")?.cast());
        let start = start.expect("mmap never picks address 0");
        Ok(Self(NonNull::slice_from_raw_parts(start, length)))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is our mapping, and whatever points into it keeps it alive.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len().max(1)) };
    }
}

/// Registered memory that stays allocated until it has been deregistered.
pub(super) struct Pinned {
    memory: NonNull<[u8]>,
    window: Window,
    /// One of these owns the memory; neither does once it has been leaked.
    mapping: Option<Mapping>,
    bytes: Option<Bytes>,
}

// SAFETY: the memory belongs to no thread, and `Pinned` itself never reads or writes it.
unsafe impl Send for Pinned {}
// SAFETY: as above.
unsafe impl Sync for Pinned {}

impl Pinned {
    /// Maps and registers `length` zero bytes, aligned to a page.
    pub fn map(
        protection: &Arc<Protection>,
        length: usize,
        permissions: Permissions,
    ) -> Result<Self> {
        let mapping = Mapping::new(length)?;
        let memory = mapping.0;
        // SAFETY: the mapping is writable, and is freed only after the window has closed.
        let window = unsafe { Window::open(protection, memory, permissions) }?;
        Ok(Self {
            memory,
            window,
            mapping: Some(mapping),
            bytes: None,
        })
    }

    /// Registers `bytes` for reading only.
    pub fn adopt(protection: &Arc<Protection>, bytes: Bytes) -> Result<Self> {
        let memory = NonNull::from(&bytes[..]);
        // SAFETY: a `Bytes` never moves its content, and is dropped only after the window has
        // closed. No one gets permission to write.
        let window = unsafe { Window::open(protection, memory, Permissions::default()) }?;
        Ok(Self {
            memory,
            window,
            mapping: None,
            bytes: Some(bytes),
        })
    }

    /// Shuts the peer out of a mapping, and registers it for local use.
    pub fn into_local(mut self) -> Result<Self> {
        debug_assert!(self.mapping.is_some());
        self.close()?;
        // SAFETY: as in `map`.
        self.window = unsafe { Window::open(&self.window.protection, self.memory, LOCAL) }?;
        Ok(self)
    }

    pub fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }

    pub fn window(&self) -> &Window {
        &self.window
    }

    pub fn raw(&self) -> Option<NonNull<c_void>> {
        self.window.registration()?.raw()
    }

    fn close(&mut self) -> Result<()> {
        self.window
            .close()
            .inspect_err(|_| mem::forget((self.mapping.take(), self.bytes.take())))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Err(error) = self.close()
            && self.window.protection.process.is_current()
        {
            log::error!(
                "leaking {} bytes that a device may still use: {error}",
                self.memory.len()
            );
        }
    }
}
