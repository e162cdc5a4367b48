//! How a work request ended.

use std::fmt;

/// The status of a completion, numbered as `enum ibv_wc_status`. Unknown values stay data.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
#[doc(alias = "ibv_wc_status")]
pub struct Status(pub u32);

macro_rules! statuses {
    ($($name:ident = $value:literal, $c_name:literal, $meaning:literal;)*) => {
        impl Status {
            $(
                #[doc = concat!("`", $c_name, "`: ", $meaning, ".")]
                #[doc(alias = $c_name)]
                pub const $name: Self = Self($value);
            )*
        }

        impl fmt::Display for Status {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($value => f.write_str(concat!($meaning, " (", $c_name, ")")),)*
                    other => write!(f, "the device reported ibv_wc_status {other}"),
                }
            }
        }
    };
}

statuses! {
    SUCCESS = 0, "IBV_WC_SUCCESS", "it succeeded";
    LOCAL_LENGTH = 1, "IBV_WC_LOC_LEN_ERR", "the data does not fit the local buffer";
    LOCAL_OPERATION = 2, "IBV_WC_LOC_QP_OP_ERR", "the local device could not carry it out";
    LOCAL_PROTECTION = 4, "IBV_WC_LOC_PROT_ERR", "the local memory is not registered for it";
    FLUSHED = 5, "IBV_WC_WR_FLUSH_ERR", "the connection had already failed";
    BAD_RESPONSE = 7, "IBV_WC_BAD_RESP_ERR", "the peer's device gave the wrong kind of answer";
    LOCAL_ACCESS = 8, "IBV_WC_LOC_ACCESS_ERR", "the peer wrote to memory that is closed to it";
    REMOTE_INVALID_REQUEST = 9, "IBV_WC_REM_INV_REQ_ERR",
        "the peer refused it; its receive may be too small, or its Read depth too low";
    REMOTE_ACCESS = 10, "IBV_WC_REM_ACCESS_ERR",
        "the peer refused the key, the range or the kind of access";
    REMOTE_OPERATION = 11, "IBV_WC_REM_OP_ERR",
        "the peer could not carry it out; its receive may be too small";
    RETRIES_EXCEEDED = 12, "IBV_WC_RETRY_EXC_ERR",
        "the peer does not answer; it is gone, or the network is down";
    RNR_RETRIES_EXCEEDED = 13, "IBV_WC_RNR_RETRY_EXC_ERR", "the peer posted no receive in time";
    FATAL = 19, "IBV_WC_FATAL_ERR", "the device failed";
    GENERAL = 21, "IBV_WC_GENERAL_ERR", "the transport failed";
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
