//! Settings for listeners and connections.

use std::net::IpAddr;
use std::time::Duration;

use crate::provider::Options;
use crate::{Canceller, Domain, Provider, Result, SharedReceiveQueue, Spin};

/// Settings for a [`Listener`](crate::Listener) or a [`Connector`](crate::Connector).
///
/// The defaults suit most programs. A transport ignores the settings that it has no use for. One
/// that the device cannot meet is reported when the queues are made: at the first post, or else
/// on connecting or accepting.
///
/// ```
/// use std::time::Duration;
///
/// let config = rdma_cm::Config::default()
///     .recv_depth(512)
///     .keepalive(Duration::from_secs(10));
/// ```
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias("rdma_conn_param", "ibv_qp_init_attr", "rdma_set_option"))]
pub struct Config {
    provider: Option<Provider>,
    pub(crate) options: Options,
    pub(crate) send_depth: u32,
    pub(crate) recv_depth: u32,
    pub(crate) segments: u32,
    pub(crate) inline_size: u32,
    pub(crate) solicited_only: bool,
    pub(crate) spin: Spin,
    pub(crate) domain: Option<Domain>,
    pub(crate) shared_queue: Option<SharedReceiveQueue>,
    pub(crate) canceller: Option<Canceller>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            provider: None,
            options: Options {
                datagram: false,
                source: None,
                backlog: 1024,
                timeout: Duration::from_secs(10),
                tos: None,
                ack_timeout: None,
                retry_count: 6,
                rnr_retry_count: 7,
                rnr_timer: rnr_timer_code(Duration::from_micros(640)),
                initiator_depth: 16,
                responder_resources: 16,
                crc: false,
                keepalive: None,
                linger: Duration::from_secs(1),
            },
            send_depth: 128,
            recv_depth: 128,
            segments: 4,
            inline_size: 128,
            solicited_only: false,
            spin: Spin::default(),
            domain: None,
            shared_queue: None,
            canceller: None,
        }
    }
}

/// The longest timeout or keepalive bound, which keeps clock arithmetic from overflowing.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 60 * 60);

impl Config {
    /// Uses this provider, whatever [`Provider::detect`] would choose.
    pub fn provider(mut self, provider: Provider) -> Self {
        self.provider = Some(provider);
        self
    }

    /// How many requests the send queue holds, counting completions not yet collected.
    /// The default is 128; more than the device allows is an error.
    #[doc(alias = "max_send_wr")]
    pub fn send_depth(mut self, requests: u32) -> Self {
        self.send_depth = requests;
        self
    }

    /// How many receives can be posted at once.
    /// The default is 128; more than the device allows is an error.
    #[doc(alias = "max_recv_wr")]
    pub fn recv_depth(mut self, requests: u32) -> Self {
        self.recv_depth = requests;
        self
    }

    /// How many buffers one request can gather or scatter. The default is 4, and the device
    /// may lower it.
    #[doc(alias("max_send_sge", "max_recv_sge"))]
    pub fn max_segments(mut self, buffers: u32) -> Self {
        self.segments = buffers;
        self
    }

    /// Up to this size, a send is copied into the request itself, which is faster.
    /// The default is 128 bytes, and the device may lower it.
    #[doc(alias = "max_inline_data")]
    pub fn inline_size(mut self, bytes: u32) -> Self {
        self.inline_size = bytes;
        self
    }

    /// How many RDMA Reads and atomics this side runs at once; further ones queue behind them.
    /// The default is 16, and the device or the peer may lower it.
    pub fn initiator_depth(mut self, reads: u8) -> Self {
        self.options.initiator_depth = reads;
        self
    }

    /// How many RDMA Reads and atomics the peer may run at once.
    /// The default is 16, and the device may lower it. When accepting, kernel siw raises it to
    /// what the client asks for.
    pub fn responder_resources(mut self, reads: u8) -> Self {
        self.options.responder_resources = reads;
        self
    }

