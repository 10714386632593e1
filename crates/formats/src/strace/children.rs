//! The ends of child processes, as their parents learn of them. Under `strace -qq` nothing else shows them.

use super::cursor::Cursor;
use memchr::memmem;

fn after<'a>(text: &'a [u8], words: &str) -> Option<Cursor<'a>> {
    memmem::find(text, words.as_bytes()).map(|at| Cursor(&text[at + words.len()..]))
}

/// The child that has ended, by the `siginfo` of a `SIGCHLD` or a `waitid`.
pub(super) fn ended(text: &[u8]) -> Option<u32> {
    let code = after(text, "si_code=CLD_")?.word();
    let child = after(text, "si_pid=")?.digits().0.try_into().ok()?;
    (matches!(code, b"EXITED" | b"KILLED" | b"DUMPED") && child > 0).then_some(child)
}

/// The child that has ended, by the arguments and the result of a wait.
pub(super) fn reaped(text: &[u8], result: i64) -> Option<u32> {
    let Ok(child @ 1..) = u32::try_from(result) else { return ended(text) };
    let has = |words| after(text, words).is_some();
    // Without its status, the options still say whether a child that only stopped would be reported.
    let only_ends = !["WIF", "WSTOPPED", "WUNTRACED", "WCONTINUED"].into_iter().any(has)
        && (has(", 0, ") || has(", 0)") || has(", W") || has(", __W"));
    (has("WIFEXITED") || has("WIFSIGNALED") || only_ends).then_some(child)
}
