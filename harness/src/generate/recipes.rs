//! Values for operators whose bounds are derived. A bound on a long sum must cover its worst case and so is
//! wide; these are inputs on which a fault is far wider still.
//!
//! Each input gets its own recipe, along an axis of its own. The elements along that axis are a *lane*.

use opdiff_contract::{DType, Spec};

use super::{Values, magnitudes};
use crate::case::Tensor;
use crate::noise::Noise;
use crate::operator::{Case, Domain};
use crate::scalar::{self, Bits, Class, Float};

/// The most elements of a tensor whose lanes may be flat far from zero.
const MOST_FLAT: usize = 500;
const MANY_INPUTS: usize = 4;

/// What one input may hold.
pub struct Rules {
    pub domain: Domain,
    pub specials: Values,
    /// Whether blocks of it may be negative infinity.
    pub masks: bool,
}

/// How the bulk of the elements is made.
#[derive(Clone, Copy, PartialEq)]
enum Bulk {
    Ordinary,
    /// Of one sign, so that nothing cancels and a sum grows.
    Positive,
    /// Their sums are exact in any order, so the bound is nothing.
    SmallIntegers,
    /// Zero but for a few, so that no bound can hide a lost term.
    Sparse,
    /// All the same, so that a narrow accumulator stalls and roundings add up.
    Equal,
    /// Rising or falling along each lane, so that a running maximum changes at every step or never.
    Ramp,
}

/// One large element in each lane, or two.
#[derive(Clone, Copy)]
struct Spike {
    height: f64,
    /// `None` for another place in each lane.
    place: Option<usize>,
    /// Whether another of about its height lies anywhere, so that the two decide the result between them.
    has_twin: bool,
}

struct Recipe {
    bulk: Bulk,
    /// The length of a lane, and the distance between its neighbours in row-major order.
    len: usize,
    step: usize,
    scale: f64,
    /// Added to whole lanes: to all of them, or to each a share of its own.
    shift: f64,
    shifts_alike: bool,
    spike: Option<Spike>,
    /// How many elements at the front of a lane are negative infinity; at the back, if negative.
    masked: isize,
}

/// Gives values to the inputs that have none.
pub fn fill(case: &mut Case, rules: impl Fn(usize) -> Rules, mut noise: Noise) {
    // A product is exact, or keeps its sign, only if all its factors do.
    let shared = noise
        .one_in(4)
        .then(|| noise.pick(&[Bulk::SmallIntegers, Bulk::SmallIntegers, Bulk::Equal, Bulk::Positive]));
    let has_specials = noise.one_in(16);
    // Among many inputs one is nearly always large. That saturates a softmax or a gate, whose gradient then has no useful
    // bound. So often just one input is hard, or none.
    let count = case.inputs.len();
    let only_hard = (count >= MANY_INPUTS && noise.one_in(2)).then(|| noise.below(2 * count));
    for (n, input) in case.inputs.iter_mut().enumerate().filter(|(_, input)| input.data.is_none()) {
        let is_mild = only_hard.is_some_and(|hard| hard != n);
        *input = filled(input, &rules(n), shared, has_specials, is_mild, noise.fork(n as u64));
    }
}

fn filled(
    input: &Tensor,
    rules: &Rules,
    shared: Option<Bulk>,
    has_specials: bool,
    is_mild: bool,
    mut noise: Noise,
) -> Tensor {
    let (dtype, count) = (input.dtype(), input.spec.len());
    if let Domain::IndexBelow(len, none) = rules.domain {
        let (mut position, mut gaps) = (positions(len, noise), noise.fork(0));
        let none = none.filter(|_| gaps.one_in(2));
        return input.filled(|flat| {
            let value = none.filter(|_| gaps.one_in(4)).map_or(position(flat) as f64, |none| none as f64);
            rules.domain.nearest(dtype, scalar::nearest(dtype, value))
        });
    }
    if scalar::has_fractions(dtype) && !dtype.is_float() {
        return input.filled(|_| {
            rules.domain.nearest(dtype, magnitudes::any_byte(dtype, rules.specials, &mut noise))
        });
    }
    if rules.domain == Domain::AnyMagnitude && dtype.is_float() && shared.is_none() && noise.one_in(2) {
        let exponents = magnitudes::exponents(dtype, &mut noise);
        return input.filled(|_| match has_specials && noise.one_in(4) {
            true => special(dtype, rules.specials, &mut noise),
            false => magnitudes::number(dtype, exponents, &mut noise),
        });
    }
    let (mut recipe, lanes) = (Recipe::draw(&input.spec, shared, rules.masks, &mut noise), noise.fork(0));
    if is_mild {
        recipe =
            Recipe { bulk: shared.unwrap_or(Bulk::Ordinary), scale: 0.25, shift: 0.0, spike: None, ..recipe };
    }
    let special_at = (has_specials && dtype.is_float()).then(|| [(); 2].map(|()| noise.below(count)));
    let greatest =
        if dtype.is_float() { scalar::real(dtype, Float::of(dtype).infinity() - 1) } else { f64::MAX };
    input.filled(|flat| {
        let (along, lane) = (
            flat / recipe.step % recipe.len,
            flat / recipe.step / recipe.len * recipe.step + flat % recipe.step,
        );
        let value = recipe.value(along, lanes.fork(lane as u64), &mut noise);
        let bits = match rules.domain {
            _ if special_at.is_some_and(|places| places.contains(&flat)) => {
                special(dtype, rules.specials, &mut noise)
            }
            _ if dtype == DType::Bool => Bits::from(value > 0.0),
            _ if value == f64::NEG_INFINITY => scalar::nearest(dtype, value),
            // Ordinary values are spread over the range, and larger ones lie at its ends.
            Domain::Between(low, high) => {
                scalar::nearest(dtype, low + (high - low) * (value / 8.0 + 0.5).clamp(0.0, 1.0))
            }
            Domain::Positive if value == 0.0 => scalar::nearest(dtype, 1.0),
            Domain::Positive => scalar::nearest(dtype, value.abs().min(greatest)),
            _ if dtype.is_integer() => {
                scalar::nearest(dtype, if recipe.bulk == Bulk::SmallIntegers { value } else { 32.0 * value })
            }
            Domain::Anything | Domain::AnyMagnitude | Domain::Mask | Domain::IndexBelow(..) => {
                scalar::nearest(dtype, value.clamp(-greatest, greatest))
            }
        };
        rules.domain.nearest(dtype, bits)
    })
}

