//! The soft provider: iWARP (RFC 5040, 5041, 5044 and 6581) over the kernel's TCP.
//!
//! From the bottom up:
//!
//! - [`wire`] parses and emits frames.
//! - [`protocol`] is one end of a stream, with its queues. It does no I/O and reads no clock.
//! - [`connection`] joins that to a socket. Whoever polls or posts moves the bytes, and a sleeper
//!   sleeps on the socket itself.
//! - [`service`] is the one thread that stands in for a card when nobody is polling.
//! - [`link`], [`listener`], [`domain`] and [`device`] are what the layer above sees.

mod connection;
mod device;
#[allow(unsafe_code)]
mod domain;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[allow(unsafe_code)]
mod link;
mod listener;
#[allow(unsafe_code)]
mod memory;
mod protocol;
mod service;
mod socket;
#[allow(unsafe_code)]
mod sys;
mod timer;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;

use super::{Backend, Device, Link, Listener, Options};
use crate::error::{Error, Result};

pub(crate) struct Soft;

impl Backend for Soft {
    fn devices(&self) -> Result<Vec<Arc<dyn Device>>> {
        Ok(vec![device::get()])
    }

    fn listen(&self, address: SocketAddr, options: &Options) -> Result<Box<dyn Listener>> {
        refuse_datagrams(options)?;
        Ok(Box::new(listener::Listener::bind(address, options)?))
    }

    fn resolve(&self, address: SocketAddr, options: &Options) -> Result<Box<dyn Link>> {
        refuse_datagrams(options)?;
        Ok(Box::new(link::Link::to(address, options)?))
    }
}

fn refuse_datagrams(options: &Options) -> Result<()> {
    match options.datagram {
        true => Err(Error::Unsupported("datagrams")),
        false => Ok(()),
    }
}
