//! Reads a C prototype, such as `void rms(const float *x, float *y, long rows)`.

use anyhow::{Context, Result, bail, ensure};
use opdiff_contract::DType::{self, *};

/// C's names for each dtype, without `signed`, and without the `int` of `long int`. The first is the usual one.
const TYPES: [(DType, &[&str]); 15] = [
    (F64, &["double"]),
    (F32, &["float", "float32_t"]),
    (F16, &["_Float16", "__fp16", "__half", "half", "float16_t"]),
    (BF16, &["__bf16", "__nv_bfloat16", "nv_bfloat16", "bfloat16_t"]),
    (I8, &["int8_t", "char"]),
    (I16, &["int16_t", "short"]),
    (I32, &["int32_t", "int"]),
    (I64, &["int64_t", "long", "long long", "ssize_t", "ptrdiff_t"]),
    (U8, &["uint8_t", "unsigned char"]),
    (U16, &["uint16_t", "unsigned short"]),
    (U32, &["uint32_t", "unsigned"]),
    (U64, &["uint64_t", "size_t", "unsigned long", "unsigned long long"]),
    (Bool, &["bool", "_Bool"]),
    (F8E5M2, &["__nv_fp8_e5m2"]),
    (F8E4M3FN, &["__nv_fp8_e4m3"]),
];
/// Words that say nothing about how a function is called.
const IDLE: [&str; 8] =
    ["const", "signed", "restrict", "__restrict", "__restrict__", "extern", "\"C\"", "__host__"];

pub fn type_name(dtype: DType) -> &'static str {
    TYPES.iter().find(|own| own.0 == dtype).map_or("void", |own| own.1[0])
}

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Void,
    Number(DType),
    /// `None` for `void *`.
    Pointer(Option<DType>),
    Stream,
}

/// A parameter, or the function itself with the type that it returns.
pub struct Declaration {
    pub name: String,
    pub kind: Type,
    pub is_const: bool,
}

pub struct Prototype {
    pub function: Declaration,
    pub parameters: Vec<Declaration>,
}

impl Prototype {
    pub fn parse(text: &str) -> Result<Self> {
        let parts = text.trim().trim_end_matches(';').strip_suffix(')').and_then(|open| open.split_once('('));
        let (head, list) =
            parts.context("write it as in C, like `void relu(const float *x, float *y, long n)`")?;
        ensure!(
            !head.contains("__global__"),
            "a __global__ function needs a launch; name the host function that launches it"
        );
        let read = |text: &str| Declaration::parse(text).with_context(|| format!("`{}`", text.trim()));
        Ok(Self { function: read(head)?, parameters: list.split(',').map(read).collect::<Result<_>>()? })
    }
}

impl Declaration {
    fn parse(text: &str) -> Result<Self> {
        let (stars, spaced) = (
            text.matches('*').count() + text.matches("[]").count(),
            text.replace('*', " ").replace("[]", " "),
        );
        let mut words: Vec<_> = spaced.split_whitespace().filter(|word| !IDLE.contains(word)).collect();
        let name = words.pop().filter(|_| !words.is_empty()).context("it needs a type and a name")?;
        if words.len() > 1 {
            words.retain(|&word| word != "int");
        }
        let written = words.join(" ");
        let dtype = TYPES.iter().find(|own| own.1.contains(&&*written)).map(|own| own.0);
        let kind = match (&*written, dtype, stars) {
            ("cudaStream_t" | "CUstream", _, 0) => Type::Stream,
            ("void", _, 0) => Type::Void,
            ("void", _, 1) | (_, Some(_), 1) => Type::Pointer(dtype),
            (_, Some(dtype), 0) => Type::Number(dtype),
            (_, _, 2..) => bail!("a pointer to pointers cannot be passed"),
            _ => bail!("the type {written} is unknown; write a standard one, or `void *` for a tensor"),
        };
        // A `const` after the star is about the pointer.
        let is_const = text
            .split('*')
            .next()
            .is_some_and(|before| before.split_whitespace().any(|word| word == "const"));
        Ok(Self { name: name.into(), kind, is_const })
    }
}
