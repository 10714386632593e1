//! From a frame to its caller's: by DWARF call frame information, or by the frame pointer.

use crate::elf::Section;
use crate::{Registers, StackCopy};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, Encoding, EndianSlice,
    EvaluationResult, LittleEndian, Location, Register, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection, Value,
};
use std::ops::Range;

const ON_ARM: bool = cfg!(target_arch = "aarch64");
const SP: Register = if ON_ARM { gimli::AArch64::SP } else { gimli::X86_64::RSP };
const FP: Register = if ON_ARM { gimli::AArch64::X29 } else { gimli::X86_64::RBP };
const RETURN: Register = if ON_ARM { gimli::AArch64::X30 } else { gimli::X86_64::RA };
/// Above these bits, aarch64 may keep a signature in a return address.
const ADDRESS_BITS: u64 = if ON_ARM { (1 << 48) - 1 } else { u64::MAX };
/// An expression is a program, and can loop.
const MOST_STEPS: u32 = 64;
const LONGEST_CIE: usize = 256;
const LONGEST_FDE: usize = 256 << 10;

/// What lies outside a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// Another frame, which has either made a call or been `interrupted` by a signal.
    At { registers: Registers, interrupted: bool },
    /// Nothing: the thread began here.
    Outermost,
    /// Something that the copy of the stack does not show.
    Lost,
}

/// How to find the caller at one address.
pub struct Rule {
    cfa: CfaRule<usize>,
    frame_pointer: Option<RegisterRule<usize>>,
    return_address: Option<RegisterRule<usize>>,
    pub is_signal_frame: bool,
    encoding: Encoding,
}

/// The call frame information of one file.
#[derive(Default)]
pub struct Cfi {
    section: Section,
    /// Each function's addresses and the offset of its entry, in order. Static programs have no
    /// such index of their own.
    functions: Vec<(Range<u64>, usize)>,
}

type Reader<'a> = EndianSlice<'a, LittleEndian>;

impl Cfi {
    pub fn new(section: Section) -> Cfi {
        let mut cfi = Cfi { section, functions: Vec::new() };
        let (frames, bases) = cfi.frames();
        let (mut entries, mut functions) = (frames.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(entry) = entry
                && let Ok(entry) = entry.parse(EhFrame::cie_from_offset)
                && entry.entry_len() <= LONGEST_FDE
                && entry.cie().entry_len() <= LONGEST_CIE
            {
                functions.push((entry.initial_address()..entry.end_address(), entry.offset()));
            }
        }
        functions.sort_unstable_by_key(|(addresses, _)| addresses.start);
        cfi.functions = functions;
        cfi
    }

    fn frames(&self) -> (EhFrame<Reader<'_>>, BaseAddresses) {
        let mut frames = EhFrame::new(&self.section.bytes, LittleEndian);
        frames.set_vendor(if ON_ARM { gimli::Vendor::AArch64 } else { gimli::Vendor::Default });
        (frames, BaseAddresses::default().set_eh_frame(self.section.address))
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.section.bytes.len() + size_of_val(&self.functions[..])
    }

    /// The start of the function that has this address, and the rule there.
    pub fn at(&self, address: u64) -> Option<(u64, Rule)> {
        let after = self.functions.partition_point(|(next, _)| next.start <= address);
        let (addresses, offset) = self.functions[..after].last()?;
        let (frames, bases) = self.frames();
        let entry =
            frames.fde_from_offset(&bases, EhFrameOffset(*offset), EhFrame::cie_from_offset);
        let (entry, mut context) = (entry.ok()?, UnwindContext::new());
        let row = entry.unwind_info_for_address(&frames, &bases, &mut context, address).ok()?;
        let rule = Rule {
            cfa: row.cfa().clone(),
            frame_pointer: row.register(FP),
            return_address: row.register(RETURN),
            is_signal_frame: entry.is_signal_trampoline(),
            encoding: entry.cie().encoding(),
        };
        Some((addresses.start, rule))
    }

