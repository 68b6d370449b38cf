//! The number that each lane of a line of outputs needs: a mean's scale, or where a maximum's window starts.

use base::parallel::LINE;
use bytemuck::cast_slice_mut;

use crate::windows::Run;
use crate::{Pooling, Reduction};

pub struct Table<'a> {
    pub numbers: &'a mut [u8],
    /// If they do not, it holds one vector for all.
    pub lanes_differ: bool,
    /// For a mean, what the divisor goes into.
    dividend: Option<f32>,
    /// The factor of the divisor along D and H that the scales are for.
    counted: usize,
}

impl<'a> Table<'a> {
    pub fn new(pooling: &Pooling, numbers: &'a mut [u8]) -> Self {
        let dividend = match pooling.reduction {
            Reduction::Mean | Reduction::RootMeanSquare => Some(1.0),
            Reduction::CodeMean(quant) => Some(quant.ratio),
            Reduction::Max | Reduction::CodeMax(_) => None,
        };
        Self { numbers, lanes_differ: false, dividend, counted: 0 }
    }

    /// Starts on lines of other windows, which start at these `columns` if there are indices.
    pub fn start(&mut self, widths: &[Run], channels: usize, columns: Option<impl Iterator<Item = i32>>) {
        self.counted = 0;
        self.lanes_differ = columns.is_some() || widths.iter().any(|run| run.counted != widths[0].counted);
        let windows = cast_slice_mut::<u8, i32>(self.numbers).chunks_mut(channels);
        windows.zip(columns.into_iter().flatten()).for_each(|(lanes, column)| lanes.fill(column));
    }

    pub fn scale(&mut self, counted: usize, widths: &[Run], channels: usize) {
        let Some(dividend) = self.dividend.filter(|_| counted != self.counted) else { return };
        self.counted = counted;
        let scales = cast_slice_mut::<u8, f32>(self.numbers);
        for run in widths {
            let mut fill = |first: usize, len: usize| {
                scales[first..][..len].fill(dividend / (counted * run.counted) as f32)
            };
            match (self.lanes_differ, run.apart) {
                (false, _) => fill(0, LINE),
                (true, 1) => fill(run.first * channels, run.count * channels),
                (true, _) => {
                    (0..run.count).for_each(|n| fill((run.first + n * run.apart) * channels, channels))
                }
            }
        }
    }
}
