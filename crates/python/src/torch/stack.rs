//! The packed form of a module's parameters, and the forward call.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use recurra::{Convention, Direction, Precision, Rnn, Role, Spec, Weights, bf16};
use twox_hash::XxHash3_128;

use super::recording::{Recording, Tapes};
use super::sequences::{BatchArguments, Sequences};
use super::tensor::{Capsule, Loans, Reals, TorchTensor};
use super::threads;
use crate::error::{Result, wrong_value};

/// A module's cell, input size, hidden size and layers, whether it has biases, whether it is bidirectional, and its
/// `proj_size`.
#[derive(FromPyObject)]
pub(crate) struct Description(String, usize, usize, usize, bool, bool, usize);

/// A stack whose parameters are listed as PyTorch lists them.
#[derive(Clone, Copy)]
pub(crate) struct ParameterLayout {
    spec: Spec,
    has_bias: bool,
}

impl ParameterLayout {
    fn new(Description(cell, input, hidden, layers, has_bias, bidirectional, projection): Description) -> Result<Self> {
        let direction = if bidirectional { Direction::Concat } else { Direction::Forward };
        let spec = Spec::new(cell.parse()?, input, hidden).with_layers(layers).with_direction(direction);
        Ok(Self { spec: if projection > 0 { spec.with_projection(projection) } else { spec }, has_bias })
    }

    /// Checks a tensor for each parameter, and gives each its role.
    pub(crate) fn tensors<'a>(&self, capsules: &'a [Capsule]) -> Result<Vec<(Role, TorchTensor<'a>)>> {
        let all = [
            (Role::Input, "weight_ih", true),
            (Role::Recurrent, "weight_hh", true),
            (Role::Bias, "bias_ih", self.has_bias),
            (Role::RecurrentBias, "bias_hh", self.has_bias),
            (Role::Projection, "weight_hr", self.spec.projection().is_some()),
        ];
        let roles = all.iter().filter(|&&(.., is_present)| is_present);
        let of_layer = roles.clone().count() * self.spec.direction().count();
        if Some(capsules.len()) != of_layer.checked_mul(self.spec.layers()) {
            return Err(wrong_value("the parameters", format_args!("{of_layer} for each layer"), capsules.len()));
        }
        let tensors = capsules.iter().zip(roles.cycle()).enumerate().map(|(index, (capsule, &(role, name, _)))| {
            let shape = Convention::PyTorch.shape(&self.spec, role, index / of_layer)?.unwrap_or_default();
            Ok((role, TorchTensor::shaped(name, capsule, &shape)?))
        });
        tensors.collect()
    }
}

/// What is kept for one module between calls.
#[pyclass(frozen, module = "recurra._native")]
#[derive(Default)]
pub(crate) struct Stack {
    packed: Mutex<Option<PackedParameters>>,
    tapes: Arc<Tapes>,
}

struct PackedParameters {
    rnn: Rnn,
    /// Of each parameter. A write through `.data` or NumPy leaves no other trace, so each call reads them all.
    hashes: Vec<u128>,
}

impl Stack {
    /// The stack with the values that `parameters` have now.
    fn current(&self, spec: &Spec, precision: Precision, parameters: &[(Role, Reals)], trains: bool) -> Result<Rnn> {
        let hashes = Vec::from_iter(parameters.iter().map(|(_, values)| match values {
            Reals::F32(values) => XxHash3_128::oneshot(bytemuck::cast_slice(values)),
            Reals::Bf16(values) => XxHash3_128::oneshot(bytemuck::cast_slice(values)),
        }));
        let weights = || {
            parameters.iter().fold(Weights::new(Convention::PyTorch), |weights, &(role, values)| match values {
                Reals::F32(values) => weights.with(role, values),
                Reals::Bf16(values) => weights.with_widened(role, values),
            })
        };
        let mut kept = self.packed.lock().unwrap_or_else(PoisonError::into_inner);
        let mut rnn = match kept.take().filter(|old| old.rnn.spec() == spec && *old.rnn.precision() == precision) {
            Some(old) if old.hashes == hashes => old.rnn,
            Some(PackedParameters { mut rnn, .. }) => rnn.repack(&weights()).map(|()| rnn)?,
            None => Rnn::with_options(spec, &weights(), precision)?,
        };
        if trains {
            rnn = rnn.trainable()?;
        }
        Ok(kept.insert(PackedParameters { rnn, hashes }).rnn.clone())
    }
}

#[pymethods]
impl Stack {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Reads the initial `h` and `c`, and writes the output and the final ones. With a rate of dropout and its seed, it
    /// also records the call.
    #[allow(clippy::too_many_arguments, reason = "Python passes them")]
    fn forward(
        &self,
        py: Python,
        description: Description,
        parameters: Vec<Capsule>,
        in_bf16: bool,
        sequences: BatchArguments,
        initial: [Option<Capsule>; 2],
        output: Capsule,
        last: [Option<Capsule>; 2],
        record: Option<(f32, u64)>,
        threads: usize,
    ) -> Result<Option<Recording>> {
        let (layout, loans) = (ParameterLayout::new(description)?, Loans::default());
        let (spec, precision) = (&layout.spec, if in_bf16 { Precision::Bf16 } else { Precision::F32 });
        let parameters =
            layout.tensors(&parameters)?.into_iter().map(|(role, tensor)| Ok((role, loans.reals(&tensor)?)));
        let (parameters, sequences) =
            (parameters.collect::<Result<Vec<_>>>()?, Sequences::new(&sequences, spec, &loans)?);
        let [h_shape, c_shape] = sequences.state_shapes(spec);
        let (h_0, c_0) = (loans.floats("h_0", &initial[0], &h_shape)?, loans.floats("c_0", &initial[1], &c_shape)?);
        let (h_n, c_n) = (loans.floats_mut("h_n", &last[0], &h_shape)?, loans.floats_mut("c_n", &last[1], &c_shape)?);
        let output = TorchTensor::shaped("the output", &output, &sequences.shape(spec.output_size()))?;
        let (wide, narrow) = match output.holds::<bf16>() {
            true => (None, Some(loans.write::<bf16>(&output)?)),
            false => (Some(loans.write::<f32>(&output)?), None),
        };

        py.detach(|| {
            let (rnn, batch) = (self.current(spec, precision, &parameters, record.is_some())?, sequences.batch());
            let mut call = rnn.forward(&batch);
            call = wide.into_iter().fold(call, |call, values| call.output(values));
            call = narrow.into_iter().fold(call, |call, values| call.output(values));
            call = h_0.into_iter().fold(call, |call, values| call.initial_hidden(values));
            call = c_0.into_iter().fold(call, |call, values| call.initial_cell(values));
            call = h_n.into_iter().fold(call, |call, values| call.final_hidden(values));
            call = c_n.into_iter().fold(call, |call, values| call.final_cell(values));
            let Some((dropout, seed)) = record else {
                threads::run(&rnn, &sequences, threads, |workspace| call.run(workspace))?;
                return Ok(None);
            };
            let mut tape = self.tapes.take();
            threads::run(&rnn, &sequences, threads, |workspace| {
                call.record(&mut tape).dropout(dropout, seed).run(workspace)
            })?;
            Ok(Some(Recording::new(layout, rnn, tape, &self.tapes)))
        })
    }
}
