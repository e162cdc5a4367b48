//! Holds the manual to the product: its links, the errors that it quotes, and `doctor`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{Result, example, skip};
use rdma_cm::Provider;

harness::tests![
    every_link_leads_somewhere,
    troubleshooting_quotes_real_messages,
    doctor_names_the_provider_and_the_device,
    devices_that_cannot_be_opened_are_not_called_absent,
    output_that_cannot_be_written_is_one_line_and_status_1,
];

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files_under(path: PathBuf) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    let entries = fs::read_dir(path)?.map(|entry| files_under(entry?.path()));
    Ok(entries.collect::<Result<Vec<_>>>()?.concat())
}

fn has_heading(page: &Path, anchor: &str) -> Result<bool> {
    let text = fs::read_to_string(page)?.to_lowercase();
    let mut headings = text.lines().filter_map(|line| line.strip_prefix('#'));
    Ok(headings.any(|heading| {
        let kept = heading.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        kept.trim().replace(' ', "-") == anchor
    }))
}

fn every_link_leads_somewhere() -> Result<()> {
    let mut pages = files_under(Path::new(ROOT).join("docs"))?;
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    pages.push(Path::new(ROOT).join("README.md"));
    let mut links = 0;
    for page in pages {
        let text = fs::read_to_string(&page)?;
        let targets = text
            .split("](")
            .skip(1)
            .filter_map(|it| it.split(')').next());
        for link in targets.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                file => page.with_file_name(file),
            };
            let exists = target.exists() && (anchor.is_empty() || has_heading(&target, anchor)?);
            assert!(exists, "{} links to {link}", page.display());
            links += 1;
        }
    }
    assert!(links > 0);
    Ok(())
}

fn troubleshooting_quotes_real_messages() -> Result<()> {
    if harness::device()?.provider() != Provider::Soft {
        return skip("reading the source is slow in a guest, and no device changes it");
    }
    let mut source = String::new();
    for folder in ["cm/src", "msg/src"] {
        for file in files_under(Path::new(ROOT).join(folder))? {
            let text = fs::read_to_string(file)?;
            let lines = text.lines().map(str::trim);
            let code = lines.filter(|line| !line.starts_with("//"));
            source.extend(code.map(|line| line.trim_end_matches('\\')));
        }
    }
    let rows = include_str!("../../docs/troubleshooting.md").lines();
    let first_cells = rows.filter_map(|row| row.split('|').nth(1));
    let quotes = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    let (found, missing): (Vec<_>, Vec<_>) = quotes.partition(|quote| source.contains(quote));
    assert!(!found.is_empty() && missing.is_empty(), "{missing:?}");
    Ok(())
}

fn doctor_names_the_provider_and_the_device() -> Result<()> {
    let device = harness::device()?;
    let output = example("doctor")?.output()?;
    let report = String::from_utf8(output.stdout)?;
    let mut expected = vec![
        format!("provider    {}", device.provider()),
        "ulimit -l".into(),
    ];
    if device.provider() == Provider::Verbs {
        expected.extend([
            device.to_string(),
            harness::ip().to_string(),
            "libibverbs.so".into(),
        ]);
    }
    for part in expected {
        assert!(report.contains(&part), "no {part} in:\n{report}");
    }
    let is_healthy = !report.contains("\nproblem ");
    assert_eq!(output.status.success(), is_healthy, "{report}");
    Ok(())
}

fn devices_that_cannot_be_opened_are_not_called_absent() -> Result<()> {
    if harness::device()?.provider() != Provider::Verbs || !rustix::process::geteuid().is_root() {
        return skip("closing the device nodes needs a device, and root");
    }
    // Only this command sees the closed copies.
    let copies = tempfile::tempdir()?;
    let script = r#"cp -a /dev/infiniband/. "$1" && chmod 0 "$1"/* && mount --bind "$1" /dev/infiniband &&
        exec setpriv --bounding-set -dac_override "$2""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, "sh"]);
    let output = command
        .arg(copies.path())
        .arg(example("doctor")?.get_program())
        .output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("no permission to open"), "{output:?}");
    assert!(!report.contains("devices     none"), "{report}");
    assert_eq!(output.status.code(), Some(1));
    Ok(())
}

fn output_that_cannot_be_written_is_one_line_and_status_1() -> Result<()> {
    let full = fs::File::options().write(true).open("/dev/full")?;
    let output = example("doctor")?.stdout(full).output()?;
    let text = String::from_utf8_lossy(&output.stderr);
    assert_eq!(
        (output.status.code(), text.lines().count()),
        (Some(1), 1),
        "{text}"
    );
    assert!(text.contains("No space left"), "{text}");
    Ok(())
}
