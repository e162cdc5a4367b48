//! Holds docs/porting.md to the `#[doc(alias)]`es in the source, and to librdmacm's headers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::Context;
use harness::{Result, skip};

harness::tests![
    the_tables_and_the_aliases_agree,
    the_tables_cover_every_function_in_the_headers,
];

/// For each C name, the names of its Rust items.
type Counterparts = BTreeMap<String, BTreeSet<String>>;

/// What stands between each pair of `mark`s.
fn quoted(text: &str, mark: char) -> impl Iterator<Item = &str> {
    text.split(mark).skip(1).step_by(2)
}

fn is_in_a_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn tables() -> Result<Counterparts> {
    let guide = include_str!("../../docs/porting.md");
    let mut sections = guide.split("\n## ");
    let functions = sections.find(|section| section.starts_with("Functions"));
    let mut tables = Counterparts::new();
    for row in functions.context("no tables")?.lines() {
        let ["", c, rust, notes, ""] = *row.split('|').map(str::trim).collect::<Vec<_>>() else {
            continue;
        };
        let items = quoted(rust, '`').filter_map(|path| path.rsplit("::").next());
        let items: BTreeSet<_> = items.map(str::to_owned).collect();
        if let Some(c) = quoted(c, '`').next() {
            assert!(!items.is_empty() || !notes.is_empty(), "{c} needs a reason");
            assert!(tables.insert(c.into(), items).is_none(), "{c} is repeated");
        }
    }
    Ok(tables)
}

fn collect_aliases(path: &Path, aliases: &mut Counterparts) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| collect_aliases(&entry?.path(), aliases));
    }
    for rest in fs::read_to_string(path)?.split("#[doc(alias").skip(1) {
        let (names, rest) = rest.split_once(")]").context("an open attribute")?;
        let mut words = rest.split(|character| !is_in_a_name(character));
        words.find(|word| ["fn", "struct", "enum"].contains(word));
        let item = words.next().unwrap_or_default();
        for name in quoted(names, '"') {
            aliases.entry(name.into()).or_default().insert(item.into());
        }
    }
    Ok(())
}

fn the_tables_and_the_aliases_agree() -> Result<()> {
    let (tables, mut aliases) = (tables()?, Counterparts::new());
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("cm/src");
    collect_aliases(&source, &mut aliases)?;
    for (name, items) in &tables {
        let aliased = aliases.remove(name).unwrap_or_default();
        assert_eq!(*items, aliased, "the table and the aliases of {name}");
    }
    aliases.retain(|name, _| name.starts_with("rdma_"));
    assert!(aliases.is_empty(), "not in the tables: {aliases:?}");
    Ok(())
}

fn the_tables_cover_every_function_in_the_headers() -> Result<()> {
    let tables = tables()?;
    for header in ["rdma_cma.h", "rdma_verbs.h"] {
        let Ok(text) = fs::read_to_string(Path::new("/usr/include/rdma").join(header)) else {
            return skip("librdmacm's headers are not installed; they are in librdmacm-dev");
        };
        let called = text.split('(').filter_map(|before| {
            let name = before.rsplit(|character| !is_in_a_name(character)).next();
            name.filter(|name| name.starts_with("rdma_"))
        });
        let (listed, missing): (Vec<_>, Vec<_>) = called.partition(|&c| tables.contains_key(c));
        assert!(!listed.is_empty() && missing.is_empty(), "{missing:?}");
    }
    Ok(())
}
