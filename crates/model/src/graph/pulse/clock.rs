//! How many steps each part of a stream has taken, once the input has had so many.
//!
//! Strides make some parts slower than the input, upsampling makes some faster, and one that looks ahead lags.

use crate::graph::op::Reach;
use crate::graph::tensor::gcd;

/// The first clock is the input's, and has no reaches. Any other takes a step once all that it reaches is there.
#[derive(Clone, Default)]
pub(crate) struct Clock {
    pub(super) reaches: Vec<Reach>,
    /// It keeps to so many steps for so many of the input, until that ends.
    pub(super) pace: Option<[usize; 2]>,
}

/// Each comes after those that it reaches.
#[derive(Clone)]
pub(crate) struct Clocks(pub(super) Vec<Clock>);

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Count {
    /// The steps that no later input can change.
    pub(crate) ready: usize,
    /// The steps that there would be in all, if the input ended here.
    pub(crate) length: usize,
}

impl Clocks {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Fills in a count for each clock, after so many `steps` of input. Before any input, nothing has run.
    #[inline]
    pub(crate) fn count(&self, steps: usize, counts: &mut [Count]) {
        counts[0] = Count { ready: steps, length: steps };
        for (index, Clock { reaches, pace }) in self.0.iter().enumerate().skip(1) {
            let (mut ready, mut length) = (pace.map_or(usize::MAX, |[own, inputs]| steps * own / inputs), usize::MAX);
            for reach in reaches {
                let source = counts[reach.clock];
                ready = ready.min(reach.steps_in(reach.padded(source.ready)));
                length =
                    length.min(reach.steps_in((reach.padded(source.length) + reach.after).saturating_sub(reach.cut)));
            }
            counts[index] = Count { ready: if steps == 0 { 0 } else { ready.min(length) }, length };
        }
    }

    pub(crate) fn counts(&self, steps: usize) -> Vec<Count> {
        let mut counts = vec![Count::default(); self.len()];
        self.count(steps, &mut counts);
        counts
    }

    /// The steps that each takes, and the steps of the input in which it does, in lowest terms. It fails with a clock
    /// whose reaches disagree.
    pub(super) fn rates(&self) -> Result<Vec<[usize; 2]>, usize> {
        let mut rates = vec![[1_usize; 2]];
        for (index, clock) in self.0.iter().enumerate().skip(1) {
            let mut own = clock.reaches.iter().map(|reach| {
                let [steps, inputs] = rates[reach.clock];
                let (steps, inputs) = (steps.saturating_mul(reach.split), inputs.saturating_mul(reach.step));
                [steps, inputs].map(|term| term / gcd(steps, inputs))
            });
            let rate = own.next().filter(|&first| own.all(|other| other == first)).ok_or(index)?;
            rates.push(rate);
        }
        Ok(rates)
    }
}
