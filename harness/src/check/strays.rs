//! Finds writes to anything but a call's outputs.

use super::Failure;
use crate::backend::buffer::Buffer;
use crate::backend::memory::Image;
use crate::case::{Kind, Tensor};

/// Where a byte at `at`, counted from the tensor's lowest address, lies.
fn whereabouts(at: isize, buffer: &Buffer, inside: &str) -> String {
    match at - buffer.tensor().len() as isize {
        _ if at < 0 => format!("{} bytes before the start of", -at),
        past @ 0.. => format!("from byte {past} past the end of"),
        _ => format!("at byte {at}, {inside}"),
    }
}

pub fn changed_input(after: &[Buffer], before: &[Image]) -> Option<Failure> {
    after.iter().zip(before).enumerate().find_map(|(n, (after, before))| {
        let at = before.first_difference(after)?;
        Some(Failure::new(
            Kind::InputChanged,
            format!("wrote {} input {n}", whereabouts(at, after, "inside")),
        ))
    })
}

/// Finds a write to anything but the elements of the `actual` outputs.
pub fn stray_write(after: &[Buffer], placed: &[Tensor], actual: &[Tensor]) -> Option<Failure> {
    after.iter().zip(actual).enumerate().find_map(|(n, (after, actual))| {
        // The same image has just been made of the right values, so there is memory for it.
        let image = Image::output(&Tensor { offset: placed[n].offset, ..actual.clone() }, 0);
        let at = image.expect("memory for an image").first_difference(after)?;
        Some(Failure::new(
            Kind::StrayWrite,
            format!("wrote {} output {n}", whereabouts(at, after, "in a gap of")),
        ))
    })
}
