//! Timing a model on the user's input, which changes a little from call to call.

use std::hint::black_box;
use std::time::Duration;

use anyhow::Result;
use recurra_model::{Array, ArrayView, Model, Session};

use super::profile::Profile;
use super::{Measurement, timer};
use crate::run::frames::FrameOptions;

/// The calls after which an input has its first values again: far more than a model keeps plans for.
const CYCLE: u16 = 1024;

/// Inputs that no recent call has had, as a user's would be.
pub struct Inputs {
    arrays: Vec<(String, Vec<usize>, Values)>,
    /// Whether the first has frames along its first axis.
    has_frames: bool,
    calls: u16,
}

enum Values {
    /// With the first of them as it was given.
    Floats(Vec<f32>, f32),
    Integers(Vec<i64>),
}

impl Inputs {
    pub fn new(arrays: &[(String, Array)], has_frames: bool) -> Self {
        let values = |array: &Array| match array.as_f32() {
            Some(floats) => Values::Floats(floats.to_vec(), floats.first().copied().unwrap_or(0.0)),
            None => Values::Integers(array.as_i64().unwrap_or_default().to_vec()),
        };
        let arrays = arrays.iter().map(|(name, array)| (name.clone(), array.shape().to_vec(), values(array)));
        Self { arrays: arrays.collect(), has_frames, calls: 0 }
    }

    /// Moves the last bits of the first value of each array of floats. A model of tokens alone has them rotated.
    fn change(&mut self) {
        self.calls = (self.calls + 1) % CYCLE;
        let mut has_changed = false;
        for (_, _, values) in &mut self.arrays {
            if let Values::Floats(floats, first) = values
                && floats.len() > 1
            {
                floats[0] = *first + f32::from(self.calls) * f32::EPSILON * first.abs().max(1.0);
                has_changed = true;
            }
        }
        let integers = self.arrays.iter_mut().filter_map(|(_, _, values)| match values {
            Values::Integers(integers) if !has_changed && !integers.is_empty() => Some(integers),
            _ => None,
        });
        integers.max_by_key(|integers| integers.len()).into_iter().for_each(|tokens| tokens.rotate_left(1));
    }

    /// Changes them, and runs the session on them.
    pub fn run(&mut self, session: &mut Session) -> Result<(), recurra_model::Error> {
        self.change();
        let views = self.arrays.iter().map(|(name, shape, values)| {
            let view = match values {
                Values::Floats(floats, _) => ArrayView::from_f32(shape, floats),
                Values::Integers(integers) => ArrayView::from_i64(shape, integers),
            };
            Ok((&name[..], view?))
        });
        let views = views.collect::<Result<smallvec::SmallVec<[_; 8]>, recurra_model::Error>>()?;
        if self.has_frames { session.run_frames(black_box(&views)) } else { session.run_views(black_box(&views)) }
            .map(drop)
    }
}

/// With `profiles`, it then takes as long again to time each step.
pub fn measure(
    model: &Model,
    mut inputs: Inputs,
    threads: usize,
    duration: Duration,
    profiles: bool,
) -> Result<Measurement> {
    let mut session = match model.framing().filter(|_| inputs.has_frames) {
        Some(framing) => FrameOptions::new(model, framing)?.session(model, threads)?,
        None => model.session(threads),
    };
    let timing = timer::measure(duration, || inputs.run(&mut session))?;
    let kernels = model.layers().iter().filter_map(|layer| layer.kernel().map(str::to_owned)).collect();
    let flops = session.flops() as f64;
    let profile = profiles.then(|| Profile::measure(session, duration, |session| inputs.run(session))).transpose()?;
    Ok(Measurement { timing, flops, kernels, profile })
}

#[test]
fn no_two_calls_in_a_row_have_the_same_inputs() {
    let floats = ("x".to_owned(), Array::from_f32([3], vec![0.0, 5.0, 6.0]).unwrap());
    let tokens = ("tokens".to_owned(), Array::from_i64([3], vec![1, 2, 3]).unwrap());
    let seen = |inputs: &Inputs| match &inputs.arrays[..] {
        [(_, _, Values::Integers(tokens))] => format!("{tokens:?}"),
        [(_, _, Values::Integers(tokens)), (_, _, Values::Floats(x, _))] if tokens == &[1, 2, 3] && x[0] < 1e-3 => {
            format!("{x:?}")
        }
        _ => panic!("the inputs have strayed"),
    };
    for arrays in [vec![tokens.clone(), floats], vec![tokens]] {
        let mut inputs = Inputs::new(&arrays, false);
        for _ in 0..3 * CYCLE {
            let before = seen(&inputs);
            inputs.change();
            assert_ne!(seen(&inputs), before);
        }
    }
}
