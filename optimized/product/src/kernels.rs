//! The compiled kernels for each dtype.

use base::simd::float::{BF16, F16, F32};
use base::simd::{Level, dispatch};
use opdiff_contract::DType;

use crate::columns::{BLOCK, Columns, columns};
use crate::factor::{Complex, Factor, InF32};
use crate::rows::{Rows, exact, pairwise, short, thin};
use crate::stack::{Stack, push_partials};

pub struct Kernels {
    /// The bytes of an element, and of a partial product.
    pub size: usize,
    pub wide: usize,
    /// For 1 to 4 rows, or a multiple of [`BLOCK`].
    pub columns: fn(Level, &Columns, &mut Stack),
    pub short: fn(Level, Rows, &mut [u8]) -> usize,
    /// An exact product needs none: it takes a row of any length in one pass.
    pub thin: Option<fn(Level, Rows, &mut [u8])>,
    pub rows: fn(Level, Rows, bool, &mut [u8]),
    pub push_partials: fn(Level, &[u8], &mut Stack),
}

pub fn kernels(dtype: DType) -> Kernels {
    match (dtype, dtype.size()) {
        (DType::F64, _) => of::<f64>(),
        (DType::F32, _) => of::<InF32<F32>>(),
        (DType::F16, _) => of::<InF32<F16>>(),
        (DType::BF16, _) => of::<InF32<BF16>>(),
        (DType::C64, _) => of::<Complex<InF32<F32>>>(),
        (DType::C128, _) => of::<Complex<f64>>(),
        (DType::Bool, _) => of::<bool>(),
        (_, 1) => of::<u8>(),
        (_, 2) => of::<u16>(),
        (_, 4) => of::<u32>(),
        _ => of::<u64>(),
    }
}

fn of<F: Factor>() -> Kernels {
    Kernels {
        size: F::SIZE,
        wide: F::WIDE,
        columns: |level, own, stack| match own.rows.count {
            1 => dispatch!(level, simd => columns::<_, F, 1>(simd, level, own, stack)),
            2 => dispatch!(level, simd => columns::<_, F, 2>(simd, level, own, stack)),
            3 => dispatch!(level, simd => columns::<_, F, 3>(simd, level, own, stack)),
            4 => dispatch!(level, simd => columns::<_, F, 4>(simd, level, own, stack)),
            _ => dispatch!(level, simd => columns::<_, F, BLOCK>(simd, level, own, stack)),
        },
        short: |level, rows, out| dispatch!(level, simd => short::<_, F>(simd, level, rows, out)),
        thin: match F::IS_EXACT {
            true => None,
            false => Some(|level, rows, out| dispatch!(level, simd => thin::<_, F>(simd, level, rows, out))),
        },
        rows: |level, rows, goes_on, out| match F::IS_EXACT {
            true => dispatch!(level, simd => exact::<_, F>(simd, level, rows, out)),
            false => dispatch!(level, simd => pairwise::<_, F>(simd, level, rows, goes_on, out)),
        },
        push_partials: |level, row, stack| dispatch!(level, simd => push_partials::<_, F>(simd, row, stack)),
    }
}
