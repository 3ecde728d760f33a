//! oneDNN's recorded calls in bf16 and int8, replayed with arrays of its own types.

use recurra::{Batch, Convention, Element, Forward, Precision, Quantization, Rnn, Workspace, bf16};
use recurra_reference::golden::{Case, System, Tensor};

use super::pack;
use crate::support::{Model, TOLERANCE, tiers, translate};

enum Array {
    F32(Vec<f32>),
    Bf16(Vec<bf16>),
    U8(Vec<u8>),
}

/// Evaluates `$body` with the values of an [`Array`], whatever their type.
macro_rules! typed {
    ($array:expr, $values:ident => $body:expr) => {
        match $array {
            Array::F32($values) => $body,
            Array::Bf16($values) => $body,
            Array::U8($values) => $body,
        }
    };
}

impl Array {
    fn new(tensor: &Tensor, value: impl Fn(f32) -> f32) -> Self {
        let values = tensor.to_f32().into_iter().map(value);
        match tensor.dtype.as_str() {
            "BF16" => Self::Bf16(values.map(bf16::from_f32).collect()),
            "U8" => Self::U8(values.map(|value| value as u8).collect()),
            _ => Self::F32(values.collect()),
        }
    }
}

#[test]
fn bf16_and_int8_are_within_one_rounding_step() {
    let cases = Vec::from_iter(System::OneDnn.cases().into_iter().filter(|case| case.attribute("dtype") != "f32"));
    assert_eq!(cases.len(), 22);
    for case in cases {
        let model = Model { spec: case.spec(), convention: Convention::OneDnn, tensors: case.weights(0) };
        for isa in tiers() {
            let rnn = pack(&translate::spec(&model.spec), &model.stacked_weights(), &precision(&case), isa);
            typed!(Array::new(case.tensor("src_layer"), |value| value), input => replay(&case, &rnn, &input));
        }
    }
}

fn precision(case: &Case) -> Precision {
    let Some(scale) = case.get("data_scale") else {
        let rounds_cell = case.get("dst_iter_c").is_some_and(|cell| cell.dtype == "BF16");
        return if rounds_cell { Precision::Bf16Cell } else { Precision::Bf16 };
    };
    let (scale, shift) = (scale.to_f32()[0], case.tensor("data_shift").to_f32()[0]);
    let projection = case.get("weights_projection_scales").map(Tensor::to_f32).unwrap_or_default();
    Quantization::unsigned(scale, shift, &case.tensor("weights_scales").to_f32())
        .with_projection_scales(&projection)
        .into()
}

fn replay(case: &Case, rnn: &Rnn, input: &[impl Element]) {
    const RESULTS: [&str; 3] = ["dst_layer", "dst_iter", "dst_iter_c"];
    let [h0, c0] = ["src_iter", "src_iter_c"].map(|name| Some(Array::new(case.get(name)?, |value| value)));
    let mut results = RESULTS.map(|name| Some(Array::new(case.get(name)?, |_| f32::NAN)));
    let shape = &case.tensor("src_layer").shape;
    let batch = Batch::time_major(input, shape[0], shape[1]);

    let (mut call, [y, h, c]): (Forward, _) = (rnn.forward(&batch), &mut results);
    call = h0.iter().fold(call, |call, array| typed!(array, values => call.initial_hidden(values)));
    call = c0.iter().fold(call, |call, array| typed!(array, values => call.initial_cell(values)));
    call = y.iter_mut().fold(call, |call, array| typed!(array, values => call.output(values)));
    call = h.iter_mut().fold(call, |call, array| typed!(array, values => call.final_hidden(values)));
    call = c.iter_mut().fold(call, |call, array| typed!(array, values => call.final_cell(values)));
    call.run(&mut Workspace::new()).unwrap_or_else(|error| panic!("{}: {error}", case.name));

    for (name, array) in RESULTS.into_iter().zip(results).filter_map(|(name, array)| Some((name, array?))) {
        let (tensor, mut equal) = (case.tensor(name), 0);
        let found: Vec<f64> = typed!(array, values => values.into_iter().map(f64::from).collect());
        for (found, &expected) in found.into_iter().zip(&tensor.values) {
            let step = match (tensor.dtype.as_str(), case.get("data_scale")) {
                ("U8", _) => 1.0,
                ("BF16", _) => expected.abs().log2().floor().exp2() / 128.0,
                (_, Some(scale)) => scale.values[0].recip(),
                // That of the `h` which an f32 cell state comes from.
                _ => 1.0 / 256.0,
            };
            let error = (found - expected).abs();
            assert!(error <= step * 1.0001, "{found} for {expected} in {}'s {name} on {}", case.name, rnn.isa());
            equal += usize::from(error <= TOLERANCE);
        }
        // Only a near tie rounds the other way.
        assert!(
            equal * 10 >= tensor.values.len() * 9,
            "{equal} equal values in {}'s {name} on {}",
            case.name,
            rnn.isa()
        );
    }
}
