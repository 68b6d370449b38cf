//! Fills tensors with values that are hard for the arithmetic at hand. A strategy for each element
//! would be slow, so these come from a plain generator.

use opdiff_contract::DType;

use crate::case::Tensor;
use crate::names::named;
use crate::noise::Noise;
#[cfg(feature = "cli")]
use crate::operator::AnyCall;
use crate::operator::Arithmetic;
use crate::operator::Case;
use crate::scalar::{self, Bits, Class, Float, by_size};

named! {
    /// Which values the generator may draw.
    #[non_exhaustive]
    pub enum Values as "class of values" {
        /// Everything, NaNs with payloads included.
        All = "all",
        /// Everything but NaN.
        NoNan = "no-nan",
        /// Neither NaN nor infinity.
        Finite = "finite",
    }
}

/// How the bulk of a case's elements is made. Specials are sprinkled over it independently.
#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    Ordinary,
    /// Two or three values, for ties.
    Palette,
    /// Values a few bits apart, for comparisons that look at too few of them.
    Neighbours,
    /// Nothing above zero, for a maximum that starts from the wrong value.
    Negative,
    /// Almost only the least value of the dtype.
    Floor,
    /// Rising, so that each maximum is late.
    Ramp,
    AnyBits,
    /// Small integers, whose sums are exact in any order.
    Exact,
    /// Of one sign and size, so that a narrow accumulator stalls or overflows.
    Level,
    /// Zero but for a few, so that no bound can hide a lost term.
    Sparse,
    /// ±1 and a few powers of two, whose products are exact in any order.
    Units,
    /// Near ±1, or odd, so that a long product keeps all its digits.
    NearOne,
}

impl Pattern {
    fn weighted(arithmetic: Arithmetic) -> &'static [Self] {
        use Pattern::*;
        match arithmetic {
            Arithmetic::Maximum => {
                &[Ordinary, Ordinary, Palette, Palette, Palette, Neighbours, Negative, Floor, Ramp, AnyBits]
            }
            Arithmetic::Mean | Arithmetic::RootMeanSquare => &[
                Ordinary, Ordinary, Ordinary, Exact, Exact, Level, Level, Sparse, Negative, Palette,
                Neighbours,
            ],
            Arithmetic::Product => {
                &[Units, Units, Units, NearOne, NearOne, NearOne, NearOne, NearOne, Ordinary, Palette]
            }
            Arithmetic::Move | Arithmetic::Derived => &[AnyBits],
            Arithmetic::Comparison => {
                &[Palette, Palette, Neighbours, Neighbours, Neighbours, Ordinary, AnyBits]
            }
        }
    }
}

/// Makes real elements, or the parts of complex ones.
#[derive(Clone)]
struct Maker {
    noise: Noise,
    dtype: DType,
    /// The least and the greatest value, if it is an integer.
    ends: [f64; 2],
}

impl Maker {
    fn new(noise: Noise, dtype: DType) -> Self {
        Self { noise, dtype, ends: scalar::integer_range(dtype).map(|end| end as f64) }
    }

    #[inline(always)]
    fn of(&self, value: f64) -> Bits {
        scalar::nearest(self.dtype, value)
    }

    #[inline(always)]
    fn any_bits(&mut self) -> Bits {
        Bits::from(self.noise.next())
            & if self.dtype == DType::Bool { 1 } else { scalar::all_ones(self.dtype) }
    }

    #[inline(always)]
    fn ordinary(&mut self) -> Bits {
        if !self.dtype.is_float() {
            return self.any_bits();
        }
        let value = 4.0 * self.noise.signed_unit();
        self.of(value)
    }

    fn special(&mut self) -> Bits {
        let (top, ones) = (scalar::top_bit(self.dtype), scalar::all_ones(self.dtype));
        if !self.dtype.is_float() {
            let extreme =
                self.noise.pick(&[0, 1, top - 1, top, top + 1, ones - 1, ones, (1 << 24) + 1, (1 << 53) + 1]);
            return extreme & if self.dtype == DType::Bool { 1 } else { ones };
        }
        let float = Float::of(self.dtype);
        let (infinity, least) = (float.infinity(), float.least_normal());
        let fraction = (self.any_bits() % least).max(1);
        let magnitudes = [
            0,
            0,
            0,
            infinity,
            infinity,
            float.quiet_nan(),
            infinity | fraction,
            infinity + 1,
            1,
            fraction,
            least,
            infinity - 1,
        ];
        self.noise.pick(&magnitudes) | self.noise.pick(&[0, top])
    }

