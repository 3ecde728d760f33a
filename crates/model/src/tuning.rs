//! Giving each layer the fastest type that keeps a model's output near that of `f32`.
//!
//! A profile of the whole model in each type shows what each layer would gain. The layers that gain most then choose
//! first, and each choice is checked by a run of the whole model with all the choices before it.
//!
//! It uses `session` and what that does.

use std::time::{Duration, Instant};

use recurra::Precision;

use crate::network::parts::Part;
use crate::{Array, ArrayView, Error, Model, Result, Session, StepProfile};

/// How often each type is timed. They take turns, as a machine's speed drifts.
const ROUNDS: usize = 5;
/// The least that one round takes.
const ROUND: Duration = Duration::from_millis(20);
/// A type must save this share of a layer's time, and this share of the whole model's, to be worth any error.
const LEAST_GAIN: [f64; 2] = [0.1, 0.005];
/// All the choices together must save this share, or none is kept.
const LEAST_GAIN_OF_ALL: f64 = 0.03;

/// What [`Model::with_fastest_types`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuning {
    /// The model in those types.
    pub model: Model,
    /// Each layer that could have another type than `f32`, in the order they run.
    pub layers: Vec<LayerType>,
    /// The largest difference of any output from that in `f32`.
    pub error: f32,
    /// The time of the whole sample in `f32`, and in the chosen types.
    pub times: [Duration; 2],
}

/// The type that was chosen for a layer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerType {
    /// That of its first node. It is empty in a format that names no nodes, whose recurrent layers all get one type.
    pub name: String,
    /// The type.
    pub precision: Precision,
    /// Its time on the sample in `f32`, and in that type.
    pub times: [Duration; 2],
}

impl Model {
    /// Gives each recurrent layer, dense layer and convolution the type that is fastest on this CPU, as long as no
    /// value of any output on the `sample` differs from that in `f32` by more than `max_error`.
    ///
    /// The sample is the inputs of one [run](Session::run). For a model with [frames](Model::with_framing) it is those
    /// of [`Session::run_frames`], with the constants; the state is then carried, and is not itself compared.
    pub fn with_fastest_types(&self, sample: &[(&str, ArrayView)], max_error: f32) -> Result<Tuning> {
        if !(0.0..).contains(&max_error) {
            return Err(Error::invalid("the largest error", "a number from 0 up", max_error));
        }
        self.expect_unrounded("auto")?;
        let (sample, parts) = (Sample(sample), self.network().parts());
        let exact = sample.outputs(self)?;
        // A type may be unable to hold the weights.
        let others = [Precision::F16, Precision::Bf16, Precision::Int8].map(|own| self.with_precision(&own));
        let models = Vec::from_iter([self.clone()].into_iter().chain(others.into_iter().flatten()));
        let timings = sample.time(&models, &parts)?;

        // For each part, the types that gain, from the fastest.
        let time = |part: usize, ty: usize| timings[ty].parts[part];
        let gain = |part: usize, ty: usize| time(part, 0).saturating_sub(time(part, ty));
        let mut wishes = Vec::from_iter((0..parts.len()).map(|part| {
            let least = time(part, 0).mul_f64(LEAST_GAIN[0]).max(timings[0].all.mul_f64(LEAST_GAIN[1]));
            let mut types = Vec::from_iter((1..models.len()).filter(|&ty| gain(part, ty) > least));
            types.sort_by_key(|&ty| time(part, ty));
            (part, types)
        }));
        wishes.sort_by_key(|(part, types)| std::cmp::Reverse(types.first().map(|&ty| gain(*part, ty))));

        let (mut chosen, mut model, mut error) = (vec![0; parts.len()], self.clone(), 0.0);
        for (part, ty) in wishes.into_iter().flat_map(|(part, types)| types.into_iter().map(move |ty| (part, ty))) {
            if chosen[part] == 0 {
                chosen[part] = ty;
                let trial = self
                    .mixed(self.network().with_parts(parts.iter().zip(chosen.iter().map(|&ty| models[ty].network()))));
                match sample.outputs(&trial).map(|found| distance(&exact, &found)) {
                    Ok(found) if found <= max_error => (model, error) = (trial, found),
                    _ => chosen[part] = 0,
                }
            }
        }
        let whole = sample.time(&[self.clone(), model.clone()], &[])?;
        let mut times = [whole[0].all, whole[1].all];
        // What layers gain alone they may lose together, as in converting between their types.
        if times[1] > times[0].mul_f64(1.0 - LEAST_GAIN_OF_ALL) {
            (chosen, model, error, times) = (vec![0; parts.len()], self.clone(), 0.0, [times[0]; 2]);
        }
        let layers = parts.iter().zip(chosen).enumerate().map(|(index, (part, ty))| LayerType {
            name: part.nodes[0].clone(),
            precision: models[ty].precision().clone(),
            times: [time(index, 0), time(index, ty)],
        });
        Ok(Tuning { model, layers: layers.collect(), error, times })
    }
}

