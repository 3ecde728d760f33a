//! Quantised products that are large enough for the integer tiles.

use fastrand::Rng;
use recurra_model::{Array, Model};

use crate::convolutions::Conv;
use crate::protobuf::Onnx;
use crate::support::{array, assert_close, floats, load, noise, play, run};

/// Random codes of `u8` or `i8`, over the whole range.
struct Codes {
    values: Vec<f32>,
    is_signed: bool,
}

impl Codes {
    fn new(len: usize, is_signed: bool, rng: &mut Rng) -> Self {
        Self {
            values: (0..len).map(|_| f32::from(rng.u8(..)) - if is_signed { 128.0 } else { 0.0 }).collect(),
            is_signed,
        }
    }

    fn type_code(&self) -> i64 {
        2 + i64::from(self.is_signed)
    }

    /// Makes them the next operand of `node`.
    fn operand(&self, node: Onnx, name: &str, shape: &[usize]) -> Onnx {
        let (shape, bytes) = (shape.iter().map(|&size| size as i64), self.values.iter().map(|&code| code as i32 as u8));
        node.raw(name, self.type_code(), &Vec::from_iter(shape), &Vec::from_iter(bytes))
    }

    /// Each run of them less its one of the `zeros`.
    fn centred(&self, zeros: &Self) -> Vec<f32> {
        let run = self.values.len() / zeros.values.len();
        self.values.iter().enumerate().map(|(at, code)| code - zeros.values[at / run]).collect()
    }
}

fn random_conv(rng: &mut Rng) -> (Conv, [usize; 3]) {
    let conv = Conv::same(rng.usize(8..70), rng.usize(1..70), [rng.usize(1..3), rng.usize(1..4)]);
    let conv = Conv { groups: rng.usize(1..3), strides: [1, rng.usize(1..3)], dilations: [1, rng.usize(1..3)], ..conv };
    (conv, [rng.usize(1..3), 2, *rng.choice(&[6, 50]).unwrap()])
}

#[test]
fn integer_convolutions_are_exact_for_any_zeros() {
    let mut rng = Rng::with_seed(1);
    for case in 0..12 {
        let (conv, size @ [rows, height, width]) = random_conv(&mut rng);
        let (shape, w_shape) = ([rows, conv.groups * conv.channels, height, width], conv.weight_shape());
        let [x, x_zero] = [shape.iter().product(), 1].map(|len| Codes::new(len, case % 2 == 1, &mut rng));
        let zeros = if case % 3 == 0 { 1 } else { w_shape[0] };
        let [w, w_zero] = [w_shape.iter().product(), zeros].map(|len| Codes::new(len, case % 4 > 1, &mut rng));

        let node = w.operand(Onnx::new("ConvInteger", &[]).result("S").operand("Q"), "W", &w_shape);
        let node = conv.attributes(w_zero.operand(x_zero.operand(node, "XZ", &[]), "WZ", &[zeros]));
        let graph = Onnx::new("Cast", &[]).result("Q").input("X").int("to", x.type_code()).and(node);
        let model = load(&graph.and(Onnx::new("Cast", &["Y"]).operand("S").int("to", 1)).file()).unwrap();
        let expected = conv.sums(size, &x.centred(&x_zero), &w.centred(&w_zero));
        for threads in [1, 3] {
            let mut session = model.session(threads);
            let y = &session.run(&[("X", &array(&shape, &x.values))]).unwrap()[0].1;
            assert_close(
                floats(y),
                &Vec::from_iter(expected.iter().map(|&sum| sum as f32)),
                0.0,
                format_args!("{conv:?}"),
            );
        }
    }
}

