//! Comparison. Each operand of a tile is read in place if its rows are contiguous or constant, and
//! packed otherwise; a packed tile is kept for as long as broadcasting repeats it.

use std::cmp::Reverse;

use base::Config;
use base::copy::{pack, unpack};
use base::job::{Job, Share};
use base::memory::{Sink, Source, stream};
use base::parallel::{LINE, Team, carve};
use base::prefetch::{AHEAD, Prefetcher, prefetch};
use base::simd::blocks::has_two_blocks;
use base::simd::{Level, Simd, dispatch};
use base::tiles::{Axis, Dims, Tile, Tiles, byte_strides, is_run, merged, offset};
use bytemuck::{Pod, cast_slice};
use opdiff_contract::ops::LessEqual;
use opdiff_contract::{Call, DType, Spec};

/// The paths that a plan can take.
pub const PATHS: &[&str] = &["rows", "transposed", "short-rows"];

/// The elements compared at once: one vector of results at the widest level.
const BLOCK: usize = 64;

/// Compares so many rows.
type Compare = fn(Level, [&Rows<Source>; 2], [Prefetch; 2], Rows<Sink>, usize);

/// How to look beyond an operand's row.
#[derive(Clone, Copy)]
enum Prefetch {
    /// It repeats, or is packed.
    None,
    /// So many bytes ahead.
    At(isize),
    /// By [`Prefetcher::onward`], which pays only for wide elements that come from memory.
    Onward(Prefetcher),
}

struct Comparison {
    level: Level,
    compare: Compare,
    size: usize,
    /// Of a, b and the output.
    strides: [Dims<isize>; 3],
    tiles: Tiles,
    /// Whether a tile's rows are too short to fill vectors, so that it is compared as one packed run.
    flat: bool,
    prefetch: [Prefetch; 2],
    streams: bool,
    path: &'static str,
    buffers: [usize; 3],
    team: Team,
}

/// Plans a valid, non-empty call.
pub fn plan(call: &Call<LessEqual>, config: Config) -> Box<dyn Job> {
    let (output, dtype) = (&call.outputs[0], call.inputs[0].dtype);
    let size = dtype.size();
    let strides = [&call.inputs[0], &call.inputs[1], output].map(byte_strides);
    let along = |axis: usize, own: &Dims<isize>| {
        (axis + own.len()).checked_sub(output.rank()).map_or(0, |axis| own[axis])
    };
    let mut axes: Dims<_> = output
        .shape
        .iter()
        .enumerate()
        .map(|(axis, &len)| Axis { len, strides: strides.each_ref().map(|own| along(axis, own)) })
        .collect();
    axes.sort_by_key(|axis| Reverse(axis.strides[2].abs()));
    let mut axes = merged(axes);
    while axes.len() < 2 {
        axes.insert(0, Axis { len: 1, strides: [0; 3] });
    }

    let (last, elements) = (axes.len() - 1, config.tile_bytes / size);
    let flat = axes[last].len < BLOCK.min(elements);
    // An operand that is contiguous along another axis is read in squares.
    let is_across = |axis: &Axis<3>| {
        (0..2)
            .any(|side| axis.strides[side] == size as isize && axes[last].strides[side].unsigned_abs() > size)
    };
    let across = axes.iter().position(is_across);
    if let Some(across) = across {
        axes[across..last].rotate_left(1);
    }
    let lens: Dims<_> = axes.iter().map(|axis| axis.len).collect();
    let (path, tiles) = if flat {
        ("short-rows", Tiles::of_at_most(&lens, elements))
    } else {
        let packs = axes[last]
            .strides
            .iter()
            .zip([size, size, 1])
            .any(|(&stride, size)| stride != 0 && stride != size as isize);
        let elements = if packs && across.is_none() { elements } else { 8 * elements };
        let mut shape: Dims<_> = lens.iter().map(|_| 1).collect();
        shape[last] =
            lens[last].min(if across.is_some() { elements.isqrt().next_power_of_two() } else { elements });
        shape[last - 1] = lens[last - 1].min(elements / shape[last]);
        (if across.is_some() { "transposed" } else { "rows" }, Tiles::new(&lens, &shape))
    };
    let bytes = |spec: &Spec| spec.extent().len() * spec.dtype.size();
    let moved = call.inputs.iter().chain([output]).map(bytes).fold(0, usize::saturating_add);
    let buffers = [size, size, 1].map(|size| size * tiles.elements());
    let team = Team::new(config.threads_for(output.len().saturating_mul(size + 1)), tiles.count(), &buffers);
    let strides = [0, 1, 2].map(|tensor| axes.iter().map(|axis| axis.strides[tensor]).collect());
    Box::new(Comparison {
        level: config.level,
        compare: kernel(dtype),
        size,
        strides,
        tiles,
        flat,
        prefetch: [0, 1].map(|side| match [axes[last - 1], axes[last]] {
            [_, inner] if inner.strides[side] != size as isize => Prefetch::None,
            [outer, _] if outer.len > 1 && outer.strides[side] == 0 => Prefetch::None,
            [outer, _] if across.is_some() => Prefetch::At(outer.strides[side].saturating_mul(4)),
            // 16 MB. Squaring lets tiny tiles get here.
            _ if size >= 4 && moved >= config.tile_bytes * config.tile_bytes / 16 => {
                Prefetch::Onward(config.level.prefetcher)
            }
            _ => Prefetch::At(AHEAD),
        }),
        streams: across.is_none() && config.streams(moved),
        path,
        buffers,
        team,
    })
}