#[derive(Clone, Copy)]
struct Sample<'a>(&'a [(&'a str, ArrayView<'a>)]);

/// The least times of one run over the sample.
#[derive(Clone)]
struct Timing {
    all: Duration,
    parts: Vec<Duration>,
}

impl Sample<'_> {
    fn session(model: &Model) -> Result<Session> {
        let Some(framing) = model.framing() else { return Ok(model.session(1)) };
        let session = model.session(1).with_stateful_layers()?;
        framing.feedback().iter().try_fold(session, |session, (output, input)| session.with_feedback(output, input))
    }

    fn run<'s>(self, model: &Model, session: &'s mut Session) -> Result<&'s [(String, Array)]> {
        session.reset();
        if model.framing().is_some() { session.run_frames(self.0) } else { session.run_views(self.0) }
    }

    /// Those that are no state, and the first in any case.
    fn outputs(self, model: &Model) -> Result<Vec<Array>> {
        let (mut session, feedback) = (Self::session(model)?, model.framing().map_or(&[][..], |own| own.feedback()));
        let outputs = self.run(model, &mut session)?.iter().enumerate();
        let outputs =
            outputs.filter(|&(index, (name, _))| index == 0 || feedback.iter().all(|(state, _)| state != name));
        Ok(outputs.map(|(_, (_, array))| array.clone()).collect())
    }

    fn time(self, models: &[Model], parts: &[Part]) -> Result<Vec<Timing>> {
        let session = |model| Self::session(model).map(|own| if parts.is_empty() { own } else { own.with_profile() });
        let mut sessions = models.iter().map(session).collect::<Result<Vec<_>>>()?;
        let mut timings = vec![Timing { all: Duration::MAX, parts: vec![Duration::MAX; parts.len()] }; models.len()];
        for _ in 0..ROUNDS {
            for ((model, session), timing) in models.iter().zip(&mut sessions).zip(&mut timings) {
                let (start, mut runs) = (Instant::now(), 0);
                while runs == 0 || start.elapsed() < ROUND {
                    self.run(model, session)?;
                    runs += 1;
                }
                let (all, steps) = (start.elapsed(), session.take_profile());
                timing.all = timing.all.min(all / runs);
                for (least, part) in timing.parts.iter_mut().zip(parts) {
                    let own = steps.iter().filter(|step: &&StepProfile| part.nodes.contains(&step.node));
                    *least = (own.map(|step| step.time).sum::<Duration>() / runs).min(*least);
                }
            }
        }
        Ok(timings)
    }
}

/// The largest difference of any two values. It is infinite if a shape differs, or only one of two is a number.
fn distance(exact: &[Array], found: &[Array]) -> f32 {
    let gap = |a: f64, b: f64| match (a - b).abs() {
        _ if a == b || a.is_nan() && b.is_nan() => 0.0,
        gap if gap.is_nan() => f32::INFINITY,
        gap => gap as f32,
    };
    let of_pair = |(a, b): (&Array, &Array)| {
        let floats = a
            .as_f32()
            .into_iter()
            .flatten()
            .zip(b.as_f32().into_iter().flatten())
            .map(|(&a, &b)| gap(a.into(), b.into()));
        let integers =
            a.as_i64().into_iter().flatten().zip(b.as_i64().into_iter().flatten()).map(|(&a, &b)| a.abs_diff(b) as f32);
        if a.shape() == b.shape() { floats.chain(integers).fold(0.0, f32::max) } else { f32::INFINITY }
    };
    exact.iter().zip(found).map(of_pair).fold(0.0, f32::max)
}
