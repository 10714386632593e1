//! Placing a request on a target that is smaller than the traced device, or has larger blocks.

/// What becomes of offsets when the target is too small for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fit {
    /// Those beyond its end start again from 0. Sequential runs stay sequential.
    #[default]
    Wrap,
    /// All shrink by the same factor. Near stays near and far stays far.
    Scale,
}

/// Places requests, and counts those that it had to change.
pub(super) struct Placer {
    fit: Fit,
    /// The end of the furthest request.
    extent: u64,
    size: u64,
    block: u64,
    pub moved: u64,
    pub resized: u64,
}

impl Placer {
    /// `size` is a multiple of `block`, and not 0.
    pub fn new(fit: Fit, extent: u64, size: u64, block: u64) -> Placer {
        Placer { fit, extent, size, block, moved: 0, resized: 0 }
    }

    /// The offset and length to use, which are aligned and inside the target.
    pub fn place(&mut self, offset: u64, bytes: u64) -> (u64, u64) {
        let length = bytes.min(self.size).next_multiple_of(self.block);
        let fitted = match self.fit {
            _ if self.extent <= self.size => offset,
            Fit::Wrap => offset % self.size,
            Fit::Scale => {
                let scaled =
                    (u128::from(offset) * u128::from(self.size) / u128::from(self.extent)) as u64;
                // A request that was aligned to a page stays so, since devices care.
                if offset.is_multiple_of(4096) { scaled - scaled % 4096 } else { scaled }
            }
        };
        let placed = (fitted - fitted % self.block).min(self.size - length);
        self.moved += u64::from(placed != offset);
        self.resized += u64::from(length != bytes);
        (placed, length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_request_ends_up_aligned_and_inside() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..10_000 {
            let (offset, bytes) =
                (random.u64(..) >> random.u32(..64), 1 + (random.u64(1..) >> random.u32(1..64)));
            let block = 512 << random.u32(..4);
            let size = block * random.u64(1..1 << 30);
            let fit = if random.bool() { Fit::Wrap } else { Fit::Scale };
            let (placed, length) =
                Placer::new(fit, offset.saturating_add(bytes), size, block).place(offset, bytes);
            assert!(
                placed % block == 0 && length % block == 0 && length > 0 && placed + length <= size
            );
        }
    }

    #[test]
    fn offsets_wrap_or_shrink_only_when_they_must() {
        assert_eq!(Placer::new(Fit::Scale, 1 << 20, 1 << 20, 512).place(1536, 512), (1536, 512));
        assert_eq!(
            Placer::new(Fit::Wrap, 4 << 20, 1 << 20, 512).place((3 << 20) + 512, 512),
            (512, 512)
        );
        assert_eq!(
            Placer::new(Fit::Scale, 4 << 20, 1 << 20, 512).place(2 << 20, 4096),
            (1 << 19, 4096)
        );
    }
}
