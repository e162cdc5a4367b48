//! The soft provider on one side, and the C programs on a kernel iWARP device on the other.

use harness::{Result, device, skip};
use rdma_cm::{Provider, Transport};

use crate::exchange::{cmatose, rdma_client, rping};
use crate::program::Side::{self, Soft, Stock};

harness::tests![
    rdma_client_works_in_both_roles,
    cmatose_works_in_both_roles,
    rping_validates_reads_and_writes_in_both_roles,
    rping_validates_reads_and_writes_with_crc_in_both_roles,
];

fn in_both_roles(exchange: impl Fn(Side, Side) -> Result<()>) -> Result<()> {
    let device = device()?;
    if (device.provider(), device.transport()) != (Provider::Verbs, Transport::Iwarp) {
        return skip("the other side needs a kernel iWARP device, such as siw");
    }
    exchange(Stock, Soft)?;
    exchange(Soft, Stock)
}

fn rdma_client_works_in_both_roles() -> Result<()> {
    in_both_roles(rdma_client)
}

fn cmatose_works_in_both_roles() -> Result<()> {
    in_both_roles(cmatose)
}

fn rping_validates_reads_and_writes_in_both_roles() -> Result<()> {
    in_both_roles(|server, client| rping(server, client, ""))
}

fn rping_validates_reads_and_writes_with_crc_in_both_roles() -> Result<()> {
    in_both_roles(|server, client| rping(server, client, "--crc"))
}