    /// InfiniBand and RoCE: how often a lost packet is sent again, at most 7. The connecting
    /// side's value holds for both. The default is 6, because rxe takes 7 to mean for ever.
    pub fn retry_count(mut self, retries: u8) -> Self {
        self.options.retry_count = retries.min(7);
        self
    }

    /// InfiniBand and RoCE: how often the *peer* tries again when we have no receive posted.
    /// The default is 7, which is the most and means for ever.
    pub fn rnr_retry_count(mut self, retries: u8) -> Self {
        self.options.rnr_retry_count = retries.min(7);
        self
    }

    /// InfiniBand and RoCE: how long the peer pauses when we have no receive posted, rounded
    /// up to one of the steps from 10 µs to 655 ms. The default is 0.64 ms.
    #[doc(alias = "min_rnr_timer")]
    pub fn rnr_timer(mut self, pause: Duration) -> Self {
        self.options.rnr_timer = rnr_timer_code(pause);
        self
    }

    /// InfiniBand and RoCE: how long a packet may go unacknowledged before it is sent again,
    /// rounded up to 4.096 µs times a power of two. By default the kernel chooses.
    #[doc(alias = "RDMA_OPTION_ID_ACK_TIMEOUT")]
    pub fn ack_timeout(mut self, timeout: Duration) -> Self {
        // An exponent of 0 would mean no timeout at all.
        let exponent = (1..31).find(|exponent| 4096 << exponent >= timeout.as_nanos());
        self.options.ack_timeout = Some(exponent.unwrap_or(31));
        self
    }

    /// The IP type of service, which selects a RoCE traffic class.
    #[doc(alias = "RDMA_OPTION_ID_TOS")]
    pub fn tos(mut self, tos: u8) -> Self {
        self.options.tos = Some(tos);
        self
    }

    /// Connects from this local address, and so through its device.
    pub fn source(mut self, address: IpAddr) -> Self {
        self.options.source = Some(address);
        self
    }

    /// How many requests a listener keeps waiting. Past that it rejects the newest, or on soft the
    /// oldest. The default is 1024.
    pub fn backlog(mut self, requests: u32) -> Self {
        self.options.backlog = requests.clamp(1, i32::MAX as u32);
        self
    }

