//! Lays tensors out in memory so that stray reads and writes show.

use std::ops::Range;

use anyhow::Result;
use opdiff_contract::DType;

use super::Job;
use super::buffer::{Buffer, GUARD, LINE, Line, Places};
use crate::case::Tensor;
use crate::operator::{Case, Request};
use crate::scalar::{self, Bits, by_size};
use crate::sparse;

/// What surrounds an output. Its elements start as the right answer with these bits flipped, so that
/// every byte differs from it, and a kernel cannot pass by leaving some alone.
pub const POISON: u8 = 0xa5;

/// What surrounds an input: a value that wins a maximum and spoils a sum or a product if it is read.
pub fn surrounding(input: &Tensor) -> Bits {
    let (dtype, part) = (input.dtype(), input.dtype().part());
    if !part.is_float() {
        return if dtype == DType::Bool { 0 } else { scalar::integer_range(dtype)[1] as Bits };
    }
    // Infinity beats every number, even in a kernel that drops NaN. It takes a NaN to beat infinity.
    let infinity = scalar::nearest(part, f64::INFINITY);
    let needs_nan = by_size!(part.size(), |SIZE| {
        let (infinity, sign) = (infinity as u64, scalar::top_bit(part) as u64);
        let is_unbeaten = |bits: u64| bits == infinity || bits & !sign > infinity;
        let elements = input.bytes().as_chunks::<SIZE>().0.iter().take(1 << 20);
        elements.map(|bytes| scalar::bits_of(bytes) as u64).any(is_unbeaten)
    });
    scalar::from_parts(dtype, |_| if needs_nan { scalar::nearest(part, f64::NAN) | 0x15 } else { infinity })
}

/// What a buffer holds before a call, or must hold after it.
pub enum Image {
    /// The values of a packed tensor are not copied to make one, since they may be large. Some bits may be flipped.
    Packed {
        places: Places,
        filler: Line,
        values: Tensor,
        flip: u8,
    },
    Laid(Buffer),
}

impl Image {
    /// The tensor, if it has values, amid copies of the element `filler`, and with the bits of `flip` flipped.
    pub fn new(tensor: &Tensor, filler: Bits, flip: u8) -> Result<Self> {
        let (size, filler) = (tensor.dtype().size(), Line::of(tensor.dtype(), filler));
        let start = GUARD + tensor.offset * size;
        let in_bytes = |span: Range<usize>| start + span.start * size..start + span.end * size;
        let places = Places::around(
            in_bytes(0..tensor.spec.extent().len()),
            sparse::pieces(&tensor.spec).into_iter().map(in_bytes),
        );
        if tensor.data.is_some() && tensor.spec.is_packed() {
            return Ok(Self::Packed { places, filler, values: tensor.clone(), flip });
        }
        let mut buffer = Buffer::filled(places, filler)?;
        match flip {
            _ if tensor.data.is_none() => {}
            0 => tensor.scatter(buffer.tensor_mut()),
            _ => Tensor::new(tensor.spec.clone(), tensor.bytes().iter().map(|byte| byte ^ flip).collect())
                .scatter(buffer.tensor_mut()),
        }
        Ok(Self::Laid(buffer))
    }

    /// One for each input of a case.
    pub fn inputs(case: &Case) -> Result<Vec<Self>> {
        let image = |(n, input): (usize, &Tensor)| match case
            .shares
            .iter()
            .find(|share| share.input == n || share.host == n)
        {
            Some(share) => Self::shared(case, n, share.host),
            None => Self::new(input, surrounding(input), 0),
        };
        case.inputs.iter().enumerate().map(image).collect()
    }

    /// The image of input `n`, which lies in the storage of `host`. The host's has the values of them all.
    fn shared(case: &Case, n: usize, host: usize) -> Result<Self> {
        let (storage, first) = (case.storage(host), &case.inputs[host]);
        let (size, below) = (first.dtype().size(), storage.0[0].1.start);
        // The host keeps its alignment.
        let start = GUARD + (first.offset * size).wrapping_sub(below * size) % LINE;
        let span_of = |n: usize| {
            let span = storage.0.iter().find(|member| member.0 == n).map_or(0..0, |member| member.1.clone());
            start + span.start * size..start + span.end * size
        };
        if n != host {
            return Buffer::zeroed(Places { tensor: span_of(n), pieces: Vec::new(), host: Some(host) })
                .map(Self::Laid);
        }
        let places = Places::around(span_of(host), std::iter::once(start..start + storage.len() * size));
        let mut buffer = Buffer::filled(places, Line::of(first.dtype(), surrounding(first)))?;
        for &(n, _) in storage.0.iter().filter(|member| case.inputs[member.0].data.is_some()) {
            case.inputs[n].scatter(&mut buffer.bytes_mut()[span_of(n)]);
        }
        Ok(Self::Laid(buffer))
    }

