//! Whole stacks with any mix of options: their accuracy, their bits, their weights and their memory.

use allocation_counter::measure;
use fastrand::Rng;
use recurra::{Batch, Cell, Convention, Direction, Precision, Rnn, Role, Spec, State, Weights, Workspace, bf16};
use recurra_reference::Activation;

use super::{initial_weights, largest_difference, pack, precisions};
use crate::support::random::{self, Sizes, pick};
use crate::support::{
    Call, Irregular, Model, Outcome, Sequences, assert_same_bits, assert_same_outcomes, noise, tiers, translate,
};

fn arbitrary(rng: &mut Rng) -> (Model, Sequences) {
    let spec = random::spec(rng);
    let (steps, rows, irregular) = (rng.size(1..7), pick(rng, &[1, 2, 5, 9, 30]), Irregular::arbitrary(rng));
    (Model::arbitrary(rng, spec), Sequences::random(rng, spec, steps, rows, irregular))
}

fn flat(outcomes: &[Outcome<f32>]) -> Vec<f32> {
    outcomes.iter().flat_map(|row| [&row.output[..], &row.hidden, &row.cell].concat()).collect()
}

#[test]
fn every_stack_stays_near_f32() {
    let (rng, mut compared) = (&mut Rng::with_seed(40), 0);
    for _ in 0..150 {
        let ((model, sequences), call) = (arbitrary(rng), Call::arbitrary(rng));
        // Others are steep or unbounded, and can amplify any error.
        let cells = [model.spec.cell].into_iter().chain(model.spec.reverse_cell);
        let mut activations =
            cells.flat_map(|cell| [cell.gate_activation, cell.candidate_activation, cell.cell_activation]);
        if !activations.all(|activation| matches!(activation, Activation::Sigmoid | Activation::Tanh)) {
            continue;
        }
        let (spec, weights) = (translate::spec(&model.spec), model.weights());
        let expected = flat(&call.run(&Rnn::new(&spec, &weights).unwrap(), &sequences));
        for precision in precisions(&spec) {
            let tolerance = match precision {
                Precision::F16 => 0.003,
                // The sum of two codes saturates sooner.
                Precision::StaticInt8(_) if spec.direction() == Direction::Sum => continue,
                Precision::StaticInt8(_) => 0.1,
                _ => 0.04,
            };
            for isa in tiers() {
                let error = largest_difference(
                    &flat(&call.run(&pack(&spec, &weights, &precision, isa), &sequences)),
                    &expected,
                );
                assert!(error < tolerance, "{error} in {precision} on {isa}, {call:?}, {sequences}");
            }
        }
        compared += 1;
    }
    assert!(compared > 50);
}

#[test]
fn f16_has_the_bits_of_f32_on_the_rounded_weights() {
    let rng = &mut Rng::with_seed(41);
    for _ in 0..60 {
        let ((model, sequences), call, isa) = (arbitrary(rng), Call::arbitrary(rng), pick(rng, &tiers()));
        let rnn = pack(&translate::spec(&model.spec), &model.weights(), &Precision::F16, isa);
        let wide = Rnn::with_options(rnn.spec(), &rnn.weights(model.convention).unwrap(), isa).unwrap();
        assert_same_outcomes(&call.run(&rnn, &sequences), &call.run(&wide, &sequences), &sequences);
    }
}

