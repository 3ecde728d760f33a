//! A matrix as a file holds it: in its own type, little-endian, and in a layout that no instruction set affects.
//!
//! It is `[outputs, inputs]`. If it is of integers, an `f32` step for each output follows. A vector is `f32`.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::arithmetic::{Arithmetic, WeightType};
use crate::gemm::contract::PanelHeader;
use crate::memory::buffer::LINE;
use crate::pack::narrow::{LIMIT, Strip};

/// Stored weights break a rule of their type, which this states.
#[derive(Clone, Copy, Debug)]
pub struct BrokenRule(pub &'static str);

/// The bytes of one matrix or vector.
pub(crate) struct Section {
    arithmetic: Arithmetic,
    weights: usize,
    /// Of its `f32` for each output: the steps of a matrix, or else the vector itself.
    floats: usize,
}

impl Section {
    /// With no inputs, it is a vector.
    pub(crate) fn new(arithmetic: Arithmetic, [inputs, outputs]: [usize; 2]) -> Self {
        let weight = arithmetic.weight();
        let floats = if inputs == 0 || weight == WeightType::I8 { outputs * size_of::<f32>() } else { 0 };
        Self { arithmetic, weights: outputs * inputs * weight.bytes(), floats }
    }

    pub(crate) fn len(&self) -> usize {
        self.weights + self.floats
    }

    /// Writes `strips` at the start of `bytes`, which then move on.
    pub(crate) fn store(&self, strips: impl Iterator<Item = Strip>, packed: &[f32], bytes: &mut &mut [u8]) {
        let [weights, floats] = [self.weights, self.floats].map(|len| bytes.split_off_mut(..len).expect("room"));
        let row = if weights.is_empty() { PanelHeader::BIAS } else { PanelHeader::STEP };
        for strip in strips {
            if !weights.is_empty() {
                copy(&strip, self.arithmetic.weight(), weights, cast_slice(packed), false);
            }
            for (lane, to) in floats.as_chunks_mut().0.iter_mut().skip(strip.output).take(strip.lanes).enumerate() {
                *to = packed[strip.header(row, lane)].to_le_bytes();
            }
        }
    }

    /// Reads `strips` from the start of `bytes`, which then move on.
    pub(crate) fn restore(
        &self,
        strips: impl Iterator<Item = Strip>,
        packed: &mut [f32],
        bytes: &mut &[u8],
    ) -> Result<(), BrokenRule> {
        let [weights, floats] = [self.weights, self.floats].map(|len| bytes.split_off(..len).expect("room"));
        for strip in strips {
            let mut values = [1.0; LINE];
            for (to, from) in values.iter_mut().zip(floats.as_chunks().0.iter().skip(strip.output).take(strip.lanes)) {
                *to = f32::from_le_bytes(*from);
            }
            if weights.is_empty() {
                (0..strip.lanes).for_each(|lane| packed[strip.header(PanelHeader::BIAS, lane)] = values[lane]);
                continue;
            }
            copy(&strip, self.arithmetic.weight(), cast_slice_mut(packed), weights, true);
            if self.arithmetic.is_integer() {
                strip.fill_header(packed, values);
            }
            check(&strip, self.arithmetic, packed, values)?;
        }
        Ok(())
    }
}

/// Copies a strip's weights into the buffer, or out of it.
fn copy(strip: &Strip, weight: WeightType, to: &mut [u8], from: &[u8], packs: bool) {
    fn copy<const BYTES: usize>(strip: &Strip, to: &mut [u8], from: &[u8], packs: bool) {
        let (to, from) = (to.as_chunks_mut::<BYTES>().0, from.as_chunks().0);
        strip.for_each(|_, packed, plain| {
            let (place, source) = if packs { (packed, plain) } else { (plain, packed) };
            to[place] = from[source];
            if cfg!(target_endian = "big") {
                to[place].reverse();
            }
        });
    }
    match weight.bytes() {
        1 => copy::<1>(strip, to, from, packs),
        2 => copy::<2>(strip, to, from, packs),
        _ => copy::<4>(strip, to, from, packs),
    }
}

/// Checks what the kernels rely on for their results.
fn check(strip: &Strip, arithmetic: Arithmetic, packed: &[f32], steps: [f32; LINE]) -> Result<(), BrokenRule> {
    let mut holds = true;
    let rule = match arithmetic {
        _ if !steps.iter().all(|&step| step.is_finite() && step > 0.0) => return Err(BrokenRule("positive steps")),
        Arithmetic::F16 => {
            strip.for_each(|_, place, _| holds &= cast_slice::<_, half::f16>(packed)[place].is_finite());
            "finite weights"
        }
        Arithmetic::Int8 => {
            strip.for_each_pair(|lane, input| {
                let [a, b] =
                    [input, input + 1].map(|input| f32::from(cast_slice::<_, i8>(packed)[strip.packed(lane, input)]));
                holds &= (a + b).abs() <= LIMIT;
            });
            "pairs of weights whose sum is from -127 to 127"
        }
        _ => return Ok(()),
    };
    if holds { Ok(()) } else { Err(BrokenRule(rule)) }
}
