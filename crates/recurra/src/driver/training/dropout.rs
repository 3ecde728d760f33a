//! Dropout between layers. A mask is a pure function of the seed and of a value's place, so it is never stored.

use crate::error::{Error, Result};

/// SplitMix64's increment: 2⁶⁴ over the golden ratio.
const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Dropout {
    pub(crate) probability: f32,
    pub(crate) seed: u64,
}

impl Dropout {
    pub(crate) fn check(self) -> Result<()> {
        if (0.0..=1.0).contains(&self.probability) {
            return Ok(());
        }
        Err(Error::invalid("the dropout probability", "0 to 1", self.probability))
    }

    pub(crate) fn is_active(self) -> bool {
        self.probability > 0.0
    }

    /// Zeroes some of `values` and scales the rest. They are a token of input, or its gradient, at `place`: the layer,
    /// the direction if each has its own input, the row and the step.
    pub(crate) fn apply(self, place: [usize; 4], values: &mut [f32]) {
        let key = place.into_iter().fold(mix(self.seed), draw);
        let (threshold, scale) =
            ((f64::from(self.probability) * 2_f64.powi(32)) as u64, (1.0 - self.probability).recip());
        // By a mask, as a branch would often be mispredicted.
        let thin = |value: &mut f32, bits: u64| {
            *value = f32::from_bits((*value * scale).to_bits() & u32::from(bits >= threshold).wrapping_neg());
        };
        // Each draw serves two values.
        let (pairs, rest) = values.as_chunks_mut();
        for (index, [even, odd]) in pairs.iter_mut().enumerate() {
            let bits = draw(key, index);
            thin(even, bits & 0xffff_ffff);
            thin(odd, bits >> 32);
        }
        rest.iter_mut().for_each(|last| thin(last, draw(key, pairs.len()) & 0xffff_ffff));
    }
}

/// Number `index` of the SplitMix64 stream that starts from `key` (Steele, Lea and Flood 2014).
pub(crate) fn draw(key: u64, index: usize) -> u64 {
    mix(key.wrapping_add(GAMMA.wrapping_mul(index as u64 + 1)))
}

fn mix(bits: u64) -> u64 {
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