impl Recipe {
    fn draw(spec: &Spec, shared: Option<Bulk>, masks: bool, noise: &mut Noise) -> Self {
        use Bulk::*;
        // Mostly the longest axis or the last, where kernels reduce; but any axis may be the one.
        let longest = (0..spec.rank()).max_by_key(|&axis| spec.shape[axis]).unwrap_or(0);
        let (last, any) = (spec.rank().saturating_sub(1), noise.below(spec.rank()));
        let axis = noise.pick(&[longest, longest, last, any]);
        let (len, step) =
            spec.packed().axes().nth(axis).map_or((1, 1), |(len, step)| (len.max(1), step as usize));
        let bulk = shared.unwrap_or_else(|| {
            noise.pick(&[
                Ordinary,
                Ordinary,
                Ordinary,
                Ordinary,
                Ordinary,
                Positive,
                SmallIntegers,
                Sparse,
                Sparse,
                Equal,
                Ramp,
            ])
        });
        let mut recipe = Self {
            bulk,
            len,
            step,
            scale: 1.0,
            shift: 0.0,
            shifts_alike: noise.one_in(2),
            spike: None,
            masked: 0,
        };
        let is_plain = shared.is_some() && !noise.one_in(3);
        match noise.below(if is_plain { 1 } else { 20 }) {
            0..=7 => {}
            // From where an epsilon matters to where a square overflows f16.
            8..=12 => {
                recipe.scale = noise.pick(&[1e-6, 1e-4, 1e-3, 1e-3, 1e-2, 0.1, 16.0, 128.0, 300.0, 4096.0])
            }
            // A mean of `len` terms is uncertain by `len` roundings of the shift, which must stay well below the spread.
            13..=16 => {
                recipe.shift =
                    sign(noise) * noise.pick(&[10.0f64, 100.0, 1e3, 1e4, 1e4]).min((1e5 / len as f64).floor())
            }
            17 | 18 if len <= 1 << 11 => {
                (recipe.shift, recipe.shifts_alike) = (-noise.pick(&[20.0, 120.0, 120.0, 800.0]), true)
            }
            // Below any start that a maximum may have been given.
            19 if len <= 8 => {
                (recipe.shift, recipe.shifts_alike) = (-noise.pick(&[2e4, 6e4, 1e6, 1e12, 1e15]), true)
            }
            _ => {}
        }
        if bulk == SmallIntegers {
            recipe.scale = recipe.scale.max(1.0);
        }
        // What is left of a flat lane once its mean is taken off is all rounding. That finds faults, but passes
        // nothing, so large tensors are not spent on it: their lanes are flat only near zero.
        if spec.len() > MOST_FLAT {
            let roundoff = if spec.dtype.is_float() { Float::of(spec.dtype).unit_roundoff() } else { 0.0 };
            let is_flat = bulk == Equal || spec.axes().any(|(len, stride)| len > 1 && stride == 0);
            let longest = spec.shape[longest];
            let most = if is_flat || bulk == Sparse {
                0.0
            } else {
                (0.2 / roundoff).min(1e5 / longest as f64).floor()
            };
            recipe.shift = recipe.shift.clamp(-most, most);
            if is_flat {
                recipe.scale = recipe.scale.min(32.0 / longest.next_power_of_two() as f64);
                return recipe;
            }
        }
        // A variance from one pass loses u·shift², and the bound allows about len·u·shift. So on lanes of some length,
        // only a shift at which the bound is nearly lost can show that.
        if spec.dtype.size() >= 4 && (256..=2100).contains(&len) && spec.len() <= 4 * len && noise.one_in(4) {
            let shift = sign(noise) * noise.pick(&[3e6, 5e6, 7e6]) / len as f64;
            return Self { bulk: Ordinary, scale: 1.0, shift: shift.round(), shifts_alike: true, ..recipe };
        }
        if noise.one_in(if is_plain {
            8
        } else if len > 1000 {
            2
        } else {
            3
        }) {
            let height =
                noise.pick(&[1.0, 1.0, 1.0, -1.0]) * noise.pick(&[8.0, 30.0, 200.0, 200.0, 300.0, 1000.0]);
            let (tail, edge) = (len - 1, tile_edge(len, noise));
            recipe.spike = Some(Spike {
                height,
                place: noise.pick(&[Some(tail), Some(tail), Some(edge), Some(edge), Some(0), None]),
                has_twin: noise.one_in(2),
            });
        }
        if masks && noise.one_in(8) {
            let (edge, any) = (tile_edge(len, noise) + 1, noise.below(len));
            recipe.masked =
                noise.pick(&[1, 1, -1]) * noise.pick(&[edge, edge, any, len]).min(len - 1) as isize;
        }
        recipe
    }