#[test]
fn a_row_keeps_its_bits_alone_and_in_pieces() {
    let rng = &mut Rng::with_seed(42);
    for _ in 0..50 {
        let (model, sequences) = arbitrary(rng);
        let (spec, weights) = (translate::spec(&model.spec), model.weights());
        for (precision, isa) in
            precisions(&spec).iter().flat_map(|precision| tiers().into_iter().map(move |isa| (precision, isa)))
        {
            let (rnn, context) = (pack(&spec, &weights, precision, isa), format!("{precision} on {isa}, {sequences}"));
            let (whole, row) = (Call::PLAIN.run(&rnn, &sequences), rng.size(..sequences.rows.len()));
            assert_same_outcomes(&Call::PLAIN.run(&rnn, &sequences.select(&[row])), &whole[row..=row], &context);
            if spec.direction() == Direction::Forward {
                let cut = rng.size(..=sequences.steps);
                let first = Call::PLAIN.run(&rnn, &sequences.window(0..cut, None));
                let mut second = Call::PLAIN.run(&rnn, &sequences.window(cut..sequences.steps, Some(&first)));
                second.iter_mut().zip(first).for_each(|(second, first)| drop(second.output.splice(..0, first.output)));
                assert_same_outcomes(&second, &whole, &context);
            }
        }
    }
}

#[test]
fn every_tile_and_any_threads_give_the_same_bits() {
    let (steps, most) = (3, 26);
    for (cell, inputs, hidden) in [(Cell::lstm(), 1100, 67), (Cell::gru_lbr(), 21, 200), (Cell::gru(), 5, 165)] {
        let spec = Spec::new(cell, inputs, hidden);
        let (weights, input) = (initial_weights(&spec), noise(most * steps * inputs));
        for (precision, isa) in
            precisions(&spec).iter().flat_map(|precision| tiers().into_iter().map(move |isa| (precision, isa)))
        {
            let rnn = pack(&spec, &weights, precision, isa);
            let run = |rows: usize, threads: usize| {
                let (batch, mut output) = (
                    Batch::batch_first(&input[..rows * steps * inputs], rows, steps),
                    vec![f32::NAN; rows * steps * hidden],
                );
                rnn.forward(&batch).output(&mut output).run(&mut Workspace::new().with_threads(threads)).unwrap();
                output
            };
            let whole = run(most, 1);
            for (rows, threads) in (1..=9).map(|rows| (rows, 1)).chain([(3, 2), (23, 3), (most, 8)]) {
                let context = format_args!("{rows} rows of {cell} in {precision} on {isa}");
                assert_same_bits(&run(rows, threads), &whole[..rows * steps * hidden], context);
            }
        }
    }
}

#[test]
fn unpacked_and_stored_weights_give_the_same_results_again() {
    let rng = &mut Rng::with_seed(43);
    for _ in 0..50 {
        let (model, sequences) = arbitrary(rng);
        let (spec, weights) = (translate::spec(&model.spec), model.weights());
        for precision in precisions(&spec).into_iter().chain([Precision::F32]) {
            let stored = pack(&spec, &weights, &precision, recurra::Isa::Portable).stored_weights().unwrap();
            for isa in tiers() {
                let (rnn, context) =
                    (pack(&spec, &weights, &precision, isa), format!("{precision} on {isa}, {sequences}"));
                let unpacked = rnn.weights(rnn.convention()).unwrap();
                let mut repacked =
                    pack(&spec, &Model::random_in(rng, model.spec, model.convention).weights(), &precision, isa);
                repacked.repack(&weights).unwrap();
                let restored = Rnn::from_stored(&spec, model.convention, &stored, rnn.options()).unwrap();
                for again in [Rnn::with_options(rnn.spec(), &unpacked, rnn.options()).unwrap(), restored, repacked] {
                    assert!(again.stored_weights().unwrap() == stored, "{context}");
                    assert_same_outcomes(
                        &Call::PLAIN.run(&again, &sequences),
                        &Call::PLAIN.run(&rnn, &sequences),
                        &context,
                    );
                }
            }
        }
    }
}

