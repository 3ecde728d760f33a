//! The recurrent operators: ONNX's three, ONNX Runtime's quantised LSTM, and Recurra's own for masked layers and
//! stacks.

mod settings;
mod stack;

use std::borrow::Cow;

use recurra::{Convention, Padding, Precision, Rnn, Role, Spec, Weights};
use recurra_kernels::Target;

pub(crate) use self::settings::LayerAttributes;
use super::{NodeCall, Operator, foreign_layer, one, quantize, several};
use crate::graph::PackedNode;
use crate::graph::element::Type;
use crate::graph::quantized_lstm::QuantizedLstm;
use crate::graph::tensor::Tensor;
use crate::graph::trace::Planner;
use crate::graph::trace::recurrent::LayerOperands;
use crate::limits::{MAX_SIZE, packed_len};
use crate::recurrent::Recurrent;
use crate::{Error, Question, Result};

pub(crate) const QUANTIZED: &str = "com.microsoft.DynamicQuantizeLSTM";
/// A packed layer of any convention. It takes `x` as `[T, N, I]`, a mask of `[T, N]`, `h` and `c`, and gives
/// `[T, N, D, H]`, `h` and `c`. With `hold`, a masked step gives the state, and otherwise zeros.
pub(crate) const MASKED: &str = "recurra.Recurrent";
/// A packed stack behind the interface of `torch.nn.LSTM`. It takes the input, any attention, `h_0`, `c_0` and lengths.
pub(crate) const STACK: &str = "recurra.Stack";
/// The attribute of a masked node whose layer keeps its state between calls in Keras.
pub(crate) const STATEFUL: &str = "stateful";
/// Takes a model's output and a flag, and gives that output. Where Keras's back ends differ, a layer gives NaN and sets
/// the flag. The run fails if that NaN has reached the output.
pub(crate) const BACKEND_CHECK: &str = "recurra.BackendCheck";

/// The inputs of the other operators that hold weights.
pub(crate) const WEIGHT_INPUTS: [usize; 8] = [1, 2, 3, 7, 8, 9, 10, 11];

