//! An open device, shared with librdmacm.

use std::ffi::CStr;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, ptr};

use super::ffi::{Handle, Zeroed, error_number, found, minus_one, non_null};
use super::sys;
use crate::error::{During, Error, Result};
use crate::os::Process;

/// Makes the libraries ready. Every way into this provider starts here.
pub(super) fn initialise() -> Result<()> {
    static OWNER: OnceLock<Process> = OnceLock::new();
    sys::load()?;
    // librdmacm would hand a child its parent's open devices, and the kernel refuses those.
    if !OWNER.get_or_init(Process::current).is_current() {
        return Err(Error::invalid(
            "a forked child cannot use RDMA devices once its parent has; fork first, or exec",
        ));
    }
    Ok(())
}

/// One of librdmacm's references to an `ibv_context`.
pub(super) struct Context {
    /// A list of one, in the form that `rdma_free_devices` takes.
    list: Handle<*mut sys::ibv_context>,
    context: Handle<sys::ibv_context>,
    process: Process,
    /// The inode of the device's folder in sysfs, which a later device of its name does not share.
    identity: Option<u64>,
    removed: AtomicBool,
}

/// What `ibv_get_async_event` reported.
pub(super) struct AsyncEvent {
    pub kind: u32,
    /// The address of the queue that it concerns, for the kinds that have one.
    pub object: usize,
}

impl Context {
    /// Opens every device.
    pub(super) fn all() -> io::Result<Vec<Self>> {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        let list = non_null(unsafe { sys::rdma_get_devices(&mut count) })?;
        // The list holds one reference to each device. They are split up, because the kernel
        // cannot finish removing rxe or siw while anything keeps the device open.
        let contexts = (0..count as usize).map(|index| {
            // SAFETY: the list has `count` entries, and the new one ends in a null as it does.
            unsafe {
                let context = non_null(*list.as_ptr().add(index))?;
                let own =
                    non_null(libc::calloc(2, size_of::<usize>()).cast::<*mut sys::ibv_context>())?;
                own.as_ptr().write(context.as_ptr());
                Ok(Self {
                    identity: identity(&*(*context.as_ptr()).device),
                    removed: AtomicBool::new(false),
                    list: own,
                    context,
                    process: Process::current(),
                })
            }
        });
        let contexts = contexts.collect();
        // SAFETY: the list is ours. Emptied, it gives back no reference.
        unsafe {
            list.as_ptr().write(ptr::null_mut());
            sys::rdma_free_devices(list.as_ptr());
        }
        contexts
    }

    pub(super) fn as_ptr(&self) -> *mut sys::ibv_context {
        self.context.as_ptr()
    }

    /// False in a forked child, which must leave everything made from this context alone.
    pub(super) fn is_ours(&self) -> bool {
        self.process.is_current()
    }

    fn device(&self) -> &sys::ibv_device {
        // SAFETY: a context keeps its device, which never changes.
        unsafe { &*(*self.as_ptr()).device }
    }

    pub(super) fn is_present(&self) -> bool {
        identity(self.device()) == self.identity
    }

    /// Makes the drop close the device, so that the kernel can finish removing it.
    pub(super) fn mark_removed(&self) {
        self.removed.store(true, Relaxed);
    }

    /// Points the context's descriptors at nothing. librdmacm still closes them, some day.
    fn disown(&self) -> io::Result<()> {
        let nothing = File::open("/dev/null")?;
        // SAFETY: the context is alive, so these numbers are its own, and they stay open.
        unsafe {
            for fd in [(*self.as_ptr()).cmd_fd, (*self.as_ptr()).async_fd] {
                libc::dup3(nothing.as_raw_fd(), fd, libc::O_CLOEXEC);
            }
        }
        Ok(())
    }

    pub(super) fn name(&self) -> String {
        // SAFETY: libibverbs ends the name with a NUL.
        let name = unsafe { CStr::from_ptr(self.device().name.as_ptr()) };
        name.to_string_lossy().into_owned()
    }

    pub(super) fn is_iwarp(&self) -> bool {
        self.device().transport_type == sys::ibv_transport_type::IBV_TRANSPORT_IWARP
    }

    pub(super) fn attributes(&self) -> Result<sys::ibv_device_attr> {
        let mut attributes = sys::ibv_device_attr::zeroed();
        // SAFETY: the context is open, and `attributes` outlives the call.
        error_number(unsafe { sys::ibv_query_device(self.as_ptr(), &mut attributes) })
            .during("query the RDMA device")?;
        Ok(attributes)
    }

    pub(super) fn port(&self, number: u8) -> Result<sys::ibv_port_attr> {
        let mut port = sys::ibv_port_attr::zeroed();
        // SAFETY: the exported function fills in an older, shorter form of `ibv_port_attr`.
        error_number(unsafe { sys::ibv_query_port(self.as_ptr(), number, (&raw mut port).cast()) })
            .during("query the RDMA device's port")?;
        Ok(port)
    }

    /// Passes on the next asynchronous event, if there is one. The descriptor must be non-blocking.
    ///
    /// Destroying the event's queue waits for `deliver`, so no new queue can have its address yet.
    pub(super) fn next_event(&self, deliver: impl FnOnce(&AsyncEvent)) -> io::Result<bool> {
        let mut event = MaybeUninit::<sys::ibv_async_event>::zeroed();
        let event = event.as_mut_ptr();
        // SAFETY: the context is open. The event is never read as a whole, because rdma-sys
        // declares its kind as a Rust enum, which a newer kernel's value would not fit.
        unsafe {
            if !found(minus_one(sys::ibv_get_async_event(self.as_ptr(), event)))? {
                return Ok(false);
            }
            let kind = (&raw const (*event).event_type).cast::<u32>().read();
            let object = (*event).element.qp.addr();
            deliver(&AsyncEvent { kind, object });
            sys::ibv_ack_async_event(event);
            Ok(true)
        }
    }
}

/// Readable when an asynchronous event is queued.
impl AsFd for Context {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the context.
        unsafe { BorrowedFd::borrow_raw((*self.as_ptr()).async_fd) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.is_ours() {
            return;
        }
        // librdmacm closes a device that is missing when it lists them, unless none is left.
        if *self.removed.get_mut()
            && Self::all().is_err()
            && let Err(error) = self.disown()
        {
            log::warn!("cannot close {}: {error}", self.name());
        }
        // SAFETY: the list came from `calloc` and holds one reference, given back here.
        unsafe { sys::rdma_free_devices(self.list.as_ptr()) };
    }
}

fn identity(device: &sys::ibv_device) -> Option<u64> {
    // SAFETY: libibverbs ends the path with a NUL.
    let path = unsafe { CStr::from_ptr(device.dev_path.as_ptr()) };
    rustix::fs::stat(path).ok().map(|folder| folder.st_ino)
}
