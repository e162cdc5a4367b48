//! The soft provider.

use std::net::SocketAddr;
use std::sync::Arc;

use super::{Backend, Device, Link, Listener, Options};
use crate::error::{Error, Result};

pub(crate) struct Soft;

impl Backend for Soft {
    fn devices(&self) -> Result<Vec<Arc<dyn Device>>> {
        Err(Error::Unsupported("the soft provider"))
    }

    fn listen(&self, _: SocketAddr, _: &Options) -> Result<Box<dyn Listener>> {
        Err(Error::Unsupported("the soft provider"))
    }

    fn resolve(&self, _: SocketAddr, _: &Options) -> Result<Box<dyn Link>> {
        Err(Error::Unsupported("the soft provider"))
    }
}
