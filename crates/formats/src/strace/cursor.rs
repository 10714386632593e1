//! strace's tokens: numbers, strings, comments, and the paths that `-y` puts after descriptors.

/// The part of a line that is still to be read.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a [u8]);

static WORD: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < 256 {
        table[byte] = (byte as u8).is_ascii_alphanumeric() || byte as u8 == b'_';
        byte += 1;
    }
    table
};

impl<'a> Cursor<'a> {
    /// The next byte, or 0 at the end.
    #[inline(always)]
    pub fn peek(&self) -> u8 {
        self.0.first().copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn take(&mut self, bytes: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(bytes.min(self.0.len()));
        self.0 = rest;
        taken
    }

    #[inline(always)]
    pub fn eat<const N: usize>(&mut self, text: &[u8; N]) -> bool {
        match self.0.split_first_chunk() {
            Some((first, rest)) if first == text => {
                self.0 = rest;
                true
            }
            _ => false,
        }
    }

    #[inline(always)]
    pub fn expect<const N: usize>(&mut self, text: &[u8; N]) -> Option<()> {
        self.eat(text).then_some(())
    }

    #[inline(always)]
    pub fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        self.take(self.0.iter().position(|&byte| !wanted(byte)).unwrap_or(self.0.len()))
    }

    #[inline(always)]
    pub fn spaces(&mut self) {
        while let [b' ' | b'\t', rest @ ..] = self.0 {
            self.0 = rest;
        }
    }

    #[inline(always)]
    pub fn word(&mut self) -> &'a [u8] {
        self.take_while(|byte| WORD[byte as usize])
    }

    /// Takes all up to `byte`, and passes over that too.
    pub fn through(&mut self, byte: u8) -> Option<&'a [u8]> {
        let taken = self.take(memchr::memchr(byte, self.0)?);
        self.take(1);
        Some(taken)
    }

    /// A run of decimal digits: its value, which wraps, and its length.
    #[inline(always)]
    pub fn digits(&mut self) -> (u64, usize) {
        let (mut value, before) = (0u64, self.0.len());
        if let Some(eight) = self.0.first_chunk() {
            let length;
            (value, length) = leading_digits(*eight);
            self.0 = &self.0[length..];
            if length < 8 {
                return (value, length);
            }
        }
        while let [digit @ b'0'..=b'9', rest @ ..] = self.0 {
            value = value.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'));
            self.0 = rest;
        }
        (value, before - self.0.len())
    }

    /// The digits after a decimal point, if one follows, in nanoseconds.
    #[inline(always)]
    pub fn fraction(&mut self) -> Option<u64> {
        const SCALE: [u64; 9] =
            [100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1];
        if !self.eat(b".") {
            return Some(0);
        }
        let (value, length) = self.digits();
        Some(SCALE.get(length.wrapping_sub(1))? * value)
    }

    /// A C integer. Unsigned ones above `i64::MAX` keep their bits.
    #[inline(always)]
    pub fn number(&mut self) -> Option<i64> {
        let start = *self;
        let (value, length) = self.digits();
        if (1..19).contains(&length) && (start.peek() != b'0' || length == 1 && self.peek() != b'x')
        {
            return Some(value as i64);
        }
        *self = start;
        self.unusual_number()
    }

    fn unusual_number(&mut self) -> Option<i64> {
        let negative = self.eat(b"-");
        let radix = match self.0 {
            [b'0', b'x', ..] => 16,
            [b'0', ..] => 8,
            _ => 10,
        };
        self.eat(b"0x");
        let (mut value, before) = (0u64, self.0.len());
        while let Some(digit) = char::from(self.peek()).to_digit(radix) {
            value = value.checked_mul(radix.into())?.checked_add(digit.into())?;
            self.take(1);
        }
        let value = if negative { value.wrapping_neg() } else { value };
        (self.0.len() < before).then_some(value as i64)
    }

    /// A number, or `NULL`.
    #[inline(always)]
    pub fn address(&mut self) -> Option<i64> {
        if self.eat(b"NULL") || self.eat(b"(nil)") { Some(0) } else { self.number() }
    }

    /// The inside of a comment, if one follows.
    #[inline(always)]
    pub fn comment(&mut self) -> Option<&'a [u8]> {
        self.expect(b" /* ")?;
        let inside =
            self.take(self.0.windows(2).position(|pair| pair == b"*/").unwrap_or(usize::MAX));
        self.take(2);
        Some(inside)
    }

    /// The inside of a quoted string, still escaped.
    #[inline(always)]
    pub fn string(&mut self) -> Option<&'a [u8]> {
        self.expect(b"\"")?;
        let mut end = 0;
        while self.0.get(end) != Some(&b'"') || is_escaped(self.0, end) {
            end += 1 + memchr::memchr(b'"', self.0.get(end + 1..)?)?;
        }
        let inside = self.take(end);
        self.take(1);
        Some(inside)
    }

    /// What `-y` put between angle brackets, still escaped.
    pub fn decoration(&mut self) -> Option<&'a [u8]> {
        self.expect(b"<")?;
        // Sockets have arrows inside, devices have nested brackets, and old versions leave a `>`
        // in a path as it is.
        let is_socket = self.peek().is_ascii_uppercase();
        let end = memchr::memchr_iter(b'>', self.0).find(|&at| {
            let closes =
                matches!(self.0.get(at + 1), None | Some(b',' | b')' | b' ' | b']' | b'}' | b'('));
            closes && (!is_socket || self.0[..at].ends_with(b"]"))
        })?;
        let inside = self.take(end);
        self.take(1);
        Some(inside)
    }

    /// Passes over one value of any shape, up to the comma or closing bracket after it.
    pub fn skip_value(&mut self) -> Option<&'a [u8]> {
        let (start, mut depth) = (self.0, 0u32);
        loop {
            self.word();
            match self.0 {
                [] | [b',' | b')' | b']' | b'}', ..] if depth == 0 => {
                    return Some(&start[..start.len() - self.0.len()]);
                }
                [] => return None,
                [b'"', ..] => _ = self.string()?,
                [b' ', b'/', b'*', b' ', ..] => _ = self.comment(),
                [b'<', b'/', ..] => _ = self.decoration()?,
                [byte, rest @ ..] => {
                    match byte {
                        b'(' | b'[' | b'{' => depth += 1,
                        b')' | b']' | b'}' => depth -= 1,
                        _ => {}
                    }
                    self.0 = rest;
                }
            }
        }
    }

    /// The next item of a list or structure, or `None` at its closing bracket.
    pub fn item(&mut self) -> Option<Cursor<'a>> {
        self.eat(b",");
        self.spaces();
        self.skip_value().filter(|item| !item.is_empty()).map(Cursor)
    }

    /// The `name=` before a value, or the `name:` of old versions; empty if there is none.
    pub fn label(&mut self) -> &'a [u8] {
        let mut ahead = *self;
        let name = ahead.word();
        if !ahead.eat(b"=") && (name.is_empty() || !ahead.eat(b":")) {
            return &[];
        }
        *self = ahead;
        name
    }

    /// The members of the structure that starts here, as names and values.
    pub fn members(mut self) -> impl Iterator<Item = (&'a [u8], Cursor<'a>)> {
        let is_structure = self.eat(b"{");
        std::iter::from_fn(move || {
            let mut value = self.item().filter(|_| is_structure)?;
            Some((value.label(), value))
        })
    }

    /// The items of the array that starts here, if one does.
    pub fn items(mut self) -> Option<impl Iterator<Item = Cursor<'a>>> {
        (self.eat(b"[") || self.eat(b"{")).then(|| std::iter::from_fn(move || self.item()))
    }
}