    /// Applies one of this file's rules.
    pub fn caller(&self, rule: &Rule, registers: Registers, copy: &StackCopy) -> Caller {
        let is_outermost = match rule.return_address {
            Some(RegisterRule::Undefined) => true,
            None => !ON_ARM,
            Some(_) => false,
        };
        if is_outermost {
            return Caller::Outermost;
        }
        let frame = Frame { cfi: self, rule, registers, copy };
        // A handler can have a stack of its own. Any other caller is further up the same one.
        let is_sound = |caller: &Registers| {
            rule.is_signal_frame || caller.sp >= registers.sp && *caller != registers
        };
        match frame.caller().filter(is_sound) {
            Some(registers) => Caller::At { registers, interrupted: rule.is_signal_frame },
            None => Caller::Lost,
        }
    }
}

struct Frame<'a> {
    cfi: &'a Cfi,
    rule: &'a Rule,
    registers: Registers,
    copy: &'a StackCopy,
}

impl Frame<'_> {
    fn caller(&self) -> Option<Registers> {
        let cfa = match self.rule.cfa {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.register(register)?.checked_add_signed(offset)?
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None)?,
        };
        let restore = |rule: &Option<RegisterRule<usize>>, now: u64| match *rule {
            None | Some(RegisterRule::SameValue) => Some(now),
            Some(RegisterRule::Offset(offset)) => self.copy.word(cfa.checked_add_signed(offset)?),
            Some(RegisterRule::Expression(at)) => self.copy.word(self.evaluate(at, Some(cfa))?),
            Some(RegisterRule::Register(other)) => self.register(other),
            Some(_) => None,
        };
        let pc = restore(&self.rule.return_address, self.registers.lr)? & ADDRESS_BITS;
        let fp = restore(&self.rule.frame_pointer, self.registers.fp).unwrap_or(self.registers.fp);
        Some(Registers { pc, sp: cfa, fp, lr: pc })
    }

    fn register(&self, register: Register) -> Option<u64> {
        match register {
            SP => Some(self.registers.sp),
            FP => Some(self.registers.fp),
            RETURN => Some(if ON_ARM { self.registers.lr } else { self.registers.pc }),
            _ => None,
        }
    }

    fn evaluate(&self, expression: UnwindExpression<usize>, cfa: Option<u64>) -> Option<u64> {
        let mut run = expression.get(&self.cfi.frames().0).ok()?.evaluation(self.rule.encoding);
        run.set_max_iterations(MOST_STEPS);
        cfa.into_iter().for_each(|cfa| run.set_initial_value(cfa));
        let mut state = run.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    run.resume_with_register(Value::Generic(self.register(register)?))
                }
                EvaluationResult::RequiresMemory { address, .. } => {
                    run.resume_with_memory(Value::Generic(self.copy.word(address)?))
                }
                _ => return None,
            };
        }
        match run.as_result().last()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}

/// The caller of code that has no call frame information, as that of Go and of JIT compilers.
pub fn by_frame_pointer(registers: Registers, copy: &StackCopy) -> Caller {
    let Registers { fp, sp, .. } = registers;
    if fp == 0 {
        return Caller::Outermost;
    }
    let saved = || copy.word(fp).zip(copy.word(fp + 8)).map(|(outer, pc)| (outer, pc, fp + 16));
    let is_sound = fp >= sp && fp.is_multiple_of(8) && copy.word(fp).is_some();
    called_from(is_sound.then(saved).flatten())
}

/// The caller of one of CPython's trampolines, which stand for Python functions. On x86-64 they
/// take one word of the stack, and only newer ones keep the frame pointer there.
pub fn by_trampoline(registers: Registers, copy: &StackCopy) -> Caller {
    let Registers { fp, sp, .. } = registers;
    if ON_ARM || fp == sp {
        return by_frame_pointer(registers, copy);
    }
    called_from(copy.word(sp.saturating_add(8)).map(|pc| (fp, pc, sp + 16)))
}

fn called_from(saved: Option<(u64, u64, u64)>) -> Caller {
    let Some((fp, pc, sp)) = saved else { return Caller::Lost };
    let pc = pc & ADDRESS_BITS;
    Caller::At { registers: Registers { pc, sp, fp, lr: pc }, interrupted: false }
}
