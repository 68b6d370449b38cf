//! SIMD levels, and the lane operations that the kernels share.
//!
//! A kernel is written once, generic over a token `S`. Everything it calls must be `#[inline(always)]`,
//! closures included, or it is compiled without the level's instructions.

pub mod blocks;
pub mod float;
pub mod lanes;

use std::fmt;

pub use fearless_simd::Simd;

use crate::prefetch::Prefetcher;
pub use crate::{dispatch, inlined, joined, tabled, unrolled};

/// The instructions that every processor of this architecture has.
#[cfg(target_arch = "x86_64")]
pub type Baseline = fearless_simd::Sse2;
#[cfg(target_arch = "aarch64")]
pub type Baseline = fearless_simd::Neon;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub type Baseline = fearless_simd::Fallback;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    name: &'static str,
    #[doc(hidden)]
    pub token: Token,
    #[doc(hidden)]
    pub prefetcher: Prefetcher,
}

/// Which compiled body of a kernel a level runs.
#[derive(Clone, Copy, Debug)]
pub enum Token {
    Baseline(Baseline),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
}

impl Level {
    /// Every level this processor has, the best last.
    pub fn available() -> impl Iterator<Item = Self> {
        let lowest = Token::Baseline(baseline());
        #[cfg(target_arch = "x86_64")]
        let levels = {
            let detected = fearless_simd::Level::new();
            [
                ("sse2", Some(lowest)),
                ("sse4.2", detected.as_sse4_2().map(|_| lowest)),
                ("avx2", detected.as_avx2().map(Token::Avx2)),
                ("avx512", detected.as_avx512().map(Token::Avx512)),
            ]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let levels = [(if cfg!(target_arch = "aarch64") { "neon" } else { "scalar" }, Some(lowest))];
        let prefetcher = Prefetcher::default();
        levels.into_iter().filter_map(move |(name, token)| Some(Self { name, token: token?, prefetcher }))
    }

    /// The best level this processor has.
    pub fn best() -> Self {
        Self::available().last().expect("every target has a baseline")
    }

    /// `sse2`, `sse4.2`, `avx2`, `avx512`, `neon` or `scalar`.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// This level, and after AVX-512 also AVX2.
    #[doc(hidden)]
    pub fn and_narrower(self) -> impl Iterator<Item = Self> {
        let is_narrower = move |level: &Self| (self.name, level.name) == ("avx512", "avx2");
        std::iter::once(self).chain(Self::available().filter(is_narrower))
    }

    #[doc(hidden)]
    pub fn vector_bytes(self) -> usize {
        fn of<S: Simd>(_: S) -> usize {
            lanes::bytes::<S>()
        }
        dispatch!(self, simd => of(simd))
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

#[inline(always)]
pub fn baseline() -> Baseline {
    #[cfg(target_arch = "x86_64")]
    return fearless_simd::Level::baseline().as_sse2().expect("x86-64 has SSE2");
    #[cfg(target_arch = "aarch64")]
    return fearless_simd::Level::baseline().as_neon().expect("AArch64 has NEON");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    fearless_simd::Fallback::new()
}

/// A closure that carries `#[inline(always)]`, which Rust allows only on an argument.
#[macro_export]
macro_rules! inlined {
    ($($closure:tt)*) => {
        ::std::convert::identity(#[inline(always)] $($closure)*)
    };
}

/// Evaluates `$body` for each number below a constant. A loop that the compiler left rolled would keep the
/// vectors that it indexes in memory.
#[macro_export]
macro_rules! unrolled {
    ($count:expr, |$n:ident| $body:expr) => {{
        const { assert!($count <= 8) };
        $crate::unrolled!($count, $n, $body, 0 1 2 3 4 5 6 7);
    }};
    ($count:expr, $n:ident, $body:expr, $($number:literal)*) => {$(
        if const { $number < $count } {
            // The call keeps a lint from judging the indices of the branches that are cut.
            let $n: usize = ::std::convert::identity($number);
            $body;
        }
    )*};
}

/// A constant table of so many lines. A `from_fn` would be worked out again wherever it is inlined.
#[macro_export]
macro_rules! tabled {
    ($rows:literal, |$row:ident, $at:ident| $byte:expr) => {
        &const {
            let (mut table, mut $row, mut $at) = ([[0; 64]; $rows], 0usize, 0usize);
            while $row < $rows {
                (table[$row][$at], $row, $at) = (($byte) as u8, $row + $at / 63, ($at + 1) % 64);
            }
            table
        }
    };
}

/// Joins a constant number of vectors pairwise: 3, or a power of two up to 16. `$round` is a constant, from 0.
#[macro_export]
macro_rules! joined {
    ($count:expr, $vector:expr, $join:path) => {
        $crate::joined!($count, $vector, |_ROUND, a, b| $join(a, b))
    };
    ($count:expr, $vector:expr, |$round:ident, $a:ident, $b:ident| $join:expr) => {{
        macro_rules! of {
            ($first:ident, $second:ident, $number:literal) => {
                $crate::inlined!(|n: usize| {
                    const $round: usize = $number;
                    let ($a, $b) = ($first(n), $second(n + (1 << $round)));
                    $join
                })
            };
        }
        let one = $vector;
        let two = of!(one, one, 0);
        let four = of!(two, two, 1);
        let eight = of!(four, four, 2);
        match const { $count } {
            1 => one(0),
            2 => two(0),
            3 => of!(two, one, 1)(0),
            4 => four(0),
            8 => eight(0),
            16 => of!(eight, eight, 3)(0),
            _ => unreachable!(),
        }
    }};
}

/// Evaluates `$body` with the instructions of `$level`. fearless_simd's own `dispatch!` would run
/// every level as the highest under `target-cpu=native`, and the per-level checks would be empty.
#[macro_export]
macro_rules! dispatch {
    ($level:expr, $simd:ident => $body:expr) => {
        match $level.token {
            $crate::simd::Token::Baseline($simd) => $crate::dispatch!($simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx2($simd) => $crate::dispatch!($simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx512($simd) => $crate::dispatch!($simd => $body),
        }
    };
    ($simd:ident => $body:expr) => {
        // Through `inlined!`, the closure would get a wrapper, in which it would be optimised once more.
        $crate::simd::compiled($simd, #[inline(always)] || $body)
    };
}

/// Keeps `body` in a function of its own. The baseline's would otherwise be optimised again in each caller up the chain.
#[inline(always)]
pub fn compiled<S: Simd, R>(simd: S, body: impl FnOnce() -> R) -> R {
    #[inline(never)]
    fn apart<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    if const { lanes::bytes::<S>() == 16 } { apart(body) } else { simd.vectorize(body) }
}
