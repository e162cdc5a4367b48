//! The server: one table, and a handler for each client.

use std::collections::HashMap;
use std::fmt::Debug;
use std::net::ToSocketAddrs;
use std::sync::{Arc, Mutex};

use rdma_msg::serve::{Client, Server};
use rdma_msg::{Bytes, Listener, Result};

use crate::protocol::*;

/// Each key's entry is the whole reply to a `GET`, so answering one copies nothing.
type Table = Mutex<HashMap<Vec<u8>, Bytes>>;

pub fn start(address: impl ToSocketAddrs + Debug, threads: usize) -> Result<Server> {
    let table = Arc::new(Table::default());
    Listener::bind(address)?.serve(threads, move |_| {
        let table = table.clone();
        move |request: Bytes, client: &mut Client| client.send(answer(&table, &request))
    })
}

fn answer(table: &Table, request: &[u8]) -> Bytes {
    let mut table = table.lock().expect("no handler panics");
    let found = match Request::parse(request) {
        Some(Request { verb: GET, key, .. }) => match table.get(key) {
            Some(reply) => return reply.clone(),
            None => None,
        },
        Some(Request {
            verb: PUT,
            key,
            value,
        }) => table.insert(key.into(), [&[FOUND], value].concat().into()),
        Some(Request {
            verb: DELETE, key, ..
        }) => table.remove(key),
        _ => return Bytes::from_static(&[MALFORMED]),
    };
    Bytes::from_static(if found.is_some() { &[FOUND] } else { &[ABSENT] })
}