    /// An output that has these values with the bits of `flip` flipped.
    pub fn output(tensor: &Tensor, flip: u8) -> Result<Self> {
        Self::new(tensor, Bits::from_le_bytes([POISON; 16]), flip)
    }

    pub fn places(&self) -> &Places {
        match self {
            Self::Packed { places, .. } => places,
            Self::Laid(buffer) => &buffer.places,
        }
    }

    /// A buffer that holds it.
    pub fn buffer(&self) -> Result<Buffer> {
        let mut buffer = Buffer::zeroed(self.places().clone())?;
        self.copy_to(&mut buffer);
        Ok(buffer)
    }

    /// Puts it back in one of its buffers.
    pub fn copy_to(&self, buffer: &mut Buffer) {
        let bytes = buffer.bytes_mut();
        match self {
            Self::Packed { places, filler, values, flip } => {
                guard_zones(places).for_each(|part| bytes[part.clone()].copy_from_slice(filler.over(&part)));
                bytes[places.tensor.clone()]
                    .iter_mut()
                    .zip(values.bytes())
                    .for_each(|(own, byte)| *own = byte ^ flip);
            }
            Self::Laid(own) => own
                .places
                .pieces
                .iter()
                .for_each(|piece| bytes[piece.clone()].copy_from_slice(&own.bytes()[piece.clone()])),
        }
    }

    /// Where one of its buffers first differs from it, in bytes from the tensor's lowest address.
    pub fn first_difference(&self, buffer: &Buffer) -> Option<isize> {
        let bytes = buffer.bytes();
        let differs = |start: usize, right: &[u8], flip: u8| {
            let own = &bytes[start..][..right.len()];
            let place = || own.iter().zip(right).position(|(own, right)| *own != right ^ flip);
            (flip != 0 || own != right).then(place)?.map(|at| start + at)
        };
        let at = match self {
            Self::Packed { places, filler, values, flip } => guard_zones(places)
                .find_map(|part| differs(part.start, filler.over(&part), 0))
                .or_else(|| differs(places.tensor.start, values.bytes(), *flip)),
            Self::Laid(own) => own
                .places
                .pieces
                .iter()
                .find_map(|piece| differs(piece.start, &own.bytes()[piece.clone()], 0)),
        };
        at.map(|at| at as isize - self.places().tensor.start as isize)
    }
}

/// The bytes around a packed tensor, a line or less at a time.
fn guard_zones(Places { tensor, pieces, .. }: &Places) -> impl Iterator<Item = Range<usize>> {
    let lines = |zone: Range<usize>| {
        (zone.start / LINE..zone.end.div_ceil(LINE))
            .map(move |line| zone.start.max(line * LINE)..zone.end.min((line + 1) * LINE))
    };
    lines(pieces[0].start..tensor.start).chain(lines(tensor.end..pieces[0].end))
}

/// The inputs of a case amid their surroundings, then outputs that hold no answer yet.
pub fn images(case: &Case, request: &Request) -> Result<Vec<Image>> {
    let mut outputs = case.placed_outputs(request);
    if case.in_place {
        outputs[0] = case.inputs[0].clone();
    }
    Image::inputs(case)?
        .into_iter()
        .map(Ok)
        .chain(outputs.iter().map(|output| Image::output(output, 0)))
        .collect()
}

/// Buffers that hold those.
pub fn lay_out(case: &Case, request: &Request) -> Result<Vec<Buffer>> {
    images(case, request)?.into_iter().map(|image| image.buffer()).collect()
}

/// A job on `buffers`: the request's inputs, then its outputs. Without any, it is only to be planned.
pub fn job<'a>(request: &'a Request, buffers: &'a mut [Buffer]) -> Job<'a> {
    let regions = (!buffers.is_empty()).then(|| buffers.iter_mut().map(Buffer::region).collect());
    Job { request, regions, timing: None, again: false, gate: None }
}
