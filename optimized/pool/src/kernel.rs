//! Picks the compiled kernel for a reduction, a dtype and a use of the lanes.

use base::simd::float::{BF16, F16, F32, Float};
use base::simd::{Level, dispatch};
use opdiff_contract::DType;

use crate::block::Block;
use crate::codes::{CodeMax, CodeMean};
use crate::fold::{Fold, HalfMax, Max, Mean};
use crate::results::Results;
use crate::separable::Memo;
use crate::tiling::{Across, HALF_STRIP, STRIP, Tiling};
use crate::{Pooling, Reduction, channels, columns, large, means, rows};

/// Pools a block, with a memo and some scratch.
pub type Kernel = Box<dyn for<'a> Fn(&Block<'a>, Memo, &mut [u8], Results<'a>) + Send + Sync>;

pub fn kernel(pooling: &Pooling, tiling: &Tiling, level: Level) -> Kernel {
    let (across, is_large) = (tiling.across, tiling.has_large_windows(pooling));
    match (pooling.reduction, across, across.lane_bytes(pooling)) {
        (Reduction::CodeMax(quant), Across::Channels, _) => {
            by_channels::<STRIP, true>(CodeMax::<1>(quant), is_large, level)
        }
        (Reduction::CodeMax(quant), Across::Rows(_) | Across::Columns(_), _) => {
            by_rows(CodeMax::<4>(quant), level)
        }
        (Reduction::CodeMean(quant), Across::Channels, 2) => {
            by_channels::<STRIP, true>(CodeMean::<2>(quant), is_large, level)
        }
        (Reduction::CodeMean(quant), Across::Channels, _) => {
            by_channels::<STRIP, false>(CodeMean::<4>(quant), is_large, level)
        }
        (Reduction::CodeMean(quant), Across::Rows(_) | Across::Columns(_), _) => {
            by_rows(CodeMean::<4>(quant), level)
        }
        (Reduction::Mean | Reduction::RootMeanSquare | Reduction::Max, ..) => match pooling.dtype {
            DType::F16 => of_floats::<F16>(pooling, across, is_large, level),
            DType::BF16 => of_floats::<BF16>(pooling, across, is_large, level),
            _ => of_floats::<F32>(pooling, across, is_large, level),
        },
    }
}

fn of_floats<F: Float>(pooling: &Pooling, across: Across, is_large: bool, level: Level) -> Kernel {
    match pooling.reduction {
        Reduction::Mean => return in_order(Mean::<F, false>::default(), across, is_large, level),
        Reduction::RootMeanSquare => return in_order(Mean::<F, true>::default(), across, is_large, level),
        Reduction::Max | Reduction::CodeMax(_) | Reduction::CodeMean(_) => {}
    }
    let (is_indexed, max) = (across.is_indexed(pooling), Max::<F, true>::default());
    // The constant conditions keep kernels that no call can reach from being compiled.
    if const { F::SIZE == 2 } {
        let infinity = (F::EMBEDDED_MINUS_INFINITY >> 16) as i16 & i16::MAX;
        match (across, across.lane_bytes(pooling)) {
            (Across::Channels, 2) if is_indexed => {
                return by_channels::<HALF_STRIP, true>(HalfMax::<true> { infinity }, is_large, level);
            }
            (Across::Channels, 2) => {
                return by_channels::<HALF_STRIP, true>(HalfMax::<false> { infinity }, is_large, level);
            }
            (Across::Columns(_), 2) => {
                return by_columns::<F, HALF_STRIP>(HalfMax::<true> { infinity }, level);
            }
            (Across::Channels | Across::Rows(_) | Across::Columns(_), _) => {}
        }
    } else if !is_indexed {
        return by_channels::<STRIP, true>(Max::<F, false>::default(), is_large, level);
    }
    match across {
        // 16-bit floats need these wide lanes only in windows that span 65,536 indices.
        Across::Channels if const { F::SIZE == 2 } => by_channels::<STRIP, false>(max, is_large, level),
        Across::Channels => by_channels::<STRIP, true>(max, is_large, level),
        Across::Rows(_) => by_rows(max, level),
        Across::Columns(_) => by_columns::<F, STRIP>(max, level),
    }
}

fn by_channels<const V: usize, const TUNED: bool>(fold: impl Fold, is_large: bool, level: Level) -> Kernel {
    if is_large {
        return by_windows(fold, level);
    }
    Box::new(move |block, memo, scratch, results| {
        dispatch!(level, simd => memo.pool(simd, fold, &{ *block }, channels::strips::<_, _, V, TUNED>(simd, fold, block, scratch), results));
    })
}

fn by_windows(fold: impl Fold, level: Level) -> Kernel {
    Box::new(move |block, _, scratch, results| {
        dispatch!(level, simd => large::pool(simd, fold, &{ *block }, scratch, results));
    })
}

fn by_rows(fold: impl Fold, level: Level) -> Kernel {
    Box::new(move |block, memo, _, results| {
        dispatch!(level, simd => memo.pool(simd, fold, &{ *block }, rows::strips(simd, block), results));
    })
}

fn by_columns<F: Float, const V: usize>(down: impl Fold, level: Level) -> Kernel {
    Box::new(move |block, memo, scratch, results| {
        dispatch!(level, simd => columns::maxima::<_, F, _, V>(simd, down, &{ *block }, memo, scratch, results));
    })
}

fn in_order(fold: impl Fold, across: Across, is_large: bool, level: Level) -> Kernel {
    if is_large {
        return by_windows(fold, level);
    }
    Box::new(move |block, _, scratch, results| match across {
        Across::Channels => dispatch!(level, simd => {
            let strips = channels::strips::<_, _, STRIP, true>(simd, fold, block, scratch);
            means::pool(simd, fold, &{ *block }, strips, results);
        }),
        Across::Rows(_) | Across::Columns(_) => {
            dispatch!(level, simd => means::pool(simd, fold, &{ *block }, rows::strips(simd, block), results))
        }
    })
}
