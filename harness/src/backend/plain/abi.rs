//! Calls a C function whose parameters are known only at run time.
//!
//! On x86-64 and AArch64 Linux, integers and pointers fill their registers and then eight-byte stack slots, floats fill
//! registers of their own, and the caller cleans up. So one call with the most of each kind serves every prototype.
#![allow(unsafe_code)]

use anyhow::{Result, ensure};

const WORDS: usize = 32;
const FLOATS: usize = 8;

#[derive(Clone, Copy)]
pub enum Argument {
    Word(i64),
    Float(f32),
    Double(f64),
}

/// Refuses a prototype that cannot be called in this way.
pub fn check(words: usize, floats: usize) -> Result<()> {
    let is_known = cfg!(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")));
    ensure!(is_known, "plain functions need Linux on x86-64 or AArch64; elsewhere, use opdiff.h");
    ensure!(
        words <= WORDS && floats <= FLOATS,
        "a plain function may have at most {WORDS} pointers and integers, and {FLOATS} floats"
    );
    Ok(())
}

macro_rules! address {
    (words: $($word:literal)*; floats: $($float:literal)*) => {
        /// A function's address, as the loader gives it.
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct Address(unsafe extern "C" fn($(address!(@each $float f64),)* $(address!(@each $word i64)),*) -> i32);

        impl Address {
            fn call_with(self, words: [i64; WORDS], floats: [f64; FLOATS]) -> i32 {
                // SAFETY: as the module says, the function finds its own arguments and ignores the rest. That the
                // prototype is true is the user's word, and the worker is there to contain a false one.
                unsafe { (self.0)($(floats[$float],)* $(words[$word]),*) }
            }
        }
    };
    (@each $place:literal $type:ty) => { $type };
}
address!(words: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31; floats: 0 1 2 3 4 5 6 7);

impl Address {
    /// Gives what the function returns, which means nothing unless that is an `int`.
    pub(super) fn call(self, arguments: &[Argument]) -> i32 {
        let (mut words, mut floats) = (Vec::new(), Vec::new());
        for argument in arguments {
            match *argument {
                Argument::Word(word) => words.push(word),
                // A float is the low half of its register.
                Argument::Float(float) => floats.push(f64::from_bits(float.to_bits().into())),
                Argument::Double(double) => floats.push(double),
            }
        }
        self.call_with(
            std::array::from_fn(|at| words.get(at).copied().unwrap_or(0)),
            std::array::from_fn(|at| floats.get(at).copied().unwrap_or(0.0)),
        )
    }
}
