//! What this suite's tests share.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::Poll;

use harness::{Result, bind};
use rdma_cm::dispatcher::{Handler, Turn};
use rdma_cm::{Config, Connector, Dispatcher, Endpoint, Error, RecvCompletion};

/// The receives that each side keeps posted, and their size.
pub const RECEIVES: usize = 16;
pub const SIZE: usize = 64;

/// Echoes each message, once `before` has seen it, and reports its close.
pub struct Echo<F = fn(&[u8], &Turn<'_>)> {
    before: F,
    closed: Sender<Error>,
}

impl Echo {
    pub fn plain() -> (Self, Receiver<Error>) {
        Echo::with(|_, _| {})
    }
}

impl<F: FnMut(&[u8], &Turn<'_>)> Echo<F> {
    /// The receiver disconnects when the handler is dropped, so collecting it counts the closes.
    pub fn with(before: F) -> (Self, Receiver<Error>) {
        let (closed, closes) = channel();
        (Self { before, closed }, closes)
    }
}

impl<F: FnMut(&[u8], &Turn<'_>) + Send + 'static> Handler for Echo<F> {
    fn on_recv(
        &mut self,
        endpoint: &mut Endpoint,
        message: RecvCompletion,
        turn: &Turn<'_>,
    ) -> rdma_cm::Result<()> {
        let bytes = message.data().to_vec();
        endpoint.post_recv(message.into_buffer())?;
        (self.before)(&bytes, turn);
        endpoint.try_send(&bytes)
    }

    fn on_close(&mut self, cause: Error) {
        let _ = self.closed.send(cause);
    }
}

/// The cause of the one close that a handler must have had.
pub fn only_close(closes: Receiver<Error>) -> Error {
    let [cause] = <[Error; 1]>::try_from(Vec::from_iter(closes)).expect("not exactly one close");
    cause
}

/// Two threads that echo for every client.
pub fn echo_server() -> Result<(Dispatcher, SocketAddr)> {
    let (dispatcher, listener) = (Dispatcher::new(2)?, bind(&Config::default())?);
    let address = listener.local_addr();
    dispatcher.listen(listener, |mut request, registry| {
        request.post_recv(request.alloc(SIZE)?)?;
        let endpoint = request.accept_nowait(&[])?;
        registry.add(endpoint, Echo::plain().0).map(drop)
    })?;
    Ok((dispatcher, address))
}

pub fn connect(address: SocketAddr, config: &Config) -> rdma_cm::Result<Endpoint> {
    let mut connector = Connector::resolve(address, config)?;
    connector.post_recv(connector.alloc(SIZE)?)?;
    connector.connect()
}

pub fn pair() -> Result<(Endpoint, Endpoint)> {
    harness::pair(&Config::default(), RECEIVES, SIZE)
}

pub fn expect(endpoint: &mut Endpoint, bytes: &[u8]) -> rdma_cm::Result<()> {
    let message = endpoint.get_recv_completion()?;
    assert_eq!(message.data(), bytes);
    endpoint.post_recv(message.into_buffer())?;
    Ok(())
}

pub fn round_trip(endpoint: &mut Endpoint, bytes: &[u8]) -> rdma_cm::Result<()> {
    endpoint.send(bytes)?;
    expect(endpoint, bytes)
}

/// Runs `test` on a runtime with one thread, so that a call that blocked it would hang the test.
pub fn on_one_thread(test: impl Future<Output = Result<()>>) -> Result<()> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build()?.block_on(test)
}

/// Lets a `select!` drop `future` once it has been pending `polls` times.
pub async fn dropped_after<T>(polls: usize, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut left) = (pin!(future), polls);
    let other_branch = poll_fn(|cx| {
        cx.waker().wake_by_ref();
        left -= 1;
        if left == 0 {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    });
    let outcome = tokio::select! {
        biased;
        outcome = &mut future => Some(outcome),
        () = other_branch => None,
    };
    // The other tasks and the reactor must get to run, or nothing would ever change.
    tokio::task::yield_now().await;
    outcome
}

/// Evaluates `$future` anew, dropping it after 1, 2 or 3 polls in turn, until one finishes. Adds
/// the drops to `$drops`.
#[macro_export]
macro_rules! despite_drops {
    ($drops:expr, $future:expr) => {
        loop {
            match $crate::support::dropped_after(1 + $drops % 3, $future).await {
                Some(outcome) => break outcome,
                None => $drops += 1,
            }
        }
    };
}