    /// The element `along` a lane. `lane` gives the same numbers for all elements of one lane.
    #[inline(always)]
    fn value(&self, along: usize, mut lane: Noise, noise: &mut Noise) -> f64 {
        if (along as isize) < self.masked || along as isize >= self.len as isize + self.masked {
            return f64::NEG_INFINITY;
        }
        let (own, shift_share, anywhere) = (lane.signed_unit(), lane.signed_unit(), lane.below(self.len));
        let (twin, unit) = (lane.below(self.len), noise.signed_unit());
        let bulk = match self.bulk {
            Bulk::Ordinary => 2.0 * (unit + noise.signed_unit()),
            Bulk::Positive => 1.0 + unit,
            Bulk::SmallIntegers => (4.0 * unit).round(),
            Bulk::Sparse if noise.below(self.len) < 2 => 4.0 * unit,
            Bulk::Sparse => 0.0,
            Bulk::Equal => lane.pick(&[1.0, 1.0, 1.0, 0.1, 1.0 + own / 2.0, own]),
            Bulk::Ramp => 8.0 * own.signum() * (along as f64 / self.len as f64 - 0.5),
        };
        let spike = self
            .spike
            .filter(|spike| spike.place.unwrap_or(anywhere) == along || spike.has_twin && twin == along);
        let shift = if self.shifts_alike { self.shift } else { (self.shift * shift_share).round() };
        shift + self.scale * spike.map_or(bulk, |spike| spike.height + bulk)
    }
}

fn sign(noise: &mut Noise) -> f64 {
    noise.pick(&[1.0, -1.0])
}

/// A place below `len` that is the first or the last of a tile, mostly of the last whole one.
fn tile_edge(len: usize, noise: &mut Noise) -> usize {
    let tile = 1 << noise.below(len.ilog2() as usize + 1);
    let tiles = if noise.one_in(2) { len / tile } else { 1 + noise.below(len / tile) };
    (tiles * tile - noise.below(2)).min(len - 1)
}

/// Positions below `len`: anywhere, at the ends, all the same, or in order.
fn positions(len: usize, mut noise: Noise) -> impl FnMut(usize) -> usize {
    let (kind, last) = (noise.below(8), len.saturating_sub(1));
    let same = noise.below(len);
    move |flat| match kind {
        0 => same,
        1 => flat % len.max(1),
        2 | 3 => noise.pick(&[0, last, last, last / 2]),
        _ => noise.below(len),
    }
}

/// A float that kernels treat specially. None is near overflow, where nothing could be checked.
fn special(dtype: DType, values: Values, noise: &mut Noise) -> Bits {
    let float = Float::of(dtype);
    let (infinity, fraction) = (float.infinity(), (noise.bits() % float.least_normal()).max(1));
    let magnitude = noise.pick(&[
        0,
        1,
        fraction,
        float.least_normal(),
        infinity,
        infinity,
        float.quiet_nan(),
        infinity | fraction,
    ]);
    let magnitude =
        if values.forbidden().contains(&Class::of(dtype, magnitude)) { fraction } else { magnitude };
    magnitude | noise.pick(&[0, scalar::top_bit(dtype)])
}

/// An ordinary element of a domain that has limits, from a `unit` between -1 and 1.
#[cfg(feature = "cli")]
pub fn ordinary_in(domain: Domain, dtype: DType, unit: f64) -> Option<Bits> {
    let [least, most] = domain.ends(dtype)?.map(|end| scalar::real(dtype, end));
    let most = if domain == Domain::Positive { 2.0 } else { most };
    Some(domain.nearest(dtype, scalar::nearest(dtype, least + (most - least) * unit.abs())))
}
