//! A connect that can block, on a thread that the caller can walk away from.
//!
//! On iWARP `rdma_connect` waits for TCP with no timeout. Destroying the identifier then waits
//! for the peer's answer, which on siw can take 10 s. So the thread does that too.

use std::sync::{Arc, mpsc};
use std::thread;

use crate::error::{During, Result};
use crate::os::without_signals;
use crate::provider::Options;
use crate::queue::Connection;

/// The thread lives until this is dropped, which never blocks.
pub(super) struct BlockingConnect {
    /// What is sent here, the thread drops last.
    keep: mpsc::Sender<Arc<Connection>>,
    /// Closes once the call has returned, and the thread has let go of the connection.
    returned: mpsc::Receiver<()>,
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
        let ((keep, kept), (calling, returned)) = (mpsc::channel(), mpsc::channel());
        let connect = move || {
            if let Err(error) = connection.link().connect(&data, &options) {
                connection.end(error);
            }
            drop((connection, calling));
            drop(Vec::from_iter(kept));
        };
        let builder = thread::Builder::new().name("rdma-cm-connect".into());
        // A signal would fail the call.
        without_signals(|| builder.spawn(connect)).during("start a thread to connect")?;
        Ok(Self { keep, returned })
    }

    /// Leaves it to the thread to destroy the connection, if this outlives its other handles.
    pub fn give_up(self, connection: &Arc<Connection>) -> Self {
        let _ = self.keep.send(connection.clone());
        self
    }

    /// Once the peer has answered: waits for the thread to let go of the connection.
    pub fn finish(self) {
        let _ = self.returned.recv();
    }
}
