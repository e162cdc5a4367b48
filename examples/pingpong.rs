//! Measures round trips.
fn main() {}
