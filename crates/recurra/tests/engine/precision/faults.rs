//! Faults that users have met in other libraries' low precision.

use recurra::{Batch, Cell, Convention, Isa, Precision, Quantization, Rnn, Spec, Stream, Workspace, bf16};

use super::products::integer_sums;
use super::{initial_weights, largest_difference, pack, precisions};
use crate::support::{assert_same_bits, noise, tiers};

#[test]
fn int8_does_not_saturate() {
    let precision = Quantization::unsigned(1.0, 0.0, &[1.0]).into();
    assert_eq!(integer_sums(&[127.0; 64], &[255.0; 64], [64, 1], &precision), [2_072_640.0]);
    let automatic = integer_sums(&[127.0, 0.0].repeat(64), &[255.0; 128], [128, 1], &Precision::Int8);
    assert_eq!(automatic, [2_072_640.0]);
}

#[test]
fn a_scale_couples_no_rows_and_nor_does_a_nan() {
    for &(_, cell) in &Cell::NAMED[..3] {
        let (spec, input) = (Spec::new(cell, 10, 20), noise(2 * 5 * 10));
        for (precision, isa) in
            precisions(&spec).iter().flat_map(|precision| tiers().into_iter().map(move |isa| (precision, isa)))
        {
            let rnn = pack(&spec, &initial_weights(&spec), precision, isa);
            let run = |change: &dyn Fn(&mut [f32])| {
                let mut input = input.clone();
                change(&mut input[50..]);
                rnn.run(&Batch::batch_first(&input, 2, 5)).unwrap().0
            };
            let (plain, context) = (run(&|_| ()), format!("{cell} in {precision} on {isa}"));
            for factor in [1000.0, 1e30, 1e-30, 0.0] {
                let scaled = run(&|row| row.iter_mut().for_each(|value| *value *= factor));
                assert_same_bits(&scaled[..100], &plain[..100], &context);
                assert!(scaled[100..].iter().all(|value| value.abs() <= 1.01), "{factor} with {context}");
            }
            let infinity = (*precision == Precision::Int8).then_some([f32::INFINITY, f32::NEG_INFINITY]);
            for poison in
                [f32::NAN, -f32::NAN, f32::from_bits(!0 >> 1)].into_iter().chain(infinity.into_iter().flatten())
            {
                let poisoned = run(&|row| row[9] = poison);
                assert_same_bits(&poisoned[..100], &plain[..100], &context);
                assert!(poisoned[100..].iter().all(|value| value.is_nan()), "{poison} with {context}");
            }
        }
    }
}

#[test]
fn int8_neither_drifts_nor_loses_its_state() {
    const BLOCK: usize = 1000;
    let spec = Spec::new(Cell::gru_lbr(), 8, 256);
    let (weights, mut rng) = (initial_weights(&spec), fastrand::Rng::with_seed(5));
    let rnns = [Precision::F32, Precision::Int8, precisions(&spec).remove(5)];
    let rnns = rnns.map(|precision| Rnn::with_options(&spec, &weights, precision).unwrap());
    let (mut streams, mut errors) = (rnns.each_ref().map(|rnn| Stream::new(rnn, 1).unwrap()), Vec::new());
    for block in 0..100 {
        let input = Vec::from_iter((0..BLOCK * 8).map(|_| 2.0 * rng.f32() - 1.0));
        let saved = streams.each_ref().map(|stream| stream.state().clone());
        let outputs = streams.each_mut().map(|stream| {
            let mut output = vec![f32::NAN; BLOCK * 256];
            stream.process(&input, &mut output).map(|()| output).unwrap()
        });
        errors.push([1, 2].map(|index| largest_difference(&outputs[index], &outputs[0])));
        for ((rnn, mut state), expected) in rnns.iter().zip(saved).zip(outputs).skip(1).filter(|_| block % 33 == 0) {
            let (mut found, mut done) = (vec![f32::NAN; BLOCK * 256], 0);
            for steps in [1, 7, 92].repeat(BLOCK / 100) {
                let (batch, mut copy) = (Batch::time_major(&input[done * 8..][..steps * 8], steps, 1), state.clone());
                let call = rnn.forward(&batch).state(&mut copy).output(&mut found[done * 256..][..steps * 256]);
                call.run(&mut Workspace::new()).unwrap();
                (state, done) = (copy, done + steps);
            }
            assert_same_bits(&found, &expected, rnn.precision());
        }
    }
    for index in 0..2 {
        let worst = |blocks: &[[f32; 2]]| blocks.iter().fold(0.0_f32, |worst, errors| worst.max(errors[index]));
        assert!(worst(&errors[50..]) < 1.3 * worst(&errors[..5]) && worst(&errors) < 0.04, "{errors:?}");
    }
}

#[test]
fn bf16_runs_everywhere_and_matches_f32_on_the_rounded_values() {
    for cell in [Cell::lstm(), Cell::gru_lbr()] {
        let spec = Spec::new(cell, 33, 47);
        let values = Vec::from_iter(noise(9 * (33 + 47)).into_iter().map(|value| bf16::from_f32(value).to_f32()));
        let (batch, h) = (Batch::time_major(&values[..9 * 33], 1, 9), &values[9 * 33..]);
        for isa in tiers() {
            let [bf32, bf16] = [Precision::Bf32, Precision::Bf16]
                .map(|precision| pack(&spec, &initial_weights(&spec), &precision, isa));
            let wide = pack(&spec, &bf16.weights(Convention::OneDnn).unwrap(), &Precision::F32, isa);
            let [bf32, bf16, wide] = [bf32, bf16, wide].map(|rnn| {
                let mut output = vec![f32::NAN; h.len()];
                rnn.forward(&batch)
                    .initial_hidden(h)
                    .output(&mut output)
                    .run(&mut Workspace::new())
                    .map(|()| output)
                    .unwrap()
            });
            // The dot product adds the second of each pair first.
            assert!(
                largest_difference(&bf32, &wide)
                    <= if matches!(isa, Isa::Avx512Bf16 | Isa::Amx | Isa::NeonBf16) { 1e-6 } else { 0.0 },
                "{cell} on {isa}"
            );
            assert_eq!(bf16, Vec::from_iter(bf32.into_iter().map(|value| bf16::from_f32(value).to_f32())));
        }
    }
}
