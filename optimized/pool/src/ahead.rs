//! Decides what a feed loads while a tile is pooled.

use base::memory::Sink;
use base::tiles::offset;

use crate::nest::BLOCK;
use crate::results::Form;
use crate::tiled::{Tile, Tiled};
use crate::tiling::Intake;
use crate::worker::Worker;
use crate::{C, D, N};

impl Worker<'_> {
    /// Queues the tile `after` this one. A tile that no cache would keep is fed to itself, a little ahead.
    pub fn look_ahead(&mut self, tile: &Tile, after: Option<&Tile>, outputs: &[Sink]) {
        let (Tiled { pooling, tiling, config, form, .. }, input) = (self.sweeper.job, self.input);
        let (feed, size, [from, to @ ..]) = (&mut self.sweeper.copier.feed, pooling.size, &pooling.strides);
        let bytes = tile.spans.into_iter().fold(size, usize::saturating_mul);
        let is_huge = tiling.intake == Intake::InPlace && bytes > 48 * config.tile_bytes;
        // Several volumes side by side are not read in the order of their addresses.
        let is_in_order = tile.lens[N] * tile.lens[D] == 1 || tiling.is_staged();
        let is_fine = tiling.is_fed_finely(pooling, *config);
        // Other processors follow a single block by themselves, if it takes all the tile's channels.
        let is_plain =
            !is_fine && tiling.is_one_pass(pooling, *config) && tiling.shape[C] <= BLOCK * tiling.lanes;
        feed.renew();
        let own = if is_huge { is_in_order.then_some(tile) } else { after };
        let Some(own) = own.filter(|_| input.is_far && !is_plain) else { return };
        let shared = if is_huge { 0 } else { own.planes_shared_with(tile).min(own.spans[D] - 1) };
        let (mut spans, first) = (own.spans, offset(&own.corner, from) + shared as isize * from[D]);
        spans[D] -= shared;
        feed.add(input.hint(first), &spans, from, size);
        let cached = outputs.iter().take(if *form == Form::StreamedIndices { 1 } else { 2 });
        for ((sink, to), size) in cached.zip(to).zip([size, pooling.index_size]) {
            feed.add(sink.watch().hint(offset(&own.start, to)), &own.lens, to, size);
        }
        // Two short pieces are lead enough, and stay in the level-1 cache.
        let piece = self.sweeper.taps.len() * tile.lens[C] * size;
        let tiles = if is_fine { (2 * piece / config.tile_bytes).clamp(1, 4) } else { 4 };
        let lead = feed.pace(usize::from(is_huge) * tiles * config.tile_bytes, 1);
        feed.step(lead);
    }
}
