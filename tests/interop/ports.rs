//! Each port against itself and against the C original, on the device under test.

use std::process::Output;

use harness::{Result, bind, example, ip};
use rdma_cm::Config;

use crate::exchange::{cmatose, rdma_client, rping, udaddy};
use crate::program::Side::{Ours, Stock};

harness::tests![
    rdma_client_talks_to_our_server,
    rdma_client_talks_to_the_stock_server,
    rdma_server_serves_the_stock_client,
    rping_pings_our_server,
    rping_pings_the_stock_server,
    rping_serves_the_stock_client,
    cmatose_talks_to_our_server,
    cmatose_talks_to_the_stock_server,
    cmatose_serves_the_stock_client,
    udaddy_talks_to_itself_and_to_the_stock_program_in_both_roles,
    a_failure_is_one_line_and_status_1,
];

fn rdma_client_talks_to_our_server() -> Result<()> {
    rdma_client(Ours, Ours)
}

fn rdma_client_talks_to_the_stock_server() -> Result<()> {
    rdma_client(Stock, Ours)
}

fn rdma_server_serves_the_stock_client() -> Result<()> {
    rdma_client(Ours, Stock)
}

fn rping_pings_our_server() -> Result<()> {
    rping(Ours, Ours, "")
}

fn rping_pings_the_stock_server() -> Result<()> {
    rping(Stock, Ours, "")
}

fn rping_serves_the_stock_client() -> Result<()> {
    rping(Ours, Stock, "")
}

fn cmatose_talks_to_our_server() -> Result<()> {
    cmatose(Ours, Ours)
}

fn cmatose_talks_to_the_stock_server() -> Result<()> {
    cmatose(Stock, Ours)
}

fn cmatose_serves_the_stock_client() -> Result<()> {
    cmatose(Ours, Stock)
}

/// One test, because udaddy's port is fixed.
fn udaddy_talks_to_itself_and_to_the_stock_program_in_both_roles() -> Result<()> {
    udaddy(Ours, Ours)?;
    udaddy(Stock, Ours)?;
    udaddy(Ours, Stock)
}

fn a_failure_is_one_line_and_status_1() -> Result<()> {
    let taken = bind(&Config::default())?;
    let (ip, port) = (ip(), taken.local_addr().port());
    for (name, arguments, cause) in [
        ("rdma_server", format!("-s {ip} -p {port}"), "port"),
        ("rdma_client", "-p 65536".into(), "65536"),
        ("rping", format!("-a {ip}"), "-s"),
        ("rping", "-c".into(), "-a"),
        ("rping", "-s -S 65536".into(), "65536"),
        ("cmatose", format!("-b {ip} -p {port}"), "port"),
        ("udaddy", "-b nowhere".into(), "nowhere"),
    ] {
        let Output { status, stderr, .. } = example(name)?.args(arguments.split(' ')).output()?;
        let text = String::from_utf8(stderr)?;
        assert_eq!(status.code(), Some(1), "{name} {arguments}: {text}");
        assert!(text.lines().count() == 1 && text.contains(cause), "{text}");
    }
    Ok(())
}
