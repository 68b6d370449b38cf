//! Picks the compiled sweeps for a reduction and a dtype.

use base::copy::Copier;
use base::simd::dispatch;
use base::simd::float::{BF16, F16, F32, Float};
use opdiff_contract::DType;

use crate::codes::{CodeMax, CodeMean};
use crate::fold::{Fold, Mean};
use crate::maxima::{HalfMax, Max};
use crate::results::Results;
use crate::sweep::{Sweep, sweep};
use crate::{Pooling, Reduction};

pub trait Kernel: Send + Sync {
    fn sweep(&self, copier: &mut Copier, sweep: &Sweep, carried: &mut [u8], results: &mut Results);
}

impl<F: Fold> Kernel for F {
    fn sweep(&self, copier: &mut Copier, own: &Sweep, carried: &mut [u8], results: &mut Results) {
        let feed = &mut copier.feed;
        // The constant condition keeps a second copy from being compiled.
        if const { !F::HAS_STATES } || own.labels_apart.is_none() {
            dispatch!(copier.level, simd => sweep::<_, F, true>(simd, *self, own, feed, carried, results));
        } else {
            dispatch!(copier.level, simd => sweep::<_, F, false>(simd, *self, own, feed, carried, results));
        }
    }
}

pub fn kernel(pooling: &Pooling) -> Box<dyn Kernel> {
    match (pooling.reduction, pooling.dtype, pooling.lane_bytes()) {
        (Reduction::CodeMax(quant), DType::I8, _) => Box::new(CodeMax::<true>(quant)),
        (Reduction::CodeMax(quant), ..) => Box::new(CodeMax::<false>(quant)),
        (Reduction::CodeMean(quant), DType::I8, 2) => Box::new(CodeMean::<true, 2>(quant)),
        (Reduction::CodeMean(quant), DType::I8, _) => Box::new(CodeMean::<true, 4>(quant)),
        (Reduction::CodeMean(quant), _, 2) => Box::new(CodeMean::<false, 2>(quant)),
        (Reduction::CodeMean(quant), ..) => Box::new(CodeMean::<false, 4>(quant)),
        (_, DType::F16, _) => of_floats::<F16>(pooling),
        (_, DType::BF16, _) => of_floats::<BF16>(pooling),
        _ => of_floats::<F32>(pooling),
    }
}

fn of_floats<F: Float>(pooling: &Pooling) -> Box<dyn Kernel> {
    let infinity = if pooling.dtype == DType::F16 { 0x7c00 } else { 0x7f80 };
    match (pooling.reduction, pooling.lane_bytes(), pooling.index_size) {
        (Reduction::Mean, ..) => Box::new(Mean::<F, false>::default()),
        (Reduction::RootMeanSquare, ..) => Box::new(Mean::<F, true>::default()),
        (_, 2, 0) => Box::new(HalfMax::<false> { infinity }),
        (_, 2, _) => Box::new(HalfMax::<true> { infinity }),
        (_, _, 0) => Box::new(Max::<F32, false>::default()),
        _ => Box::new(Max::<F, true>::default()),
    }
}
