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

pub type Kernel = Box<dyn Fn(&mut Copier, &Sweep, &mut [u8], &mut Results) + Send + Sync>;

fn of<F: Fold>(fold: F) -> Kernel {
    Box::new(move |Copier { config, feed, .. }, own, carried, results| {
        // The constant condition keeps a second copy from being compiled.
        if const { !F::HAS_STATES } || own.labels_apart.is_none() {
            dispatch!(config.level, simd => sweep::<_, F, true>(simd, fold, own, feed, carried, results));
        } else {
            dispatch!(config.level, simd => sweep::<_, F, false>(simd, fold, own, feed, carried, results));
        }
    })
}

pub fn kernel(pooling: &Pooling) -> Kernel {
    match (pooling.reduction, pooling.dtype, pooling.lane_bytes()) {
        (Reduction::CodeMax(quant), DType::I8, _) => of(CodeMax::<true>(quant)),
        (Reduction::CodeMax(quant), ..) => of(CodeMax::<false>(quant)),
        (Reduction::CodeMean(quant), DType::I8, 2) => of(CodeMean::<true, 2>(quant)),
        (Reduction::CodeMean(quant), DType::I8, _) => of(CodeMean::<true, 4>(quant)),
        (Reduction::CodeMean(quant), _, 2) => of(CodeMean::<false, 2>(quant)),
        (Reduction::CodeMean(quant), ..) => of(CodeMean::<false, 4>(quant)),
        (_, DType::F16, _) => of_floats::<F16>(pooling),
        (_, DType::BF16, _) => of_floats::<BF16>(pooling),
        _ => of_floats::<F32>(pooling),
    }
}

fn of_floats<F: Float>(pooling: &Pooling) -> Kernel {
    let infinity = if pooling.dtype == DType::F16 { 0x7c00 } else { 0x7f80 };
    match (pooling.reduction, pooling.lane_bytes(), pooling.index_size) {
        (Reduction::Mean, ..) => of(Mean::<F, false>::default()),
        (Reduction::RootMeanSquare, ..) => of(Mean::<F, true>::default()),
        (_, 2, 0) => of(HalfMax::<false> { infinity }),
        (_, 2, _) => of(HalfMax::<true> { infinity }),
        (_, _, 0) => of(Max::<F32, false>::default()),
        _ => of(Max::<F, true>::default()),
    }
}