    /// `bits` with the last bit, a bit of the upper half, or the sign changed, or as it is.
    #[inline(always)]
    fn neighbour(&mut self, bits: Bits) -> Bits {
        let width = scalar::width(self.dtype) as usize;
        let high = 1 << (width / 2 + self.noise.below(width / 2));
        let flip = self.noise.pick(&[0, 0, 1, 1, 2, high, 1 << (width - 1)]);
        bits ^ if self.dtype == DType::Bool { flip & 1 } else { flip }
    }

    /// `len` packed elements of `pattern`, each of so many `parts`.
    fn bulk(&mut self, pattern: Pattern, palette: &[Bits], len: usize, parts: usize) -> Vec<u8> {
        let (mut maker, mut block) = (self.clone(), [0u64; 256]);
        let mut bytes = vec![0; len * parts * self.dtype.size()];
        for start in (0..len * parts).step_by(block.len()) {
            let block = &mut block[..(len * parts - start).min(256)];
            for (at, bits) in (start..).zip(&mut *block) {
                *bits = maker.element(pattern, palette, at >> (parts - 1), len) as u64;
            }
            by_size!(self.dtype.size(), |SIZE| for (at, &bits) in (start..).zip(&*block) {
                bytes.as_chunks_mut().0[at] = scalar::bytes_of::<SIZE>(bits.into());
            });
        }
        *self = maker;
        bytes
    }

    /// One element of `pattern`, `along` of the way through `len` of them.
    #[inline(always)]
    fn element(&mut self, pattern: Pattern, palette: &[Bits], along: usize, len: usize) -> Bits {
        let (is_float, top) = (self.dtype.is_float(), scalar::top_bit(self.dtype));
        let [least, most] = self.ends;
        match pattern {
            Pattern::Ordinary => self.ordinary(),
            Pattern::Palette => self.noise.pick(palette),
            Pattern::Neighbours => self.neighbour(palette[0]),
            Pattern::Negative if is_float || self.dtype.is_signed() => self.ordinary() | top,
            Pattern::Floor if self.noise.one_in(40) => self.ordinary(),
            Pattern::Floor => self.of(if is_float { f64::NEG_INFINITY } else { least }),
            // The last step is the tallest, so that it stands out even in 16 bits.
            Pattern::Ramp if is_float => self.of(1.0 / (len - along) as f64),
            Pattern::Ramp => self.of(least + (most - least) * (along + 1) as f64 / len as f64),
            Pattern::AnyBits | Pattern::Negative => self.any_bits(),
            Pattern::Exact => {
                let whole = self.noise.below(9) as i32 - 4;
                self.of(whole.into())
            }
            Pattern::Level => match self.noise.signed_unit().abs() {
                unit if is_float => self.of(1.0 + unit / 8.0) | (palette[0] & top),
                unit => self.of(if palette[0] & 1 == 0 { most - unit } else { least + unit }),
            },
            Pattern::Sparse if self.noise.below(len) < 4 + len / 64 => self.ordinary(),
            Pattern::Sparse => 0,
            Pattern::Units | Pattern::NearOne if self.dtype == DType::Bool => {
                Bits::from(!self.noise.one_in(len / 3 + 2))
            }
            Pattern::Units if self.noise.below(len) < 5 => {
                let power = self.noise.pick(if is_float { &[2.0, 0.5] } else { &[2.0, 3.0] });
                self.of(power)
            }
            Pattern::Units if is_float => self.of(1.0) | self.noise.pick(&[0, top]),
            Pattern::Units => self.noise.pick(&[1, scalar::all_ones(self.dtype)]),
            Pattern::NearOne if is_float => {
                let (unit, sign) = (self.noise.signed_unit(), self.noise.pick(&[1.0, -1.0]));
                self.of(sign * (1.0 + unit * (40.0 / len as f64).clamp(1.0 / 512.0, 0.5)))
            }
            Pattern::NearOne => self.any_bits() | 1,
        }
    }
}

