//! What ONNX Runtime's optimiser and quantisers leave in a file.

use crate::cases;
use crate::protobuf::Onnx;
use crate::support::{load, noise};

pub const COMPOSITE: &[u8] = include_bytes!("../files/composite.zip");
const OPTIMISED: &[u8] = include_bytes!("../files/optimised.zip");

#[test]
fn every_operator_gives_the_answers_of_onnx_runtime() {
    cases::check_all(&cases::read(COMPOSITE), 2e-5);
}

#[test]
fn whole_models_give_the_answers_of_onnx_runtime() {
    cases::check_all(&cases::read(OPTIMISED), 2e-5);
}

#[test]
fn their_weights_are_packed_as_those_of_the_plain_operators_are() {
    for (name, case) in cases::read(OPTIMISED) {
        let layers = load(&case.file).unwrap().layers();
        let count =
            |kind| layers.iter().filter(|layer| layer.kind().starts_with(kind) && layer.kernel().is_some()).count();
        assert_eq!([count("conv"), count("dense")], [2, if name.starts_with("reader") { 1 } else { 7 }], "{name}");
    }
}

#[test]
fn what_cannot_be_honoured_is_named() {
    let of = |operator| Onnx::new(&format!("com.microsoft.{operator}"), &["y"]).input("x").stored("w", &noise(&[1], 1));
    for (node, reason) in [
        (of("FusedConv").string("activation", "Mish"), "FusedConv with the activation Mish"),
        (of("FusedConv").string("activation", "Clip"), "FusedConv with 0 activation_params for Clip"),
        (of("FusedGemm").int("activation", 1), "FusedGemm with an invalid activation"),
        (of("FusedMatMul").int("transC", 1), "FusedMatMul with the attribute transC"),
        (of("Gelu"), "Gelu with more inputs than 1"),
        (of("QGemm"), "QGemm without its input a_zero_point"),
        (
            of("QLinearGlobalAveragePool").input("").operand("w").int("channels_last", 1),
            "QLinearGlobalAveragePool with channels_last other than 0",
        ),
    ] {
        assert_eq!(load(&node.file()).unwrap().unsupported(), [format!("com.microsoft.{reason}")]);
    }
}
