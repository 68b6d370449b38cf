//! Writes cases so that they read back the same.

use std::path::{Path, PathBuf};

use anyhow::Result;
use opdiff_contract::Format;
use opdiff_contract::profile::Profile;
use serde_json::{Map, Value, json};

use super::{Case, Schema, Tensor, VERSION, element};
use crate::disk;

/// The most values that a saved case holds itself.
const MOST_INLINE: usize = 4096;

/// The case with all its values in `data`.
pub fn inline(case: &Case<impl Schema>) -> Value {
    with_files(case, &mut |_| None)
}

/// The case, with the values of each tensor for which `file` gives a name left to that file.
pub fn with_files(case: &Case<impl Schema>, file: &mut dyn FnMut(&Tensor) -> Option<String>) -> Value {
    let mut tensors = |list: &[Tensor]| list.iter().map(|each| tensor(each, file)).collect::<Value>();
    let profile = |profile: &Profile| {
        if Profile::named(&profile.name) == Some(profile) { json!(profile.name) } else { json!(profile) }
    };
    let mut json = json!({
        "version": VERSION,
        "name": case.name,
        "op": case.op.name(),
        "attrs": case.attrs,
        "inputs": tensors(&case.inputs),
        "outputs": case.outputs.as_deref().map(&mut tensors),
        "in_place": case.in_place.then_some(true),
        "profile": case.profile.as_deref().map(profile),
        "expect": case.expect.as_deref().map(&mut tensors),
        "allow": (!case.allow.is_empty()).then_some(&case.allow),
        "expect_error": case.expect_error,
        "breaks": case.breaks,
        "concurrent": case.concurrent.then_some(true),
    });
    for (n, _) in case.expect.iter().flatten().enumerate().filter(|(_, output)| output.data.is_none()) {
        json["expect"][n] = Value::Null;
    }
    for share in &case.shares {
        json["inputs"][share.input]["shares"] = json!({"input": share.host, "at": share.at});
    }
    if !case.earlier.is_empty() {
        json["earlier"] = case.earlier.iter().map(|earlier| with_files(earlier, file)).collect();
    }
    without_nulls(json)
}

fn tensor(tensor: &Tensor, file: &mut dyn FnMut(&Tensor) -> Option<String>) -> Value {
    let (spec, file) = (&tensor.spec, tensor.data.as_ref().and_then(|_| file(tensor)));
    let data = || tensor.elements().map(|bits| element::write(spec.dtype, bits)).collect::<Value>();
    without_nulls(json!({
        "dtype": spec.dtype,
        "shape": spec.shape,
        "format": (spec.format != Format::ND).then_some(spec.format),
        "strides": (*spec != spec.packed()).then_some(&spec.strides),
        "offset": (tensor.offset != 0).then_some(tensor.offset),
        "data": (tensor.data.is_some() && file.is_none()).then(data),
        "file": file,
    }))
}

fn without_nulls(mut object: Value) -> Value {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|fields: &mut Map<_, _>| fields.retain(|_, value| !value.is_null()));
    object
}

/// FNV-1a, which unlike the standard hasher is the same in every release.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}

/// Saves the case in `folder` under a name made from its content, so that it is never saved twice.
pub fn save(case: &Case<impl Schema>, folder: &Path) -> Result<PathBuf> {
    let mut beside = Vec::new();
    let mut file = |tensor: &Tensor| {
        (tensor.spec.len() > MOST_INLINE).then(|| {
            let name = format!("{:016x}.bin", fingerprint(tensor.bytes()));
            beside.push((folder.join(&name), tensor.clone()));
            name
        })
    };
    let text = format!("{}\n", with_files(&Case { name: None, ..case.clone() }, &mut file));
    // The values go first, so that no case ever names a file that is not there.
    beside.iter().try_for_each(|(path, tensor)| disk::write(path, tensor.bytes()))?;
    let path = folder.join(format!("{}-{:016x}.json", case.op.name(), fingerprint(text.as_bytes())));
    disk::write(&path, text)?;
    Ok(path)
}
