//! Compares rows that are contiguous or constant.

use base::memory::{Sink, Source};
use base::prefetch::{Prefetcher, prefetch};
use base::simd::blocks::{has_two_blocks, narrow};
use base::simd::lanes::{bytes, get, put};
use base::simd::{Level, dispatch, inlined, joined, tabled, unrolled};
use bytemuck::{Pod, pod_read_unaligned};
use fearless_simd::prelude::*;
use opdiff_contract::DType;

/// The elements compared at once: one vector of results at the widest level.
pub const BLOCK: usize = 64;

/// Compares so many rows.
pub type Compare = fn(Level, [&Rows<Source>; 2], [Prefetch; 2], Rows<Sink>, usize);

/// The rows of one tensor's tile. A row of one element stands for a constant one.
pub struct Rows<T> {
    pub memory: T,
    pub first: isize,
    pub pitch: isize,
    pub bytes: usize,
}

/// How to look beyond an operand's row.
#[derive(Clone, Copy)]
pub enum Prefetch {
    /// It repeats, or is packed, or is in a cache.
    None,
    /// So many bytes ahead.
    At(isize),
    /// By [`Prefetcher::onward`], which pays only for wide elements that come from memory.
    Onward(Prefetcher),
}

pub fn kernel(dtype: DType) -> Compare {
    macro_rules! by {
        ($vector:ident) => {
            by!($vector, |a, b| a.simd_le(b))
        };
        ($vector:ident, |$a:ident, $b:ident| $le:expr) => {{
            #[inline(always)]
            fn of<S: Simd>(simd: S, operands: [&[u8]; 2], how: [Prefetch; 2], out: &mut [u8]) {
                compare(simd, operands, how, out, inlined!(|$a: S::$vector, $b: S::$vector| $le));
            }
            |level, [a, b], how, mut out, rows| dispatch!(level, simd => for row in 0..rows as isize {
                let a = a.memory.run(a.first + row * a.pitch, a.bytes);
                let b = b.memory.run(b.first + row * b.pitch, b.bytes);
                of(simd, [a, b], how, out.memory.run(out.first + row * out.pitch, out.bytes));
            })
        }};
    }
    match dtype {
        DType::F64 => by!(f64s),
        DType::F32 => by!(f32s),
        DType::F16 => by!(i16s, |a, b| half_le::<S>(a, b, 0x7c00)),
        DType::BF16 => by!(i16s, |a, b| half_le::<S>(a, b, 0x7f80)),
        DType::I8 => by!(i8s),
        DType::I16 => by!(i16s),
        DType::I32 => by!(i32s),
        DType::I64 => by!(i64s),
        DType::U16 => by!(u16s),
        DType::U32 => by!(u32s),
        DType::U64 => by!(u64s),
        _ => by!(u8s),
    }
}

/// Compares 16-bit floats as integers: sign and magnitude become two's complement, which makes the zeros equal.
#[inline(always)]
fn half_le<S: Simd>(a: S::i16s, b: S::i16s, infinity: i16) -> S::mask16s {
    let key = inlined!(|x: S::i16s| ((x & i16::MAX) ^ (x >> 15)) - (x >> 15));
    !(key(a).simd_gt(key(b)) | (a & i16::MAX).max(b & i16::MAX).simd_gt(infinity))
}

#[inline(always)]
fn compare<S: Simd, V: SimdBase<S, ByteVector = S::u8s, Element: Pod>>(
    simd: S,
    [a, b]: [&[u8]; 2],
    how: [Prefetch; 2],
    out: &mut [u8],
    le: impl Fn(V, V) -> V::Mask,
) {
    let size = size_of::<V::Element>();
    let element = inlined!(|row: &[u8], at: usize| {
        V::splat(simd, pod_read_unaligned(&row[(at * size).min(row.len() - size)..][..size]))
    });
    let one = inlined!(|at: usize| u8::from(le(element(a, at), element(b, at)).any_true()));
    let read = inlined!(|block: &[u8], n: usize| V::from_bytes(get(simd, block, n * bytes::<S>())));
    let firsts = [element(a, 0), element(b, 0)];
    macro_rules! blocks {
        ($a_is_read:literal, $b_is_read:literal) => {
            // The last block overlaps the one before.
            for at in (0..out.len()).step_by(BLOCK) {
                let at = at.min(out.len() - BLOCK);
                let a = if $a_is_read { fetched(&a[at * size..][..BLOCK * size], how[0]) } else { a };
                let b = if $b_is_read { fetched(&b[at * size..][..BLOCK * size], how[1]) } else { b };
                let a = inlined!(|n: usize| if $a_is_read { read(a, n) } else { firsts[0] });
                let b = inlined!(|n: usize| if $b_is_read { read(b, n) } else { firsts[1] });
                for n in 0..BLOCK / bytes::<S>() {
                    let masks = inlined!(|part: usize| le(a(n * size + part), b(n * size + part)));
                    put::<S>(flags::<S, V>(simd, masks), &mut out[at..][..BLOCK], n * bytes::<S>());
                }
            }
        };
    }
    match (a.len() == size, b.len() == size) {
        (true, true) => out.fill(one(0)),
        _ if out.len() < BLOCK => {
            for (at, out) in out.iter_mut().enumerate() {
                *out = one(at);
            }
        }
        (true, false) => blocks!(false, true),
        (false, true) => blocks!(true, false),
        (false, false) => blocks!(true, true),
    }
}

/// A vector of 0 and 1, from as many masks as that takes.
#[inline(always)]
fn flags<S: Simd, V: SimdBase<S, ByteVector = S::u8s>>(simd: S, mask: impl Fn(usize) -> V::Mask) -> S::u8s {
    let (log, clear) = (size_of::<V::Element>().ilog2() as usize, S::u8s::splat(simd, 0));
    if const { bytes::<S>() == 64 } {
        // AVX-512's masks are bits, which are slow to join. So mask `n` sets byte `n` of each lane.
        let (ones, mut flags) = (tabled!(32, |n, at| at % (1 << (n / 8)) == n % 8), V::from_bytes(clear));
        let with = inlined!(|own: V, n: usize| own.to_bytes() | get(simd, &ones[8 * log + n], 0));
        unrolled!(size_of::<V::Element>(), |n| flags = mask(n).select(V::from_bytes(with(flags, n)), flags));
        let picks = tabled!(4, |log, at| (at << log) % 64 + (at << log) / 64);
        return flags.to_bytes().swizzle_dyn(get(simd, &picks[log], 0));
    }
    let wide = inlined!(|n: usize| mask(n).select(V::from_bytes(!clear), V::from_bytes(clear)).to_bytes());
    let flags = joined!(size_of::<V::Element>(), wide, narrow::<S>) & 1;
    if const { has_two_blocks::<S>() && V::LEN < 32 } {
        // Each block has half of each mask.
        let picks =
            tabled!(4, |log, at| ((at << log) & 16) + (((at << log) / 32 * 16 + (at << log) % 16) >> log));
        return flags.swizzle_dyn(get(simd, &picks[log], 0));
    }
    flags
}

#[inline(always)]
fn fetched(block: &[u8], how: Prefetch) -> &[u8] {
    match how {
        Prefetch::None => {}
        Prefetch::At(ahead) => prefetch(block.as_ptr().wrapping_offset(ahead), block.len()),
        Prefetch::Onward(prefetcher) => prefetcher.onward(block.as_ptr(), block.len()),
    }
    block
}
