//! Writes a sweep's results.
#![allow(unsafe_code)]

use base::memory::{Sink, copy_run};
use base::parallel::LINE;
use base::simd::lanes::{bytes, get, put, put_front};
use base::simd::{inlined, unrolled};
use base::stream::stream_vector;
use fearless_simd::prelude::*;

use crate::access::Rooms;
use crate::fold::{Fold, State, lanes_of};
use crate::nest::{BLOCK, Nest, Place};

/// What is written.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// Values and labels as they are, for a later sweep.
    States,
    /// The outputs, with indices of 32 bits if there are any.
    Outputs,
    LongIndices,
    /// The same, with the indices written past the caches.
    StreamedIndices,
}

/// The room for a block whose vectors are not full. A lane's index takes up to four times its bytes.
pub const SPILL_BYTES: usize = 2 * BLOCK * 4 * LINE;

/// The bytes of a value, and of a label or an index.
pub const fn sizes(form: Form, size: usize, lane: usize) -> [usize; 2] {
    match form {
        Form::States => [lane; 2],
        Form::Outputs => [size, 4],
        Form::LongIndices | Form::StreamedIndices => [size, 8],
    }
}

pub struct Results<'a, 'b> {
    /// For the values, and for the labels or indices.
    pub sinks: &'a mut [Sink<'b>; 2],
    pub form: Form,
    /// Four bytes for each lane: a mean's scale, or the column where a maximum's window starts, which may be in
    /// the padding.
    pub table: &'a mut [u8],
    pub spill: &'a mut [u8; SPILL_BYTES],
}

