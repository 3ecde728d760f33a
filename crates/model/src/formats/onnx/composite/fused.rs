//! What ONNX Runtime's optimiser makes of several nodes.

use super::{Composite, Expansion, Outcome, composite};
use crate::graph::ir::{Node, Setting};
use crate::graph::operators::conv;

const FUSED_CONV: &str = "activation activation_params auto_pad dilations group kernel_shape pads strides";
const FUSED_GEMM: &str = "activation activation_alpha activation_beta activation_gamma alpha beta transA transB";

pub(super) const OPERATORS: &[Composite] = &[
    composite("com.microsoft.FusedConv", "X W B? Z?", FUSED_CONV, convolution),
    composite("com.microsoft.FusedGemm", "A B C?", FUSED_GEMM, gemm),
    composite("com.microsoft.FusedMatMul", "A B", "alpha transA transB transBatchA transBatchB", matmul),
    composite("com.microsoft.TransposeMatMul", "A B", "alpha transA transB", matmul),
    composite("com.microsoft.Gelu", "X", "", |e| gelu(e, "none")),
    composite("com.microsoft.BiasGelu", "A B", "", |e| gelu(e, "none")),
    composite("com.microsoft.FastGelu", "X bias?", "", |e| gelu(e, "tanh")),
    composite("com.microsoft.QuickGelu", "X", "alpha", |e| {
        let alpha = e.read("alpha", Node::float)?.unwrap_or(1.702);
        Ok(e.add("Swish", &e.inputs::<1>(), &[("alpha", Setting::Float(alpha))]))
    }),
    composite("com.microsoft.SkipLayerNormalization", "input skip gamma beta? bias?", "epsilon", |e| {
        skip_norm(e, "LayerNormalization", 4)
    }),
    composite("com.microsoft.SkipSimplifiedLayerNormalization", "input skip gamma bias?", "epsilon", |e| {
        skip_norm(e, "RMSNormalization", 3)
    }),
    // ONNX Runtime puts it in ONNX's own domain.
    composite("SimplifiedLayerNormalization", "X scale", "axis epsilon stash_type", |e| {
        Ok(e.inherit("RMSNormalization", &e.inputs::<2>(), "axis epsilon stash_type"))
    }),
];

fn convolution(e: &mut Expansion) -> Outcome {
    let [x, w, bias, addend] = e.inputs();
    let y = e.inherit("Conv", &[x, w, bias], conv::ATTRIBUTES);
    let y = e.plus(y, addend);
    let Some(name) = e.read("activation", Node::text)?.map(str::to_owned) else { return Ok(y) };
    let (operator, parameters): (_, &[_]) = match &name[..] {
        "Relu" | "Sigmoid" | "Tanh" | "HardSwish" => (&name[..], &[]),
        "Silu" => ("Swish", &[]),
        "LeakyRelu" => (&name, &["alpha"]),
        "HardSigmoid" => (&name, &["alpha", "beta"]),
        "Clip" => (&name, &["min", "max"]),
        _ => return Err(format!("with the activation {name}")),
    };
    let values = e.read("activation_params", Node::floats)?.unwrap_or_default();
    if !parameters.is_empty() && values.len() != parameters.len() {
        return Err(format!("with {} activation_params for {name}", values.len()));
    }
    let attributes = Vec::from_iter(parameters.iter().copied().zip(values.iter().copied().map(Setting::Float)));
    Ok(e.add(operator, &[y], &attributes))
}

fn gemm(e: &mut Expansion) -> Outcome {
    const ACTIVATIONS: &str = "Elu HardSigmoid LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh ThresholdedRelu";
    let y = e.inherit("Gemm", &e.inputs::<3>(), "alpha beta transA transB");
    let Some(name) = e.read("activation", Node::text)? else { return Ok(y) };
    let operator = ACTIVATIONS.split(' ').find(|&known| known == name);
    let (operator, mut attributes) = (operator.ok_or_else(|| format!("with the activation {name}"))?, Vec::new());
    for name in ["alpha", "beta", "gamma"] {
        let value = e.read(&format!("activation_{name}"), Node::float)?;
        attributes.extend(value.map(|value| (name, Setting::Float(value))));
    }
    Ok(e.add(operator, &[y], &attributes))
}

fn matmul(e: &mut Expansion) -> Outcome {
    let mut factors = e.inputs::<2>();
    for (factor, side) in factors.iter_mut().zip(["A", "B"]) {
        // An equation moves axes without knowing how many there are.
        for (flag, equation) in [("transBatch", "i...j->...ij"), ("trans", "...ij->...ji")] {
            if e.flag(&format!("{flag}{side}"))? {
                *factor = e.add("Einsum", &[*factor], &[("equation", Setting::Text(equation.into()))]);
            }
        }
    }
    let y = e.add("MatMul", &factors, &[]);
    let Some(alpha) = e.read("alpha", Node::float)?.filter(|&alpha| alpha != 1.0) else { return Ok(y) };
    let alpha = e.scalar(alpha);
    Ok(e.add("Mul", &[y, alpha], &[]))
}

fn gelu(e: &mut Expansion, approximation: &str) -> Outcome {
    let [x, bias] = e.inputs();
    let x = e.plus(x, bias);
    Ok(e.add("Gelu", &[x], &[("approximate", Setting::Text(approximation.into()))]))
}

/// The norm of `input + skip + bias`. Its parameters are the inputs from the third up to that of the `bias`.
fn skip_norm(e: &mut Expansion, operator: &str, bias: usize) -> Outcome {
    let inputs = e.inputs::<5>();
    // The bias comes first, so that it joins the product which gives the input.
    let biased = e.plus(inputs[0], inputs[bias]);
    let sum = e.plus(biased, inputs[1]);
    if e.outputs.len() > 3 {
        e.nodes.push(Node::new(&e.node.name, "Identity", &[sum], &e.outputs.split_off(3)));
    }
    let epsilon = e.read("epsilon", Node::float)?.unwrap_or(1e-12);
    Ok(e.add(operator, &[&[sum], &inputs[2..bias]].concat(), &[("epsilon", Setting::Float(epsilon))]))
}
