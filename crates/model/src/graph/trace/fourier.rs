//! Discrete Fourier transforms of any length. Each lane is transformed alone, so its bits depend on no other.

use num_complex::Complex32;
use rustfft::{FftDirection, FftPlanner};

use super::Planner;
use crate::graph::element::Type;
use crate::graph::kernel::Kernel;
use crate::graph::nest::Nest;
use crate::graph::op::Op;
use crate::graph::tensor::Tensor;
use crate::limits::{MAX_SIZE, MAX_VALUES};
use crate::{Error, Result};

/// The values in a plan's tables for each place of a transform, at most. A prime length may take a transform of four
/// times as many places.
const TABLES: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct Transform {
    /// A lane is cut to this length, or padded with zeros.
    pub(crate) len: usize,
    pub(crate) is_inverse: bool,
    /// Whether the signal is real, and its spectrum has only the frequencies up to `len / 2`.
    pub(crate) is_one_sided: bool,
}

impl Transform {
    /// The places of a spectrum.
    fn bins(self) -> usize {
        if self.is_one_sided { self.len / 2 + 1 } else { self.len }
    }

    /// The places and the parts of a lane of the result.
    fn result(self) -> [usize; 2] {
        if self.is_inverse && self.is_one_sided { [self.len, 1] } else { [self.bins(), 2] }
    }

    fn compile(self, op: &Op) -> Kernel {
        let (x, window, len) = (&op.reads[0], &op.reads[1], self.len);
        let (given, is_complex) = (x.shape[op.outer], x.shape[op.outer + 1] == 2);
        let [step, to_imaginary, window_step] =
            [x.strides[op.outer], x.strides[op.outer + 1], window.strides[op.outer]];
        let nest = Nest::new(op.outer_shape(), [&x.strides, &window.strides, &op.writes[0].strides]);
        let direction = if self.is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let fft = FftPlanner::<f32>::new().plan_fft(len, direction);
        let (scratch, [places, parts]) = (2 * (len + fft.get_inplace_scratch_len()), self.result());
        let divisor = if self.is_inverse { len as f32 } else { 1.0 };
        Kernel::new(move |result: &mut [f32], context| {
            let (x, window) = (context.reads.get::<f32>(0), context.reads.get::<f32>(1));
            let (lane, scratch) = bytemuck::cast_slice_mut(&mut context.scratch[..scratch]).split_at_mut(len);
            nest.for_each_value(context.tokens, |[i, j, k]| {
                for (place, to) in lane[..given].iter_mut().enumerate() {
                    let (at, weight) = (i + place * step, window[j + place * window_step]);
                    *to = Complex32::new(x[at] * weight, if is_complex { x[at + to_imaginary] * weight } else { 0.0 });
                }
                lane[given..].fill(Complex32::ZERO);
                if parts == 1 {
                    (self.bins()..len).for_each(|bin| lane[bin] = lane[len - bin].conj());
                    clear_real_bins(lane);
                }
                fft.process_with_scratch(lane, scratch);
                if !is_complex && parts == 2 {
                    clear_real_bins(lane);
                    if !self.is_inverse && !len.is_power_of_two() {
                        lift_zeros(&mut lane[..places]);
                    }
                }
                let to = &mut result[k..][..places * parts];
                match parts {
                    1 => to.iter_mut().zip(&*lane).for_each(|(to, value)| *to = value.re),
                    _ => to.copy_from_slice(bytemuck::cast_slice(&lane[..places])),
                }
                if self.is_inverse {
                    to.iter_mut().for_each(|value| *value /= divisor);
                }
            });
            Ok(())
        })
        .with_scratch(scratch)
        .with_products(&[&op.outer_shape()[1..], &[len, 2 * len.ilog2() as usize + 1]].concat())
    }
}

/// A real signal's spectrum is real at 0 and at half its rate. A rounding error there would flip a phase by 2π.
fn clear_real_bins(spectrum: &mut [Complex32]) {
    spectrum[0].im = 0.0;
    if spectrum.len().is_multiple_of(2) {
        spectrum[spectrum.len() / 2].im = 0.0;
    }
}

/// Exporters spell a phase as `atan(im / re)`, with a turn of π towards the sign of `im`. That is NaN for an empty bin,
/// and -π on the negative axis, where `atan2` is π. Unless the length is a power of two, ONNX Runtime's rounding leaves
/// no zeros, and published models count on that. The least positive number does the same with no error to speak of.
fn lift_zeros(spectrum: &mut [Complex32]) {
    if spectrum.iter().any(|&bin| bin != Complex32::ZERO) {
        spectrum.iter_mut().filter(|bin| bin.im == 0.0).for_each(|bin| bin.im = f32::MIN_POSITIVE);
    }
}

impl Planner {
    /// Transforms each lane of `[outer.., places, parts]`, times `window` if there is one. The parts are the real and
    /// any imaginary one. Lanes are read where they lie, and may overlap.
    pub(crate) fn fourier(&mut self, x: &Tensor, window: Option<&Tensor>, transform: Transform) -> Result<Tensor> {
        let longest = MAX_SIZE.min(MAX_VALUES / TABLES);
        if !(1..=longest).contains(&transform.len) {
            return Err(Error::invalid("the length of its transform", format_args!("1 to {longest}"), transform.len));
        }
        self.allowance.spend_on::<f32>("the tables of a Fourier transform", TABLES * transform.len)?;
        let outer = x.expect_type(Type::Float)?.rank() - 2;
        let shape = [&x.shape[..outer], &transform.result()].concat();
        let given = x.shape[outer].min(if transform.is_inverse { transform.bins() } else { transform.len });
        if given == 0 {
            return Tensor::scalar(0.0).broadcast(&shape);
        }
        let (result, x) = (self.variable(Type::Float, &shape)?, x.slice(outer, 0, given, 1));
        let window = window.unwrap_or(&Tensor::scalar(1.0)).expect_type(Type::Float)?.broadcast(&x.shape[..=outer])?;
        self.emit(Op::other(outer, vec![x, window], vec![result], move |op, _| transform.compile(op)))
    }
}
