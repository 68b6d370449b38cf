//! The ways in which a case can fail.

use crate::names::named;

named! {
    /// Which check failed.
    pub enum Kind as "kind of finding" {
        Value = "value",
        Index = "index",
        Unwritten = "unwritten",
        StrayWrite = "stray-write",
        InputChanged = "input-changed",
        WrongOutput = "wrong-output",
        RefusedValid = "refused-valid",
        AcceptedInvalid = "accepted-invalid",
        WrongStatus = "wrong-status",
        Failed = "failed",
        Panic = "panic",
        Crash = "crash",
        Hang = "hang",
        Garbled = "garbled",
        MissingDump = "missing-dump",
        /// The reference differs from an answer recorded elsewhere.
        Recorded = "recorded",
        /// The operator's rules, or the profile's, disagree with the case about whether it is valid.
        Rules = "rules",
    }
}
