//! Finding a function's name by an address in it.

/// No more of a name is read, or shown.
pub const LONGEST_NAME: usize = 1024;
const MOST_ALIASES: usize = 16;

/// A function.
pub struct Symbol {
    pub start: u64,
    pub size: u32,
    /// Where its name starts among the table's names.
    pub name: u32,
}

/// Functions, and their names as the file spells them.
pub struct SymbolTable {
    symbols: Vec<Symbol>,
    /// Each ends with a zero byte.
    names: Vec<u8>,
}

impl SymbolTable {
    pub fn new(mut symbols: Vec<Symbol>, names: Vec<u8>) -> SymbolTable {
        symbols.retain(|symbol| symbol.size > 0);
        symbols.sort_unstable_by_key(|symbol| symbol.start);
        SymbolTable { symbols, names }
    }

    /// Of a function's several names, this is the plainest: `write`, and not `__libc_write`.
    pub fn name_at(&self, address: u64) -> Option<&[u8]> {
        let before = &self.symbols[..self.symbols.partition_point(|next| next.start <= address)];
        let nearest = before.iter().rev().take(MOST_ALIASES);
        nearest
            .filter(|symbol| address - symbol.start < symbol.size.into())
            .filter_map(|symbol| {
                let rest = self.names.get(symbol.name as usize..)?;
                rest[..rest.len().min(LONGEST_NAME)].split(|&byte| byte == 0).next()
            })
            .filter(|name| !name.is_empty())
            .min_by_key(|name| {
                (name.iter().take_while(|&&byte| byte == b'_').count(), name.len(), *name)
            })
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.symbols[..]) + self.names.len()
    }
}
