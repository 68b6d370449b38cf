//! Picks the compiled kernel for a reduction, a dtype and a use of the lanes.

use opdiff_contract::DType;

use super::block::Block;
use super::codes::{CodeMax, CodeMean};
use super::fold::{Fold, HalfMax, Max, Mean};
use super::results::Results;
use super::separable::Descent;
use super::tiling::Across;
use super::{Pooling, Reduction, channels, columns, means, rows};
use crate::simd::float::{BF16, F16, F32, Float};
use crate::simd::{Level, dispatch};

/// Pools a block, with a memo and some scratch.
pub type Kernel = Box<dyn for<'a> Fn(&Block<'a>, Descent, &mut [u8], Results<'a>) + Send + Sync>;

pub fn kernel(pooling: &Pooling, across: Across, level: Level) -> Kernel {
    match (pooling.reduction, across, across.lane_bytes(pooling)) {
        (Reduction::CodeMax(quant), Across::Channels, _) => by_channels(CodeMax::<1>(quant), level),
        (Reduction::CodeMax(quant), ..) => by_rows(CodeMax::<4>(quant), level),
        (Reduction::CodeMean(quant), Across::Channels, 2) => by_channels(CodeMean::<2>(quant), level),
        (Reduction::CodeMean(quant), Across::Channels, _) => by_channels(CodeMean::<4>(quant), level),
        (Reduction::CodeMean(quant), ..) => by_rows(CodeMean::<4>(quant), level),
        _ if pooling.dtype == DType::F16 => of_floats::<F16>(pooling, across, level),
        _ if pooling.dtype == DType::BF16 => of_floats::<BF16>(pooling, across, level),
        _ => of_floats::<F32>(pooling, across, level),
    }
}

fn of_floats<F: Float>(pooling: &Pooling, across: Across, level: Level) -> Kernel {
    match pooling.reduction {
        Reduction::Mean => return in_order(Mean::<F, false>::default(), across, level),
        Reduction::RootMeanSquare => return in_order(Mean::<F, true>::default(), across, level),
        _ => {}
    }
    let (is_indexed, max) = (across.is_indexed(pooling), Max::<F, true>::default());
    // The constant conditions keep kernels that no call can reach from being compiled.
    if const { F::SIZE == 2 } {
        let infinity = (F::EMBEDDED_MINUS_INFINITY >> 16) as i16 & i16::MAX;
        match (across, across.lane_bytes(pooling)) {
            (Across::Channels, 2) if is_indexed => return by_channels(HalfMax::<true> { infinity }, level),
            (Across::Channels, 2) => return by_channels(HalfMax::<false> { infinity }, level),
            (Across::Columns(_), 2) => return by_columns::<F>(HalfMax::<true> { infinity }, level),
            _ => {}
        }
    } else if !is_indexed {
        return by_channels(Max::<F, false>::default(), level);
    }
    match across {
        Across::Channels => by_channels(max, level),
        Across::Rows(_) => by_rows(max, level),
        Across::Columns(_) => by_columns::<F>(max, level),
    }
}

fn by_channels(fold: impl Fold, level: Level) -> Kernel {
    Box::new(move |block, descent, _, results| {
        dispatch!(level, simd => descent.pool(simd, fold, &{ *block }, channels::strips(simd, fold, block), results));
    })
}

fn by_rows(fold: impl Fold, level: Level) -> Kernel {
    Box::new(move |block, descent, _, results| {
        dispatch!(level, simd => descent.pool(simd, fold, &{ *block }, rows::strips(simd, block), results));
    })
}

fn by_columns<F: Float>(down: impl Fold, level: Level) -> Kernel {
    Box::new(move |block, descent, scratch, results| {
        dispatch!(level, simd => columns::maxima::<_, F, _>(simd, down, &{ *block }, descent, scratch, results));
    })
}

fn in_order(fold: impl Fold, across: Across, level: Level) -> Kernel {
    Box::new(move |block, _, scratch, results| match across {
        Across::Channels => {
            dispatch!(level, simd => means::across_channels(simd, fold, &{ *block }, scratch, results))
        }
        _ => dispatch!(level, simd => means::along_rows(simd, fold, &{ *block }, results)),
    })
}
