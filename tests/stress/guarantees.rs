//! `docs/guarantees.md` cites only tests that exist.

use std::fs;
use std::path::Path;

use harness::Result;

harness::tests![every_test_that_is_cited_exists];

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn every_test_that_is_cited_exists() -> Result<()> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/guarantees.md"))?;
    let rows = page.lines().filter(|line| line.starts_with("| "));
    let cells = rows.filter_map(|row| row.trim_end_matches(" |").rsplit("| ").next());
    let cited: Vec<_> = (cells.filter(|&cell| cell != "Test"))
        .flat_map(|cell| cell.split(", "))
        .map(|name| name.trim_matches('`'))
        .collect();
    assert!(cited.len() > 50, "the tables have changed their form");
    let missing: Vec<_> = cited.into_iter().filter(|name| !exists(name)).collect();
    assert!(missing.is_empty(), "no such tests: {missing:#?}");
    Ok(())
}

/// Whether `suite::module::test` is in its module's `tests!` list.
fn exists(name: &str) -> bool {
    let [suite, module, test] = name.split("::").collect::<Vec<_>>()[..] else {
        return false;
    };
    let path = Path::new(ROOT).join("tests").join(suite).join(module);
    let source = fs::read_to_string(path.with_extension("rs"))
        .or_else(|_| fs::read_to_string(path.join("mod.rs")))
        .unwrap_or_default();
    let list = (source.split_once("tests![")).and_then(|(_, rest)| rest.split([';', ']']).next());
    list.is_some_and(|list| list.split([',', ':']).any(|entry| entry.trim() == test))
}
