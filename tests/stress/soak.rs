//! A brief run of the soak program.

use anyhow::ensure;
use harness::{Result, example};

harness::tests![a_brief_soak_loses_nothing: 300, a_bad_address_is_one_line];

fn a_brief_soak_loses_nothing() -> Result<()> {
    let output = example("soak")?
        .args(["--messages", "30000", "--connections", "6"])
        .args(["--address", &harness::ip().to_string()])
        .output()?;
    let report = String::from_utf8(output.stdout)?;
    let complaint = String::from_utf8(output.stderr)?;
    print!("{report}");
    ensure!(output.status.success(), "{complaint}");
    let summary = report.lines().last().unwrap_or_default();
    let checked: u64 = summary.split(' ').next().unwrap_or_default().parse()?;
    ensure!(checked >= 30_000 && !summary.contains(" 0 kills"));
    Ok(())
}

fn a_bad_address_is_one_line() -> Result<()> {
    let output = example("soak")?.args(["--address", "nonsense"]).output()?;
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(String::from_utf8(output.stderr)?.lines().count(), 1);
    Ok(())
}
