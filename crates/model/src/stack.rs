//! User stacks: the functions through which a program made a call.

use crate::{Bytes, Call, Field, Nanos, Text};

/// The names of the functions on a thread's stack, innermost first, with a newline between them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stack(pub Bytes);

impl Stack {
    /// The frame for code that has no name.
    pub const UNKNOWN: &[u8] = b"[unknown]";
    /// The outermost frame of a stack whose callers could not all be found.
    pub const TRUNCATED: &[u8] = b"[truncated]";

    /// The stack of these frames, innermost first. A newline within a name becomes a space.
    pub fn of<N: AsRef<[u8]>>(frames: impl IntoIterator<Item = N>) -> Stack {
        let mut text = Vec::with_capacity(1000);
        for frame in frames {
            let name = frame.as_ref().iter().map(|&byte| if byte == b'\n' { b' ' } else { byte });
            text.extend(name);
            text.push(b'\n');
        }
        text.pop();
        Stack(text.into())
    }

    /// The functions' names, innermost first. Show them through [`escape`](crate::escape).
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'\n').filter(|name| !name.is_empty())
    }
}

impl Call {
    /// The user stack at the call's return, if the recorder took it.
    #[inline]
    pub fn stack(&self) -> Option<Stack> {
        self.text(Text::Stack).cloned().map(Stack)
    }

    /// The time of all the calls that this call's stack stands for. That is the call's own, unless
    /// the stack is a sample of quick calls.
    pub fn stack_time(&self) -> Option<Nanos> {
        self.unsigned(Field::StackTime).map(Nanos).or(self.duration)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_two_frames() {
        let stack = Stack::of(["fsync", "save\nstate", "main"]);
        assert!(stack.frames().eq(["fsync", "save state", "main"].map(str::as_bytes)));
        assert_eq!(Stack::of([""; 0]).frames().count(), 0);
    }
}
