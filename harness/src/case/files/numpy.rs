//! NumPy's `.npy`, and its `.npz` archives of those.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use opdiff_contract::{DType, Spec};

use super::archive::Archive;
use super::{Tensor, Wanted, read_bytes, read_elements, repacked};
use crate::limits;

const MAGIC: &[u8] = b"\x93NUMPY";

#[derive(serde::Deserialize)]
struct Header {
    descr: String,
    fortran_order: bool,
    shape: Vec<usize>,
}

/// NumPy's letter for a dtype; `None` for those it lacks.
pub fn kind(dtype: DType) -> Option<char> {
    match dtype {
        DType::F64 | DType::F32 | DType::F16 => Some('f'),
        DType::C64 | DType::C128 => Some('c'),
        DType::Bool => Some('b'),
        _ if dtype.is_signed() => Some('i'),
        _ => dtype.is_integer().then_some('u'),
    }
}

pub fn read_npy(mut file: File, wanted: Wanted) -> Result<Tensor> {
    ensure!(wanted.key.is_empty(), "holds one tensor, which has no key");
    let len = file.metadata()?.len();
    read_array(&mut file, len, wanted)
}

pub fn read_npz(file: File, wanted: Wanted) -> Result<Tensor> {
    let archive = Archive::open(file)?;
    let arrays =
        archive.members.iter().filter_map(|member| Some((member.name.strip_suffix(".npy")?.into(), member)));
    let member = wanted.choose(arrays.collect())?;
    archive.read(member, |data| read_array(data, member.len, wanted))
}

/// `data` has `len` bytes, the header's included.
fn read_array(data: &mut dyn Read, len: u64, wanted: Wanted) -> Result<Tensor> {
    let (Header { descr, fortran_order, shape }, header_len) = read_header(data)?;
    let mut spec = Spec::new(dtype(&descr, wanted)?, shape);
    let mut bytes = read_elements(data, len.saturating_sub(header_len), &spec)?;
    if descr.starts_with('>') {
        bytes.chunks_mut(spec.dtype.part().size()).for_each(<[u8]>::reverse);
    }
    if fortran_order {
        let reversed: Vec<_> = spec.shape.iter().rev().copied().collect();
        spec.strides = Spec::new(spec.dtype, reversed).strides.into_iter().rev().collect();
    }
    repacked(spec, bytes)
}

/// The header, and the bytes that it takes.
fn read_header(data: &mut dyn Read) -> Result<(Header, u64)> {
    let start = read_bytes(data, 8).context("header")?;
    let width = match start.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some(_) => 4,
        None => bail!("not a .npy file"),
    };
    let len =
        read_bytes(data, width).context("header")?.iter().rfold(0, |len, &byte| len << 8 | u64::from(byte));
    ensure!(len <= limits::HEADER as u64, "the header is over the limit of {} bytes", limits::HEADER);
    let text = String::from_utf8_lossy(&read_bytes(data, len).context("header")?).into_owned();
    ensure!(text.matches(['(', '[', '{']).count() == 2, "only arrays of plain numbers are supported");
    // Spelt this way, Python's literal is JSON5.
    let json = text.replace('(', "[").replace(')', "]").replace("True", "true").replace("False", "false");
    Ok((json5::from_str(&json).context("header")?, 8 + width + len))
}

fn dtype(descr: &str, wanted: Wanted) -> Result<DType> {
    let mut letters = descr.trim_start_matches(['<', '>', '|', '=']).chars();
    let (letter, size) = (letters.next().unwrap_or(' '), letters.as_str().parse().unwrap_or(0));
    let own = match (letter, size) {
        // ml_dtypes gives this name to one of its 8-bit floats, and `V1` to the others.
        ('f', 1) => Some(DType::F8E5M2),
        _ => DType::ALL.iter().copied().find(|&dtype| kind(dtype) == Some(letter) && dtype.size() == size),
    };
    ensure!(own.is_some() || letter == 'V', "dtype {descr:?} is not supported");
    wanted.settle(own, size)
}

/// A tensor as a `.npy` file. A dtype that NumPy lacks becomes the unsigned integer of its width.
#[cfg(feature = "cli")]
pub fn npy(tensor: &Tensor) -> Vec<u8> {
    let (kind, size) = (kind(tensor.dtype()).unwrap_or('u'), tensor.dtype().size());
    let shape: String = tensor.spec.shape.iter().map(|len| format!("{len}, ")).collect();
    let text = format!("{{'descr': '<{kind}{size}', 'fortran_order': False, 'shape': ({shape}), }}");
    // The data starts at a multiple of 64 bytes.
    let len = (text.len() + 11).next_multiple_of(64) - 10;
    let header = format!("{text:width$}\n", width = len - 1);
    [MAGIC, &[1, 0], &(len as u16).to_le_bytes(), header.as_bytes(), tensor.bytes()].concat()
}
