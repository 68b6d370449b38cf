use serde::{Deserialize, Serialize};

use super::adaptive_max_pool3d::default_index_dtype;
use super::pooling::{Slide, Volumes, check_window_size, triple};
use super::{Attribute, Form, Op, checked_inputs, sealed};
use crate::error::require;
use crate::profile::Facts;
use crate::{DType, Error, Spec};

/// Maxima, and where they are, over sliding windows. Lists hold one value, or three for D, H, W.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MaxPool3dWithArgmax {
    /// Taps of a window along each axis.
    pub kernel: Vec<i64>,
    /// Distance between windows; empty (the default) for the kernel.
    #[serde(default)]
    pub stride: Vec<i64>,
    /// Padding on both sides, at most half the kernel; 0 by default.
    #[serde(default = "only::<0>")]
    pub padding: Vec<i64>,
    /// Distance between taps; 1 by default.
    #[serde(default = "only::<1>")]
    pub dilation: Vec<i64>,
    /// Whether a last window may overhang the padded input.
    #[serde(default)]
    pub ceil_mode: bool,
    /// `i64` (the default) or `i32`.
    #[serde(default = "default_index_dtype")]
    pub index_dtype: DType,
}

pub(super) fn only<const VALUE: i64>() -> Vec<i64> {
    vec![VALUE]
}

impl MaxPool3dWithArgmax {
    /// Unpadded windows of `kernel`, side by side, with `i64` indices.
    pub fn new(kernel: impl Into<Vec<i64>>) -> Self {
        Self {
            kernel: kernel.into(),
            stride: Vec::new(),
            padding: only::<0>(),
            dilation: only::<1>(),
            ceil_mode: false,
            index_dtype: default_index_dtype(),
        }
    }
}

impl sealed::Sealed for MaxPool3dWithArgmax {}

impl Op for MaxPool3dWithArgmax {
    const NAME: &'static str = "max_pool3d_with_argmax";
    const DTYPES: &'static [DType] = &[DType::F32, DType::F16, DType::BF16];
    const ATTRIBUTES: &'static [Attribute] = &[
        Attribute::required("kernel", Form::Ints),
        Attribute::optional("stride", Form::Ints),
        Attribute::optional("padding", Form::Ints),
        Attribute::optional("dilation", Form::Ints),
        Attribute::optional("ceil_mode", Form::Flag),
        Attribute::optional("index_dtype", Form::DType),
    ];
    const FACTS: &'static [&'static str] =
        &["channels", "channels_innermost", "output_channels_innermost", "depth", "height", "width"];

    fn infer(&self, inputs: &[Spec]) -> Result<Vec<Spec>, Error> {
        let [input] = checked_inputs::<Self, 1>(inputs)?;
        let volumes = Volumes::new(input)?;
        let kernel = triple("kernel", &self.kernel, 1, None)?;
        let stride = triple("stride", &self.stride, 1, Some(kernel))?;
        let padding = triple("padding", &self.padding, 0, None)?;
        let dilation = triple("dilation", &self.dilation, 1, None)?;
        check_window_size(kernel)?;

        let mut size = volumes.size();
        for (axis, len) in volumes.size().into_iter().enumerate() {
            let (k, pad, step) = (kernel[axis], padding[axis], dilation[axis]);
            require!(pad <= k / 2, "padding", "at most half the kernel of {k}, got {pad}");
            let reach = step * (k - 1) + 1;
            let slide = Slide {
                len,
                before: pad,
                after: pad,
                reach,
                stride: stride[axis],
                ceil_mode: self.ceil_mode,
            };
            size[axis] = slide.windows()?;
            // Taps can step over the input only if they are further apart than it is long, and
            // then there is room for just one window.
            let lands = (-pad).rem_euclid(step) < len;
            require!(lands, "dilation", "taps {step} apart from -{pad} all miss an axis of {len}");
        }
        volumes.values_and_indices(self.index_dtype, size)
    }

    fn facts(&self, inputs: &[Spec], outputs: &[Spec]) -> Facts {
        let Ok(volumes) = Volumes::new(&inputs[0]) else { return Facts::default() };
        volumes
            .facts(&outputs[0])
            .with("stride", if self.stride.is_empty() { &self.kernel } else { &self.stride })
    }
}
