//! Finds writes to anything but a call's outputs.

use super::Failure;
use crate::backend::memory::Buffer;
use crate::case::{Kind, Tensor};

/// Where a byte at `at`, counted from the tensor's lowest address, lies.
fn whereabouts(at: isize, buffer: &Buffer, inside: &str) -> String {
    match at - buffer.tensor().len() as isize {
        _ if at < 0 => format!("{} bytes before the start of", -at),
        past @ 0.. => format!("from byte {past} past the end of"),
        _ => format!("at byte {at}, {inside}"),
    }
}

pub fn changed_input(after: &[Buffer], before: &[Buffer]) -> Option<Failure> {
    after.iter().zip(before).enumerate().find_map(|(n, (after, before))| {
        let at = after.first_difference(before)?;
        Some(Failure::new(
            Kind::InputChanged,
            format!("wrote {} input {n}", whereabouts(at, after, "inside")),
        ))
    })
}

/// Finds a write to anything but the elements of the `actual` outputs.
pub fn stray_write(after: &[Buffer], placed: &[Tensor], actual: &[Tensor]) -> Option<Failure> {
    after.iter().zip(actual).enumerate().find_map(|(n, (after, actual))| {
        let at = after
            .first_difference(&Buffer::output(&Tensor { offset: placed[n].offset, ..actual.clone() }))?;
        Some(Failure::new(
            Kind::StrayWrite,
            format!("wrote {} output {n}", whereabouts(at, after, "in a gap of")),
        ))
    })
}
