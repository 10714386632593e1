//! Reads the fields of a line, each after any white space.

use iotape_model::Device;

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn run(&mut self, belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
        let rest = self.0.trim_ascii_start();
        let (run, rest) = rest.split_at(rest.iter().take_while(|byte| belongs(byte)).count());
        self.0 = rest;
        run
    }

    #[inline]
    pub fn number<N: TryFrom<u64>>(&mut self) -> Option<N> {
        value(self.run(u8::is_ascii_digit))?.try_into().ok()
    }

    /// A 32-bit number, which blkparse prints as if it had a sign.
    #[inline]
    pub fn wrapped(&mut self) -> Option<u32> {
        if self.take(b"-").is_some() { self.number().map(u32::wrapping_neg) } else { self.number() }
    }

    #[inline]
    pub fn take(&mut self, text: &[u8]) -> Option<()> {
        self.0 = self.0.trim_ascii_start().strip_prefix(text)?;
        Some(())
    }

    #[inline]
    pub fn device(&mut self) -> Option<u32> {
        let major = self.number().filter(|major| *major < 1 << 12)?;
        self.take(b",")?;
        let minor = self.number().filter(|minor| *minor < 1 << 20)?;
        Some(Device { major, minor }.to_kernel())
    }

    #[inline]
    pub fn time(&mut self) -> Option<u64> {
        let seconds: u64 = self.number()?;
        self.take(b".")?;
        let digits = self.run(u8::is_ascii_digit);
        let nanos = 10u64.pow(9u32.checked_sub(digits.len().try_into().ok()?)?) * value(digits)?;
        seconds.checked_mul(1_000_000_000)?.checked_add(nanos)
    }

    /// What `read` gives, if that takes all of the text.
    #[inline]
    pub fn whole<T>(mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        read(&mut self).filter(|_| self.0.is_empty())
    }

    /// What stands between `open` and the line's last `close`.
    #[inline]
    pub fn enclosed(&mut self, open: u8, close: u8) -> Option<&'a [u8]> {
        let rest = self.0.trim_ascii_start().strip_prefix(&[open])?;
        let end = match open {
            b'[' => memchr::memrchr(close, rest)?,
            _ => memchr::memchr(close, rest)?,
        };
        self.0 = &rest[end + 1..];
        Some(&rest[..end])
    }
}

/// The number that is all of `text`, and has only digits.
#[inline]
pub fn value(text: &[u8]) -> Option<u64> {
    atoi_simd::parse_pos::<u64, true>(text).ok()
}
