//! A link that is not yet connected, and whose queues are made on first use.

use std::sync::OnceLock;
use std::time::Instant;

use crate::error::within;
use crate::os::{ProcessBound, get_or_try_init};
use crate::provider::{Link, QueueOptions, Sources};
use crate::queue::{Connection, RESERVED_SLOTS, Sink};
use crate::wait::sleep;
use crate::{Canceller, Config, Device, Domain, Endpoint, Error, PostError, Result, WorkId};

pub(super) struct Pending {
    pub config: Config,
    pub device: Device,
    domain: OnceLock<Domain>,
    /// Exactly one of these two is there.
    bare: Option<ProcessBound<Box<dyn Link>>>,
    endpoint: Option<Endpoint>,
}

impl Pending {
    pub fn new(link: Box<dyn Link>, config: Config) -> Result<Self> {
        let device = Device(link.device()?);
        Ok(Self {
            config,
            device,
            domain: OnceLock::new(),
            bare: Some(ProcessBound::new(link)),
            endpoint: None,
        })
    }

    pub fn link(&self) -> &dyn Link {
        match (&self.bare, &self.endpoint) {
            (Some(link), _) => &***link,
            (None, endpoint) => endpoint
                .as_ref()
                .expect("the link is in one of them")
                .connection()
                .link(),
        }
    }

    pub fn check_process(&self) -> Result<()> {
        self.bare
            .iter()
            .try_for_each(|link| link.process().check())?;
        self.endpoint
            .iter()
            .try_for_each(|endpoint| endpoint.connection().check_process())
    }

    pub fn configure(&mut self, config: &Config) -> Result<()> {
        if self.domain.get().is_some() {
            return Err(Error::invalid(
                "configure a connection before allocating or posting for it",
            ));
        }
        if config.options.datagram != self.config.options.datagram {
            return Err(Error::invalid(
                "a connection cannot change to or from datagrams; choose before binding or resolving",
            ));
        }
        self.config = config.clone();
        Ok(())
    }

    pub fn domain(&self) -> Result<&Domain> {
        self.check_process()?;
        get_or_try_init(&self.domain, || match &self.config.domain {
            None => Domain::new(&self.device),
            Some(shared) if *shared.device() == self.device => Ok(shared.clone()),
            Some(shared) => Err(Error::invalid(format!(
                "the configured domain is on {}, but the connection is on {}; make a domain for each device",
                shared.device().name(),
                self.device.name()
            ))),
        })
    }

    pub fn post(&mut self, sink: Sink) -> Result<WorkId, PostError<Sink>> {
        match self.endpoint() {
            Ok(endpoint) => endpoint.recv_queue().post(sink),
            Err(error) => Err(PostError::new(error, sink)),
        }
    }

    pub fn into_endpoint(mut self) -> Result<(Endpoint, Config)> {
        self.endpoint()?;
        Ok((self.endpoint.expect("it was just made"), self.config))
    }

    pub fn endpoint(&mut self) -> Result<&mut Endpoint> {
        let domain = self.domain()?.clone();
        if let Some(link) = &mut self.bare {
            let options = queue_options(&self.config, &domain)?;
            let limits = link.create_queues(domain.provider().clone(), &options)?;
            self.endpoint = self.bare.take().map(|link| {
                Endpoint::new(
                    Connection::new(link, domain, limits, options.segments, &self.config),
                    &self.config,
                )
            });
        }
        Ok(self.endpoint.as_mut().expect("the link is in one of them"))
    }
}

fn queue_options(config: &Config, domain: &Domain) -> Result<QueueOptions> {
    let can = domain.device().capabilities();
    let (datagram, shared) = (config.options.datagram, config.shared_queue.as_ref());
    if datagram && !can.datagrams {
        return Err(Error::Unsupported("datagrams"));
    }
    if datagram && shared.is_some() {
        return Err(Error::Unsupported("shared receive queues for datagrams"));
    }
    if config.solicited_only && !can.solicited_only_waits {
        return Err(Error::Unsupported("waiting for solicited messages only"));
    }
    if shared.is_some_and(|shared| shared.domain() != domain) {
        return Err(Error::invalid(
            "the shared receive queue is not in the configured domain; configure the queue's own",
        ));
    }
    within(
        "the send depth",
        config.send_depth.into(),
        (can.max_queue_depth - RESERVED_SLOTS).into(),
    )?;
    within(
        "the receive depth",
        config.recv_depth.into(),
        can.max_queue_depth.into(),
    )?;
    Ok(QueueOptions {
        send_depth: config.send_depth + RESERVED_SLOTS,
        recv_depth: shared
            .map_or(config.recv_depth, |shared| shared.depth())
            .max(1),
        // A datagram's header takes a segment of its own.
        segments: config
            .segments
            .max(1 + u32::from(datagram))
            .min(can.max_segments),
        inline_size: config.inline_size,
        solicited_only: config.solicited_only,
        shared: shared.map(|shared| shared.provider()),
    })
}

