//! A seeded mix of sends, posts and waits on both ends, checked against a model of the queues.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use harness::{Result, assert_error, pair};
use rdma_cm::{Config, Endpoint, Error, Interest, RecvCompletion, Spin, WorkId};

use crate::fixtures::{holding, pattern, scaled};

harness::tests![random_calls_agree_with_the_model];

const LARGEST: usize = 6000;

/// One end, and what it must hold.
struct End {
    endpoint: Endpoint,
    depth: usize,
    /// Receives posted and not collected.
    receives: VecDeque<WorkId>,
    /// Messages sent to this end and not collected.
    inbound: VecDeque<Vec<u8>>,
    /// Sends posted and not collected.
    sends: VecDeque<WorkId>,
}

fn random_calls_agree_with_the_model() -> Result<()> {
    for seed in 0..scaled(40, 4).into() {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let depth = [1, 3, 8, 40][seed as usize % 4];
        let spin = if random.bool() {
            Spin::Never
        } else {
            Spin::Adaptive
        };
        let (client, server) = pair(
            &Config::default()
                .send_depth(depth)
                .recv_depth(depth)
                .spin(spin),
            0,
            0,
        )?;
        let [mut client, mut server] = [client, server].map(|endpoint| End::new(endpoint, depth));
        for _ in 0..scaled(3000, 1500) {
            match random.bool() {
                true => client.step(&mut server, &mut random)?,
                false => server.step(&mut client, &mut random)?,
            }
        }
        server.endpoint.flush()?;
        client.endpoint.disconnect()?;
        while !server.inbound.is_empty() {
            let message = server.endpoint.get_recv_completion()?;
            server.check(&message);
        }
        assert_error!(
            server.endpoint.wait(Interest::RECV, None),
            Error::Disconnected
        );
    }
    Ok(())
}

impl End {
    fn new(endpoint: Endpoint, depth: u32) -> Self {
        let (receives, inbound, sends) = Default::default();
        Self {
            endpoint,
            depth: depth as usize,
            receives,
            inbound,
            sends,
        }
    }

    fn step(&mut self, peer: &mut Self, random: &mut Rng) -> Result<()> {
        match random.u8(..12) {
            0..3 => self.post_recv()?,
            3..7 if peer.inbound.len() < peer.receives.len() => {
                let length = if random.bool() {
                    random.usize(..200)
                } else {
                    random.usize(..=LARGEST)
                };
                let message = pattern(random.usize(..251), length);
                if self.send(&message, random.bool())? {
                    peer.inbound.push_back(message);
                }
            }
            7..9 => self.receive(random)?,
            9 => self.collect_send()?,
            10 => self.look()?,
            11 => self.endpoint.flush()?,
            _ => {}
        }
        let stats = self.endpoint.stats();
        assert!(
            [stats.send, stats.recv]
                .iter()
                .all(|queue| queue.arms <= queue.events + 1)
        );
        Ok(())
    }

    fn post_recv(&mut self) -> Result<()> {
        let outcome = self
            .endpoint
            .post_recv(self.endpoint.alloc(LARGEST)?)
            .map_err(Error::from);
        if self.receives.len() == self.depth {
            assert_error!(outcome, Error::QueueFull);
        } else {
            self.receives.push_back(outcome?);
        }
        Ok(())
    }

    fn send(&mut self, message: &[u8], copied: bool) -> Result<bool> {
        let has_room = self.sends.len() < self.depth;
        let outcome = loop {
            if copied {
                break self.endpoint.send(message);
            }
            match self
                .endpoint
                .post_send(holding(self.endpoint.domain(), message)?)
            {
                // Copied sends are in the way, and finish by themselves.
                Err(refused) if has_room && matches!(refused.error, Error::QueueFull) => {
                    self.endpoint.wait(Interest::SEND, None)?;
                }
                outcome => {
                    break outcome
                        .map(|id| self.sends.push_back(id))
                        .map_err(Error::from);
                }
            }
        };
        if has_room {
            outcome?;
        } else {
            assert_error!(outcome, Error::QueueFull);
        }
        Ok(has_room)
    }

    fn receive(&mut self, random: &mut Rng) -> Result<()> {
        let (endpoint, mut messages) = (&mut self.endpoint, Vec::new());
        match random.u8(..3) {
            0 => messages.extend(endpoint.try_get_recv_completion()?),
            _ if self.receives.is_empty() => drop(assert_error!(
                endpoint.get_recv_completion(),
                Error::NothingPosted
            )),
            _ if self.inbound.is_empty() => {
                assert_error!(
                    endpoint.get_recv_completion_timeout(Duration::ZERO),
                    Error::TimedOut { .. }
                );
            }
            1 => messages.push(endpoint.get_recv_completion()?),
            _ => {
                let max = random.usize(1..20);
                assert!((1..=max).contains(&endpoint.get_recv_completions(
                    &mut messages,
                    max,
                    None
                )?));
            }
        }
        messages.iter().for_each(|message| self.check(message));
        Ok(())
    }

    fn check(&mut self, message: &RecvCompletion) {
        assert_eq!(Some(message.id()), self.receives.pop_front());
        assert!(Some(message.data()) == self.inbound.pop_front().as_deref());
    }

    fn collect_send(&mut self) -> Result<()> {
        let outcome = self.endpoint.get_send_completion();
        match self.sends.pop_front() {
            Some(id) => assert_eq!(outcome?.id(), id),
            None => drop(assert_error!(outcome, Error::NothingPosted)),
        }
        Ok(())
    }

    /// The calls that collect nothing.
    fn look(&mut self) -> Result<()> {
        if self.inbound.is_empty() {
            assert!(self.endpoint.prepare_to_wait_for(Interest::RECV)?);
        } else {
            assert_eq!(self.endpoint.wait(Interest::RECV, None)?, Interest::RECV);
            assert!(!self.endpoint.prepare_to_wait()?);
        }
        Ok(())
    }
}
