//! Settings for listeners and connections.

use std::time::Duration;

use crate::{Canceller, Provider, Spin};

/// Settings for [`Listener::bind_with`](crate::Listener::bind_with) and
/// [`connect_with`](crate::connect_with). The two sides' settings need not agree.
///
/// ```
/// let config = rdma_msg::Config::default()
///     .max_message_size(1 << 20)
///     .transport(|transport| transport.tos(106));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) transport: rdma_cm::Config,
    pub(crate) max_message_size: u32,
    pub(crate) receive_backlog: usize,
    pub(crate) max_connections: usize,
    pub(crate) push_backlog: usize,
    pub(crate) canceller: Option<Canceller>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            transport: rdma_cm::Config::default()
                .keepalive(Duration::from_secs(15))
                .inline_size(256),
            max_message_size: 1 << 30,
            receive_backlog: 128 << 20,
            max_connections: 10_000,
            push_backlog: 4 << 20,
            canceller: None,
        }
    }
}

impl Config {
    /// The longest message, in either direction; the lower of the two sides' limits holds.
    /// The default is 1 GiB, and the most is one byte under 4 GiB.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.max_message_size = bytes.try_into().unwrap_or(u32::MAX);
        self
    }

    /// How many bytes of whole messages a connection takes in while you are not receiving, so
    /// that two peers that send at once do not deadlock. The default is 128 MiB.
    ///
    /// Each message counts as 32 bytes more than its length. Past the bound the peer's sends
    /// wait, once what it had been allowed has arrived: at most 24 MiB more.
    pub fn receive_backlog(mut self, bytes: usize) -> Self {
        self.receive_backlog = bytes;
        self
    }

    /// How many clients a [server](crate::Listener::serve) has at once. Any more are rejected with
    /// the reason. The default is 10,000.
    pub fn max_connections(mut self, clients: usize) -> Self {
        self.max_connections = clients;
        self
    }

    /// How many bytes may wait for one of a server's clients before its
    /// [handles](crate::serve::Handle) refuse more. The default is 4 MiB.
    ///
    /// Each message counts as 32 bytes more than its length. As much again may be on its way out.
    pub fn push_backlog(mut self, bytes: usize) -> Self {
        self.push_backlog = bytes;
        self
    }

    /// Ends a wait with an error once the peer's host has been silent for `bound`. The default
    /// is 15 s, and `None` turns it off. A peer that is only busy or stopped is never declared
    /// dead: see [`rdma_cm::Config::keepalive`].
    pub fn keepalive(self, bound: impl Into<Option<Duration>>) -> Self {
        self.transport(|transport| transport.keepalive(bound))
    }

    /// How long connecting may take. The default is 10 s.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        self.transport(|transport| transport.connect_timeout(timeout))
    }

    /// How long a wait polls before it sleeps. The default is [`Spin::Adaptive`].
    pub fn spin(self, spin: Spin) -> Self {
        self.transport(|transport| transport.spin(spin))
    }

    /// Uses this provider, whatever [`Provider::detect`] would choose.
    pub fn provider(self, provider: Provider) -> Self {
        self.transport(|transport| transport.provider(provider))
    }

    /// Lets `canceller` stop each wait of whatever is made from this, set-up included.
    pub fn canceller(mut self, canceller: &Canceller) -> Self {
        self.canceller = Some(canceller.clone());
        self
    }

    /// Changes the settings of the layer below, such as the source address or the type of service.
    ///
    /// Queue depths, Read depths, the receive queue and the kind of endpoint are the protocol's to
    /// choose, so those changes have no effect.
    pub fn transport(mut self, change: impl FnOnce(rdma_cm::Config) -> rdma_cm::Config) -> Self {
        self.transport = change(self.transport);
        self
    }
}