/// Sleeps on `link`'s state until `outcome` has one. `None` means that `deadline` passed.
pub(super) fn await_state<T>(
    link: &dyn Link,
    canceller: Option<&Canceller>,
    deadline: Instant,
    mut outcome: impl FnMut() -> Option<Result<T>>,
) -> Result<Option<T>> {
    loop {
        Canceller::check(canceller)?;
        if let Some(outcome) = outcome() {
            return outcome.map(Some);
        }
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            return Ok(None);
        };
        let time = link.longest_sleep().map_or(left, |most| most.min(left));
        sleep(&link.watches(Sources::STATE), canceller, Some(time))?;
    }
}

/// Waits for the handshake. A connection that came up counts even if it has already ended,
/// since the peer may have sent something in between.
pub(super) fn await_established(
    connection: &Connection,
    config: &Config,
    deadline: Instant,
) -> Result<Option<()>> {
    await_state(
        connection.link(),
        config.canceller.as_ref(),
        deadline,
        || {
            connection.read_events();
            match connection.is_established() {
                true => Some(Ok(())),
                false => connection.cause().cloned().map(Err),
            }
        },
    )
}

/// The methods that a connector and a request share. Needs `self.pending`.
macro_rules! pending_methods {
    () => {
        /// Takes an empty buffer from the connection's domain: see [`Domain::alloc`].
        ///
        /// # Errors
        ///
        /// As [`domain`](Self::domain), and [`Error::MemoryLock`] past `ulimit -l`.
        pub fn alloc(&self, capacity: usize) -> Result<Buffer> {
            self.domain()?.alloc(capacity)
        }

        /// Posts a receive, so that it is there for the peer's very first message. Never blocks.
        ///
        /// # Errors
        ///
        /// As [`Endpoint::post_recv`]. The first post makes the queues, so it also reports
        /// settings that the device cannot meet, as [`Error::TooLarge`] or [`Error::Unsupported`].
        #[doc(alias("rdma_create_qp", "rdma_create_qp_ex"))]
        pub fn post_recv(&mut self, buffer: Buffer) -> Result<WorkId, PostError<Buffer>> {
            Sink::post_one(buffer, |sink| self.pending.post(sink))
        }

        /// Posts one receive that fills `buffers` in turn.
        ///
        /// # Errors
        ///
        /// As [`post_recv`](Self::post_recv) and [`Endpoint::post_recv_scattered`].
        pub fn post_recv_scattered(
            &mut self,
            buffers: Vec<Buffer>,
        ) -> Result<WorkId, PostError<Vec<Buffer>>> {
            Sink::post_many(buffers, |sink| self.pending.post(sink))
        }

        /// The domain that the connection will have, made on first use.
        ///
        /// # Errors
        ///
        /// [`Error::Os`] if the device refuses, or [`Error::InvalidInput`] if the configured
        /// domain is on another device.
        pub fn domain(&self) -> Result<&Domain> {
            self.pending.domain()
        }

        /// The device that will carry the connection.
        pub fn device(&self) -> &Device {
            &self.pending.device
        }

        /// The peer's address.
        pub fn peer_addr(&self) -> SocketAddr {
            self.pending.link().peer_addr()
        }

        /// Uses `config` for the rest of this connection, for settings that depend on the device
        /// or the peer, such as a shared domain. Those that concern addressing have no effect now.
        ///
        /// # Errors
        ///
        /// [`Error::InvalidInput`] once something has been allocated or posted, or if `config`
        /// differs on datagrams.
        pub fn configure(&mut self, config: &Config) -> Result<()> {
            self.pending.configure(config)
        }
    };
}
