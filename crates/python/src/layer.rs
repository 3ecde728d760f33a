//! Building a model from arrays of weights.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use recurra::{Activation, Cell, Convention, Coupling, Precision, Rnn, Role, Spec, Stacking, Weights};

use crate::arrays::DenseArray;
use crate::error::{Result, in_range, wrong_value};
use crate::model::Model;

const ROLES: [(&str, Role); 6] = [
    ("input", Role::Input),
    ("recurrent", Role::Recurrent),
    ("bias", Role::Bias),
    ("recurrent_bias", Role::RecurrentBias),
    ("peephole", Role::Peephole),
    ("projection", Role::Projection),
];

/// Builds a model of one recurrent stack from its weights, which are copied.
///
/// Its inputs are "input" [T, N, I], an AUGRU's "attention" [T, N], and the optional "h_0", "c_0" and "lengths". Its
/// outputs are "output", "h_n" and an LSTM's "c_n".
///
/// Args:
///     cell: "lstm", "gru" (reset before the product), "gru-lbr" (PyTorch's), "augru", "augru-lbr", "rnn-tanh",
///         "rnn-relu" or "rnn-sigmoid".
///     input_size: The values in a step of input, or None if it is already multiplied by its weights, as in Paddle.
///     weights: Under "input", "recurrent", "bias", "recurrent_bias", "peephole" and "projection", a list with an array
///         for each layer and direction, or one array that stacks them. Biases may be left out.
///     convention: Whose layout they have: "pytorch", "onnx", "keras", "onednn", "paddle", "megengine" or "openvino".
///     direction: "forward", "reverse", or both ways with the outputs joined by "concat" or "sum".
///     independent: Two directions meet only above the last layer, as in oneDNN.
///     projection: The size that an LSTM projects its output to.
///     peepholes: An LSTM has peepholes. This follows from "peephole" weights, but Paddle keeps them in its bias.
///     activations: Replaces the "gate", "candidate" or "cell" activation by one of ONNX's or "Identity": a name, or a
///         tuple of the name and all its parameters.
///     gate_clip: A bound on the arguments of the gates and the candidate.
///     cell_clip: A bound on an LSTM's cell state.
///     coupling: Ties an LSTM's gates: "forget-from-input" or "input-from-forget".
///     dtype, threads, device: As for `load`.
#[pyfunction]
#[pyo3(signature = (
    cell, input_size, hidden_size, weights, *, convention, layers=1, direction="forward", independent=false,
    projection=None, peepholes=false, activations=None, gate_clip=None, cell_clip=None, coupling=None, dtype="f32",
    threads=1, device="cpu"
))]
#[allow(clippy::too_many_arguments, reason = "they are keywords")]
pub(crate) fn layer(
    cell: &str,
    #[pyo3(from_py_with = in_range)] input_size: Option<usize>,
    #[pyo3(from_py_with = in_range)] hidden_size: usize,
    weights: &Bound<PyDict>,
    convention: &str,
    #[pyo3(from_py_with = in_range)] layers: usize,
    direction: &str,
    independent: bool,
    #[pyo3(from_py_with = in_range)] projection: Option<usize>,
    peepholes: bool,
    activations: Option<&Bound<PyDict>>,
    gate_clip: Option<f32>,
    cell_clip: Option<f32>,
    coupling: Option<&str>,
    dtype: &str,
    #[pyo3(from_py_with = in_range)] threads: usize,
    device: &str,
) -> Result<Model> {
    let mut cell: Cell = cell.parse()?;
    for (place, activation) in activations.into_iter().flatten() {
        let places = [
            ("gate", Cell::with_gate_activation as fn(_, _) -> _),
            ("candidate", Cell::with_candidate_activation),
            ("cell", Cell::with_cell_activation),
        ];
        cell = find("the place of an activation", &places, place.extract()?)?(cell, read_activation(&activation)?);
    }
    cell = gate_clip.into_iter().fold(cell, Cell::with_gate_clip);
    cell = cell_clip.into_iter().fold(cell, Cell::with_cell_clip);
    if let Some(name) = coupling {
        let all = [("forget-from-input", Coupling::ForgetFromInput), ("input-from-forget", Coupling::InputFromForget)];
        cell = cell.with_coupling(find("the coupling", &all, name)?);
    }
    if peepholes || weights.get_item("peephole")?.is_some_and(|value| !value.is_none()) {
        cell = cell.with_peepholes();
    }

    let spec = input_size.map_or(Spec::premultiplied(cell, hidden_size), |size| Spec::new(cell, size, hidden_size));
    let spec = projection.into_iter().fold(spec, Spec::with_projection).with_layers(layers);
    let spec = spec.with_direction(direction.parse()?);
    let spec = if independent { spec.with_stacking(Stacking::Independent) } else { spec };
    let rnn = pack(&spec, convention.parse()?, weights, dtype.parse()?)?;
    Model::new(weights.py(), &recurra_model::Model::from_rnn(&rnn), threads, device)
}

