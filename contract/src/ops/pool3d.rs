use std::array;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::max_pool3d_with_argmax::only;
use super::pooling::{Slide, Volumes, check_window_size, triple};
use super::{Attribute, Form, Op, checked_inputs, checked_outputs, sealed};
use crate::error::require;
use crate::profile::Facts;
use crate::{DType, Error, Spec};

/// What [`Pool3d`] takes of each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PoolKind {
    /// The maximum.
    Max,
    /// The mean.
    Avg,
    /// The root of the mean square.
    L2,
}

/// What `u8` or `i8` codes stand for: `scale * (code - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quant {
    /// A positive, normal number.
    #[serde(deserialize_with = "number_or_word")]
    pub scale: f32,
    /// The code that stands for zero.
    pub zero_point: i64,
}

impl Quant {
    /// Codes that stand for `scale * (code - zero_point)`.
    pub const fn new(scale: f32, zero_point: i64) -> Self {
        Self { scale, zero_point }
    }
}

/// JSON has no number for the `"nan"` and `"inf"` of an invalid call.
fn number_or_word<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f32, D::Error> {
    let value = Value::deserialize(deserializer)?;
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    number
        .map(|number| number as f32)
        .ok_or_else(|| serde::de::Error::custom(format!("{value} is not a number")))
}

/// Max, average or L2 pooling over sliding windows. Lists hold one value, or three for D, H, W.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pool3d {
    /// What to take of each window.
    pub kind: PoolKind,
    /// Taps of a window along each axis; empty for the whole volume.
    pub kernel: Vec<i64>,
    /// Distance between windows; empty (the default) for the kernel.
    #[serde(default)]
    pub stride: Vec<i64>,
    /// Padding at the start of each axis, less than the kernel; 0 by default.
    #[serde(default = "only::<0>")]
    pub pad_before: Vec<i64>,
    /// Padding at the end of each axis, less than the kernel; 0 by default.
    #[serde(default = "only::<0>")]
    pub pad_after: Vec<i64>,
    /// Whether a last window may overhang the padded input.
    #[serde(default)]
    pub ceil_mode: bool,
    /// Whether the divisor leaves out taps in the padding.
    #[serde(default)]
    pub exclude_padding: bool,
    /// For `u8` and `i8` only; scale 1 and zero point 0 by default.
    pub input_quant: Option<Quant>,
    /// For `u8` and `i8` only; the input's by default.
    pub output_quant: Option<Quant>,
}

impl Pool3d {
    /// Unpadded windows of `kernel`, side by side.
    pub fn new(kind: PoolKind, kernel: impl Into<Vec<i64>>) -> Self {
        Self {
            kind,
            kernel: kernel.into(),
            stride: Vec::new(),
            pad_before: only::<0>(),
            pad_after: only::<0>(),
            ceil_mode: false,
            exclude_padding: false,
            input_quant: None,
            output_quant: None,
        }
    }

    /// The input's and the output's quantization, with the defaults filled in.
    pub fn quants(&self) -> [Quant; 2] {
        let input = self.input_quant.unwrap_or(Quant::new(1.0, 0));
        [input, self.output_quant.unwrap_or(input)]
    }

    fn check_quants(&self, dtype: DType) -> Result<(), Error> {
        let codes = if dtype == DType::U8 { 0..=255 } else { -128..=127 };
        require!(dtype.is_float() || self.kind != PoolKind::L2, "kind", "l2 takes floats, got {dtype}");
        for (name, quant) in [("input_quant", self.input_quant), ("output_quant", self.output_quant)] {
            let Some(Quant { scale, zero_point }) = quant else { continue };
            require!(!dtype.is_float(), name, "only for u8 and i8, got {dtype}");
            require!(
                scale.is_normal() && scale.is_sign_positive(),
                name,
                "the scale must be positive and normal, got {scale:?}"
            );
            require!(
                codes.contains(&zero_point),
                name,
                "the zero point must be in {codes:?}, got {zero_point}"
            );
        }
        let [input, output] = self.quants().map(|quant| quant.scale);
        require!(
            (input / output).is_finite(),
            "output_quant",
            "the ratio {input:?} / {output:?} of the scales overflows"
        );
        Ok(())
    }

    fn resolve<'a>(&self, inputs: &'a [Spec]) -> Result<(Volumes<'a>, [Slide; 3]), Error> {
        let [input] = checked_inputs::<Self, 1>(inputs)?;
        let volumes = Volumes::new(input)?;
        self.check_quants(input.dtype)?;
        let kernel = triple("kernel", &self.kernel, 1, Some(volumes.size()))?;
        let stride = triple("stride", &self.stride, 1, Some(kernel))?;
        check_window_size(kernel)?;
        let pads = |name, list| {
            let pads = triple(name, list, 0, None)?;
            let shorter = pads.iter().zip(kernel).all(|(&pad, len)| pad < len);
            require!(shorter, name, "each must be less than the kernel {kernel:?}, got {list:?}");
            Ok(pads)
        };
        let (before, after) = (pads("pad_before", &self.pad_before)?, pads("pad_after", &self.pad_after)?);
        let slides = array::from_fn(|axis| Slide {
            len: volumes.size()[axis],
            before: before[axis],
            after: after[axis],
            reach: kernel[axis],
            stride: stride[axis],
            ceil_mode: self.ceil_mode,
        });
        Ok((volumes, slides))
    }
}

impl sealed::Sealed for Pool3d {}

impl Op for Pool3d {
    const NAME: &'static str = "pool3d";
    const DTYPES: &'static [DType] = &[DType::F32, DType::F16, DType::BF16, DType::U8, DType::I8];
    const ATTRIBUTES: &'static [Attribute] = &[
        Attribute::required("kind", Form::Word(&["max", "avg", "l2"])),
        Attribute::required("kernel", Form::Ints),
        Attribute::optional("stride", Form::Ints),
        Attribute::optional("pad_before", Form::Ints),
        Attribute::optional("pad_after", Form::Ints),
        Attribute::optional("ceil_mode", Form::Flag),
        Attribute::optional("exclude_padding", Form::Flag),
        Attribute::optional("input_quant", Form::Quant),
        Attribute::optional("output_quant", Form::Quant),
    ];
    const FACTS: &'static [&'static str] = &[
        "channels",
        "channels_innermost",
        "output_channels_innermost",
        "depth",
        "height",
        "width",
        "drops_last_window",
        "requantizes",
        "rescale_log2",
    ];

    fn infer(&self, inputs: &[Spec]) -> Result<Vec<Spec>, Error> {
        let (volumes, [d, h, w]) = self.resolve(inputs)?;
        checked_outputs(vec![volumes.output(inputs[0].dtype, [d.windows()?, h.windows()?, w.windows()?])])
    }

    fn facts(&self, inputs: &[Spec], outputs: &[Spec]) -> Facts {
        let Ok((volumes, slides)) = self.resolve(inputs) else { return Facts::default() };
        let [input, output] = self.quants();
        volumes
            .facts(&outputs[0])
            .with("kernel", slides.each_ref().map(|slide| slide.reach))
            .with("stride", slides.each_ref().map(|slide| slide.stride))
            .with("drops_last_window", slides.iter().any(Slide::drops_last_window))
            .with("requantizes", input != output)
            .with("rescale_log2", (f64::from(input.scale) / f64::from(output.scale)).log2().floor() as i64)
    }
}
