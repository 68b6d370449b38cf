//! Writes a sweep's results.
#![allow(unsafe_code)]

use base::memory::Sink;
use base::simd::lanes::{bytes, get, store};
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

pub struct Results<'a, 'b> {
    /// For the values, and for the labels or indices.
    pub sinks: &'a mut [Sink<'b>; 2],
    pub form: Form,
    /// Four bytes for each lane: a mean's scale, or the column where a maximum's window starts, which may be in
    /// the padding.
    pub table: &'a mut [u8],
}

pub struct Writer<'a> {
    form: Form,
    /// The lanes that hold results.
    width: usize,
    rooms: [Rooms<'a>; 2],
    table: Rooms<'a>,
    /// Each vector's `index`, from its block's.
    rows: [i32; BLOCK],
}

impl<'a> Writer<'a> {
    /// Compiling this into each sweep would take seconds.
    #[inline(never)]
    pub fn new<F: Fold>(results: &'a mut Results, nest: &'a Nest, lanes: usize) -> Self {
        let Results { sinks: [values, labels], form, table } = results;
        let [size, label_size] = match form {
            Form::States => [F::LANE; 2],
            Form::Outputs => [F::SIZE, 4],
            Form::LongIndices | Form::StreamedIndices => [F::SIZE, 8],
        };
        let own = inlined!(|sink, size| Rooms::new(sink, nest, |place| place.to, nest.width, size));
        let labels = if F::INDEXED { own(labels.lend(), label_size) } else { Rooms::NONE };
        let table = match F::HAS_TABLE && *form != Form::States {
            true => Rooms::new(Sink::buffer(table), nest, |place| place.lane, lanes, 4),
            false => Rooms::NONE,
        };
        let rows = nest.cells().map(|cell| cell.index as i32);
        Self { form: *form, width: nest.width, rooms: [own(values.lend(), size), labels], table, rows }
    }

    /// # Safety
    /// `at` must be that of one of the nest's blocks, and `F` and its lanes those that the writer was made for.
    #[inline(always)]
    pub unsafe fn write<S: Simd, F: Fold>(&mut self, simd: S, fold: F, states: [State<S>; BLOCK], at: Place) {
        let (Self { form, width, rooms: [values, labels], table, rows }, lanes) = (self, lanes_of::<S, F>());
        macro_rules! room {
            ($rooms:expr, $n:expr, $size:expr, $at:expr, $lanes:expr) => {
                // SAFETY: the caller's promise; the rooms were made for these sizes.
                unsafe { $rooms.of_vector($at, $n, $lanes, $size) }
            };
        }
        // The elements of vector `n` have `size` bytes there, and so may take several parts.
        let put = inlined!(|rooms: &mut Rooms, n: usize, size: usize, part: usize, vector: S::u8s| {
            let room = room!(rooms, n, size, at.to, *width);
            store::<S>(vector, bytes::<S>().min(lanes * size), room, part * bytes::<S>())
        });
        if *form == Form::States {
            unrolled!(BLOCK, |n| put(values, n, F::LANE, 0, states[n].value));
        } else {
            unrolled!(BLOCK, |n| {
                let scales = if F::HAS_TABLE { &*room!(table, n, 4, at.lane, lanes) } else { &[] };
                put(values, n, F::SIZE, 0, fold.finish(simd, states[n].value, scales))
            });
        }
        if const { F::INDEXED } && *form == Form::States {
            unrolled!(BLOCK, |n| put(labels, n, F::LANE, 0, states[n].label.to_bytes()));
        } else if const { F::INDEXED } {
            let (row, mut own) = (S::i32s::splat(simd, at.index as i32), [[states[0].label; 2]; BLOCK]);
            unrolled!(BLOCK, |n| {
                let columns = room!(table, n, 4, at.lane, lanes);
                own[n] = indices::<S, F>(states[n].label, columns, row + rows[n])
            });
            let long = inlined!(|n: usize, part: usize| <[_; 2]>::from(own[n][part / 2].widen())[part % 2]);
            match form {
                Form::Outputs => unrolled!(BLOCK, |n| {
                    unrolled!(4 / F::LANE, |part| put(labels, n, 4, part, own[n][part].to_bytes()))
                }),
                Form::LongIndices => unrolled!(BLOCK, |n| {
                    unrolled!(8 / F::LANE, |part| put(labels, n, 8, part, long(n, part).to_bytes()))
                }),
                _ => unrolled!(BLOCK, |n| unrolled!(8 / F::LANE, |part| {
                    let room = &mut room!(labels, n, 8, at.to, *width)[part * bytes::<S>()..];
                    stream_vector::<S>(long(n, part).to_bytes(), &mut room[..bytes::<S>()])
                })),
            }
        }
    }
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