/// Gives hard values to the inputs that have none.
pub fn fill_hard(case: &mut Case, arithmetic: Arithmetic, values: Values, mut noise: Noise) {
    let pattern = noise.pick(Pattern::weighted(arithmetic));
    let is_inexact =
        matches!(arithmetic, Arithmetic::Mean | Arithmetic::RootMeanSquare | Arithmetic::Product);
    // Many specials would turn every sum and product into NaN.
    let density =
        noise.pick(if is_inexact { &[0, 0, 0, 0, 0, 1, 1, 30] } else { &[0, 0, 0, 1, 30, 30, 200, 600] });
    for (number, input) in case.inputs.iter_mut().enumerate().filter(|(_, input)| input.data.is_none()) {
        let (dtype, len) = (input.dtype(), input.spec.len());
        // The inputs share a palette and their specials, so that they often hold equal values.
        let mut maker = Maker::new(noise, dtype.part());
        let pool = |maker: &mut Maker| {
            if maker.noise.one_in(if is_inexact { 6 } else { 2 }) {
                maker.special()
            } else {
                maker.ordinary()
            }
        };
        let mut palette: Vec<_> = (0..2 + maker.noise.below(2)).map(|_| pool(&mut maker)).collect();
        if maker.noise.one_in(4) && dtype.part().is_float() {
            palette[..2].copy_from_slice(&[0, scalar::top_bit(dtype.part())]);
        }
        let specials: Vec<_> = (0..maker.noise.pick(&[1, 2, 3, 12])).map(|_| maker.special()).collect();
        maker.noise = noise.fork(number as u64);

        let mut parts = maker.bulk(pattern, &palette, len, dtype.size() / dtype.part().size());
        let count = parts.len() / dtype.part().size();
        let mut set = |at, bits| scalar::set(&mut parts, dtype.part(), at, bits);
        if dtype != dtype.part() && matches!(pattern, Pattern::Units | Pattern::NearOne) {
            // A complex factor of size one has one small part.
            let size = if pattern == Pattern::Units { 0.0 } else { (len as f64).sqrt().recip() };
            for flat in 0..len {
                let small = maker.noise.signed_unit() * size + 0.0;
                set(2 * flat + maker.noise.below(2), maker.of(small));
            }
        }
        for _ in 0..sprinkles(&mut maker.noise, density, count) {
            set(maker.noise.below(count), maker.noise.pick(&specials));
        }
        for &class in values.forbidden() {
            for at in 0..count {
                if Class::of(dtype.part(), scalar::get(&parts, dtype.part(), at)) == class {
                    scalar::set(&mut parts, dtype.part(), at, maker.ordinary());
                }
            }
        }
        *input = Tensor { data: Some(parts.into()), ..input.clone() }.consistent();
    }
}

/// How often to pick one of `count` places, so that about `density` in a thousand are picked. 1 stands for one or two in all.
fn sprinkles(noise: &mut Noise, density: u32, count: usize) -> usize {
    // A place may be picked twice.
    let expected = -libm::log(1.0 - f64::from(density) / 1000.0) * count as f64;
    match density {
        1 => noise.pick(&[0, 1, 1, 2, 2, 3]).min(count),
        _ => (expected + noise.signed_unit().abs().fract()) as usize,
    }
}

/// Gives the inputs that have no values what a model would hold, for timing.
#[cfg(feature = "cli")]
pub fn fill_ordinary(case: &mut Case, call: &dyn AnyCall, noise: Noise) {
    let arithmetic = call.arithmetic();
    for (number, input) in case.inputs.iter_mut().enumerate().filter(|(_, input)| input.data.is_none()) {
        let dtype = input.dtype();
        let mut maker = Maker::new(noise.fork(number as u64), dtype.part());
        // A long product must stay clear of subnormals, which are slow.
        *input = input.filled(|_| {
            scalar::from_parts(dtype, |part| {
                let unit = maker.noise.signed_unit();
                if let Some(bits) = super::recipes::ordinary_in(call.domain(number), dtype, unit) {
                    return bits;
                }
                match (arithmetic, dtype.part().is_float()) {
                    (Arithmetic::Product, true) => maker.of(f64::from(1 - part) + unit / 1000.0),
                    (Arithmetic::Product, false) => maker.any_bits() | 1,
                    (_, true) => maker.of(unit),
                    (_, false) => maker.any_bits(),
                }
            })
        });
    }
}

impl Values {
    pub(super) fn forbidden(self) -> &'static [Class] {
        match self {
            Self::All => &[],
            Self::NoNan => &[Class::Nan],
            Self::Finite => &[Class::Nan, Class::Infinity],
        }
    }

    pub(crate) fn admits(self, tensor: &Tensor) -> bool {
        self.forbidden().iter().all(|class| !tensor.elements().any(|bits| class.is_in(tensor.dtype(), bits)))
    }
}