/// Before version 7, `output_sequence` said whether `Y` may be left out. The list of outputs says so too.
macro_rules! attributes {
    ($own:literal) => {
        concat!("activation_alpha activation_beta activations clip direction hidden_size layout output_sequence", $own)
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    several("RNN", 6, attributes!(""), standard),
    several("GRU", 6, attributes!(" linear_before_reset"), standard),
    several("LSTM", 8, attributes!(" input_forget"), standard),
    several(QUANTIZED, 12, attributes!(" input_forget"), standard),
    several(MASKED, 4, "hold stateful", masked),
    several(STACK, 5, "batch_first", stack::lower),
    one(BACKEND_CHECK, 2, "", check_backend),
];

/// Whether the operator has the inputs and attributes of ONNX's recurrent ones.
pub(crate) fn is_standard(operator: &str) -> bool {
    matches!(operator, "RNN" | "GRU" | "LSTM" | QUANTIZED)
}

/// A node's weights, before they are packed.
#[derive(PartialEq)]
pub(crate) struct NodeWeights {
    spec: Spec,
    tensors: Vec<(Role, Vec<f32>)>,
    is_quantized: bool,
}

impl NodeWeights {
    pub(crate) fn read(planner: &mut Planner, call: &NodeCall) -> Result<Self> {
        let (settings, is_quantized) = (LayerAttributes::read(call.node)?, call.node.operator == QUANTIZED);
        let mut matrix = |index: usize, name: &str| {
            let matrix = call.optional(index).ok_or_else(|| Error::missing(format_args!("its input {name}")))?;
            if matrix.rank() != 3 || matrix.shape.iter().any(|size| !(1..=MAX_SIZE).contains(size)) {
                return Err(Error::shape(format_args!("`{name}`"), "of three axes, none of them empty", &matrix.shape));
            }
            if is_quantized { dequantize(planner, call, index) } else { Ok(matrix.clone()) }
        };
        let (w, r) = (matrix(1, "W")?, matrix(2, "R")?);
        let spec = settings.spec(w.shape[2], r.shape[2], call.optional(7).is_some());

        let mut tensors = Vec::new();
        for (role, name, tensor) in [
            (Role::Input, "`W`", Some(&w)),
            (Role::Recurrent, "`R`", Some(&r)),
            (Role::Bias, "`B`", call.optional(3)),
            (Role::Peephole, "`P`", call.optional(7)),
        ] {
            let Some(tensor) = tensor else { continue };
            let shape = [vec![spec.direction().count()], Convention::Onnx.shape(&spec, role, 0)?.unwrap_or_default()];
            tensors.push((role, planner.floats(tensor.expect_shape(name, &shape.concat())?)?));
        }
        Ok(Self { spec, tensors, is_quantized })
    }

    /// The most values that they take once they are packed.
    pub(crate) fn packed_len(&self) -> usize {
        let (spec, hidden) = (&self.spec, self.spec.hidden_size());
        packed_len(hidden, spec.input_size() + hidden)
            .saturating_mul(spec.cell().kind().gates() * spec.direction().count())
    }

    /// A quantised LSTM has an arithmetic of its own, and takes no other `precision`.
    pub(crate) fn pack(&self, target: Target, precision: &Precision) -> Result<PackedNode> {
        let tensors = self.tensors.iter();
        let weights = tensors.fold(Weights::new(Convention::Onnx), |all, (role, values)| all.with(*role, &values[..]));
        let biases =
            self.tensors[2..].iter().map(|(_, values)| values.len()).sum::<usize>() / self.spec.direction().count();
        if self.is_quantized {
            let whole = Recurrent::new(Rnn::new(&self.spec, &weights)?, biases);
            return QuantizedLstm::new(whole, target).map(PackedNode::QuantizedLstm);
        }
        Ok(PackedNode::Recurrent(Recurrent::new(Rnn::with_options(&self.spec, &weights, precision.clone())?, biases)))
    }
}

/// The values that `W` or `R` stands for. Its codes are transposed, and a scale is for a direction or for an output.
fn dequantize(planner: &mut Planner, call: &NodeCall, index: usize) -> Result<Tensor> {
    let codes = call.input(index)?.permute(&[0, 2, 1]);
    let [scale, zero] = [6, 7].map(|offset| {
        let parameter = call.input(2 * index + offset)?;
        planner.reshape(parameter, &[codes.shape[0], parameter.len() / codes.shape[0], 1])
    });
    quantize::dequantize(planner, &codes, &scale?, Some(&zero?), 0)
}

fn standard(planner: &mut Planner, call: &NodeCall) -> Result<Vec<Tensor>> {
    let layer = match call.layer()? {
        Some(layer) => Cow::Borrowed(layer),
        None => Cow::Owned(NodeWeights::read(planner, call)?.pack(planner.target, &planner.precision)?),
    };
    let (recurrent, batch_first) = (one_layer(Some(&layer))?, call.node.flag("layout", false)?);
    // Layout 1 has the rows first in everything.
    let swap = |x: &Tensor| if batch_first && x.rank() == 3 { x.move_axis(1, 0) } else { x.clone() };
    let sequences = LayerOperands {
        lengths: call.optional(4).cloned(),
        clears_empty_rows: true,
        ..LayerOperands::new(swap(call.input(0)?), [5, 6].map(|index| call.optional(index).map(swap)))
    };
    let results = match &*layer {
        PackedNode::QuantizedLstm(layer) => layer.plan(planner, sequences)?,
        _ => planner.recur(recurrent, sequences)?,
    };
    let y = by_direction(recurrent, &results[0]).permute(if batch_first { &[1, 0, 2, 3] } else { &[0, 2, 1, 3] });
    Ok([y].into_iter().chain(results[1..].iter().map(swap)).collect())
}

fn masked(planner: &mut Planner, call: &NodeCall) -> Result<Vec<Tensor>> {
    let layer = one_layer(call.layer()?)?;
    let sequences = LayerOperands {
        mask: call.optional(1).cloned(),
        padding: if call.node.flag("hold", false)? { Padding::Hold } else { Padding::Zero },
        ..LayerOperands::new(call.input(0)?.clone(), [2, 3].map(|index| call.optional(index).cloned()))
    };
    let mut results = planner.recur(layer, sequences)?;
    results[0] = by_direction(layer, &results[0]);
    Ok(results)
}

/// A recurrent layer whose output is the `h` of each direction.
fn one_layer(layer: Option<&PackedNode>) -> Result<&Recurrent> {
    let is_plain = |spec: &Spec| spec.output_size() == spec.direction().count() * spec.hidden_size();
    layer.and_then(PackedNode::recurrent).filter(|layer| is_plain(layer.rnn().spec())).ok_or_else(foreign_layer)
}

/// Its output as `[T, N, D, H]`.
fn by_direction(layer: &Recurrent, y: &Tensor) -> Tensor {
    y.split_axis(2, &[layer.rnn().spec().direction().count(), layer.rnn().spec().hidden_size()])
}

fn check_backend(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    const QUESTION: &str = "a row of this input starts with masked steps and has an initial state, which those steps \
        give on JAX, where TensorFlow and PyTorch give zeros; load the Keras file with \
        the `keras_backend` option set to tensorflow, jax or torch";
    let (output, flag) = (call.input(0)?.expect_type(Type::Float)?, call.input(1)?.expect_type(Type::Bool)?);
    planner.try_each(Type::Float, [output, flag, flag], |value: f32, flag: i64, _: i64| {
        if flag != 0 && value.is_nan() {
            Question::ask(&[Question::new("keras_backend", QUESTION)])?;
        }
        Ok(value)
    })
}