/// A buffer, and which box of its operand it holds.
struct Packed<'a> {
    buffer: &'a mut [u8],
    holds: Option<(isize, Dims<usize>)>,
}

/// The rows of one tensor's tile.
struct Rows<T> {
    memory: T,
    first: isize,
    pitch: isize,
    bytes: usize,
}

impl<'a> Rows<Source<'a>> {
    #[inline(always)]
    fn row<T: Pod>(&self, number: isize) -> &'a [T] {
        cast_slice(self.memory.run(self.first + number * self.pitch, self.bytes))
    }
}

impl Comparison {
    /// Where the tile's rows of `len` lie in `memory`, if each is one run.
    fn in_place<T>(&self, memory: T, tensor: usize, tile: &Tile, len: usize) -> Option<Rows<T>> {
        let (strides, size) = (&self.strides[tensor], if tensor == 2 { 1 } else { self.size });
        let row = if self.flat { 0 } else { strides.len() - 1 };
        let bytes = if strides[row..].iter().all(|&stride| stride == 0) {
            size
        } else {
            is_run(&tile.lens[row..], &strides[row..], size).then_some(len * size)?
        };
        Some(Rows { memory, first: offset(&tile.start, strides), pitch: strides[strides.len() - 2], bytes })
    }

    fn operand<'a>(
        &self,
        source: Source<'a>,
        side: usize,
        tile: &Tile,
        len: usize,
        packed: &'a mut Packed,
    ) -> Rows<Source<'a>> {
        self.in_place(source, side, tile, len).unwrap_or_else(|| {
            let strides = &self.strides[side];
            let wanted = (offset(&tile.start, strides), tile.lens.clone());
            if packed.holds.as_ref() != Some(&wanted) {
                pack(self.level, (source, wanted.0, strides), &tile.lens, self.size, packed.buffer);
                packed.holds = Some(wanted);
            }
            let bytes = len * self.size;
            Rows { memory: Source::buffer(packed.buffer), first: 0, pitch: bytes as isize, bytes }
        })
    }
}

#[allow(unsafe_code)]
// SAFETY: tiles do not overlap, and a row is used in place only if it has no gaps.
unsafe impl Job for Comparison {
    fn run(&self, Share { tasks, inputs, outputs, mut slot, .. }: Share) {
        let [a, b, results] = carve(&mut slot, self.buffers);
        let [mut packed_a, mut packed_b] = [a, b].map(|buffer| Packed { buffer, holds: None });
        for tile in tasks.map(|number| self.tiles.get(number)) {
            let len = if self.flat { tile.elements() } else { tile.lens[tile.lens.len() - 1] };
            let a = self.operand(inputs[0], 0, &tile, len, &mut packed_a);
            let b = self.operand(inputs[1], 1, &tile, len, &mut packed_b);
            let compare_into = |out: Rows<Sink>| {
                (self.compare)(self.level, [&a, &b], self.prefetch, out, tile.elements() / len)
            };
            match self.in_place(outputs[0].lend(), 2, &tile, len) {
                Some(out) if !self.streams => compare_into(out),
                in_place => {
                    let memory = Sink::buffer(results);
                    compare_into(Rows { memory, first: 0, pitch: len as isize, bytes: len });
                    if let Some(mut out) = in_place {
                        for (row, own) in (0..).zip(results[..tile.elements()].chunks(len)) {
                            dispatch!(self.level, simd => stream(simd, own, out.memory.run(out.first + row * out.pitch, len)));
                        }
                    } else {
                        let strides = &self.strides[2];
                        let place = (outputs[0].lend(), offset(&tile.start, strides), &strides[..]);
                        unpack(self.level, results, &tile.lens, 1, place);
                    }
                }
            }
        }
    }

    fn team(&self) -> Team {
        self.team
    }

    fn path(&self) -> &'static str {
        self.path
    }
}

