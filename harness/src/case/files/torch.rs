//! What `torch.save` writes: an archive of storages, and a pickle that says which tensors view them.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek};

use anyhow::{Context, Result, bail, ensure};
use opdiff_contract::{DType, Spec};

use super::archive::Archive;
use super::pickle::{Id, Object, Pickle};
use super::{Tensor, Wanted, read_bytes, repacked};
use crate::{limits, names};

/// The bytes of a key. This also bounds how deep containers nest.
const LONGEST_KEY: usize = 1024;

/// A tensor, as a part of a storage.
struct View<'a> {
    storage: &'a str,
    /// In elements.
    offset: usize,
    spec: Spec,
}

pub fn read(mut file: File, wanted: Wanted) -> Result<Tensor> {
    // Archives start with "PK", and pickles with their protocol.
    ensure!(
        read_bytes(&mut file, 1)? != [0x80],
        "a bare pickle, as before PyTorch 1.6; load it and save it again"
    );
    file.rewind()?;
    let archive = Archive::open(file)?;
    let member = |name: &str| {
        let is_named = |own: &str| own.split_once('/').is_some_and(|(_, own)| own == name);
        archive
            .members
            .iter()
            .find(|member| is_named(&member.name))
            .with_context(|| format!("has no member {name:?}"))
    };
    let whole = |member| {
        archive.read(member, |data| {
            ensure!(member.len <= limits::CASE_TEXT, "is over the limit of {} bytes", limits::CASE_TEXT);
            read_bytes(data, member.len)
        })
    };

    let pickle = Pickle::parse(&whole(member("data.pkl")?)?)?;
    let tensors = pickle.tensors()?;
    ensure!(
        !tensors.is_empty(),
        "holds no tensor outside of objects; save a tensor or a state_dict, not a module"
    );
    let View { storage, offset, mut spec } = pickle.view(wanted.choose(tensors)?)?;
    let size = spec.dtype.size();
    spec.dtype = wanted.settle(Some(spec.dtype), size)?;
    limits::tensor_bytes(&spec)?;

    let (storage, len) = (member(&format!("data/{storage}"))?, (spec.extent().len() * size) as u64);
    let start = if spec.is_empty() { 0 } else { offset.saturating_mul(size) as u64 };
    let mut bytes = archive.read(storage, |data| {
        let end = start.saturating_add(len);
        ensure!(end <= storage.len, "truncated: {spec} ends at byte {end}, but there are {}", storage.len);
        io::copy(&mut data.take(start), &mut io::sink())?;
        read_bytes(data, len)
    })?;
    if member("byteorder").ok().map(whole).transpose()?.is_some_and(|order| order == b"big") {
        bytes.chunks_mut(spec.dtype.part().size()).for_each(<[u8]>::reverse);
    }
    repacked(spec, bytes)
}

impl Pickle {
    /// The calls that would build tensors, by the keys and positions that lead to them, joined with dots.
    fn tensors(&self) -> Result<Vec<(String, Id)>> {
        let (mut found, mut entered) = (Vec::new(), HashSet::new());
        let mut waiting = vec![(String::new(), self.root)];
        while let Some((path, id)) = waiting.pop() {
            let mut wait_for = |key: &str, id| {
                ensure!(path.len() + key.len() < LONGEST_KEY, "a key is over {LONGEST_KEY} bytes long");
                waiting.push((if path.is_empty() { key.into() } else { format!("{path}.{key}") }, id));
                Ok(())
            };
            match &self.objects[id] {
                Object::Sequence(items) if entered.insert(id) => {
                    items.iter().enumerate().try_for_each(|(at, &item)| wait_for(&at.to_string(), item))?;
                }
                Object::Dict(items) if entered.insert(id) => {
                    for &[key, item] in items.as_chunks().0 {
                        match &self.objects[key] {
                            Object::Text(key) => wait_for(key, item)?,
                            Object::Integer(key) => wait_for(&key.to_string(), item)?,
                            _ => {}
                        }
                    }
                }
                _ if self.builder(id).is_ok() => found.push((path, id)),
                _ => {}
            }
        }
        Ok(found)
    }

