//! The verbs provider.

use std::net::SocketAddr;
use std::sync::Arc;

use super::{Backend, Device, Link, Listener, Options};
use crate::error::{Error, Result};

pub(crate) struct Verbs;

impl Backend for Verbs {
    fn devices(&self) -> Result<Vec<Arc<dyn Device>>> {
        Err(Error::Unsupported("the verbs provider"))
    }

    fn listen(&self, _: SocketAddr, _: &Options) -> Result<Box<dyn Listener>> {
        Err(Error::Unsupported("the verbs provider"))
    }

    fn resolve(&self, _: SocketAddr, _: &Options) -> Result<Box<dyn Link>> {
        Err(Error::Unsupported("the verbs provider"))
    }
}

pub(crate) mod sys {
    #![allow(non_camel_case_types, missing_docs, missing_debug_implementations)]
    pub enum rdma_cm_id {}
    pub enum ibv_qp {}
    pub enum ibv_cq {}
    pub enum ibv_pd {}
    pub enum ibv_mr {}
}
