//! Assertions that say where two results first differ.

use std::fmt::Display;

use super::{Call, Model, Sequences, isas};

/// The largest absolute error allowed against f64.
pub const TOLERANCE: f64 = 2e-5;

/// The results of one row.
#[derive(Clone)]
pub struct Outcome<T> {
    /// `[T, output]`
    pub output: Vec<T>,
    /// `[L·D, P]`
    pub hidden: Vec<T>,
    /// `[L·D, H]`, or empty.
    pub cell: Vec<T>,
}

impl<T> Outcome<T> {
    fn parts(&self) -> [(&'static str, &[T]); 3] {
        [("output", &self.output), ("final h", &self.hidden), ("final c", &self.cell)]
    }
}

/// NaN is close to nothing.
#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f64], tolerance: f64, context: impl Display) {
    assert_eq!(found.len(), expected.len(), "length of {context}");
    for (index, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        let error = (f64::from(found) - expected).abs();
        assert!(error <= tolerance, "expected {expected}, found {found} at {index} of {context}");
    }
}

#[track_caller]
pub fn assert_same_bits(found: &[f32], expected: &[f32], context: impl Display) {
    assert_eq!(found.len(), expected.len(), "length of {context}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            found.to_bits() == expected.to_bits(),
            "expected {expected:?}, found {found:?} at {index} of {context}"
        );
    }
}

#[track_caller]
pub fn assert_same_outcomes(found: &[Outcome<f32>], expected: &[Outcome<f32>], context: impl Display) {
    assert_eq!(found.len(), expected.len(), "rows of {context}");
    for (row, (found, expected)) in found.iter().zip(expected).enumerate() {
        for ((part, found), (_, expected)) in found.parts().into_iter().zip(expected.parts()) {
            assert_same_bits(found, expected, format_args!("row {row}'s {part}, {context}"));
        }
    }
}

/// Makes the call on every instruction set.
#[track_caller]
pub fn assert_matches_reference(model: &Model, sequences: &Sequences, call: Call) {
    let expected = call.expected(&model.network(), sequences);
    for isa in isas() {
        for (row, (found, expected)) in call.run(&model.rnn(isa), sequences).iter().zip(&expected).enumerate() {
            for ((part, found), (_, expected)) in found.parts().into_iter().zip(expected.parts()) {
                let context =
                    format_args!("row {row}'s {part} on {isa}, {:?}, {call:?}, {sequences}", model.convention);
                assert_close(found, expected, TOLERANCE, context);
            }
        }
    }
}
