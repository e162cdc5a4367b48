//! The calls that never block, which the async types have just as the blocking ones do.

/// Needs `self.get_mut()`. `$from` is the blocking type whose docs to link to.
macro_rules! forward {
    ($from:ident: $(
        fn $name:ident $(<$P:ident>)? ($($argument:ident: $type:ty),*) -> $output:ty;
    )*) => {$(
        #[doc = concat!(
            "As [the blocking type's](crate::", stringify!($from), "::", stringify!($name), ")."
        )]
        /// Never waits.
        #[inline]
        #[allow(clippy::missing_errors_doc)]
        pub fn $name $(<$P: crate::Payload>)? (&mut self, $($argument: $type),*) -> $output {
            self.get_mut().$name($($argument),*)
        }
    )*};
}

macro_rules! forward_post_recv {
    ($from:ident) => {
        forward! { $from:
            fn post_recv(buffer: Buffer) -> Result<WorkId, PostError<Buffer>>;
            fn post_recv_scattered(buffers: Vec<Buffer>) -> Result<WorkId, PostError<Vec<Buffer>>>;
        }
    };
}

macro_rules! forward_receiving {
    () => {
        forward_post_recv!(Endpoint);
        forward! { Endpoint:
            fn try_get_recv_completion() -> Result<Option<RecvCompletion>>;
            fn route_to_sender(datagram: &RecvCompletion) -> Result<Route>;
        }
    };
}

macro_rules! forward_sending {
    () => {
        forward! { Endpoint:
            fn try_send(bytes: &[u8]) -> Result<()>;
            fn post_send<P>(payload: P) -> Result<WorkId, PostError<P>>;
            fn post_send_with<P>(payload: P, options: SendOptions<'_>) -> Result<WorkId, PostError<P>>;
            fn post_write<P>(payload: P, to: RemoteSlice) -> Result<WorkId, PostError<P>>;
            fn post_write_with<P>(payload: P, to: RemoteSlice, options: SendOptions<'_>)
                -> Result<WorkId, PostError<P>>;
            fn post_read(buffer: Buffer, from: RemoteSlice) -> Result<WorkId, PostError<Buffer>>;
            fn post_compare_swap(at: RemoteSlice, expected: u64, new: u64) -> Result<WorkId>;
            fn post_fetch_add(at: RemoteSlice, add: u64) -> Result<WorkId>;
            fn try_get_send_completion() -> Result<Option<SendCompletion>>;
        }
    };
}
