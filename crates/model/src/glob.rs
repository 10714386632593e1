//! Shell patterns over bytes.

use crate::Bytes;

/// A pattern as `fnmatch` reads it with no flags: `*` (which also matches `/`), `?`, `[…]` and
/// backslash escapes. The whole path must match. Time is at most pattern length × path length.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob(pub Bytes);

impl Glob {
    /// Whether the pattern matches all of `text`.
    pub fn matches(&self, text: &[u8]) -> bool {
        let pattern = &self.0[..];
        let (mut p, mut t) = (0, 0);
        let mut last_star = None;
        while t < text.len() {
            if pattern.get(p) == Some(&b'*') {
                p += 1;
                last_star = Some((p, t));
            } else if let Some(length) = match_one(&pattern[p..], text[t]) {
                (p, t) = (p + length, t + 1);
            } else if let Some((after_star, from)) = last_star {
                (p, t) = (after_star, from + 1);
                last_star = Some((p, t));
            } else {
                return false;
            }
        }
        pattern[p..].iter().all(|&byte| byte == b'*')
    }

    /// The pattern's elements in order: `None` for a star, and otherwise the bytes that it matches.
    pub fn elements(&self) -> Vec<Option<Vec<u8>>> {
        let (mut elements, mut rest) = (Vec::new(), &self.0[..]);
        while let [first, ..] = rest {
            let length = (0..=u8::MAX).find_map(|byte| match_one(rest, byte));
            let matched = (0..=u8::MAX).filter(|&byte| match_one(rest, byte).is_some());
            elements.push((*first != b'*').then(|| matched.collect()));
            rest = &rest[length.unwrap_or(rest.len())..];
        }
        elements
    }

    /// Whether it matches a path from any directory down, so that `wal` and `db/*.sst` mean what
    /// they seem to.
    pub fn matches_tail(&self, path: &[u8]) -> bool {
        let mut slashes = (0..path.len()).filter(|&at| path[at] == b'/');
        self.matches(path) || slashes.any(|at| self.matches(&path[at + 1..]))
    }

    /// The text that the pattern spells out before, between and after its wildcards.
    pub fn literals(&self) -> Vec<Vec<u8>> {
        let (mut literals, mut current, mut rest) = (Vec::new(), Vec::new(), &self.0[..]);
        while let [first, after @ ..] = rest {
            let (literal, length) = match (first, after) {
                (b'*' | b'?', _) => (None, 1),
                (b'\\', [escaped, ..]) => (Some(escaped), 2),
                (b'[', _) => match_class(rest, 0).map_or((Some(first), 1), |(_, all)| (None, all)),
                _ => (Some(first), 1),
            };
            match literal {
                Some(&byte) => current.push(byte),
                None => literals.push(std::mem::take(&mut current)),
            }
            rest = &rest[length..];
        }
        literals.push(current);
        literals
    }
}

/// The length of the pattern's first element, if that matches `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<usize> {
    let (matched, length) = match *pattern {
        [] | [b'\\'] => return None,
        [b'?', ..] => (true, 1),
        [b'\\', literal, ..] => (literal == byte, 2),
        [b'[', ..] => match_class(pattern, byte).unwrap_or((byte == b'[', 1)),
        [literal, ..] => (literal == byte, 1),
    };
    matched.then_some(length)
}

/// Whether `[…]` matches and how long it is; `None` if it is never closed.
fn match_class(pattern: &[u8], byte: u8) -> Option<(bool, usize)> {
    let negated = matches!(pattern.get(1), Some(b'!' | b'^'));
    let first = 1 + usize::from(negated);
    let member = |at: usize| match *pattern.get(at)? {
        b'\\' => Some((*pattern.get(at + 1)?, at + 2)),
        literal => Some((literal, at + 1)),
    };
    let (mut at, mut found) = (first, false);
    while at == first || *pattern.get(at)? != b']' {
        if let Some((matched, length)) = match_named_class(&pattern[at..], byte) {
            found |= matched;
            at += length;
            continue;
        }
        let (low, next) = member(at)?;
        let is_range = pattern.get(next) == Some(&b'-') && pattern.get(next + 1) != Some(&b']');
        let (high, next) = if is_range { member(next + 1)? } else { (low, next) };
        found |= (low..=high).contains(&byte);
        at = next;
    }
    Some((found != negated, at + 1))
}

fn match_named_class(pattern: &[u8], byte: u8) -> Option<(bool, usize)> {
    let classes = [
        ("[:alnum:]", byte.is_ascii_alphanumeric()),
        ("[:alpha:]", byte.is_ascii_alphabetic()),
        ("[:blank:]", matches!(byte, b' ' | b'\t')),
        ("[:cntrl:]", byte.is_ascii_control()),
        ("[:digit:]", byte.is_ascii_digit()),
        ("[:graph:]", byte.is_ascii_graphic()),
        ("[:lower:]", byte.is_ascii_lowercase()),
        ("[:print:]", matches!(byte, b' '..=b'~')),
        ("[:punct:]", byte.is_ascii_punctuation()),
        ("[:space:]", matches!(byte, b' ' | b'\t'..=b'\r')),
        ("[:upper:]", byte.is_ascii_uppercase()),
        ("[:xdigit:]", byte.is_ascii_hexdigit()),
    ];
    let (name, matched) = classes.iter().find(|(name, _)| pattern.starts_with(name.as_bytes()))?;
    Some((*matched, name.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_fnmatch_does() {
        for (pattern, text, expected) in [
            ("/usr/lib/*", "/usr/lib/a/b.so", true),
            ("*.log", "/var/.a.log", true),
            ("*.log", "a.log.1", false),
            ("a?c", "abc", true),
            ("[a-c]x", "bx", true),
            ("[!a-c]x", "bx", false),
            ("[]a]", "]", true),
            ("[a-]", "-", true),
            ("wal[[:digit:]]", "wal7", true),
            (r"\*", "*", true),
            (r"\*", "a", false),
            ("[ab", "[ab", true),
            ("", "", true),
        ] {
            assert_eq!(Glob(pattern.into()).matches(text.as_bytes()), expected, "{pattern}");
        }
    }

    #[test]
    fn many_stars_do_not_take_exponential_time() {
        assert!(!Glob(("*a".repeat(40) + "b").as_str().into()).matches(&[b'a'; 4000]));
    }
}
