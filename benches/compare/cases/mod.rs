//! What is measured, against whom, and with what goal.

mod many;
mod messages;
mod resources;
mod round_trips;
mod verbs;

use crate::case::{Case, Contender, Unit};
use crate::contenders::MIB;
use crate::launch::Bench;

pub fn all(bench: &Bench) -> Vec<Case> {
    [
        round_trips::cases,
        messages::cases,
        verbs::cases,
        resources::cases,
        many::cases,
    ]
    .into_iter()
    .flat_map(|cases| cases(bench))
    .collect()
}

fn size_name(size: usize) -> String {
    match size {
        1.. if size.is_multiple_of(1 << 20) => format!("{} MiB", size >> 20),
        1.. if size.is_multiple_of(1 << 10) => format!("{} KiB", size >> 10),
        _ => format!("{size} B"),
    }
}

/// A case whose contenders give messages a second, shown as bandwidth if the messages are large.
fn rate_case(title: String, size: usize, contenders: impl IntoIterator<Item = Contender>) -> Case {
    if size < 1024 {
        return Case::new(title, Unit::PerSecond, contenders);
    }
    let in_mib = |contender: Contender| Contender {
        run: contender.run.map(move |rate| rate * size as f64 / MIB),
        ..contender
    };
    Case::new(
        title,
        Unit::MibPerSecond,
        contenders.into_iter().map(in_mib),
    )
}
