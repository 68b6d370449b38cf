//! ONNX's `.pb`: one `TensorProto`, as its test data and `onnx.save_tensor` write it.

use std::convert::Infallible;
use std::fs::File;

use anyhow::{Context, Result, anyhow, bail, ensure};
use micropb::{DecodeError, PbDecoder, WIRE_TYPE_I32, WIRE_TYPE_I64, WIRE_TYPE_LEN, WIRE_TYPE_VARINT};
use opdiff_contract::{DType, Spec};

use super::{Tensor, Wanted, check_length, read_bytes};

// The numbers of the message's fields.
const DIMS: u32 = 1;
const DATA_TYPE: u32 = 2;
const FLOAT_DATA: u32 = 4;
const INT32_DATA: u32 = 5;
const INT64_DATA: u32 = 7;
const NAME: u32 = 8;
const RAW_DATA: u32 = 9;
const DOUBLE_DATA: u32 = 10;
const UINT64_DATA: u32 = 11;
const EXTERNAL_DATA: u32 = 13;

/// Each field's number and bytes. Those of a repeated field are alike whether it is packed or not.
struct Fields<'a>(Vec<(u32, &'a [u8])>);

pub fn read(mut file: File, wanted: Wanted) -> Result<Tensor> {
    let len = file.metadata()?.len();
    let message = read_bytes(&mut file, len)?;
    let fields = Fields::of(&message).map_err(damage)?;
    let own = dtype(fields.integers(DATA_TYPE)?.pop().context("has no data_type; is it a TensorProto?")?)?;
    ensure!(fields.bytes(EXTERNAL_DATA).is_empty(), "its data is in another file; give that as a raw file");
    wanted.choose(vec![(String::from_utf8_lossy(&fields.bytes(NAME)).into_owned(), ())])?;

    let shape: Vec<_> = fields.integers(DIMS)?.into_iter().map(|len| len as usize).collect();
    let spec = Spec::new(wanted.settle(Some(own), own.size())?, shape);
    let mut bytes = fields.bytes(RAW_DATA);
    bytes.extend([FLOAT_DATA, DOUBLE_DATA].into_iter().flat_map(|field| fields.bytes(field)));
    // Floats of 16 and 8 bits are kept as integers too.
    for field in [INT32_DATA, INT64_DATA, UINT64_DATA] {
        bytes.extend(
            fields.integers(field)?.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(own.size())),
        );
    }
    check_length(bytes.len() as u64, &spec)?;
    Ok(Tensor::new(spec, bytes))
}

fn dtype(data_type: u64) -> Result<DType> {
    Ok(match data_type {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        14 => DType::C64,
        15 => DType::C128,
        16 => DType::BF16,
        17 => DType::F8E4M3FN,
        19 => DType::F8E5M2,
        24 => DType::F8E8M0,
        _ => bail!("data_type {data_type} is not supported"),
    })
}

fn damage(error: DecodeError<Infallible>) -> anyhow::Error {
    match error {
        DecodeError::UnexpectedEof => anyhow!("truncated: a field runs past the end"),
        other => anyhow!("not a protobuf message ({other:?})"),
    }
}

impl<'a> Fields<'a> {
    fn of(mut rest: &'a [u8]) -> Result<Self, DecodeError<Infallible>> {
        let mut fields = Vec::new();
        while !rest.is_empty() {
            let mut decoder = PbDecoder::new(rest);
            let tag = decoder.decode_tag()?;
            let len = match tag.wire_type() {
                WIRE_TYPE_LEN => decoder.decode_varint64()? as usize,
                WIRE_TYPE_I32 => 4,
                WIRE_TYPE_I64 => 8,
                WIRE_TYPE_VARINT => 1 + decoder.as_reader().iter().take_while(|&&byte| byte >= 0x80).count(),
                _ => return Err(DecodeError::UnknownWireType),
            };
            rest = decoder.into_reader();
            fields.push((tag.field_num(), rest.split_off(..len).ok_or(DecodeError::UnexpectedEof)?));
        }
        Ok(Self(fields))
    }

    fn bytes(&self, field: u32) -> Vec<u8> {
        self.0.iter().filter(|&&(own, _)| own == field).map(|&(_, bytes)| bytes).collect::<Vec<_>>().concat()
    }

    fn integers(&self, field: u32) -> Result<Vec<u64>> {
        let bytes = self.bytes(field);
        let mut decoder = PbDecoder::new(&bytes[..]);
        std::iter::from_fn(|| {
            (!decoder.as_reader().is_empty()).then(|| decoder.decode_varint64().map_err(damage))
        })
        .collect()
    }
}
