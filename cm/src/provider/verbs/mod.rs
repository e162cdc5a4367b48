//! The verbs provider: the kernel's RDMA devices, through librdmacm and libibverbs.
//!
//! Each C object has one owner here, which keeps its parents alive and destroys it on drop.
//! Those owners are the modules that may use `unsafe`; [`link`] and [`listener`] put them together.

#[allow(unsafe_code)]
mod addresses;
mod alarm;
#[allow(unsafe_code)]
mod channel;
#[allow(unsafe_code)]
mod completion_queue;
#[allow(unsafe_code)]
mod context;
mod device;
mod diagnosis;
#[allow(unsafe_code)]
mod domain;
#[allow(unsafe_code)]
mod farewell;
#[allow(unsafe_code)]
mod ffi;
mod first_frame;
mod first_send;
mod handshake;
#[allow(unsafe_code)]
mod id;
mod last_frame;
#[allow(unsafe_code)]
mod link;
mod listener;
mod listener_watch;
mod monitor;
mod outcome;
#[allow(unsafe_code)]
mod queue_pair;
mod request;
mod resolution;
#[allow(unsafe_code)]
mod route;
#[allow(unsafe_code)]
mod shared_queue;
#[allow(unsafe_code)]
pub(crate) mod sys;
mod tcp;

use std::net::SocketAddr;
use std::sync::Arc;

use rustix::io::Errno;

pub(crate) use queue_pair::QueuePair;

use super::{Backend, Device, Link, Listener, Options};
use crate::error::Result;

pub(crate) struct Verbs;

impl Backend for Verbs {
    fn devices(&self) -> Result<Vec<Arc<dyn Device>>> {
        if !super::kernel_has_devices()? {
            return Ok(Vec::new());
        }
        let devices = device::Device::all()?;
        // librdmacm leaves out, without a word, each device that it cannot open.
        if devices.is_empty() && super::kernel_has_devices()? {
            return Err(diagnosis::cannot_open(Errno::NODEV.into()));
        }
        Ok(devices.into_iter().map(|device| device as _).collect())
    }

    fn listen(&self, address: SocketAddr, options: &Options) -> Result<Box<dyn Listener>> {
        Ok(Box::new(listener::Listener::bind(address, options)?))
    }

    fn resolve(&self, address: SocketAddr, options: &Options) -> Result<Box<dyn Link>> {
        Ok(Box::new(link::Link::resolve(address, options)?))
    }
}
