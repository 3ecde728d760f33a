//! One set of weights, from which both the engine's stack and the reference's are built.

use fastrand::Rng;
use recurra::{Convention, Isa, Rnn, Role, Weights};
use recurra_reference::{Network, Padding, Spec, Tensors};

use super::{Sequences, random, translate};

pub struct Model {
    pub spec: Spec,
    pub convention: Convention,
    /// One set per layer and direction.
    pub tensors: Vec<Tensors>,
}

/// Whether the convention has a place for every weight of the stack.
pub fn holds(convention: Convention, spec: &Spec) -> bool {
    let engine_spec = translate::spec(spec);
    (0..spec.layers).all(|layer| Role::ALL.iter().all(|&role| convention.shape(&engine_spec, role, layer).is_ok()))
}

impl Model {
    /// Random weights in oneDNN's convention, which holds every stack.
    pub fn random(rng: &mut Rng, spec: Spec) -> Self {
        Self::random_in(rng, spec, Convention::OneDnn)
    }

    /// Matrices are scaled by their fan-in, so that gates neither saturate nor amplify rounding errors.
    pub fn random_in(rng: &mut Rng, spec: Spec, convention: Convention) -> Self {
        let engine_spec = translate::spec(&spec);
        let tensors = |slot: usize| {
            let layer = slot / spec.direction.count();
            let mut tensor = |role: Role, fan_in: usize| {
                let shape = convention.shape(&engine_spec, role, layer).unwrap()?;
                Some(random::values(rng, shape.iter().product(), (fan_in as f32).sqrt().recip()))
            };
            Tensors {
                input: tensor(Role::Input, spec.layer_input_size(layer).unwrap_or(1)),
                recurrent: tensor(Role::Recurrent, spec.state_size() + 1).unwrap(),
                bias: tensor(Role::Bias, 4),
                recurrent_bias: tensor(Role::RecurrentBias, 4),
                peephole: tensor(Role::Peephole, 4),
                projection: tensor(Role::Projection, spec.hidden_size),
            }
        };
        Self { spec, convention, tensors: (0..spec.slots()).map(tensors).collect() }
    }

    /// Random weights, sometimes without biases, in any convention that holds the stack.
    pub fn arbitrary(rng: &mut Rng, spec: Spec) -> Self {
        let fitting: Vec<_> = Convention::ALL.iter().copied().filter(|&convention| holds(convention, &spec)).collect();
        let convention = random::pick(rng, &fitting);
        let mut model = Self::random_in(rng, spec, convention);
        let peepholes_in_bias = convention == Convention::Paddle && spec.cell.peepholes;
        if random::one_in(rng, 5) && !peepholes_in_bias {
            for tensors in &mut model.tensors {
                (tensors.bias, tensors.recurrent_bias) = (None, None);
            }
        }
        model
    }

    /// The weights, one piece per layer and direction.
    pub fn weights(&self) -> Weights<'static> {
        let mut weights = Weights::new(self.convention);
        for tensors in &self.tensors {
            for (role, values) in [
                (Role::Input, tensors.input.as_ref()),
                (Role::Recurrent, Some(&tensors.recurrent)),
                (Role::Bias, tensors.bias.as_ref()),
                (Role::RecurrentBias, tensors.recurrent_bias.as_ref()),
                (Role::Peephole, tensors.peephole.as_ref()),
                (Role::Projection, tensors.projection.as_ref()),
            ] {
                if let Some(values) = values {
                    weights = weights.with(role, translate::narrow(values));
                }
            }
        }
        weights
    }

    /// The weights, one piece per role, as ONNX and oneDNN store them.
    pub fn stacked_weights(&self) -> Weights<'static> {
        let pieces = self.weights();
        let stacked = Role::ALL.iter().filter_map(|&role| Some((role, pieces.stacked(role)?)));
        stacked.fold(Weights::new(self.convention), |weights, (role, values)| weights.with(role, values))
    }

    pub fn rnn(&self, isa: Isa) -> Rnn {
        Rnn::with_options(&translate::spec(&self.spec), &self.weights(), isa)
            .unwrap_or_else(|error| panic!("{error}: {:?} in {:?}", self.spec, self.convention))
    }

    /// With gates such as relu a state can grow without limit, and then no tolerance means anything.
    pub fn stays_bounded(&self, sequences: &Sequences) -> bool {
        let network = self.network();
        sequences.rows.iter().all(|row| {
            let trace = network.run(&row.tokens, &row.initial, Padding::Zero);
            let states = trace.steps.iter().flatten().flatten().map(|step| &step.state);
            states.flat_map(|state| state.hidden.iter().chain(&state.cell)).all(|value| value.abs() < 8.0)
        })
    }

    pub fn network(&self) -> Network {
        Network::new(self.spec, translate::reference_convention(self.convention), &self.tensors)
    }
}
