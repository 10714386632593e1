//! The formats of `-f` and `-F`.

use super::fields::{self, Line, number, text};
use crate::block::Error;
use crate::clock;

/// The actions that can be given a format. `U` stands for both kinds of unplug.
const ACTIONS: &[u8; 16] = b"ABCDFGIMPQRSTUWX";
const WIDEST: usize = 4096;

#[derive(Clone, Debug)]
enum Piece {
    Literal(Vec<u8>),
    /// A field's letter and its width, which is negative for flush left.
    Field(u8, Option<isize>),
}

/// One parsed format.
#[derive(Clone, Debug)]
pub struct Format(Vec<Piece>);

/// The format of each action that has one.
#[derive(Clone, Debug, Default)]
pub struct Formats([Option<Format>; ACTIONS.len()]);

impl Formats {
    /// `-f`: gives `format` to each action that has none yet.
    pub fn set_default(&mut self, format: &[u8]) -> Result<(), Error> {
        let format = Format::parse(format)?;
        for slot in &mut self.0 {
            slot.get_or_insert_with(|| format.clone());
        }
        Ok(())
    }

    /// `-F`: takes an action's letter, a comma and its format.
    pub fn set(&mut self, spec: &[u8]) -> Result<(), Error> {
        let place = ACTIONS.iter().position(|action| Some(action) == spec.first());
        let (Some(place), [_, b',', format @ ..]) = (place, spec) else {
            let problem = "-F takes one of the actions ABCDFGIMPQRSTUX, a comma and a format";
            return Err(Error::Usage(problem.into()));
        };
        self.0[place] = Some(Format::parse(format)?);
        Ok(())
    }

    /// Whether any format shows the elapsed time, which needs `-t`.
    pub fn shows_elapsed(&self) -> bool {
        let mut pieces = self.0.iter().flatten().flat_map(|format| &format.0);
        pieces.any(|piece| matches!(piece, Piece::Field(b'u', _)))
    }

    #[inline]
    pub(super) fn of(&self, action: u8) -> Option<&Format> {
        self.0[ACTIONS.iter().position(|known| *known == action)?].as_ref()
    }
}

impl Format {
    fn parse(mut rest: &[u8]) -> Result<Format, Error> {
        let mut pieces = Vec::new();
        loop {
            let literal;
            (literal, rest) = match rest {
                [] => return Ok(Format(pieces)),
                [b'%'] => (b'%', &[][..]),
                [b'%', b'%', after @ ..] => (b'%', after),
                [b'%', after @ ..] => {
                    rest = parse_field(after, &mut pieces)?;
                    continue;
                }
                [b'\\', b'b', after @ ..] => (8, after),
                [b'\\', b'n', after @ ..] => (b'\n', after),
                [b'\\', b'r', after @ ..] => (b'\r', after),
                [b'\\', b't', after @ ..] => (b'\t', after),
                [b'\\', ..] => {
                    return Err(Error::Usage(r"a format's escapes are \b, \n, \r and \t".into()));
                }
                [byte, after @ ..] => (*byte, after),
            };
            match pieces.last_mut() {
                Some(Piece::Literal(bytes)) => bytes.push(literal),
                _ => pieces.push(Piece::Literal(vec![literal])),
            }
        }
    }

    pub fn write(&self, out: &mut Vec<u8>, line: &Line) {
        for piece in &self.0 {
            match piece {
                Piece::Literal(bytes) => out.extend_from_slice(bytes),
                Piece::Field(letter, width) => write_field(out, line, *letter, *width),
            }
        }
    }
}

fn parse_field<'a>(spec: &'a [u8], pieces: &mut Vec<Piece>) -> Result<&'a [u8], Error> {
    let (sign, spec) = spec.strip_prefix(b"-").map_or((1, spec), |rest| (-1, rest));
    let (digits, rest) = spec.split_at(spec.iter().take_while(|c| c.is_ascii_digit()).count());
    let add = |width: usize, digit: &u8| (width * 10 + usize::from(digit - b'0')).min(WIDEST + 1);
    let width = digits.iter().fold(0, add);
    if width > WIDEST {
        return Err(Error::Usage(format!("a field of a format can be up to {WIDEST} wide")));
    }
    let Some((&letter, rest)) = rest.split_first() else { return Ok(rest) };
    pieces.push(Piece::Field(letter, (!digits.is_empty()).then_some(sign * width as isize)));
    Ok(rest)
}

#[inline]
fn write_field(out: &mut Vec<u8>, line: &Line, letter: u8, given_width: Option<isize>) {
    let (record, width) = (line.record, given_width.unwrap_or(0));
    match letter {
        b'a' => text(out, line.letters, width),
        b'c' => number(out, record.cpu, width),
        b'C' => text(out, line.name, width),
        b'd' => fields::direction(out, record, width),
        b'D' => fields::device(out, record.device),
        b'e' => number(out, record.error, width),
        b'm' => number(out, record.device & 0xfffff, width),
        b'M' => number(out, record.device >> 20, width),
        b'n' => number(out, record.bytes / 512, width),
        b'N' => number(out, record.bytes, width),
        b'p' => number(out, record.pid, width),
        b'P' => fields::hexadecimal(out, fields::command(record)),
        b's' => number(out, record.sequence, width),
        b'S' => number(out, record.sector, width),
        b't' => fields::nanoseconds(out, record.time, given_width.map_or(9, isize::unsigned_abs)),
        b'T' => number(out, record.time / 1_000_000_000, width),
        b'u' => match line.elapsed {
            Some(elapsed) => number(out, elapsed / 1000, width),
            None => text(out, b"-", width),
        },
        b'U' => number(out, record.number() as u32, width),
        b'z' => {
            let time = clock::local(line.wall_clock.saturating_add(record.time));
            text(out, time.strftime("%H:%M:%S.%6f").to_string().as_bytes(), width);
        }
        _ => text(out, &[letter], width),
    }
}
