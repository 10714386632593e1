//! A histogram whose percentiles are right within 1%.

/// Each power of two is cut into 2⁶ bins. A bin is then at most 1/64 of its values wide, and its
/// middle is within 0.79% of any of them.
const FINE_BITS: u32 = 6;
const FINE: usize = 1 << FINE_BITS;
/// Up to this many values are kept as they are, which is both exact and smaller than bins.
const FEW: usize = 128;

/// The distribution of some numbers, such as nanoseconds or bytes.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    count: u64,
    sum: u128,
    min: u64,
    max: u64,
    /// The values themselves while `first` is absent; else the counts of the bins from `first` on.
    cells: Vec<u64>,
    first: Option<u16>,
}

#[inline]
fn bin_of(value: u64) -> usize {
    let shift = (value | FINE as u64).ilog2() - FINE_BITS;
    shift as usize * FINE + (value >> shift) as usize
}

fn middle_of(bin: usize) -> u64 {
    let shift = (bin / FINE).saturating_sub(1);
    (((bin - shift * FINE) as u64) << shift) + ((1 << shift) >> 1)
}

impl Histogram {
    /// An empty histogram. It allocates nothing.
    pub fn new() -> Histogram {
        Histogram::default()
    }

    /// The memory that it has allocated.
    pub(crate) fn bytes(&self) -> usize {
        self.cells.capacity() * size_of::<u64>()
    }

    /// Adds a value.
    #[inline]
    pub fn record(&mut self, value: u64) {
        self.min = if self.count == 0 { value } else { self.min.min(value) };
        self.max = self.max.max(value);
        self.count += 1;
        self.sum += u128::from(value);
        let at = self.first.map(|first| bin_of(value).wrapping_sub(first.into()));
        match at.and_then(|at| self.cells.get_mut(at)) {
            Some(cell) => *cell += 1,
            None => self.place(value),
        }
    }

    fn place(&mut self, value: u64) {
        if self.first.is_none() && self.cells.len() < FEW {
            self.cells.push(value);
        } else {
            self.add_to_bin(bin_of(value), 1);
        }
    }

    /// Changes to bins if need be, and widens them by whole powers of two until they hold `bin`.
    fn add_to_bin(&mut self, bin: usize, count: u64) {
        let floor = bin / FINE * FINE;
        let Some(first) = self.first.map(usize::from) else {
            let values = std::mem::take(&mut self.cells);
            self.first = Some(floor as u16);
            values.into_iter().for_each(|value| self.add_to_bin(bin_of(value), 1));
            return self.add_to_bin(bin, count);
        };
        let start = first.min(floor);
        let end = (first + self.cells.len()).max(floor + FINE);
        if end - start > self.cells.len() {
            let mut wider = vec![0; end - start];
            wider[first - start..][..self.cells.len()].copy_from_slice(&self.cells);
            (self.cells, self.first) = (wider, Some(start as u16));
        }
        self.cells[bin - start] += count;
    }

    /// Adds all of `other`'s values.
    pub fn merge(&mut self, other: &Histogram) {
        let Some(first) = other.first.map(usize::from) else {
            return other.cells.iter().for_each(|&value| self.record(value));
        };
        self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
        self.max = self.max.max(other.max);
        self.count += other.count;
        self.sum += other.sum;
        for (at, &count) in other.cells.iter().enumerate().filter(|(_, count)| **count > 0) {
            self.add_to_bin(first + at, count);
        }
    }

    /// How many values there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their exact sum, or `u64::MAX` if it is larger.
    pub fn sum(&self) -> u64 {
        self.sum.try_into().unwrap_or(u64::MAX)
    }

    /// Their exact mean.
    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum as f64 / self.count as f64)
    }

    /// The smallest, exactly.
    pub fn min(&self) -> Option<u64> {
        (self.count > 0).then_some(self.min)
    }

    /// The largest, exactly.
    pub fn max(&self) -> Option<u64> {
        (self.count > 0).then_some(self.max)
    }

    /// The smallest value that at least `percent` (0 to 100) of the values do not exceed.
    pub fn percentile(&self, percent: f64) -> Option<u64> {
        // Without the nudge, 99.9% of 1,000 would round up to rank 1,000.
        let rank = (percent / 100.0 * self.count as f64 * (1.0 - 1e-14)).ceil() as u64;
        if rank <= 1 {
            return self.min();
        }
        if rank >= self.count {
            return self.max();
        }
        let mut seen = 0;
        self.values().find_map(|(value, count)| {
            seen += count;
            (seen >= rank).then_some(value)
        })
    }

    /// Values in rising order, each with the number of recorded values that it stands for.
    pub fn values(&self) -> impl Iterator<Item = (u64, u64)> {
        let (mut few, bins) = match self.first {
            None => (self.cells.clone(), &[][..]),
            Some(_) => (Vec::new(), &self.cells[..]),
        };
        few.sort_unstable();
        let bins = bins.iter().zip(usize::from(self.first.unwrap_or(0))..);
        let binned = bins
            .filter(|(count, _)| **count > 0)
            .map(|(&count, bin)| (middle_of(bin).clamp(self.min, self.max), count));
        few.into_iter().map(|value| (value, 1)).chain(binned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: &[u64]) -> Histogram {
        let mut histogram = Histogram::new();
        values.iter().for_each(|&value| histogram.record(value));
        histogram
    }

    #[test]
    fn percentiles_are_within_one_percent_however_the_values_are_split_and_merged() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (length, spread) = (random.usize(1..2000), random.u32(1..=64));
            let mut values: Vec<u64> =
                (0..length).map(|_| random.u64(..) >> random.u32(64 - spread..64)).collect();
            let (left, right) = values.split_at(random.usize(..length));
            let mut histogram = of(left);
            histogram.merge(&of(right));
            values.sort_unstable();
            assert_eq!(histogram.values().map(|(_, count)| count).sum::<u64>(), length as u64);
            for permille in [0, 10, 500, 900, 990, 999, 1000] {
                let exact = values[(permille * length).div_ceil(1000).max(1) - 1];
                let got = histogram.percentile(permille as f64 / 10.0).unwrap();
                assert!(got.abs_diff(exact) <= exact / 100, "{permille}: {got} for {exact}");
            }
        }
    }

    #[test]
    fn a_rank_on_a_boundary_stays_below_it() {
        let mut values = vec![10; 999];
        values.push(5000);
        assert_eq!(of(&values).percentile(99.9), Some(10));
        assert_eq!(of(&values).percentile(99.91), Some(5000));
    }

    #[test]
    fn nothing_has_no_percentile_and_the_largest_values_do_not_overflow() {
        assert_eq!(Histogram::new().percentile(50.0), None);
        let huge = of(&[u64::MAX; 500]);
        assert_eq!((huge.sum(), huge.percentile(50.0)), (u64::MAX, Some(u64::MAX)));
    }
}
