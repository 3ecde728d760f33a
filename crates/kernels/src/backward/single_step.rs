//! The derivative of a [single step](SingleStep)'s gates, with its deltas in the order of the caller's weights.

use crate::gates::backward::{AdjointArgs, AdjointOperands};
use crate::gates::records::Records;
use crate::layer::unpacked::SingleStep;
use crate::memory::buffer::{LINE, copy};
use crate::memory::strided::{Strided, assert_holds};
use crate::simd::float_mode::FlushSubnormals;

/// What the way back through a step reads and writes. Each has a row for each row of the step.
pub struct StepAdjoints<'a> {
    /// What the step recorded, and then [`LINE`] values of anything.
    pub records: &'a [f32],
    /// The `h` that it started from.
    pub previous: &'a [f32],
    /// The gradient of the new `h`. It becomes the part of the old one's that does not pass through the weights.
    pub hidden: &'a mut [f32],
    /// In an LSTM, the gradient of the new `c`. It becomes that of the old one.
    pub cell: Option<&'a mut [f32]>,
    /// The gradients of the input product and of the recurrent one, `G H` wide.
    pub deltas: [&'a mut [f32]; 2],
}

impl SingleStep {
    /// Takes `rows` rows back through the gates. The scratch is that of the way forward.
    ///
    /// # Panics
    /// If a slice is too short, or the cell has two phases.
    pub fn backward(&self, rows: usize, adjoints: StepAdjoints, scratch: &mut [f32]) {
        let [Some(phase), None] = &self.phases else { panic!("the cell has two phases") };
        let StepAdjoints { records, previous, hidden: gradient, mut cell, deltas } = adjoints;
        let (hidden, padded, lanes, gates) = (self.hidden, self.padded(), self.target.lanes(), self.kind.gates());
        assert_holds(records, rows, self.record_len() + LINE, self.record_len());
        let (planes, [old, carry, given, found]) = self.split_scratch(rows, scratch);
        self.copy_rows(rows, (old, padded), (previous, hidden));
        self.copy_rows(rows, (given, padded), (gradient, hidden));
        cell.iter().for_each(|cell| self.copy_rows(rows, (carry, padded), (cell, hidden)));
        found.fill(0.0);

        let (width, _mode) = (gates * padded, FlushSubnormals::new());
        let both = Strided::writing(planes, width);
        let adjoints = AdjointOperands {
            records: Records {
                values: Strided::reading(records, self.record_len()),
                saved: phase.saved,
                units: hidden,
            },
            gradient: Strided::reading(given, padded),
            hidden: Strided::reading(old, padded),
            peepholes: Strided::UNUSED,
            attention: Strided::UNUSED,
            carry_gradient: Strided::writing(carry, padded),
            hidden_gradient: Strided::writing(found, padded),
            deltas: both,
            input_deltas: both.at(if phase.is_split { rows } else { 0 }, 0),
            peephole_gradient: Strided::UNUSED,
            attention_gradient: Strided::UNUSED,
            result: None,
        };
        // SAFETY: each operand has `rows` rows of whole blocks, and the phase uses no others.
        unsafe {
            (phase.adjoint)(&AdjointArgs { adjoints, rows, blocks: padded / lanes, options: &raw const self.options })
        };

        self.copy_rows(rows, (gradient, hidden), (found, padded));
        cell.iter_mut().for_each(|cell| self.copy_rows(rows, (cell, hidden), (carry, padded)));
        for (to, plane) in deltas.into_iter().zip([usize::from(phase.is_split), 0]) {
            let from = planes[plane * rows * width..].chunks_exact(width);
            for (to, from) in to[..rows * gates * hidden].chunks_exact_mut(gates * hidden).zip(from) {
                for (gate, place) in self.places[..gates].iter().enumerate() {
                    let blocks = to[place * hidden..][..hidden].chunks_mut(lanes).zip(from.chunks_exact(gates * lanes));
                    blocks.for_each(|(to, from)| copy(to, &from[gate * lanes..][..to.len()]));
                }
            }
        }
    }
}
