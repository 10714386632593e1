//! A symbol as its function is written in the source.

use crate::symbols::LONGEST_NAME;
use cpp_demangle::DemangleOptions;
use iotape_model::Bytes;
use std::fmt::{self, Write};

/// What compilers and linkers add to the name of a function's copy, part or version.
const SUFFIXES: [&str; 7] =
    [".isra.", ".constprop.", ".part.", ".cold", ".lto_priv.", ".llvm.", "@GLIBC"];

/// Text that refuses to grow long: a short symbol can stand for a name of gigabytes.
#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

/// The function's name, without parameters.
pub fn function_name(symbol: &[u8]) -> Bytes {
    let Ok(symbol) = str::from_utf8(symbol) else { return symbol.into() };
    let end = SUFFIXES.iter().filter_map(|suffix| symbol.find(suffix)).filter(|&at| at > 0).min();
    let symbol = &symbol[..end.unwrap_or(symbol.len())];
    let mut name = Bounded::default();
    // A name that is cut short is still better than the symbol.
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        _ = write!(name, "{rust:#}");
    } else if symbol.starts_with("_Z")
        && let Ok(cpp) = cpp_demangle::Symbol::new(symbol)
    {
        _ = cpp
            .structured_demangle(&mut name, &DemangleOptions::new().no_params().no_return_type());
    }
    if name.0.is_empty() { symbol.into() } else { name.0.as_str().into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_read_as_in_the_source() {
        for (symbol, name) in [
            ("f", "f"),
            ("save_state.constprop.0.isra.0", "save_state"),
            ("_ZN7rocksdb6DBImpl10WriteToWALERKNS_10WriteBatchE", "rocksdb::DBImpl::WriteToWAL"),
            ("_ZN3std2fs4File8sync_all17h0123456789abcdefE", "std::fs::File::sync_all"),
            ("os.(*File).Sync", "os.(*File).Sync"),
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(function_name(symbol.as_bytes()), name.into());
        }
    }

    #[test]
    fn a_symbol_that_doubles_with_each_step_is_cut_short() {
        let doubling: String =
            (1..36).map(|step| format!("S0_IS{0}_S{0}_E", base_36(step))).collect();
        let name = function_name(format!("_Z1fI1aIiiE{doubling}Evv").as_bytes());
        assert!(name.starts_with(b"f<a<int, int>") && name.len() < 2 * LONGEST_NAME, "{name}");
    }

    fn base_36(digit: u32) -> char {
        char::from_digit(digit, 36).unwrap().to_ascii_uppercase()
    }
}
