//! The data that a replay writes. No two blocks of it are alike, and none compresses, so storage
//! that removes duplicates or compresses has all the work to do.

/// Direct I/O takes memory that is aligned so.
const ALIGNMENT: usize = 4096;
const WORD: usize = size_of::<u64>();

/// Random bytes for one write at a time.
pub struct Payload {
    words: Vec<u64>,
    /// The index of the first aligned word.
    start: usize,
    keys: fastrand::Rng,
}

impl Payload {
    /// One for writes of up to `bytes`, unless there is no memory for it.
    pub fn new(bytes: usize) -> Option<Payload> {
        let (mut words, mut keys) = (Vec::new(), fastrand::Rng::new());
        let length = (bytes.next_multiple_of(ALIGNMENT) + ALIGNMENT) / WORD;
        words.try_reserve_exact(length).ok()?;
        words.resize(length, 0u64);
        keys.fill(bytemuck::cast_slice_mut(&mut words));
        Some(Payload { start: words.as_ptr().align_offset(ALIGNMENT), words, keys })
    }

    /// The longest write that it serves.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.words.len() * WORD - ALIGNMENT
    }

    /// Its bytes as they are.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words[self.start..])[..self.capacity()]
    }

    /// Makes its first `count` bytes new, and gives them. One random key over all their words leaves
    /// no run of bytes as it ever was, and costs a small part of the kernel's copy.
    #[inline]
    pub fn renew(&mut self, count: usize) -> &mut [u8] {
        let (count, key) = (count.min(self.capacity()), self.keys.u64(..));
        let words = &mut self.words[self.start..][..count.div_ceil(WORD)];
        let (lines, rest) = words.as_chunks_mut::<8>();
        for line in lines {
            let [a, b, c, d, e, f, g, h] = *line;
            *line = [a ^ key, b ^ key, c ^ key, d ^ key, e ^ key, f ^ key, g ^ key, h ^ key];
        }
        rest.iter_mut().for_each(|word| *word ^= key);
        &mut bytemuck::cast_slice_mut(words)[..count]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_eight_bytes_come_twice_whatever_the_lengths() {
        let (mut payload, mut lengths) = (Payload::new(5000).unwrap(), fastrand::Rng::with_seed(1));
        let mut written = Vec::new();
        for _ in 0..200 {
            let count = lengths.usize(..8192);
            let bytes = payload.renew(count);
            assert!(bytes.len() == count && bytes.as_ptr().addr().is_multiple_of(ALIGNMENT));
            written.extend_from_slice(bytes);
        }
        let runs = foldhash::HashSet::from_iter(written.windows(8));
        assert_eq!(runs.len(), written.len() - 7);
    }
}
