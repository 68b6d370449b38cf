//! Planted faults, and kernels that are lawful but different, for measuring the harness itself.
//! The generator knows nothing of them.

/// Kernels for families of operators, each named after its operator: first the lawful ones, and then the faulty ones
/// with their [`Fault::conditions`].
macro_rules! family {
    (
        lawful { $($how:literal for $($right:literal)+ => $lawful:expr;)* }
        faulty { $($what:literal ($conditions:literal) for $($wrong:literal)+ => $faulty:expr;)* }
    ) => {
        pub const KERNELS: &[super::Fault] = &[
            $($(super::lawful_kernel(concat!("lawful-", $right, "-", $how), $right, &[], $lawful),)+)*
            $($(super::faulty_kernel(concat!($wrong, "-", $what), $wrong, $conditions, $faulty),)+)*
        ];
    };
}

mod altered;
mod backend;
mod elementwise;
mod functions;
mod handmade;
mod lawful;
mod layers;
mod norms;
mod pooling;
mod scale;
mod selections;
pub mod selftest;
mod softmax;
mod state;
mod sums;
mod usual;
mod windows;

use anyhow::Result;

use self::altered::AlteredRun;
use self::handmade::Work;
use crate::case::Allowance;
use crate::names;

/// A correct kernel with a few lines changed.
#[derive(Clone, Copy)]
pub struct Fault {
    pub name: &'static str,
    pub op: &'static str,
    /// How many properties a call needs at once for the fault to show.
    pub conditions: usize,
    /// If this is no fault at all: the allowances that it needs.
    pub lawful_under: Option<&'static [Allowance]>,
    /// Whether only the large tier can reach it.
    pub is_large: bool,
    body: Body,
    /// The rule that it does not enforce.
    skips_rule: Option<&'static str>,
}

#[derive(Clone, Copy)]
enum Body {
    /// The reference's answer, changed.
    Altered(fn(&mut AlteredRun)),
    /// A kernel that does its own arithmetic.
    Handmade(fn(&mut Work)),
}

const fn planted(name: &'static str, op: &'static str, conditions: usize, body: Body) -> Fault {
    Fault { name, op, conditions, lawful_under: None, is_large: false, body, skips_rule: None }
}

const fn fault(
    name: &'static str,
    op: &'static str,
    conditions: usize,
    change: fn(&mut AlteredRun),
) -> Fault {
    planted(name, op, conditions, Body::Altered(change))
}

const fn faulty_kernel(
    name: &'static str,
    op: &'static str,
    conditions: usize,
    kernel: fn(&mut Work),
) -> Fault {
    planted(name, op, conditions, Body::Handmade(kernel))
}

const fn lawful_kernel(
    name: &'static str,
    op: &'static str,
    allow: &'static [Allowance],
    kernel: fn(&mut Work),
) -> Fault {
    Fault { lawful_under: Some(allow), ..faulty_kernel(name, op, 1, kernel) }
}

pub fn all() -> impl Iterator<Item = Fault> {
    let families = [
        pooling::FAULTS,
        elementwise::FAULTS,
        state::FAULTS,
        scale::FAULTS,
        lawful::KERNELS,
        softmax::KERNELS,
        norms::KERNELS,
        sums::KERNELS,
        functions::KERNELS,
        selections::KERNELS,
        layers::KERNELS,
        windows::KERNELS,
    ];
    families.into_iter().flatten().copied()
}

pub fn named(name: &str) -> Result<Fault> {
    names::pick("fault", name, all().map(|fault| (fault.name, fault)))
}

const ADAPTIVE: &str = "adaptive_max_pool3d";
const ARGMAX: &str = "max_pool3d_with_argmax";
const POOL: &str = "pool3d";
const PAD: &str = "replication_pad";
const PRODUCT: &str = "reduce_prod";
const COMPARE: &str = "less_equal";