fn find<T: Copy>(what: &str, all: &[(&str, T)], name: &str) -> Result<T> {
    let names = || Vec::from_iter(all.iter().map(|(name, _)| *name)).join(", ");
    let found = all.iter().find(|(known, _)| *known == name).map(|&(_, value)| value);
    found.ok_or_else(|| wrong_value(what, format_args!("one of {}", names()), format_args!("{name:?}")))
}

fn read_activation(object: &Bound<PyAny>) -> Result<Activation> {
    let (name, parameters): (String, Vec<f32>) = match object.cast::<PyTuple>() {
        Ok(tuple) => (tuple.get_item(0)?.extract()?, tuple.get_slice(1, tuple.len()).extract()?),
        Err(_) => (object.extract()?, Vec::new()),
    };
    Ok(match (&*name.to_ascii_lowercase(), &parameters[..]) {
        ("sigmoid", []) => Activation::Sigmoid,
        ("tanh", []) => Activation::Tanh,
        ("relu", []) => Activation::Relu,
        ("identity", []) => Activation::Identity,
        ("softsign", []) => Activation::Softsign,
        ("softplus", []) => Activation::Softplus,
        ("leakyrelu", &[alpha]) => Activation::LeakyRelu { alpha },
        ("thresholdedrelu", &[alpha]) => Activation::ThresholdedRelu { alpha },
        ("elu", &[alpha]) => Activation::Elu { alpha },
        ("affine", &[alpha, beta]) => Activation::Affine { alpha, beta },
        ("scaledtanh", &[alpha, beta]) => Activation::ScaledTanh { alpha, beta },
        ("hardsigmoid", &[alpha, beta]) => Activation::HardSigmoid { alpha, beta },
        _ => {
            let expected = "Sigmoid, Tanh, Relu, Identity, Softsign or Softplus; LeakyRelu, ThresholdedRelu or Elu \
                            with alpha; or Affine, ScaledTanh or HardSigmoid with alpha and beta";
            return Err(wrong_value("an activation", expected, object.repr()?));
        }
    })
}

fn pack(spec: &Spec, convention: Convention, given: &Bound<PyDict>, precision: Precision) -> Result<Rnn> {
    let mut pieces = Vec::new();
    for (key, value) in given.iter().filter(|(_, value)| !value.is_none()) {
        let role = find("a key of the weights", &ROLES, key.extract()?)?;
        let is_list = value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>();
        // Lists of numbers are one array.
        let objects = if is_list && value.get_item(0).is_ok_and(|first| first.hasattr("ndim").is_ok_and(|has| has)) {
            value.try_iter()?.collect::<PyResult<_>>()?
        } else {
            vec![value]
        };
        let arrays = objects.iter().map(|object| DenseArray::<f32>::new(format_args!("the {role}"), object));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        check_shapes(spec, convention, role, &arrays)?;
        pieces.extend(arrays.into_iter().map(|array| (role, array)));
    }
    let mut weights = Weights::new(convention);
    for (role, array) in &pieces {
        weights = weights.with(*role, array.values()?);
    }
    Ok(given.py().detach(|| Rnn::with_options(spec, &weights, precision))?)
}

/// The engine counts the values, but would take a transposed matrix. Axes of 1 change no order, and so do not count.
fn check_shapes(spec: &Spec, convention: Convention, role: Role, arrays: &[DenseArray<f32>]) -> Result<()> {
    let squeeze = |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&size| size != 1));
    let mut given = arrays.iter().cycle();
    for layer in 0..spec.layers() {
        let Some(expected) = convention.shape(spec, role, layer)? else { continue };
        for array in given.by_ref().take(spec.direction().count()) {
            if !squeeze(array.shape()).ends_with(&squeeze(&expected)) {
                let what = format_args!("the {role} of layer {layer} in {convention}'s layout");
                return Err(wrong_value(what, format_args!("shape {expected:?}"), format_args!("{:?}", array.shape())));
            }
        }
    }
    Ok(())
}
