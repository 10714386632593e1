//! One column of numbers.
//!
//! Values are reduced to small unsigned ones, and stored a byte plane at a time: the low bytes of
//! a duration are noise while its high bytes hardly change, and zstd does best with them apart.

use super::wire::{Cursor, Malformed, put_number, unzigzag, zigzag};

const DELTA: u8 = 0x10;
/// A plane this long is worth a zstd block, and so a Huffman table, of its own.
const OWN_BLOCK: usize = 400;
/// The values that decide whether a column is stored as steps.
const SAMPLE: usize = 1024;

/// A chunk's plain bytes, and the places where a new zstd block should start.
#[derive(Default)]
pub struct Plain {
    pub bytes: Vec<u8>,
    pub breaks: Vec<usize>,
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

/// The largest number that divides all of `values`; 1 if they are all 0.
fn common_factor(values: impl Iterator<Item = u64>) -> u64 {
    let mut factor = 0;
    for value in values {
        if value != 0 && value != factor {
            factor = gcd(value, factor);
        }
        if factor == 1 {
            break;
        }
    }
    factor.max(1)
}

/// Roughly the bits that `values` take once compressed: a repeat is free.
fn cost(values: impl Iterator<Item = u64>) -> u64 {
    let step = |(bits, last): (u64, u64), value: u64| {
        let length = 65 - u64::from(value.leading_zeros());
        (bits + if value == last { 0 } else { length }, value)
    };
    values.fold((0, 0), step).0
}

/// Appends a column that is not empty.
pub fn encode(values: &[i64], out: &mut Plain) {
    let least = values.iter().copied().min().unwrap_or(0);
    let above = || values.iter().map(|value| value.wrapping_sub(least) as u64);
    let steps =
        || std::iter::once(0).chain(values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])));
    if above().all(|value| value == 0) {
        out.bytes.push(0);
        return put_number(&mut out.bytes, zigzag(least));
    }
    // Steps between independent values look a little shorter than they compress.
    let delta = cost(steps().map(zigzag).take(SAMPLE)) * 3 < cost(above().take(SAMPLE)) * 2;
    let (base, scale, reduced): (i64, u64, Vec<u64>) = if delta {
        let scale = common_factor(steps().map(i64::unsigned_abs));
        let reduce = |step: i64| if scale == 1 { step } else { step.wrapping_div(scale as i64) };
        (values[0], scale, steps().map(|step| zigzag(reduce(step))).collect())
    } else {
        let scale = common_factor(above());
        (
            least,
            scale,
            above().map(|value| if scale == 1 { value } else { value / scale }).collect(),
        )
    };
    let all_bits = reduced.iter().fold(0, |bits, value| bits | value);
    let width = (64 - all_bits.leading_zeros()).div_ceil(8);
    out.bytes.push(width as u8 | if delta { DELTA } else { 0 });
    put_number(&mut out.bytes, zigzag(base));
    put_number(&mut out.bytes, scale);
    for plane in 0..width {
        out.bytes.extend(reduced.iter().map(|value| (value >> (8 * plane)) as u8));
        if values.len() >= OWN_BLOCK {
            out.breaks.push(out.bytes.len());
        }
    }
}

/// Where a decoded column's values are.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    start: usize,
    /// 0 for a column that holds one value throughout, else 1.
    step: usize,
}

impl Column {
    #[inline]
    pub fn get(self, values: &[i64], row: usize) -> i64 {
        values[self.start + row * self.step]
    }

    /// Whether each of the column's `rows` values is an index below `limit`.
    pub fn indexes(self, values: &[i64], rows: usize, limit: usize) -> bool {
        let stored = &values[self.start..][..if self.step == 0 { 1 } else { rows }];
        stored.iter().all(|&index| (index as u64) < limit as u64)
    }
}

/// Reads a column of `rows` values onto the end of `values`.
pub fn decode(input: &mut Cursor, rows: usize, values: &mut Vec<i64>) -> Result<Column, Malformed> {
    let form = input.bytes(1)?[0];
    let width = usize::from(form & !DELTA);
    if width > 8 {
        return Err(Malformed("a column has an unknown form"));
    }
    let base = unzigzag(input.number()?);
    let start = values.len();
    if width == 0 {
        values.push(base);
        return Ok(Column { start, step: 0 });
    }
    let scale = input.number()? as i64;
    values.extend(input.bytes(rows)?.iter().map(|&byte| i64::from(byte)));
    let column = &mut values[start..];
    for plane in 1..width {
        for (value, &byte) in column.iter_mut().zip(input.bytes(rows)?) {
            *value |= i64::from(byte) << (8 * plane);
        }
    }
    if form & DELTA == 0 {
        column.iter_mut().for_each(|value| *value = base.wrapping_add(value.wrapping_mul(scale)));
    } else {
        let mut last = base;
        for value in column {
            last = last.wrapping_add(unzigzag(*value as u64).wrapping_mul(scale));
            *value = last;
        }
    }
    Ok(Column { start, step: 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_column_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (scale, bits, walk) = (1i64 << random.u32(..64), random.u32(..64), random.bool());
            let mut last = [0, i64::MIN, i64::MAX, random.i64(..)][random.usize(..4)];
            let first = last;
            let mut next = |random: &mut fastrand::Rng| {
                let from = if walk { last } else { first };
                last = from.wrapping_add((random.i64(..) >> bits).wrapping_mul(scale));
                last
            };
            let values: Vec<i64> = (0..random.usize(1..20)).map(|_| next(&mut random)).collect();
            let (mut plain, mut decoded) = (Plain::default(), vec![7]);
            encode(&values, &mut plain);
            let mut input = Cursor(&plain.bytes);
            let column = decode(&mut input, values.len(), &mut decoded).unwrap();
            assert!(
                (0..values.len()).map(|row| column.get(&decoded, row)).eq(values.clone()),
                "{values:?}"
            );
            assert!(input.0.is_empty());
        }
    }
}
