//! The names in a stripped Go program, from the table that its runtime needs for tracebacks.

use crate::symbols::{Symbol, SymbolTable};

/// Those of Go 1.18 and of Go 1.20 and later, which agree in all that is read here.
const MAGIC_NUMBERS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

/// The functions of a `.gopclntab` section. Since Go 1.26 it no longer says where the code starts,
/// so `text` is the address of that section.
pub fn symbols(table: &[u8], text: Option<u64>) -> Option<SymbolTable> {
    let word =
        |index: usize| table.get(8 * index..)?.first_chunk().copied().map(u64::from_le_bytes);
    MAGIC_NUMBERS.contains(&half_word(table, 0)?).then_some(())?;
    let (count, start) = (word(1)? as usize, word(3).filter(|&start| start != 0).or(text)?);
    let names = table.get(word(4)? as usize..word(5)? as usize)?;
    let functions = table.get(word(8)? as usize..)?;
    // Each function has its offset in the code and that of its description; one more ends the last.
    let symbol = |index: usize| {
        let (entry, end) = (half_word(functions, 8 * index)?, half_word(functions, 8 * index + 8)?);
        let description = half_word(functions, 8 * index + 4)? as usize;
        Some(Symbol {
            start: start.checked_add(entry.into())?,
            size: end.checked_sub(entry)?,
            name: half_word(functions, description + 4)?,
        })
    };
    Some(SymbolTable::new((0..count).map_while(symbol).collect(), names.to_vec()))
}

fn half_word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
}
