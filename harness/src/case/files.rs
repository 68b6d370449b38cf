//! Tensors in files: `.npy`, safetensors and raw dumps.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use opdiff_contract::{DType, Spec};
use safetensors::tensor::Metadata;

use super::Tensor;
use crate::{limits, names};

/// Reads a packed tensor. A stated `dtype` and `shape` must agree with the file's own, if it has any.
pub fn read(path: &Path, dtype: Option<DType>, shape: Option<&[usize]>) -> Result<Tensor> {
    let attempt = || -> Result<Tensor> {
        let name = path.to_string_lossy();
        let tensor = if let Some((stem, key)) =
            name.split_once(".safetensors").filter(|(_, key)| key.is_empty() || key.starts_with('#'))
        {
            read_safetensors(File::open(format!("{stem}.safetensors"))?, key.trim_start_matches('#'), dtype)?
        } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
            read_npy(File::open(path)?, dtype)?
        } else {
            let (dtype, shape) = dtype.zip(shape).context("a raw file needs `dtype` and `shape`")?;
            let spec = Spec::new(dtype, shape);
            Tensor::new(spec.clone(), read_rest(&mut File::open(path)?, &spec, true)?)
        };
        let own = &tensor.spec.shape;
        ensure!(
            shape.is_none_or(|shape| shape == own),
            "holds shape {own:?}, not {:?}",
            shape.unwrap_or_default()
        );
        Ok(tensor)
    };
    attempt().with_context(|| path.display().to_string())
}

/// As [`read`], for a tensor that a kernel will be given.
pub fn read_input(path: &Path, dtype: Option<DType>, shape: Option<&[usize]>) -> Result<Tensor> {
    let tensor = read(path, dtype, shape)?;
    let is_valid = tensor.dtype() != DType::Bool || tensor.bytes().iter().all(|&byte| byte <= 1);
    ensure!(is_valid, "{}: a bool must be 0 or 1", path.display());
    Ok(tensor)
}

