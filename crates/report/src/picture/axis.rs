//! Axes: from values to places, and round ticks in human units.

/// What an axis measures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    Bytes,
    BytesPerSecond,
    Count,
}

impl Unit {
    /// The size and name of the largest multiple that `value` reaches.
    fn multiple(self, value: f64) -> (f64, &'static str) {
        let (base, names): (f64, &[&str]) = match self {
            Unit::Nanoseconds => (1e3, &[" ns", " µs", " ms", " s"]),
            Unit::Bytes => (1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"]),
            Unit::BytesPerSecond => (1024.0, &[" B/s", " KiB/s", " MiB/s", " GiB/s", " TiB/s"]),
            Unit::Count => (1e3, &["", "k", "M", "G"]),
        };
        let power = (1..names.len()).filter(|&power| value >= base.powi(power as i32)).count();
        (base.powi(power as i32), names[power])
    }
}

#[derive(Clone, Copy)]
pub struct Axis {
    low: f64,
    high: f64,
    unit: Unit,
    logarithmic: bool,
}

impl Axis {
    pub fn linear(low: f64, high: f64, unit: Unit) -> Axis {
        // The span must survive rounding, however large the values are.
        let high =
            if high > low { high.max(low * (1.0 + 1e-12)) } else { low * (1.0 + 1e-12) + 1.0 };
        Axis { low, high, unit, logarithmic: false }
    }

    /// An axis over whole powers of ten, or of four for bytes.
    pub fn logarithmic(low: f64, high: f64, unit: Unit) -> Axis {
        let base = Self::base(unit);
        let low = base.powf(low.min(high).max(1.0).log(base).floor());
        let high = base.powf(high.max(low).log(base).floor() + 1.0);
        Axis { low, high: high.max(low * base), unit, logarithmic: true }
    }

    fn base(unit: Unit) -> f64 {
        if unit == Unit::Bytes { 4.0 } else { 10.0 }
    }

    pub fn span(&self) -> f64 {
        self.high - self.low
    }

    /// Where `value` is: 0 at the start and 1 at the end.
    pub fn place(&self, value: f64) -> f64 {
        match self.logarithmic {
            true => (value.max(1.0) / self.low).ln() / (self.high / self.low).ln(),
            false => (value - self.low) / self.span(),
        }
    }

    /// About `wanted` round values, each with its place and label.
    pub fn ticks(&self, wanted: u32) -> Vec<(f64, String)> {
        if self.logarithmic {
            let base = Self::base(self.unit);
            let powers = (self.high / self.low).log(base).round() as u32;
            let values = (0..=powers).step_by(powers.div_ceil(wanted + 2).max(1) as usize);
            let tick = |value: f64| {
                let (size, name) = self.unit.multiple(value * 1.001);
                (self.place(value), format!("{:.0}{name}", value / size))
            };
            return values.map(|power| tick(self.low * base.powi(power as i32))).collect();
        }
        let (size, name) = self.unit.multiple(self.high);
        let rough = self.span() / size / f64::from(wanted.max(1));
        let power = 10f64.powf(rough.log10().floor());
        let step =
            [1.0, 2.0, 5.0].into_iter().find(|step| step * power >= rough).unwrap_or(10.0) * power;
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        let first = (self.low / size / step).ceil();
        (0..=wanted)
            .map(|at| (first + f64::from(at)) * step)
            .map(|value| match value == 0.0 {
                true => (self.place(0.0), "0".into()),
                false => (self.place(value * size), format!("{value:.decimals$}{name}")),
            })
            .filter(|(place, _)| *place <= 1.000_001)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: Axis) -> Vec<String> {
        axis.ticks(4).into_iter().map(|(_, label)| label).collect()
    }

    #[test]
    fn ticks_are_round_in_the_axis_own_unit() {
        let bytes = Axis::linear(0.0, 7.0 * 1048576.0, Unit::Bytes);
        assert_eq!(labels(bytes), ["0", "2 MiB", "4 MiB", "6 MiB"]);
        let time = Axis::linear(1.23e9, 1.58e9, Unit::Nanoseconds);
        assert_eq!(labels(time), ["1.3 s", "1.4 s", "1.5 s"]);
        let latency = Axis::logarithmic(2e4, 3e6, Unit::Nanoseconds);
        assert_eq!(labels(latency), ["10 µs", "100 µs", "1 ms", "10 ms"]);
    }
}
