//! SIMD levels, and the lane operations that the kernels share.
//!
//! A kernel is written once, generic over a token `S`. Everything it calls must be `#[inline(always)]`,
//! closures included, or it is compiled without the level's instructions.

pub mod float;
pub mod lanes;

use std::fmt;

use fearless_simd::Simd;

use crate::prefetch::Prefetcher;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    pub(crate) token: Token,
    pub(crate) prefetcher: Prefetcher,
}

#[derive(Clone, Copy, Debug)]
pub enum Token {
    #[cfg(target_arch = "x86_64")]
    Sse2(fearless_simd::Sse2),
    #[cfg(target_arch = "x86_64")]
    Sse4_2(fearless_simd::Sse4_2),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    Scalar(fearless_simd::Fallback),
}

impl Level {
    /// Every level this processor has, the best last.
    pub fn available() -> impl Iterator<Item = Self> {
        let _detected = fearless_simd::Level::new();
        [
            #[cfg(target_arch = "x86_64")]
            _detected.as_sse2().map(Token::Sse2),
            #[cfg(target_arch = "x86_64")]
            _detected.as_sse4_2().map(Token::Sse4_2),
            #[cfg(target_arch = "x86_64")]
            _detected.as_avx2().map(Token::Avx2),
            #[cfg(target_arch = "x86_64")]
            _detected.as_avx512().map(Token::Avx512),
            #[cfg(target_arch = "aarch64")]
            _detected.as_neon().map(Token::Neon),
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
            Some(Token::Scalar(fearless_simd::Fallback::new())),
        ]
        .into_iter()
        .flatten()
        .map(|token| Self { token, prefetcher: Prefetcher::here() })
    }

    /// The best level this processor has.
    pub fn best() -> Self {
        Self::available().last().expect("every target has a baseline")
    }

    /// `sse2`, `sse4.2`, `avx2`, `avx512`, `neon` or `scalar`.
    pub fn name(self) -> &'static str {
        match self.token {
            #[cfg(target_arch = "x86_64")]
            Token::Sse2(_) => "sse2",
            #[cfg(target_arch = "x86_64")]
            Token::Sse4_2(_) => "sse4.2",
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Token::Neon(_) => "neon",
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
            Token::Scalar(_) => "scalar",
        }
    }

    pub(crate) fn vector_bytes(self) -> usize {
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

/// The token of the instructions that every processor of this architecture has.
#[inline(always)]
pub fn baseline() -> impl Simd {
    #[cfg(target_arch = "x86_64")]
    return fearless_simd::Level::baseline().as_sse2().expect("x86-64 has SSE2");
    #[cfg(target_arch = "aarch64")]
    return fearless_simd::Level::baseline().as_neon().expect("AArch64 has NEON");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    fearless_simd::Fallback::new()
}

/// Lets a closure that is bound to a name carry `#[inline(always)]`, which Rust allows only on arguments.
#[inline(always)]
pub fn inlined<F>(closure: F) -> F {
    closure
}

pub const MOST_UNROLLED: usize = 4;

/// Calls `body` with each number below `N`. A loop that the compiler left rolled would keep the vectors
/// that it indexes in memory.
#[inline(always)]
pub fn unrolled<const N: usize>(mut body: impl FnMut(usize)) {
    const { assert!(matches!(N, 1 | 2 | MOST_UNROLLED)) };
    body(0);
    if N > 1 {
        body(1);
    }
    if N > 2 {
        body(2);
        body(3);
    }
}

/// Evaluates `$body` with the instructions of `$level`. fearless_simd's own `dispatch!` would run
/// every level as the highest under `target-cpu=native`, and the per-level checks would be empty.
macro_rules! dispatch {
    ($level:expr, $simd:ident => $body:expr) => {{
        use fearless_simd::Simd as _;
        use $crate::simd::Token;
        match $level.token {
            #[cfg(target_arch = "x86_64")]
            Token::Sse2($simd) => $simd.vectorize(
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            Token::Sse4_2($simd) => $simd.vectorize(
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            Token::Avx2($simd) => $simd.vectorize(
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            Token::Avx512($simd) => $simd.vectorize(
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "aarch64")]
            Token::Neon($simd) => $simd.vectorize(
                #[inline(always)]
                || $body,
            ),
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
            Token::Scalar($simd) => $simd.vectorize(
                #[inline(always)]
                || $body,
            ),
        }
    }};
}
pub(crate) use dispatch;