    /// How long resolving a route, connecting and accepting may each take. The default is 10 s.
    ///
    /// The kernel may give up on a connect sooner: siw does 10 s after its request.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout.min(LONGEST);
        self
    }

    /// How long disconnecting or dropping waits for posted sends. The default is 1 s.
    pub fn linger(mut self, limit: Duration) -> Self {
        self.options.linger = limit.min(LONGEST);
        self
    }

    /// Ends a wait with an error once the peer's host has been silent for `bound`.
    /// It is off by default, or with `None`; the least bound is 200 ms.
    ///
    /// The peer's device answers the probes, so a peer that is busy or stopped is never declared
    /// dead. On soft and siw the answer is TCP's acknowledgement; siw needs the kernel's
    /// `tcp_diag` module to see it. Elsewhere a probe is a zero-length RDMA Read, which queues
    /// behind other traffic. So on an iWARP card `bound` must be over three times what the longest
    /// message takes, and on InfiniBand and RoCE a peer that is lost with sends unacknowledged is
    /// found when the [retries](Self::retry_count) run out, which by default takes about 4 s.
    pub fn keepalive(mut self, bound: impl Into<Option<Duration>>) -> Self {
        // Below this, TCP's delayed acknowledgement could pass for silence.
        let shortest = Duration::from_millis(200);
        self.options.keepalive = bound.into().map(|bound| bound.clamp(shortest, LONGEST));
        self
    }

    /// How long a wait polls before it sleeps. The default is [`Spin::Adaptive`].
    pub fn spin(mut self, spin: Spin) -> Self {
        self.spin = spin;
        self
    }

    /// Lets `canceller` stop each wait of whatever is made from this, set-up included.
    pub fn canceller(mut self, canceller: &Canceller) -> Self {
        self.canceller = Some(canceller.clone());
        self
    }

    /// Soft provider: asks for a CRC on every frame. One is used if either side asks.
    pub fn crc(mut self, ask: bool) -> Self {
        self.options.crc = ask;
        self
    }

    /// Puts every connection in `domain`, instead of giving each its own.
    ///
    /// Buffers and regions then work on all of them. In return each peer can use any key of the
    /// domain, and a recycled buffer's spare capacity may hold another peer's bytes.
    pub fn domain(mut self, domain: &Domain) -> Self {
        self.domain = Some(domain.clone());
        self
    }

    /// Makes every connection take its receives from `queue`, and share the queue's domain.
    /// With `None`, the default, each has a queue of its own.
    pub fn shared_receive_queue<'a>(
        mut self,
        queue: impl Into<Option<&'a SharedReceiveQueue>>,
    ) -> Self {
        self.shared_queue = queue.into().cloned();
        match self.shared_queue.clone() {
            Some(queue) => self.domain(queue.domain()),
            None => self,
        }
    }

    /// Wakes a sleeping receiver only for a message that was sent as
    /// [solicited](crate::SendOptions::solicited). Earlier messages are delivered first, and a
    /// call still returns at once any message that has already arrived.
    ///
    /// A wait that wakes for another reason returns those too. [`keepalive`](Self::keepalive) is
    /// one. Without it, a [`RecvHalf`](crate::RecvHalf) on rxe looks for a failed send each second.
    pub fn solicited_only(mut self, solicited_only: bool) -> Self {
        self.solicited_only = solicited_only;
        self
    }

    /// Makes unreliable datagram endpoints instead of reliable connections.
    ///
    /// Connecting then only looks up the listener's endpoint, to which sends go by default. The
    /// accepting side answers along a [`Route`](crate::Route). A datagram holds at most
    /// [`max_message_size`](crate::Endpoint::max_message_size) bytes and may be lost, and
    /// neither side hears when the other leaves.
    #[doc(alias("RDMA_PS_UDP", "IBV_QPT_UD"))]
    pub fn datagram(mut self, datagram: bool) -> Self {
        self.options.datagram = datagram;
        self
    }

    pub(crate) fn chosen_provider(&self) -> Result<Provider> {
        let implied = self
            .domain
            .as_ref()
            .map(|domain| domain.device().provider());
        self.provider.or(implied).map_or_else(Provider::detect, Ok)
    }
}

/// InfiniBand's codes 1 to 31 stand for 1, 2, 3, 4, 6, 8, 12, 16… times 10 µs, and 0 for 655 ms.
fn rnr_timer_code(pause: Duration) -> u8 {
    let micros = |code: u8| match code {
        1 => 10,
        even if even % 2 == 0 => 10 << (even / 2),
        odd => 15 << (odd / 2),
    };
    (1..32)
        .find(|&code| micros(code) >= pause.as_micros())
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_timer_rounds_up_to_infinibands_table() {
        let table = [
            (0, 1),
            (20, 2),
            (30, 3),
            (41, 5),
            (640, 12),
            (641, 13),
            (491_520, 31),
            (491_521, 0),
        ];
        for (micros, code) in table {
            assert_eq!(
                rnr_timer_code(Duration::from_micros(micros)),
                code,
                "{micros} µs"
            );
        }
    }

    #[test]
    fn ack_timeout_rounds_up_and_is_never_infinite() {
        let exponent = |timeout| Config::default().ack_timeout(timeout).options.ack_timeout;
        assert_eq!(exponent(Duration::ZERO), Some(1));
        assert_eq!(exponent(Duration::from_millis(67)), Some(14));
        assert_eq!(exponent(Duration::MAX), Some(31));
    }
}
