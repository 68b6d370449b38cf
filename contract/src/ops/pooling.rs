//! The rules that the three pooling operators share.

use std::array;

use super::{checked_outputs, length};
use crate::error::require;
use crate::profile::Facts;
use crate::{DType, Error, Format, Spec};

/// One value for each of D, H and W, wide enough that no rule's arithmetic overflows.
pub type Triple = [i128; 3];

/// A pooling input whose rank and lengths are in order.
pub struct Volumes<'a> {
    spec: &'a Spec,
    depth_axis: usize,
}

impl<'a> Volumes<'a> {
    pub fn new(spec: &'a Spec) -> Result<Self, Error> {
        let (rank, shape) = (spec.rank(), &spec.shape);
        require!(rank == 4 || rank == 5, "rank", "pooling takes 4 or 5 axes, got {shape:?}");
        let depth_axis = if spec.format == Format::NDHWC { rank - 4 } else { rank - 3 };
        let filled = !shape[depth_axis.min(1)..].contains(&0);
        require!(filled, "shape", "only a leading batch or channel axis may be empty, got {spec}");
        Ok(Self { spec, depth_axis })
    }

    /// The lengths of D, H and W.
    pub fn size(&self) -> Triple {
        array::from_fn(|axis| self.spec.shape[self.depth_axis + axis] as i128)
    }

    pub fn output(&self, dtype: DType, size: Triple) -> Spec {
        let mut shape = self.spec.shape.clone();
        shape[self.depth_axis..][..3].copy_from_slice(&size.map(length));
        Spec::new(dtype, shape).with_format(self.spec.format)
    }

    pub fn values_and_indices(&self, index_dtype: DType, size: Triple) -> Result<Vec<Spec>, Error> {
        require!(
            matches!(index_dtype, DType::I32 | DType::I64),
            "index_dtype",
            "i32 or i64, got {index_dtype}"
        );
        let volume: i128 = self.size().iter().product();
        let reaches = index_dtype == DType::I64 || volume <= i32::MAX.into();
        require!(reaches, "index_dtype", "i32 needs D*H*W <= {}, got {volume}", i32::MAX);
        checked_outputs(vec![self.output(self.spec.dtype, size), self.output(index_dtype, size)])
    }

    pub fn facts(&self, output: &Spec) -> Facts {
        let channel_axis =
            if self.spec.format == Format::NDHWC { self.depth_axis + 3 } else { self.depth_axis - 1 };
        let [depth, height, width] = self.size();
        Facts::default()
            .with("channels", self.spec.shape[channel_axis])
            .with("channels_innermost", self.spec.strides[channel_axis] == 1)
            .with("output_channels_innermost", output.strides[channel_axis] == 1)
            .with("depth", depth)
            .with("height", height)
            .with("width", width)
    }
}

/// Reads a list of 1 or 3 values, each at least `least`. It may be empty if there is a `default`.
pub fn triple(name: &str, list: &[i64], least: i64, default: Option<Triple>) -> Result<Triple, Error> {
    require!(
        list.iter().all(|&value| value >= least),
        name,
        "each value must be at least {least}, got {list:?}"
    );
    match (list, default) {
        ([], Some(default)) => Ok(default),
        (&[all], _) => Ok([all.into(); 3]),
        (&[d, h, w], _) => Ok([d.into(), h.into(), w.into()]),
        (_, Some(_)) => Err(Error::invalid(name, format!("0, 1 or 3 values, got {list:?}"))),
        (_, None) => Err(Error::invalid(name, format!("1 or 3 values, got {list:?}"))),
    }
}

pub fn check_window_size(kernel: Triple) -> Result<(), Error> {
    let taps = kernel.iter().fold(1i128, |taps, &len| taps.saturating_mul(len));
    require!(
        i64::try_from(taps).is_ok(),
        "kernel",
        "a window of {kernel:?} has more taps than fit in an i64"
    );
    Ok(())
}

/// Windows of one size that slide along a padded axis.
pub struct Slide {
    pub len: i128,
    pub before: i128,
    pub after: i128,
    /// From a window's first tap to its last, both included.
    pub reach: i128,
    pub stride: i128,
    pub ceil_mode: bool,
}

impl Slide {
    /// How many windows there are.
    pub fn windows(&self) -> Result<i128, Error> {
        let windows = self.last_window() + 1 - i128::from(self.drops_last_window());
        let padded = self.len + self.before + self.after;
        require!(
            windows >= 1,
            "kernel",
            "a window reaching {} does not fit a padded axis of {padded}",
            self.reach
        );
        Ok(windows)
    }

    /// Whether ceil mode's last window would start past the input.
    pub fn drops_last_window(&self) -> bool {
        self.last_window() * self.stride >= self.len + self.before
    }

    fn last_window(&self) -> i128 {
        let span = self.len + self.before + self.after - self.reach;
        let round_up = if self.ceil_mode { self.stride - 1 } else { 0 };
        (span + round_up).div_euclid(self.stride)
    }
}
