//! Elements as they stand in a case's `data`.

use anyhow::{Context, Result, bail, ensure};
use opdiff_contract::{DType, Spec};
use serde_json::Value;

use super::json::Json;
use crate::scalar::{self, Bits, Class, Float};

/// Reads `data`, flat or nested like the shape, as packed little-endian elements.
pub fn read_all(data: &Json, spec: &Spec) -> Result<Vec<u8>> {
    let (dtype, flat) = (spec.dtype, data.items());
    let is_element = |item: &Json| match item {
        Json::List(parts) => dtype != dtype.part() && parts.len() == 2 && !matches!(parts[0], Json::List(_)),
        _ => true,
    };
    let mut items = Vec::new();
    if spec.rank() == 0 && is_element(data) {
        items.push(data);
    } else if flat.iter().all(is_element)
        && (spec.len() == flat.len() || !flat.iter().any(|item| matches!(item, Json::List(_))))
    {
        ensure!(
            flat.len() == spec.len(),
            "{} values, but shape {:?} needs {}",
            flat.len(),
            spec.shape,
            spec.len()
        );
        items.extend(flat);
    } else {
        flatten(data, &spec.shape, &mut items).with_context(|| {
            format!("neither {} values nor nested like shape {:?}", spec.len(), spec.shape)
        })?;
    }
    let mut bytes = vec![0; items.len() * dtype.size()];
    for (flat, item) in items.into_iter().enumerate() {
        scalar::set(&mut bytes, dtype, flat, read(item, dtype).with_context(|| format!("element {flat}"))?);
    }
    Ok(bytes)
}

fn flatten<'a>(data: &'a Json, shape: &[usize], into: &mut Vec<&'a Json>) -> Result<()> {
    match (data, shape) {
        (_, []) => into.push(data),
        (Json::List(items), [len, inner @ ..]) => {
            ensure!(items.len() == *len, "a list has {} items where the shape has {len}", items.len());
            items.iter().try_for_each(|item| flatten(item, inner, into))?;
        }
        _ => return Err(data.not("a list")),
    }
    Ok(())
}

fn read(item: &Json, dtype: DType) -> Result<Bits> {
    if let Json::Text(text) = item
        && let Some(digits) = text.strip_prefix("0x").or(text.strip_prefix("0X"))
    {
        let most = if dtype == DType::Bool { 1 } else { scalar::all_ones(dtype) };
        let bits = Bits::from_str_radix(digits, 16).ok().filter(|&bits| bits <= most);
        return bits.with_context(|| format!("\"0x{digits}\" is not the bits of a {dtype}"));
    }
    match (item, dtype) {
        (Json::List(parts), _) if dtype != dtype.part() && parts.len() == 2 => {
            let parts = [read(&parts[0], dtype.part())?, read(&parts[1], dtype.part())?];
            Ok(scalar::from_parts(dtype, |n| parts[n as usize]))
        }
        _ if dtype.part().is_float() => read_float(item, dtype.part()),
        (_, DType::Bool) => Ok(item.flag()?.into()),
        _ if dtype.is_integer() => {
            let (number, [least, most]) = (item.integer::<i128>()?, scalar::integer_range(dtype));
            ensure!(
                (least..=most).contains(&number),
                "{number} does not fit {dtype}, which holds {least} to {most}"
            );
            Ok(number as Bits & scalar::all_ones(dtype))
        }
        _ => Err(item.not(&format!("the bits of a {dtype}, such as \"0x3c\""))),
    }
}

fn read_float(item: &Json, dtype: DType) -> Result<Bits> {
    let number = match item {
        Json::Int(number) => *number as f64,
        Json::Float(number) => *number,
        Json::Text(word) => match word.to_lowercase().as_str() {
            "nan" => f64::NAN,
            "inf" | "+inf" | "infinity" => f64::INFINITY,
            "-inf" | "-infinity" => f64::NEG_INFINITY,
            _ => return Err(item.not("a number, \"nan\", \"inf\", \"-inf\" or bits such as \"0x7fc00001\"")),
        },
        _ => return Err(item.not("a number")),
    };
    let bits = scalar::nearest(dtype, number);
    if number.is_finite() && Class::of(dtype, bits) == Class::Infinity {
        bail!("{number:e} does not fit {dtype}; write \"inf\" if that is meant");
    }
    Ok(bits)
}

/// The shortest form that reads back as the same bits.
pub fn write(dtype: DType, bits: Bits) -> Value {
    if dtype != dtype.part() {
        return scalar::parts(dtype, bits).map(|part| write(dtype.part(), part)).collect();
    }
    let number = scalar::real(dtype, bits);
    match Class::of(dtype, bits) {
        _ if dtype == DType::Bool => (bits != 0).into(),
        _ if dtype.is_integer() => Json::Int(scalar::integer(dtype, bits)).to_value(),
        Class::Nan if bits == Float::of(dtype).quiet_nan() => "nan".into(),
        Class::Infinity => number.to_string().into(),
        class if class == Class::Nan || !dtype.is_float() => scalar::hex(dtype, bits).into(),
        _ if number.abs() < 1e6 && scalar::nearest(dtype, number as i64 as f64) == bits => {
            (number as i64).into()
        }
        _ => {
            let decimals = (0..17).filter_map(|digits| format!("{number:.digits$e}").parse().ok());
            decimals
                .into_iter()
                .find(|&decimal| scalar::nearest(dtype, decimal) == bits)
                .unwrap_or(number)
                .into()
        }
    }
}