    /// Which of PyTorch's `_rebuild_` functions is called, and with what.
    fn builder(&self, call: Id) -> Result<(&str, &[Id])> {
        let Object::Call { function, arguments } = self.objects[call] else { bail!("expected a tensor") };
        self.builder_of(function, arguments)
    }

    fn builder_of(&self, function: Id, arguments: Id) -> Result<(&str, &[Id])> {
        let name = self.text(function)?.strip_prefix("torch.").and_then(|name| name.split_once("._rebuild_"));
        Ok((name.context("expected a tensor")?.1, self.items(arguments)?))
    }

    fn view(&self, call: Id) -> Result<View<'_>> {
        let mut builder = self.builder(call)?;
        // A parameter wraps a tensor, and so does a tensor with attributes of its own.
        if let ("parameter" | "parameter_with_state", &[tensor, ..]) = builder {
            builder = self.builder(tensor)?;
        }
        if let ("from_type_v2", &[function, _, arguments, _]) = builder {
            builder = self.builder_of(function, arguments)?;
        }
        let (layout, dtype, flags) = match builder {
            ("tensor_v2", [storage, offset, shape, strides, _, _, flags @ ..]) => {
                ([storage, offset, shape, strides], None, flags)
            }
            ("tensor_v3", [storage, offset, shape, strides, _, _, dtype, flags @ ..]) => {
                ([storage, offset, shape, strides], Some(*dtype), flags)
            }
            ("qtensor", _) => bail!("the tensor is quantized; save its int_repr()"),
            (name, _) => bail!("the tensor is built by _rebuild_{name:.40}; only dense tensors are read"),
        };
        let is_lazy =
            flags.iter().any(|&flags| matches!(&self.objects[flags], Object::Dict(set) if !set.is_empty()));
        ensure!(
            !is_lazy,
            "the tensor is a conjugated or negated view; save its resolve_conj().resolve_neg()"
        );

        let [&storage, &offset, &shape, &strides] = layout;
        let Object::Persistent(storage) = self.objects[storage] else { bail!("expected a storage") };
        let &[_, class, storage, ..] = self.items(storage)? else {
            bail!("expected a storage's class and key")
        };
        let dtype = match dtype {
            Some(dtype) => names::dtype(self.text(dtype)?)?,
            None => storage_dtype(self.text(class)?)?,
        };
        let counts =
            |list| self.items(list)?.iter().map(|&item| self.count(item)).collect::<Result<Vec<_>>>();
        let strides: Vec<_> =
            counts(strides).context("strides")?.into_iter().map(usize::cast_signed).collect();
        let spec = Spec::new(dtype, counts(shape).context("shape")?).with_strides(strides);
        Ok(View { storage: self.text(storage)?, offset: self.count(offset).context("offset")?, spec })
    }

    fn text(&self, id: Id) -> Result<&str> {
        let (Object::Text(text) | Object::Global(text)) = &self.objects[id] else { bail!("expected a name") };
        Ok(text)
    }

    fn items(&self, id: Id) -> Result<&[Id]> {
        let Object::Sequence(items) = &self.objects[id] else { bail!("expected a tuple") };
        Ok(items)
    }

    fn count(&self, id: Id) -> Result<usize> {
        let Object::Integer(count @ 0..) = self.objects[id] else {
            bail!("expected an integer of 0 or more")
        };
        Ok(count.try_into()?)
    }
}

fn storage_dtype(class: &str) -> Result<DType> {
    Ok(match class {
        "torch.DoubleStorage" => DType::F64,
        "torch.FloatStorage" => DType::F32,
        "torch.HalfStorage" => DType::F16,
        "torch.BFloat16Storage" => DType::BF16,
        "torch.CharStorage" => DType::I8,
        "torch.ShortStorage" => DType::I16,
        "torch.IntStorage" => DType::I32,
        "torch.LongStorage" => DType::I64,
        "torch.ByteStorage" => DType::U8,
        "torch.BoolStorage" => DType::Bool,
        "torch.ComplexFloatStorage" => DType::C64,
        "torch.ComplexDoubleStorage" => DType::C128,
        _ => bail!("storage class {class:?} is not supported"),
    })
}
