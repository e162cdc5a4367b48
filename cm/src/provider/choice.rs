//! Which provider serves a connection.

use std::str::FromStr;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, fmt, fs};

use super::{Backend, soft, verbs};
use crate::error::{Error, Result};

/// The code that carries a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Provider {
    /// The kernel's RDMA devices, through librdmacm and libibverbs.
    Verbs,
    /// iWARP over TCP in user space. It needs no device, library or privilege.
    Soft,
}

impl Provider {
    /// The provider that a default [`Config`](crate::Config) uses: the one that
    /// `RDMA_CM_PROVIDER` names, or else verbs if the kernel shows any RDMA device.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] if the variable is neither `verbs` nor `soft`.
    pub fn detect() -> Result<Self> {
        let named = env::var_os("RDMA_CM_PROVIDER").unwrap_or_default();
        if !named.is_empty() {
            return (named.to_string_lossy().parse())
                .map_err(|error| Error::invalid(format!("RDMA_CM_PROVIDER: {error}")));
        }
        // A process that loses its last device must not turn to TCP unasked.
        static HAD_DEVICES: AtomicBool = AtomicBool::new(false);
        if HAD_DEVICES.load(Relaxed) || kernel_has_devices()? {
            HAD_DEVICES.store(true, Relaxed);
            return Ok(Self::Verbs);
        }
        static NOTICE: Once = Once::new();
        NOTICE.call_once(|| log::info!("no RDMA device found; using iWARP over TCP (soft)"));
        Ok(Self::Soft)
    }

    pub(crate) fn backend(self) -> &'static dyn Backend {
        match self {
            Self::Verbs => &verbs::Verbs,
            Self::Soft => &soft::Soft,
        }
    }
}

/// Asks sysfs, so that a host without the libraries gets the right answer too.
pub(crate) fn kernel_has_devices() -> Result<bool> {
    match fs::read_dir("/sys/class/infiniband") {
        Ok(mut devices) => Ok(devices.next().is_some()),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(Error::os("list /sys/class/infiniband", error)),
    }
}

impl FromStr for Provider {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "verbs" => Ok(Self::Verbs),
            "soft" => Ok(Self::Soft),
            _ => Err(Error::invalid(format!(
                "{name:?} is no provider; use verbs or soft"
            ))),
        }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Verbs => "verbs",
            Self::Soft => "soft",
        })
    }
}
