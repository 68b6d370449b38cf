use serde::{Deserialize, Serialize};

use super::pooling::{Triple, Volumes, triple};
use super::{Attribute, Form, Op, checked_inputs, sealed};
use crate::profile::Facts;
use crate::{DType, Error, Spec};

/// Maxima, and where they are, over windows that cut each volume into `output_size` pieces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AdaptiveMaxPool3d {
    /// The output's D, H, W: no values (the input's), one for all three, or three.
    pub output_size: Vec<i64>,
    /// `i64` (the default) or `i32`.
    #[serde(default = "default_index_dtype")]
    pub index_dtype: DType,
}

pub(super) fn default_index_dtype() -> DType {
    DType::I64
}

impl AdaptiveMaxPool3d {
    /// Pools to `output_size`, with `i64` indices.
    pub fn new(output_size: impl Into<Vec<i64>>) -> Self {
        Self { output_size: output_size.into(), index_dtype: default_index_dtype() }
    }

    fn resolve<'a>(&self, inputs: &'a [Spec]) -> Result<(Volumes<'a>, Triple), Error> {
        let [input] = checked_inputs::<Self, 1>(inputs)?;
        let volumes = Volumes::new(input)?;
        let size = triple("output_size", &self.output_size, 1, Some(volumes.size()))?;
        Ok((volumes, size))
    }
}

impl sealed::Sealed for AdaptiveMaxPool3d {}

impl Op for AdaptiveMaxPool3d {
    const NAME: &'static str = "adaptive_max_pool3d";
    const DTYPES: &'static [DType] = &[DType::F32, DType::F16, DType::BF16];
    const ATTRIBUTES: &'static [Attribute] =
        &[Attribute::required("output_size", Form::Ints), Attribute::optional("index_dtype", Form::DType)];
    const FACTS: &'static [&'static str] = &[
        "channels",
        "channels_innermost",
        "output_channels_innermost",
        "depth",
        "height",
        "width",
        "divides_evenly",
    ];

    fn infer(&self, inputs: &[Spec]) -> Result<Vec<Spec>, Error> {
        let (volumes, size) = self.resolve(inputs)?;
        volumes.values_and_indices(self.index_dtype, size)
    }

    fn facts(&self, inputs: &[Spec], outputs: &[Spec]) -> Facts {
        let Ok((volumes, size)) = self.resolve(inputs) else { return Facts::default() };
        let evenly = volumes.size().iter().zip(size).all(|(input, output)| input % output == 0);
        volumes.facts(&outputs[0]).with("output_size", size).with("divides_evenly", evenly)
    }
}