/// Reads the elements of `spec` from where `file` stands; they must end it if `to_end`.
fn read_rest(file: &mut File, spec: &Spec, to_end: bool) -> Result<Vec<u8>> {
    let (needed, left) =
        (limits::tensor_bytes(spec)?, file.metadata()?.len().saturating_sub(file.stream_position()?));
    ensure!(left >= needed as u64, "truncated: {spec} needs {needed} bytes of data, but there are {left}");
    ensure!(left == needed as u64 || !to_end, "{spec} needs {needed} bytes of data, but there are {left}");
    limits::memory(needed)?;
    let mut bytes = vec![0; needed];
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// NumPy's letter for a dtype; `None` for those it lacks.
fn numpy_kind(dtype: DType) -> Option<char> {
    match dtype {
        DType::F64 | DType::F32 | DType::F16 => Some('f'),
        DType::C64 | DType::C128 => Some('c'),
        DType::Bool => Some('b'),
        _ if dtype.is_signed() => Some('i'),
        _ => dtype.is_integer().then_some('u'),
    }
}

/// The dtype to read a file's elements as. One that NumPy lacks is stored as any other of its width.
fn settle(own: Option<DType>, size: usize, stated: Option<DType>) -> Result<DType> {
    match (own, stated) {
        (Some(own), None) => Ok(own),
        (None, None) if size == 2 => Ok(DType::BF16),
        (None, None) => bail!("holds elements of {size} bytes without saying what they are; state the dtype"),
        (_, Some(stated)) if own == Some(stated) => Ok(stated),
        (_, Some(stated))
            if numpy_kind(stated).is_none() && stated.size() == size && own.is_none_or(DType::is_integer) =>
        {
            Ok(stated)
        }
        (Some(own), Some(stated)) => bail!("holds {own}, not {stated}"),
        (None, Some(stated)) => bail!("holds unnamed elements of {size} bytes, which are not {stated}"),
    }
}

#[derive(serde::Deserialize)]
struct NpyHeader {
    descr: String,
    fortran_order: bool,
    shape: Vec<usize>,
}

fn read_npy(mut file: File, stated: Option<DType>) -> Result<Tensor> {
    let mut start = Vec::new();
    (&file).take(limits::HEADER as u64).read_to_end(&mut start)?;
    let (text_at, len) = match start[..] {
        [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
        [0x93, b'N', b'U', b'M', b'P', b'Y', _, _, a, b, c, d, ..] => {
            (12, u32::from_le_bytes([a, b, c, d]) as usize)
        }
        _ => bail!("not a .npy file"),
    };
    let text = start
        .get(text_at..text_at + len)
        .with_context(|| format!("the header is truncated, or over the limit of {} bytes", limits::HEADER))?;
    let text = String::from_utf8_lossy(text);
    ensure!(text.matches(['(', '[', '{']).count() == 2, "only arrays of plain numbers are supported");
    // Spelt this way, Python's literal is JSON5.
    let json = text.replace('(', "[").replace(')', "]").replace("True", "true").replace("False", "false");
    let NpyHeader { descr, fortran_order, shape } = json5::from_str(&json).context("header")?;
    let count = shape.iter().fold(1usize, |count, &len| count.saturating_mul(len.max(1)));
    ensure!(i64::try_from(count).is_ok(), "the shape's lengths multiply past an i64");

    let mut letters = descr.trim_start_matches(['<', '>', '|', '=']).chars();
    let (kind, size) = (letters.next(), letters.as_str().parse().unwrap_or(0));
    let own = DType::ALL.iter().copied().find(|&dtype| numpy_kind(dtype) == kind && dtype.size() == size);
    ensure!(own.is_some() || kind == Some('V'), "dtype {descr} is not supported");
    let mut spec = Spec::new(settle(own, size, stated)?, shape);

    file.seek(SeekFrom::Start((text_at + len) as u64))?;
    let mut bytes = read_rest(&mut file, &spec, true)?;
    if descr.starts_with('>') {
        bytes.chunks_mut(spec.dtype.part().size()).for_each(<[u8]>::reverse);
    }
    if fortran_order {
        let reversed: Vec<_> = spec.shape.iter().rev().copied().collect();
        spec.strides = Spec::new(spec.dtype, reversed).strides.into_iter().rev().collect();
        return Ok(Tensor { spec: spec.packed(), ..Tensor::gather(spec, &bytes) });
    }
    Ok(Tensor::new(spec, bytes))
}

fn read_safetensors(mut file: File, key: &str, stated: Option<DType>) -> Result<Tensor> {
    // Only the header and the one tensor are read: the file may be a whole model.
    let mut len = [0; 8];
    file.read_exact(&mut len).context("not a safetensors file")?;
    let len = u64::from_le_bytes(len);
    ensure!(len <= limits::CASE_TEXT.min(file.metadata()?.len()), "not a safetensors file, or truncated");
    let metadata: Metadata =
        serde_json::from_reader(std::io::BufReader::new((&file).take(len))).context("header")?;
    let mut keys = metadata.offset_keys();
    keys.sort();
    let Some(info) = metadata.info(key) else {
        bail!(
            "has no tensor {key:?}; add #KEY to the file name, with one of {:.400}",
            crate::text::listed(&keys)
        );
    };
    let own = names::dtype(&info.dtype.to_string().replace('_', "").replace("E4M3", "E4M3FN"))?;
    let spec = Spec::new(settle(Some(own), own.size(), stated)?, info.shape.clone());
    file.seek(SeekFrom::Start((8 + len).saturating_add(info.data_offsets.0 as u64)))?;
    Ok(Tensor::new(spec.clone(), read_rest(&mut file, &spec, false)?))
}

/// A tensor as a `.npy` file. A dtype that NumPy lacks becomes the unsigned integer of its width.
#[cfg(feature = "cli")]
pub fn npy(tensor: &Tensor) -> Vec<u8> {
    let kind = numpy_kind(tensor.dtype()).unwrap_or('u');
    let shape: String = tensor.spec.shape.iter().map(|len| format!("{len}, ")).collect();
    let text = format!(
        "{{'descr': '<{kind}{}', 'fortran_order': False, 'shape': ({shape}), }}",
        tensor.dtype().size()
    );
    // The data starts at a multiple of 64 bytes.
    let len = (text.len() + 11).next_multiple_of(64) - 10;
    let header = format!("{text:width$}\n", width = len - 1);
    [b"\x93NUMPY\x01\x00", &(len as u16).to_le_bytes()[..], header.as_bytes(), tensor.bytes()].concat()
}
