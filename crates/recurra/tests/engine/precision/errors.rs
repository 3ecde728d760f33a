//! What a precision refuses.

use recurra::{Batch, Cell, Convention, Error, Precision, Quantization, Rnn, Spec, Weights, Workspace, bf16};

use super::initial_weights;
use crate::support::assert_refused;

const LSTM: Spec = Spec::new(Cell::lstm(), 2, 3);

fn pack(spec: Spec, precision: impl Into<Precision>) -> Result<Rnn, Error> {
    Rnn::with_options(&spec, &initial_weights(&spec), precision.into())
}

#[test]
fn scales_that_do_not_fit() {
    let fine = Quantization::signed(1.0, &[1.0]);
    assert_refused(pack(LSTM, Quantization::signed(0.0, &[1.0])), &["data scale", "found 0"]);
    assert_refused(pack(LSTM, Quantization::unsigned(1.0, f32::NAN, &[1.0])), &["data shift", "NaN"]);
    assert_refused(pack(LSTM, Quantization::signed(1.0, &[1.0; 3])), &["weight scales", "1 or 12", "found 3"]);
    assert_refused(pack(LSTM, Quantization::signed(1.0, &[-2.0])), &["weight scales", "-2"]);
    assert_refused(pack(LSTM.with_projection(2), fine.clone()), &["projection scales", "1 or 2"]);
    assert_refused(pack(LSTM, fine.with_projection_scales(&[1.0])), &["projection scales", "no projection"]);
}

#[test]
fn weights_that_the_type_cannot_hold() {
    for (precision, value) in [(Precision::F16, 7e4), (Precision::Int8, f32::NAN), (Precision::Int8, f32::INFINITY)] {
        let weights = Weights::from_fn(&LSTM, Convention::PyTorch, || value).unwrap();
        assert_refused(Rnn::with_options(&LSTM, &weights, precision.clone()), &["input weights", precision.name()]);
        let mut rnn = pack(LSTM, precision).unwrap();
        let before = rnn.stored_weights();
        assert!(rnn.repack(&weights).is_err() && rnn.stored_weights() == before);
    }
    assert_refused(pack(Spec::new(Cell::gru(), 65_537, 1), Precision::Int8), &["65537 inputs", "overflow"]);
    assert_refused(pack(LSTM, Precision::Int8).unwrap().trainable(), &["training in int8"]);
    assert_refused("int4".parse::<Precision>(), &["int4", "bf16"]);
}

#[test]
fn arrays_of_another_type() {
    let (workspace, batch) = (&mut Workspace::new(), Batch::time_major(&[0.0; 2], 1, 1));
    let bf16s = Batch::time_major(&[bf16::ONE; 2], 1, 1);
    assert_refused(pack(LSTM, Precision::F32).unwrap().run(&bf16s), &["the input", "expected f32,", "found bf16"]);
    let signed = pack(LSTM, Quantization::signed(1.0, &[1.0])).unwrap();
    assert_refused(
        signed.forward(&batch).output(&mut [0_u8; 3]).run(workspace),
        &["the output", "f32 or i8", "found u8"],
    );
    assert_refused(signed.forward(&batch).initial_cell(&[0_i8; 3]).run(workspace), &["initial cell state", "found i8"]);
    let rnn = pack(LSTM, Precision::Bf16).unwrap();
    assert_refused(
        rnn.forward(&batch).final_cell(&mut [bf16::ONE; 3]).run(workspace),
        &["final cell state", "found bf16"],
    );
    let augru = pack(Spec::new(Cell::augru(), 2, 3), Quantization::signed(1.0, &[1.0])).unwrap();
    assert_refused(augru.run(&batch.with_attention(&[1_i8])), &["the attention", "found i8"]);
}

#[test]
fn stored_weights_that_break_a_rule() {
    for (precision, start, bytes, words) in [
        (Precision::Int8, 0, &[100, 100][..], "pairs of weights"),
        (Precision::Int8, 12 * 2, &[0; 4], "positive steps"),
        (Precision::F16, 0, &[0, 0x7c], "finite weights"),
    ] {
        let mut stored = pack(LSTM, precision.clone()).unwrap().stored_weights().unwrap();
        let restore = |stored: &[u8]| Rnn::from_stored(&LSTM, Convention::OneDnn, stored, precision.clone());
        assert_refused(restore(&stored[1..]), &[&format!("{} bytes", stored.len())]);
        stored[start..][..bytes.len()].copy_from_slice(bytes);
        assert_refused(restore(&stored), &[words]);
    }
}