/// A convolution between `QuantizeLinear` and `DequantizeLinear` nodes, and the values that its weights stand for.
fn qdq(conv: Conv, shape: &[i64], is_signed: bool, rng: &mut Rng) -> (Model, Vec<f32>) {
    let (w_shape, zero) =
        (conv.weight_shape(), Codes { values: vec![if is_signed { -20.0 } else { 108.0 }], is_signed });
    let [w, w_zero] = [w_shape.iter().product(), w_shape[0]].map(|len| Codes::new(len, true, rng));
    let scales = Vec::from_iter((0..w_shape[0]).map(|_| 1e-3 * (0.1 + rng.f32())));
    let quantize =
        Onnx::new("QuantizeLinear", &[]).result("Q").shaped_input("X", shape).stored("S", &array(&[], &[STEP]));
    let weights = w
        .operand(Onnx::new("DequantizeLinear", &[]).result("V"), "W", &w_shape)
        .stored("WS", &array(&w_shape[..1], &scales));
    let graph = zero.operand(quantize, "Z", &[]).node("DequantizeLinear", &["Q", "S", "Z"], "D");
    let graph = graph.and(w_zero.operand(weights, "WZ", &w_shape[..1]).int("axis", 0));
    let graph = graph.and(conv.attributes(Onnx::new("Conv", &[]).result("C").operand("D").operand("V"))).then(
        "Relu",
        &["C"],
        "Y",
    );
    let values = w
        .centred(&w_zero)
        .into_iter()
        .enumerate()
        .map(|(at, code)| code * scales[at / (w.values.len() / scales.len())]);
    (load(&graph.file()).unwrap(), values.collect())
}

const STEP: f32 = 0.004;

#[test]
fn a_convolution_between_quantizers_gives_what_its_floats_would() {
    let mut rng = Rng::with_seed(2);
    for is_signed in [false, true, false, true] {
        let (conv, size @ [rows, height, width]) = random_conv(&mut rng);
        let ((model, w), x) =
            (qdq(conv, &[0; 4], is_signed, &mut rng), noise(&[rows, conv.groups * conv.channels, height, width], 0));
        let rounded =
            Vec::from_iter(floats(&x).iter().map(|x| (x / STEP).round_ties_even().clamp(-108.0, 147.0) * STEP));
        let expected = Vec::from_iter(conv.sums(size, &rounded, &w).into_iter().map(|sum| sum.max(0.0)));
        assert_close(floats(&run(&model, &[("X", &x)]).unwrap()[0]), &expected, 2e-6, format_args!("{conv:?}"));
    }
}

#[test]
fn a_quantised_convolution_streams_with_the_bits_of_a_whole_run() {
    let conv = Conv { pads: [0, 4, 0, 0], dilations: [1, 2], ..Conv::same(18, 20, [1, 3]) };
    let ((model, _), x) = (qdq(conv, &[1, 18, 1, 0], false, &mut Rng::with_seed(3)), noise(&[1, 18, 1, 23], 0));
    let by_steps =
        |all: &Array| Vec::from_iter((0..23).flat_map(|step| floats(all).iter().skip(step).step_by(23).copied()));
    let whole = by_steps(&run(&model, &[("X", &x)]).unwrap()[0]);
    [1, 5, 23].into_iter().for_each(|block| assert_eq!(play(&model, &by_steps(&x), block), whole));
}

#[test]
fn a_long_sum_of_codes_is_exact_where_floats_would_round() {
    // The first half of the terms adds up to about 2^26, and the second takes that away again.
    let (depth, mut rng) = (4096, Rng::with_seed(4));
    let x = Vec::from_iter((0..depth).map(|_| f32::from(rng.u8(240..))));
    let w = Codes {
        values: (0..depth).map(|at| f32::from(rng.u8(120..128)) * if at < depth / 2 { 1.0 } else { -1.0 }).collect(),
        is_signed: true,
    };
    let product = w.operand(Onnx::new("MatMulInteger", &["Y"]).operand("Q"), "W", &[depth, 1]);
    let model = load(&Onnx::new("Cast", &[]).result("Q").input("X").int("to", 2).and(product).file()).unwrap();
    let expected = x.iter().zip(&w.values).map(|(x, w)| (x * w) as i64).sum::<i64>();
    assert_eq!(run(&model, &[("X", &array(&[1, depth], &x))]).unwrap()[0].as_i64(), Some(&[expected][..]));
}

#[test]
fn a_nan_has_the_code_of_zero_for_all_that_read_it() {
    let quantize =
        Onnx::new("QuantizeLinear", &[]).result("Q").input("X").stored("S", &array(&[], &[0.5])).raw("Z", 2, &[], &[7]);
    let graph = quantize.then("DequantizeLinear", &["Q", "S", "Z"], "D").then("Identity", &["Q"], "codes");
    let outputs =
        run(&load(&graph.file()).unwrap(), &[("X", &array(&[3], &[f32::NAN, f32::INFINITY, -1e30]))]).unwrap();
    assert_eq!((floats(&outputs[0]), outputs[1].as_i64().unwrap()), (&[0.0, 124.0, -3.5][..], &[7, 255, 0][..]));
}
