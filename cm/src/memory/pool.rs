//! Free lists of registered blocks, so that an allocation rarely registers.

use std::collections::HashMap;
use std::sync::Arc;

use super::block::Block;
use super::pinned::{LOCAL, Pinned, Protection};
use crate::error::{Error, Result};

/// A block of this size or more has a registration of its own.
const LARGE: usize = 64 << 10;
/// Smaller ones are cut from arenas, which start small so that idle connections pin little.
const ARENA_SIZES: (usize, usize) = (16 << 10, 1 << 20);
/// The most that free large blocks may keep pinned.
const LARGE_CACHE: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Pool {
    #[expect(clippy::vec_box, reason = "a buffer is one pointer to its block")]
    free: Vec<Vec<Box<Block>>>,
    /// What is left of the newest arena.
    arena: Option<Block>,
    arena_bytes: usize,
    cached_large_bytes: usize,
}

impl Pool {
    pub fn take(&mut self, protection: &Arc<Protection>, capacity: usize) -> Result<Box<Block>> {
        let (class, size) = size_class(capacity);
        let mut block = match self.free.get_mut(usize::from(class)).and_then(Vec::pop) {
            Some(block) if size >= LARGE => {
                self.cached_large_bytes -= size;
                block
            }
            Some(block) => block,
            None => Box::new(self.grow(protection, size)?),
        };
        block.class = Some(class);
        block.reset(capacity);
        Ok(block)
    }

    /// Returns the block if the pool has no use for it, to be dropped outside the lock.
    pub fn put(&mut self, block: Box<Block>) -> Option<Box<Block>> {
        let Some(class) = block.class.map(usize::from) else {
            return Some(block);
        };
        if block.size() >= LARGE {
            if self.cached_large_bytes + block.size() > LARGE_CACHE {
                return Some(block);
            }
            self.cached_large_bytes += block.size();
        }
        if self.free.len() <= class {
            self.free.resize_with(class + 1, Vec::new);
        }
        self.free[class].push(block);
        None
    }

    /// Releases every registration of which no block is in use.
    pub fn trim(&mut self) {
        let mut users = HashMap::new();
        for block in self
            .free
            .iter()
            .flatten()
            .map(Box::as_ref)
            .chain(&self.arena)
        {
            let handles = Arc::strong_count(block.pinned());
            *users.entry(Arc::as_ptr(block.pinned())).or_insert(handles) -= 1;
        }
        let in_use = |block: &Block| users[&Arc::as_ptr(block.pinned())] > 0;
        self.free
            .iter_mut()
            .for_each(|list| list.retain(|block| in_use(block)));
        self.arena.take_if(|arena| !in_use(arena));
        self.arena_bytes = 0;
        self.cached_large_bytes = 0;
    }

    #[cold]
    fn grow(&mut self, protection: &Arc<Protection>, size: usize) -> Result<Block> {
        if let Some(block) = self
            .arena
            .as_mut()
            .filter(|_| size < LARGE)
            .and_then(|arena| arena.split_to(size))
        {
            return Ok(block);
        }
        let least = size.next_multiple_of(rustix::param::page_size());
        let wanted = match size < LARGE {
            true => least.max(self.arena_bytes.clamp(ARENA_SIZES.0, ARENA_SIZES.1)),
            false => least,
        };
        let pinned = match Pinned::map(protection, wanted, LOCAL) {
            Err(Error::MemoryLock { .. }) if least < wanted => {
                Pinned::map(protection, least, LOCAL)
            }
            result => result,
        };
        let mut rest = Block::whole(pinned?);
        let block = rest
            .split_to(size)
            .expect("at least `size` bytes were mapped");
        if size < LARGE {
            self.arena_bytes += size + rest.size();
            self.arena = Some(rest);
        }
        Ok(block)
    }
}

/// The free list for `capacity`, and the size of its blocks: a multiple of 64, in four steps per
/// doubling, so that at most a fifth of a pinned block is wasted.
pub(super) fn size_class(capacity: usize) -> (u8, usize) {
    let doublings = capacity.max(512).next_power_of_two().ilog2() - 9;
    let step = 64 << doublings;
    let steps = capacity.div_ceil(step).max(1);
    ((4 * doublings as usize + steps - 1) as u8, steps * step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_has_one_size_that_fits_and_wastes_little() {
        let edges = (0..31).flat_map(|bit| {
            (4..8).flat_map(move |step| {
                let edge = (step << bit) / 4;
                [edge - 1, edge, edge + 1]
            })
        });
        let mut sizes = HashMap::new();
        for capacity in (0..5000).chain(edges) {
            let (class, size) = size_class(capacity);
            assert!(size >= capacity && size % 64 == 0);
            assert!(
                size - capacity <= 64.max(size / 5),
                "{capacity} gets {size}"
            );
            assert_eq!(*sizes.entry(class).or_insert(size), size);
        }
    }
}
