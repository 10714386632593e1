//! The count of what a format cannot hold.

use iotape_model::Bytes;
use std::collections::BTreeMap;
use std::fmt;

/// How many of the commonest names are shown.
const SHOWN: usize = 8;

/// What a writer left out, by name. It shows as `12 openat, 3 fsync`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeftOut(BTreeMap<Bytes, u64>);

impl LeftOut {
    /// Counts one.
    pub fn add(&mut self, name: &[u8]) {
        match self.0.get_mut(name) {
            Some(count) => *count += 1,
            None => _ = self.0.insert(name.into(), 1),
        }
    }

    /// How many in all.
    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts: Vec<_> = self.0.iter().collect();
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        for (index, (name, count)) in counts.iter().take(SHOWN).enumerate() {
            write!(f, "{}{count} {name}", if index > 0 { ", " } else { "" })?;
        }
        match counts.iter().skip(SHOWN).map(|(_, count)| **count).sum::<u64>() {
            0 => Ok(()),
            others => write!(f, " and {others} more"),
        }
    }
}
