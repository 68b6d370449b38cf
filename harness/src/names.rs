//! Reads names as people write them, and suggests the right one when they are wrong.

use anyhow::{Result, anyhow, bail};
use opdiff_contract::{DType, Format};

/// The choice called `given`, in any letter case. `what` says what is being named.
pub fn pick<T, N: AsRef<str>>(
    what: &str,
    given: &str,
    choices: impl IntoIterator<Item = (N, T)>,
) -> Result<T> {
    let (wanted, mut names) = (given.trim().to_lowercase(), Vec::new());
    for (name, choice) in choices {
        if name.as_ref().eq_ignore_ascii_case(&wanted) {
            return Ok(choice);
        }
        names.push(name.as_ref().to_owned());
    }
    Err(unknown(what, given, &names))
}

fn unknown(what: &str, given: &str, names: &[String]) -> anyhow::Error {
    let wanted = given.trim().to_lowercase();
    let likeness = |name: &String| strsim::jaro_winkler(&name.to_lowercase(), &wanted);
    match names.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(name) if likeness(name) > 0.8 => anyhow!("unknown {what} {given:?}; did you mean {name:?}?"),
        Some(_) => anyhow!("unknown {what} {given:?}; expected one of {}", names.join(", ")),
        None => anyhow!("unknown {what} {given:?}; there are none here"),
    }
}

/// The one of `names` that `given` was probably meant to be, if it is not that name itself.
pub fn near_miss<'a>(given: &str, names: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    let bare = |name: &str| name.to_lowercase().replace('_', "");
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&bare(name), &bare(given));
    let nearest = names.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (nearest != given && likeness(nearest) > 0.7).then_some(nearest)
}

/// One of `words`, in its own spelling.
pub fn word<'a>(what: &str, given: &str, words: &'a [impl AsRef<str>]) -> Result<&'a str> {
    pick(what, given, words.iter().map(|word| (word, word.as_ref())))
}

/// A dtype by its own name, or by that of NumPy, PyTorch or ml_dtypes.
pub fn dtype(given: &str) -> Result<DType> {
    let lower = given.trim().to_lowercase();
    let libraries = ["torch.", "numpy.", "np.", "jnp.", "ml_dtypes."];
    let name = libraries.iter().find_map(|library| lower.strip_prefix(library)).unwrap_or(&lower);
    match (lower.as_str(), name) {
        ("torch.float", _) => return Ok(DType::F32),
        ("torch.int", _) => return Ok(DType::I32),
        (_, "float" | "int") => {
            bail!("dtype {given:?} is 32 bits in PyTorch and 64 in NumPy; give the width")
        }
        _ => {}
    }
    let spelt_out = DType::ALL.iter().flat_map(|&dtype| {
        let bits = 8 * dtype.size();
        let others = match dtype {
            DType::F64 => "float64 fp64 double".into(),
            DType::F32 => "float32 fp32".into(),
            DType::F16 => "float16 fp16 half".into(),
            DType::BF16 => "bfloat16".into(),
            DType::I64 => "int64 long".into(),
            DType::Bool => "bool_ boolean".into(),
            DType::C64 | DType::C128 => format!("complex{bits}"),
            DType::F8E5M2 => "float8_e5m2".into(),
            DType::F8E4M3FN => "float8_e4m3fn".into(),
            DType::F8E8M0 => "float8_e8m0 float8_e8m0fnu".into(),
            DType::HiF8 => "hifloat8".into(),
            _ => format!("{}int{bits}", if dtype.is_signed() { "" } else { "u" }),
        };
        others.split(' ').map(|other| (other.to_owned(), dtype)).collect::<Vec<_>>()
    });
    pick("dtype", name, DType::ALL.iter().map(|&dtype| (dtype.name().to_owned(), dtype)).chain(spelt_out))
}

pub fn format(given: &str) -> Result<Format> {
    pick("format", given, Format::ALL.iter().map(|&format| (format.to_string(), format)))
}

/// Defines a fieldless enum whose variants go by these words in files, flags and reports.
macro_rules! named {
    ($(#[$meta:meta])* $vis:vis enum $name:ident as $what:literal { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        $vis enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        #[allow(dead_code, reason = "not every enum is both read and listed")]
        impl $name {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }

            pub(crate) fn parse(given: &str) -> anyhow::Result<Self> {
                $crate::names::pick($what, given, Self::ALL.iter().map(|&each| (each.name(), each)))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}
pub(crate) use named;