/// The value and the number of the digits that eight bytes start with, all converted at once:
/// a loop would guess wrong at the end of each number.
#[inline(always)]
pub(super) fn leading_digits(bytes: [u8; 8]) -> (u64, usize) {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let digits = u64::from_le_bytes(bytes) ^ (0x30 * EACH);
    let others = (digits.wrapping_add(0x76 * EACH) | digits) & (0x80 * EACH);
    let length = others.trailing_zeros() / 8;
    let digits = digits.unbounded_shl(64 - 8 * length);
    let pairs = digits.wrapping_mul(1 + (10 << 8)) >> 8 & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(1 + (100 << 16)) >> 16 & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul(1 + (10_000 << 32)) >> 32, length as usize)
}

#[inline]
fn is_escaped(text: &[u8], at: usize) -> bool {
    text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// Appends the bytes that `escaped` stands for.
pub(crate) fn unescape(escaped: &[u8], bytes: &mut Vec<u8>) {
    let mut rest = Cursor(escaped);
    while let Some(plain) = rest.through(b'\\') {
        bytes.extend_from_slice(plain);
        let (radix, most) = if rest.eat(b"x") { (16, 2) } else { (8, 3) };
        let digits = rest.0.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
        let (value, length) =
            digits.fold((0, 0), |(value, n), digit| (value * radix + digit, n + 1));
        bytes.push(match rest.peek() {
            _ if length > 0 => value as u8,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'v' => 0x0b,
            b'f' => 0x0c,
            other => other,
        });
        rest.take(length.max(1));
    }
    bytes.extend_from_slice(rest.0);
}
