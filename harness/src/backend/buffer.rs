//! The memory that a kernel is given for one tensor, or for the inputs that share a storage.

use std::ops::Range;

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use memmap2::{MmapMut, MmapOptions};
use opdiff_contract::DType;

use super::Region;
use crate::scalar::{self, Bits};

/// The bytes of guard zone on each side: two of the widest vectors.
pub const GUARD: usize = 128;
pub const LINE: usize = 64;
/// From this many bytes on, a buffer is mapped.
const MAPPED: usize = 4 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line([u8; LINE]);

impl Line {
    /// Copies of one element.
    pub fn of(dtype: DType, element: Bits) -> Self {
        let mut line = Self::zeroed();
        (0..LINE / dtype.size()).for_each(|at| scalar::set(&mut line.0, dtype, at, element));
        line
    }

    /// Its bytes for a part of any one line of a buffer.
    pub fn over(&self, part: &Range<usize>) -> &[u8] {
        &self.0[part.start % LINE..][..part.len()]
    }
}

/// Where things are in a buffer, in bytes.
#[derive(Clone, Default)]
pub struct Places {
    /// From the tensor's lowest address to the end of its highest element.
    pub tensor: Range<usize>,
    /// The whole lines that hold elements or guard zones, in order. The gaps of a sparse tensor lie between them.
    pub pieces: Vec<Range<usize>>,
    /// The input in whose buffer the tensor lies, if this one is empty for that reason.
    pub host: Option<usize>,
}

impl Places {
    /// For a buffer in which only these ranges have elements.
    pub fn around(tensor: Range<usize>, used: impl IntoIterator<Item = Range<usize>>) -> Self {
        let guarded = |used: Range<usize>| {
            (used.start - GUARD) / LINE * LINE..(used.end + GUARD).next_multiple_of(LINE)
        };
        Self { tensor, pieces: used.into_iter().map(guarded).collect(), host: None }
    }
}

enum Bytes {
    Heap(Vec<Line>),
    Mapped(MmapMut),
}

pub struct Buffer {
    bytes: Bytes,
    pub places: Places,
}

impl Buffer {
    pub fn zeroed(places: Places) -> Result<Self> {
        let len = places.pieces.last().map_or(0, |last| last.end);
        if len < MAPPED {
            return Ok(Self { bytes: Bytes::Heap(bytemuck::zeroed_vec(len / LINE)), places });
        }
        let map = MmapOptions::new().len(len).no_reserve_swap().map_anon();
        let map =
            map.with_context(|| format!("this needs {len} bytes of addresses, which the system refuses"))?;
        // Touching small pages for the first time costs more than filling them. It is only advice.
        #[cfg(target_os = "linux")]
        let _ = (places.pieces.len() == 1).then(|| map.advise(memmap2::Advice::HugePage));
        Ok(Self { bytes: Bytes::Mapped(map), places })
    }

    /// With `filler` in all its pieces.
    pub fn filled(places: Places, filler: Line) -> Result<Self> {
        let mut buffer = Self::zeroed(places)?;
        for piece in buffer.places.pieces.clone() {
            cast_slice_mut(&mut buffer.bytes_mut()[piece]).fill(filler);
        }
        Ok(buffer)
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Heap(lines) => cast_slice(lines),
            Bytes::Mapped(map) => map,
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.region().bytes
    }

    pub fn region(&mut self) -> Region<'_> {
        let bytes = match &mut self.bytes {
            Bytes::Heap(lines) => cast_slice_mut(lines),
            Bytes::Mapped(map) => &mut **map,
        };
        Region { bytes, places: &self.places }
    }

    /// Its own tensor; nothing for a view.
    pub fn tensor(&self) -> &[u8] {
        self.bytes().get(self.places.tensor.clone()).unwrap_or_default()
    }

    pub fn tensor_mut(&mut self) -> &mut [u8] {
        let Region { bytes, places } = self.region();
        bytes.get_mut(places.tensor.clone()).unwrap_or_default()
    }
}