pub struct Writer<'a> {
    form: Form,
    nest: &'a Nest,
    /// Where whole vectors go: the results, or the spill.
    rooms: [Rooms<'a>; 2],
    /// The results, if the vectors are not full.
    behind: Option<[Rooms<'a>; 2]>,
    table: Rooms<'a>,
    /// Each vector's `index`, from its block's.
    rows: [i32; BLOCK],
}

impl<'a> Writer<'a> {
    /// Compiling this into each sweep would take seconds.
    #[inline(never)]
    pub fn new<F: Fold>(results: &'a mut Results, nest: &'a Nest, lanes: usize) -> Self {
        let Results { sinks: [values, labels], form, table, spill } = results;
        let sizes = sizes(*form, F::SIZE, F::LANE);
        let own = inlined!(|sink, size| Rooms::new(sink, nest, |place| place.to, nest.width, size));
        let none = || Rooms::in_quarters(&mut []);
        let own =
            [own(values.lend(), sizes[0]), if F::INDEXED { own(labels.lend(), sizes[1]) } else { none() }];
        let table = match F::HAS_TABLE && *form != Form::States {
            true => Rooms::new(Sink::buffer(table), nest, |place| place.lane, lanes, 4),
            false => none(),
        };
        let (values, labels) = spill.split_at_mut(SPILL_BYTES / 2);
        let (rooms, behind) = match nest.width == lanes {
            true => (own, None),
            false => ([Rooms::in_quarters(values), Rooms::in_quarters(labels)], Some(own)),
        };
        Self { form: *form, nest, rooms, behind, table, rows: nest.cells().map(|cell| cell.index as i32) }
    }

    /// # Safety
    /// `place` must be that of one of the nest's blocks, and `F` and its lanes those that the writer was made for.
    #[inline(always)]
    pub unsafe fn write<S: Simd, F: Fold>(
        &mut self,
        simd: S,
        fold: F,
        states: [State<S>; BLOCK],
        place: Place,
    ) {
        let Self { form, nest, rooms: [values, labels], behind, table, rows } = self;
        let (lanes, at) = (lanes_of::<S, F>(), if behind.is_some() { 0 } else { place.to });
        macro_rules! room {
            ($rooms:expr, $n:expr, $size:expr) => {
                room!($rooms, $n, $size, at, lanes)
            };
            ($rooms:expr, $n:expr, $size:expr, $at:expr, $lanes:expr) => {
                // SAFETY: the caller's promise; the rooms were made for these sizes, and the spill holds any.
                unsafe { $rooms.of_vector($at, $n, $lanes, $size) }
            };
        }
        if *form == Form::States {
            unrolled!(BLOCK, |n| put::<S>(states[n].value, room!(values, n, F::LANE), 0));
        } else {
            unrolled!(BLOCK, |n| {
                let scales = if F::HAS_TABLE { &*room!(table, n, 4, place.lane, lanes) } else { &[] };
                put_front::<S>(fold.finish(simd, states[n].value, scales), room!(values, n, F::SIZE))
            });
        }
        if const { F::INDEXED } && *form == Form::States {
            unrolled!(BLOCK, |n| put::<S>(states[n].label.to_bytes(), room!(labels, n, F::LANE), 0));
        } else if const { F::INDEXED } {
            let (row, mut own) = (S::i32s::splat(simd, place.index as i32), [[states[0].label; 2]; BLOCK]);
            unrolled!(BLOCK, |n| {
                own[n] =
                    indices::<S, F>(states[n].label, room!(table, n, 4, place.lane, lanes), row + rows[n])
            });
            match form {
                Form::Outputs => unrolled!(BLOCK, |n| unrolled!(4 / F::LANE, |half| {
                    put::<S>(own[n][half].to_bytes(), room!(labels, n, 4), half * bytes::<S>())
                })),
                Form::LongIndices => unrolled!(BLOCK, |n| put_8::<S, F, false>(own[n], room!(labels, n, 8))),
                _ => unrolled!(BLOCK, |n| put_8::<S, F, true>(own[n], room!(labels, n, 8))),
            }
        }
        if let Some(behind) = behind {
            let sizes = sizes(*form, F::SIZE, F::LANE);
            for (output, spill) in [values, labels].into_iter().enumerate().take(1 + usize::from(F::INDEXED))
            {
                // SAFETY: as above.
                unsafe { pass_on(spill, &mut behind[output], place.to, nest.width, sizes[output]) };
            }
        }
    }
}

/// Copies the first `width` elements of each vector in the `spill` to its room.
///
/// # Safety
/// As for [`Rooms::of_vector`].
#[inline(never)]
unsafe fn pass_on(spill: &mut Rooms, rooms: &mut Rooms, at: isize, width: usize, size: usize) {
    // SAFETY: the caller's promise.
    unrolled!(BLOCK, |n| unsafe {
        copy_run(spill.of_vector(0, n, width, size), rooms.of_vector(at, n, width, size))
    });
}

/// A vector's indices. In 16-bit lanes they fill two.
#[inline(always)]
fn indices<S: Simd, F: Fold>(labels: S::u32s, columns: &[u8], row: S::i32s) -> [S::u32s; 2] {
    // Padding wins only a window of -inf, which belongs to the row's first element.
    let of = inlined!(|labels: S::u32s, half: usize| {
        let columns = get(row.token(), columns, half * bytes::<S>()).bitcast::<S::i32s>();
        ((labels.cast_signed() + columns).max(0) + row).cast_unsigned()
    });
    if const { F::LANE == 4 } {
        return [of(labels, 0); 2];
    }
    let (low, high) = labels.bitcast::<S::u16s>().widen();
    [of(low, 0), of(high, 1)]
}

/// Stores a vector's indices in 8 bytes each.
#[inline(always)]
fn put_8<S: Simd, F: Fold, const STREAMS: bool>(indices: [S::u32s; 2], room: &mut [u8]) {
    unrolled!(8 / F::LANE, |n| {
        let (vector, at) = (<[_; 2]>::from(indices[n / 2].widen())[n % 2].to_bytes(), n * bytes::<S>());
        let room = &mut room[at..][..bytes::<S>()];
        if STREAMS { stream_vector::<S>(vector, room) } else { put::<S>(vector, room, 0) }
    });
}
