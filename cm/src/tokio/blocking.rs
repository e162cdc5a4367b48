//! Calls that have no form that does not block.

use std::panic::resume_unwind;

use tokio::runtime::Handle;

use crate::{Canceller, Error, Result};

/// Runs `call` on one of tokio's threads for blocking work.
///
/// Dropping the future sets the canceller that `call` was given. Its result is then dropped on such
/// a thread too.
///
/// # Errors
///
/// `call`'s, [`Error::Os`] if the process has run out of descriptors, [`Error::InvalidInput`]
/// outside a runtime, and [`Error::Cancelled`] if the runtime is shutting down.
pub async fn unblock<T: Send + 'static, E: From<Error> + Send + 'static>(
    call: impl FnOnce(&Canceller) -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    struct CancelOnDrop(Canceller);

    impl Drop for CancelOnDrop {
        fn drop(&mut self) {
            self.0.cancel();
        }
    }

    let guard = CancelOnDrop(Canceller::new()?);
    let canceller = guard.0.clone();
    let task = runtime()?.spawn_blocking(move || DropElsewhere::new(call(&canceller)));
    match task.await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result.into_inner(),
        Err(Ok(panic)) => resume_unwind(panic),
        Err(Err(_)) => Err(Error::Cancelled.into()),
    }
}

pub(super) fn runtime() -> Result<Handle> {
    Handle::try_current().map_err(|_| Error::invalid("this call needs a tokio runtime"))
}

/// A value whose drop may block, and so happens on a thread for blocking work. A runtime that
/// shuts down finishes those drops first, so last messages still get their time.
pub(super) struct DropElsewhere<T: Send + 'static> {
    value: Option<T>,
    pub may_block: bool,
}

const THERE: &str = "the value is there until it is consumed";

impl<T: Send + 'static> DropElsewhere<T> {
    pub fn new(value: T) -> Self {
        let (value, may_block) = (Some(value), true);
        Self { value, may_block }
    }

    #[inline]
    pub fn get(&self) -> &T {
        self.value.as_ref().expect(THERE)
    }

    #[inline]
    pub fn get_mut(&mut self) -> &mut T {
        self.value.as_mut().expect(THERE)
    }

    pub fn into_inner(mut self) -> T {
        self.value.take().expect(THERE)
    }
}

impl<T: Send + 'static> Drop for DropElsewhere<T> {
    fn drop(&mut self) {
        if self.may_block
            && let (Some(value), Ok(runtime)) = (self.value.take(), Handle::try_current())
        {
            runtime.spawn_blocking(move || drop(value));
        }
    }
}