fn kernel(dtype: DType) -> Compare {
    macro_rules! by {
        ($type:ty) => {
            by!($type, #[inline(always)] |a, b| a <= b)
        };
        ($type:ty, $le:expr) => {
            |level, [a, b], how, mut out, rows| dispatch!(level, simd => for row in 0..rows as isize {
                let results = out.memory.run(out.first + row * out.pitch, out.bytes);
                compare::<_, $type>(simd, [a.row(row), b.row(row)], how, results, $le);
            })
        };
    }
    match dtype {
        DType::F64 => by!(f64),
        DType::F32 => by!(f32),
        DType::F16 => by!(i16, half_le::<0x7c00>),
        DType::BF16 => by!(i16, half_le::<0x7f80>),
        DType::I8 => by!(i8),
        DType::I16 => by!(i16),
        DType::I32 => by!(i32),
        DType::I64 => by!(i64),
        DType::U16 => by!(u16),
        DType::U32 => by!(u32),
        DType::U64 => by!(u64),
        _ => by!(u8),
    }
}

/// Compares 16-bit floats as integers: sign and magnitude become two's complement, which makes the zeros equal.
#[inline(always)]
fn half_le<const INFINITY: i16>(a: i16, b: i16) -> bool {
    let key = |x: i16| if x < 0 { -(x & i16::MAX) } else { x };
    (key(a) <= key(b)) & ((a & i16::MAX).max(b & i16::MAX) <= INFINITY)
}

/// An operand of one element stands for a constant row.
#[inline(always)]
fn compare<S: Simd, T: Pod>(
    _: S,
    [a, b]: [&[T]; 2],
    how: [Prefetch; 2],
    out: &mut [u8],
    le: impl Fn(T, T) -> bool,
) {
    if out.len() < BLOCK {
        for (at, out) in out.iter_mut().enumerate() {
            *out = le(a[at.min(a.len() - 1)], b[at.min(b.len() - 1)]).into();
        }
        return;
    }
    macro_rules! blocks {
        ($at:ident => $a:expr, $b:expr) => {
            // The last block overlaps the one before. The compiler makes vectors of a loop of fixed length.
            for $at in (0..out.len()).step_by(BLOCK) {
                let $at = $at.min(out.len() - BLOCK);
                let (a, b): ([T; BLOCK], [T; BLOCK]) = ($a, $b);
                out[$at..][..BLOCK].copy_from_slice(&compared::<S, T>(a, b, &le));
            }
        };
    }
    match (a, b) {
        (&[a], &[b]) => out.fill(le(a, b).into()),
        (&[a], _) => blocks!(at => [a; BLOCK], block(b, at, how[1])),
        (_, &[b]) => blocks!(at => block(a, at, how[0]), [b; BLOCK]),
        _ => blocks!(at => block(a, at, how[0]), block(b, at, how[1])),
    }
}

#[inline(always)]
fn compared<S: Simd, T: Pod>(a: [T; BLOCK], b: [T; BLOCK], le: impl Fn(T, T) -> bool) -> [u8; BLOCK] {
    let mut results = [0; BLOCK];
    // Narrowing each vector of wide results costs more than comparing it. So each sets its own byte of some
    // words, and those are transposed once.
    macro_rules! in_words {
        ($word:ty, $count:literal) => {
            for (first, results) in
                (0..).step_by($count * size_of::<T>()).zip(results.chunks_exact_mut($count * size_of::<T>()))
            {
                let mut words: [$word; $count] = [0; $count];
                for byte in 0..size_of::<T>() {
                    for (lane, word) in words.iter_mut().enumerate() {
                        let at = first + $count * byte + lane;
                        *word |= <$word>::from(le(a[at], b[at])) << (8 * byte);
                    }
                }
                let words = words.map(<$word>::to_le);
                for (at, result) in results.iter_mut().enumerate() {
                    *result = bytemuck::bytes_of(&words)[at % $count * size_of::<T>() + at / $count];
                }
            }
        };
    }
    match size_of::<T>() {
        8 => in_words!(u64, 8),
        4 if has_two_blocks::<S>() => in_words!(u32, 8),
        _ => {
            for (lane, result) in results.iter_mut().enumerate() {
                *result = le(a[lane], b[lane]).into();
            }
        }
    }
    results
}

#[inline(always)]
fn block<T: Pod>(row: &[T], at: usize, how: Prefetch) -> [T; BLOCK] {
    let block: &[T; BLOCK] = row[at..].first_chunk().expect("blocks lie inside the row");
    let (start, bytes) = (block.as_ptr().cast::<u8>(), size_of_val(block));
    match how {
        Prefetch::None => {}
        Prefetch::At(ahead) => (0..bytes)
            .step_by(LINE)
            .for_each(|line| prefetch(start.wrapping_offset(ahead).wrapping_add(line))),
        Prefetch::Onward(prefetcher) => prefetcher.onward(start, bytes),
    }
    *block
}