#[test]
fn weights_take_a_half_or_a_quarter_and_nothing_else_is_kept() {
    let spec = Spec::new(Cell::lstm(), 256, 256).with_layers(2);
    let weights = initial_weights(&spec);
    for isa in tiers() {
        let whole = pack(&spec, &weights, &Precision::F32, isa).packed_bytes() as f64;
        for precision in precisions(&spec) {
            let share = if matches!(precision, Precision::Int8 | Precision::StaticInt8(_)) { 0.265 } else { 0.505 };
            let mut rnn = None;
            let held = measure(|| rnn = Some(pack(&spec, &weights, &precision, isa))).bytes_max;
            assert!(
                rnn.unwrap().packed_bytes() as u64 <= held && (held as f64) < share * whole,
                "{held} in {precision}"
            );
        }
    }
}

#[test]
fn a_call_and_a_repack_allocate_nothing() {
    for (&(_, cell), rows) in Cell::NAMED.iter().flat_map(|named| [(named, 1), (named, 30)]) {
        let spec = Spec::new(cell, 5, 20).with_layers(2).with_direction(Direction::Concat);
        let (weights, input, attention) = (initial_weights(&spec), noise(4 * rows * 5), noise(4 * rows));
        let batch = Batch::time_major(&input, 4, rows);
        let batch = if cell.kind().has_attention() { batch.with_attention(&attention) } else { batch };
        for precision in precisions(&spec) {
            let mut rnn = Rnn::with_options(&spec, &weights, precision).unwrap();
            let (mut memory, mut output) = (vec![0; rnn.workspace_size(4, rows, 1).unwrap()], vec![0.0; 4 * rows * 40]);
            let mut state = State::new(&spec, rows).unwrap();
            let allocations = measure(|| {
                rnn.repack(&weights).unwrap();
                rnn.forward(&batch)
                    .output(&mut output)
                    .state(&mut state)
                    .run(&mut Workspace::borrowed(&mut memory))
                    .unwrap();
            });
            assert_eq!(allocations.count_total, 0, "{rnn:?}");
        }
    }
}

#[test]
fn scales_follow_the_gates_whatever_the_convention() {
    let spec = Spec::new(Cell::lstm(), 3, 5);
    let (weights, precision) = (initial_weights(&spec), &precisions(&spec)[5]);
    let expected = Rnn::with_options(&spec, &weights, precision.clone()).unwrap().stored_weights().unwrap();
    let reordered = Rnn::new(&spec, &weights).unwrap().weights(Convention::Onnx).unwrap();
    assert_eq!(Rnn::with_options(&spec, &reordered, precision.clone()).unwrap().stored_weights().unwrap(), expected);
}

#[test]
fn a_narrower_layer_may_have_the_longer_stride() {
    // A row of 512 words is padded, and one of 520 is not.
    for (inputs, hidden) in [(512, 260), (520, 256), (1020, 512), (2048, 1020)] {
        let spec = Spec::new(Cell::rnn(recurra::Activation::Tanh), inputs, hidden);
        let spec = spec.with_layers(2).with_direction(Direction::Concat);
        let (weights, input) = (initial_weights(&spec), noise(20 * inputs));
        let [expected, others @ ..] = [Precision::F32, Precision::Bf32, Precision::Int8].map(|precision| {
            let rnn = Rnn::with_options(&spec, &weights, precision).unwrap();
            rnn.run(&Batch::time_major(&input, 20, 1)).unwrap().0
        });
        assert!(others.iter().all(|found| largest_difference(found, &expected) < 0.1));
    }
}

#[test]
fn weights_of_bf16_lose_nothing() {
    let (spec, values) = (Spec::new(Cell::gru(), 1, 1), [0.3, -1e-20, 7e30].map(bf16::from_f32));
    let roles = [Role::Input, Role::Recurrent, Role::Bias];
    let weights = roles.into_iter().fold(Weights::new(Convention::OneDnn), |all, role| all.with_widened(role, &values));
    let unpacked = Rnn::with_options(&spec, &weights, Precision::Bf16).unwrap().weights(Convention::OneDnn).unwrap();
    assert!(roles.into_iter().all(|role| unpacked.stacked(role).unwrap() == values.map(bf16::to_f32)));
}
