//! Tensors in files: NumPy's, PyTorch's, ONNX's, safetensors and raw dumps.

mod archive;
mod numpy;
mod onnx;
mod pickle;
mod safetensors;
mod torch;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use opdiff_contract::{DType, Spec};

#[cfg(feature = "cli")]
pub use self::numpy::npy;
use super::Tensor;
use crate::limits;
use crate::sorting;
use crate::text::listed;

/// What is asked of a file.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    /// What follows `#` in the file's name, if anything does.
    key: &'a str,
    dtype: Option<DType>,
}

type Reader = fn(File, Wanted) -> Result<Tensor>;

/// Each format's extension, its name in messages, and its reader.
const FORMATS: [(&str, &str, Reader); 6] = [
    (".npy", "NumPy array", numpy::read_npy),
    (".npz", "NumPy archive", numpy::read_npz),
    (".pt", "PyTorch file", torch::read),
    (".pth", "PyTorch file", torch::read),
    (".pb", "ONNX tensor", onnx::read),
    (".safetensors", "safetensors file", safetensors::read),
];

/// Reads a packed tensor. A stated `dtype` and `shape` must agree with the file's own, if it has any.
pub fn read(path: &Path, dtype: Option<DType>, shape: Option<&[usize]>) -> Result<Tensor> {
    let attempt = || -> Result<Tensor> {
        let Some((file, key, format, reader)) = recognise(path) else {
            return read_raw(path, dtype, shape);
        };
        // A raw dump may have any name. If it has just the stated bytes, it has no room for a header.
        let tensor = reader(File::open(file)?, Wanted { key, dtype })
            .or_else(|error| read_raw(path, dtype, shape).map_err(|_| error.context(format)))?;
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

/// The file, the key and the format that `NAME.EXTENSION` or `NAME.EXTENSION#KEY` stands for.
fn recognise(path: &Path) -> Option<(&Path, &str, &'static str, Reader)> {
    let keyed = path
        .to_str()
        .into_iter()
        .flat_map(|name| name.match_indices('#').map(|(at, _)| (Path::new(&name[..at]), &name[at + 1..])));
    keyed.chain([(path, "")]).find_map(|(file, key)| {
        let name = file.to_string_lossy().to_lowercase();
        let &(_, format, reader) = FORMATS.iter().find(|(extension, ..)| name.ends_with(extension))?;
        Some((file, key, format, reader))
    })
}

fn read_raw(path: &Path, dtype: Option<DType>, shape: Option<&[usize]>) -> Result<Tensor> {
    let (dtype, shape) = dtype.zip(shape).with_context(|| {
        let known = listed(FORMATS.map(|(extension, ..)| extension));
        format!("a raw file needs `dtype` and `shape`; only files that end in {known} hold their own")
    })?;
    let (spec, mut file) = (Spec::new(dtype, shape), File::open(path)?);
    let len = file.metadata()?.len();
    Ok(Tensor::new(spec.clone(), read_elements(&mut file, len, &spec)?))
}

/// Reads the elements of a packed `spec`, which must be just the `len` bytes that `data` has for them.
fn read_elements(data: &mut dyn Read, len: u64, spec: &Spec) -> Result<Vec<u8>> {
    check_length(len, spec)?;
    read_bytes(data, len)
}

fn check_length(len: u64, spec: &Spec) -> Result<()> {
    let needed = limits::tensor_bytes(spec)? as u64;
    let lack = if len < needed { "truncated: " } else { "" };
    ensure!(len == needed, "{lack}{spec} needs {needed} bytes of data, but there are {len}");
    Ok(())
}

fn read_bytes(data: &mut dyn Read, len: u64) -> Result<Vec<u8>> {
    limits::memory(len.try_into()?)?;
    let mut bytes = Vec::with_capacity(len as usize);
    data.take(len).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 == len, "truncated: the data ends after {} of {len} bytes", bytes.len());
    Ok(bytes)
}

/// The packed tensor that lies in `memory` as `spec` says.
fn repacked(spec: Spec, memory: Vec<u8>) -> Result<Tensor> {
    if spec.is_packed() {
        return Ok(Tensor::new(spec.packed(), memory));
    }
    limits::memory(limits::tensor_bytes(&spec)?)?;
    Ok(Tensor { spec: spec.packed(), ..Tensor::gather(spec, &memory) })
}

impl Wanted<'_> {
    /// The tensor with the wanted key, or without a key the only one.
    fn choose<T>(self, mut tensors: Vec<(String, T)>) -> Result<T> {
        ensure!(!tensors.is_empty(), "holds no tensor");
        let is_only = self.key.is_empty() && tensors.len() == 1;
        if let Some(at) = tensors.iter().position(|(key, _)| is_only || key == self.key) {
            return Ok(tensors.swap_remove(at).1);
        }
        let mut keys: Vec<_> = tensors.iter().map(|(key, _)| format!("{key:?}")).collect();
        sorting::sort(&mut keys);
        let problem = match self.key {
            "" => format!("holds {} tensors", keys.len()),
            key => format!("has no tensor {key:?}"),
        };
        bail!("{problem}; add #KEY to the file name, with one of {:.400}", listed(keys))
    }

    /// The dtype to read elements of `size` bytes as. One that NumPy lacks is stored as any other of its width.
    fn settle(self, own: Option<DType>, size: usize) -> Result<DType> {
        match (own, self.dtype) {
            (Some(own), None) => Ok(own),
            (None, None) if size == 2 => Ok(DType::BF16),
            (None, None) => {
                bail!("holds elements of {size} bytes without saying what they are; state the dtype")
            }
            (_, Some(stated)) if own == Some(stated) => Ok(stated),
            (_, Some(stated))
                if numpy::kind(stated).is_none()
                    && stated.size() == size
                    && own.is_none_or(DType::is_integer) =>
            {
                Ok(stated)
            }
            (Some(own), Some(stated)) => bail!("holds {own}, not {stated}"),
            (None, Some(stated)) => bail!("holds unnamed elements of {size} bytes, which are not {stated}"),
        }
    }
}
