//! The accuracy of a graph's functions, and its edges: doubles, subnormal numbers and sizes.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use recurra::Precision;
use recurra_model::{LoadOptions, Model};

use crate::protobuf::Onnx;
use crate::support::{array, assert_refused, floats, load, noise, run};

fn node(operator: &str) -> Onnx {
    Onnx::new(operator, &["Y"]).input("X")
}

/// The graph's last output.
fn apply(graph: &Onnx, shape: &[usize], x: &[f32]) -> Vec<f32> {
    floats(&run(&load(&graph.file()).unwrap(), &[("X", &array(shape, x))]).unwrap().pop().unwrap()).to_vec()
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn softplus(x: f64) -> f64 {
    x.exp().ln_1p()
}

/// By the series 2/√π e^(-x²) Σ x (2x²)ⁿ / (2n + 1)!!, whose terms have one sign.
fn erf(x: f64) -> f64 {
    let x = x.clamp(-6.0, 6.0);
    let terms = (1..200).scan(x, |term, n| Some(std::mem::replace(term, *term * 2.0 * x * x / f64::from(2 * n + 1))));
    FRAC_2_SQRT_PI * (-x * x).exp() * terms.sum::<f64>()
}

/// In the tail, by Laplace's continued fraction.
fn erfc(x: f64) -> f64 {
    let fraction = || (1..100).rev().fold(x, |tail, n| x + f64::from(n) / 2.0 / tail);
    if x < 2.0 { 1.0 - erf(x) } else { FRAC_2_SQRT_PI / 2.0 * (-x * x).exp() / fraction() }
}

#[test]
fn functions_keep_their_relative_error_down_to_the_smallest_normal_number() {
    let by_tanh = |x: f64| x * sigmoid(2.0 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI * (x + 0.044_715 * x.powi(3)));
    let fused = Onnx::new("MatMul", &[]).result("Z").input("X").stored("W", &array(&[1, 1], &[1.0])).then(
        "Sigmoid",
        &["Z"],
        "Y",
    );
    let functions = [
        (node("Exp"), f64::exp as fn(f64) -> f64, 3e-7),
        (node("Sigmoid"), sigmoid, 5e-7),
        (fused, sigmoid, 5e-7),
        (node("Tanh"), f64::tanh, 5e-7),
        (node("Softplus"), softplus, 1e-6),
        (node("Elu"), |x| if x < 0.0 { x.exp_m1() } else { x }, 5e-7),
        (node("Erf"), erf, 6e-7),
        (node("Swish"), |x| x * sigmoid(x), 1e-6),
        (node("Mish"), |x| x * softplus(x).tanh(), 2e-6),
        (node("Gelu"), |x| x * erfc(-x * FRAC_1_SQRT_2) / 2.0, 6e-6),
        (node("Gelu").string("approximate", "tanh"), by_tanh, 1e-5),
    ];
    let small = (0..370).flat_map(|power| [1.0, -1.0].map(|sign| sign * 10_f32.powf(power as f32 / -10.0)));
    let x = Vec::from_iter((-95_000..88_700).step_by(3).map(|x| x as f32 / 1000.0).chain(small));
    for (index, (graph, exact, bound)) in functions.iter().enumerate() {
        for (&x, y) in x.iter().zip(apply(graph, &[x.len(), 1], &x)) {
            let exact = exact(x.into());
            let error = (f64::from(y) - exact).abs();
            let is_close = if exact.abs() < 1.18e-38 { error < 1.18e-38 } else { error < bound * exact.abs() };
            assert!(is_close, "function {index} of {x} is {y}, not {exact}");
        }
        assert!(apply(graph, &[1, 1], &[f32::NAN])[0].is_nan(), "function {index}");
    }
    assert_eq!(apply(&node("Exp"), &[3], &[f32::NEG_INFINITY, 0.0, 89.0]), [0.0, 1.0, f32::INFINITY]);
    for graph in [node("Swish"), node("Mish"), node("Gelu"), node("Gelu").string("approximate", "tanh")] {
        assert_eq!(apply(&graph, &[3], &[-1e30, 0.0, 1e30]), [0.0, 0.0, 1e30]);
    }
}

#[test]
fn softmax_and_its_logarithm_keep_their_relative_error() {
    let x = Vec::from_iter((0..860).flat_map(|gap| [3.3, 3.3 - gap as f32 / 10.0, -83.0]));
    let [plain, log] = ["Softmax", "LogSoftmax"].map(|operator| apply(&node(operator), &[860, 3], &x));
    for (index, &value) in x.iter().enumerate() {
        let [largest, others @ ..] = [0, 1, 2].map(|class| f64::from(x[index / 3 * 3 + class]));
        let exact =
            f64::from(value) - largest - others.iter().map(|other| (other - largest).exp()).sum::<f64>().ln_1p();
        assert!((f64::from(log[index]) / exact - 1.0).abs() < 1e-5, "{} for {exact}", log[index]);
        assert!((f64::from(plain[index]) / exact.exp() - 1.0).abs() < 1e-5, "{} for e^{exact}", plain[index]);
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "only x86-64 flushes subnormal numbers")]
fn subnormal_numbers_count_as_zero_unless_the_graph_has_one_for_a_bound() {
    let weights = array(&[2, 1, 1], &[1e30; 2]);
    let graphs =
        [node("Mul").stored("W", &weights), node("ReduceSum"), node("Conv").stored("W", &weights).int("group", 2)];
    for graph in graphs {
        assert!(apply(&graph, &[1, 2, 8], &[1e-39; 16]).iter().all(|&y| y == 0.0));
    }
    let floored = node("Add").stored("floor", &array(&[], &[1e-38])).then("Log", &["Y"], "Z");
    assert!((apply(&floored, &[1], &[0.0])[0] + 87.498).abs() < 1e-3);
}

#[test]
fn arithmetic_in_f64_needs_a_type() {
    let constant =
        |operator, value: f64| Onnx::new(operator, &["Y"]).double_input("X").raw("C", 11, &[1], &value.to_le_bytes());
    let cast = |to| Onnx::new("Cast", &["Y"]).double_input("X").int("to", to).then("Neg", &["Y"], "Z");
    let widened = node("Cast").int("to", 11).then("Identity", &["Y"], "Z").then("Sqrt", &["Z"], "W");
    let like_integers = Onnx::new("CastLike", &["Y"]).double_input("X").integer_input("N");
    for graph in [like_integers, constant("Sub", 1.7e9), constant("Greater", 1.7e9), cast(7), widened] {
        assert_refused(load(&graph.file()), &["f64", "`dtype` option"]);
        Model::from_bytes(&graph.file(), &LoadOptions::new().with_dtype(Precision::F32)).unwrap();
    }
    for graph in [cast(1), node("Cast").int("to", 11), constant("Concat", 1.0).int("axis", 0)] {
        load(&graph.file()).unwrap();
    }
    assert_refused(load(&constant("Concat", 1e39).file()), &["`C`", "fit f32", "1e39"]);
}

#[test]
fn a_range_is_counted_in_f64() {
    for (limit, start, len) in [(3.3, -1.0, 43), (0.3, 0.0, 4)] {
        let [start, step] = [start, 0.1].map(|value| array(&[], &[value]));
        let graph = Onnx::new("Range", &["Y"]).stored("start", &start).input("X").stored("step", &step);
        assert_eq!(apply(&graph, &[], &[limit]).len(), len);
    }
}

/// The answers are those of ONNX's reference.
#[test]
fn a_transposed_convolution_that_strides_past_its_window_is_padded_as_specified() {
    for (mode, taps, expected) in [
        ("SAME_UPPER", 2, [0, 1, 10, 0, 2, 20, 0, 3, 30]),
        ("SAME_LOWER", 2, [1, 10, 0, 2, 20, 0, 3, 30, 0]),
        ("SAME_UPPER", 1, [0, 1, 0, 0, 2, 0, 0, 3, 0]),
        ("SAME_LOWER", 1, [0, 1, 0, 0, 2, 0, 0, 3, 0]),
    ] {
        let graph = node("ConvTranspose").stored("W", &array(&[1, 1, taps], &[1.0, 10.0][..taps]));
        let found = apply(&graph.ints("strides", &[3]).string("auto_pad", mode), &[1, 1, 3], &[1.0, 2.0, 3.0]);
        assert_eq!(found, expected.map(|value| value as f32), "{mode}");
    }
}

#[test]
fn a_layer_norm_has_the_same_bits_in_one_kernel_as_in_its_parts() {
    for width in [2, 7, 16, 33, 100, 256] {
        let (x, scale) = (noise(&[5, width], 1), noise(&[width], 2));
        // Asking for the mean keeps the parts apart.
        let [whole, parts] = [&["y"][..], &["y", "mean"]].map(|outputs| {
            let file = Onnx::new("LayerNormalization", outputs).input("x").stored("scale", &scale).file();
            run(&load(&file).unwrap(), &[("x", &x)]).unwrap().remove(0)
        });
        assert_eq!(whole, parts);
    }
}

#[test]
fn sines_and_cosines_keep_their_relative_error_at_any_angle() {
    assert_eq!(apply(&node("Cos"), &[3], &[0.0, 1e-4, std::f32::consts::PI]), [1.0, 1.0, -1.0]);
    // The floats that are nearest to multiples of π/2 are the hardest.
    let zeros = (-6000..6000).step_by(7).map(|turns| (f64::from(turns) * std::f64::consts::FRAC_PI_2) as f32);
    let spread =
        floats(&noise(&[4000], 0)).to_vec().into_iter().zip((-20..20).cycle()).map(|(x, power)| x * 2_f32.powi(power));
    let x = Vec::from_iter(zeros.chain(spread).chain([0.0, 8191.999, 8192.0, -1e30, f32::INFINITY, f32::NAN]));
    for (operator, function) in [("Sin", f64::sin as fn(f64) -> f64), ("Cos", f64::cos)] {
        for (&x, y) in x.iter().zip(apply(&node(operator), &[x.len()], &x)) {
            let expected = function(x.into());
            assert!(
                (f64::from(y) - expected).abs() <= 3e-7 * expected.abs() || y.is_nan() && expected.is_nan(),
                "{operator}({x}) = {y}"
            );
        }
    }
}

#[test]
fn the_logarithm_keeps_its_relative_error_and_its_edges() {
    let spread = (f32::MIN_POSITIVE.to_bits()..f32::MAX.to_bits()).step_by(400_009).map(f32::from_bits);
    let x = Vec::from_iter(
        spread.chain((-300..300).map(|step| 1.0 + step as f32 * 1.3e-3)).chain([1.0_f32.next_up(), f32::MAX]),
    );
    for (&x, y) in x.iter().zip(apply(&node("Log"), &[x.len()], &x)) {
        assert!((f64::from(y) - f64::from(x).ln()).abs() <= 2e-7 * f64::from(x).ln().abs(), "ln({x}) = {y}");
    }
    let edges = apply(&node("Log"), &[6], &[0.0, -0.0, f32::INFINITY, -1.0, f32::NEG_INFINITY, f32::NAN]);
    assert_eq!(edges[..3], [f32::NEG_INFINITY, f32::NEG_INFINITY, f32::INFINITY]);
    assert!(edges[3..].iter().all(|y| y.is_nan()));
}
