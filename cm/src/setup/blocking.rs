//! A connect that can block, on a thread that the caller can walk away from.
//!
//! On iWARP `rdma_connect` waits for TCP with no timeout. Destroying the identifier then waits
//! for the peer's answer, which on siw can take 10 s. So the thread does that too.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use crate::connection::Connection;
use crate::error::{During, Result};
use crate::os::without_signals;
use crate::provider::Options;

/// The thread holds the connection until this is dropped, which never blocks.
pub(super) struct BlockingConnect {
    hold: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl BlockingConnect {
    /// A failure of the call ends the connection.
    pub fn start(
        connection: &Arc<Connection>,
        private_data: &[u8],
        options: &Options,
    ) -> Result<Self> {
        let (connection, data, options) =
            (connection.clone(), private_data.to_vec(), options.clone());
        let (hold, released) = mpsc::channel();
        let connect = move || {
            if let Err(error) = connection.link().connect(&data, &options) {
                connection.end(error);
            }
            let _ = released.recv();
        };
        let builder = thread::Builder::new().name("rdma-cm-connect".into());
        // A signal would fail the call.
        let thread =
            without_signals(|| builder.spawn(connect)).during("start a thread to connect")?;
        Ok(Self { hold, thread })
    }

    /// Once the peer has answered: waits for the thread to let go of the connection.
    pub fn finish(self) {
        drop(self.hold);
        let _ = self.thread.join();
    }
}
