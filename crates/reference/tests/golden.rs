//! Pins the reference to every forward output recorded in f32 or f64.

use recurra_reference::golden::{Case, System};
use recurra_reference::{Padding, State, Token, Trace};

const F32_TOLERANCE: f64 = 1e-6;
const F64_TOLERANCE: f64 = 1e-14;

#[test]
fn onednn() {
    for case in cases(System::OneDnn, 29) {
        let input = case.tensor("src_layer");
        let (steps, rows) = (input.shape[0], input.shape[1]);
        for row in 0..rows {
            let token = |t: usize| Token {
                attention: case.get("augru_attention").map_or(0.0, |scores| scores.values[t * rows + row]),
                ..Token::new(input.row(t * rows + row))
            };
            let tokens: Vec<_> = (0..steps).map(token).collect();
            let trace = run(&case, &tokens, ["src_iter", "src_iter_c"], row, rows);
            for (t, output) in trace.outputs.iter().enumerate() {
                check(&case, "dst_layer", t * rows + row, output, F32_TOLERANCE);
            }
            check_final_states(&case, &trace, ["dst_iter", "dst_iter_c"], row, rows, F32_TOLERANCE);
        }
    }
}

#[test]
fn pytorch() {
    for case in cases(System::PyTorch, 10) {
        let (input, batch_first) = (case.tensor("input"), case.flag("batch_first"));
        let (steps, rows) = (input.shape[usize::from(batch_first)], input.shape[usize::from(!batch_first)]);
        let lengths = case.get("lengths").map_or(vec![steps; rows], |lengths| lengths.to_indices());
        for (row, &length) in lengths.iter().enumerate() {
            let position = |t: usize| if batch_first { row * steps + t } else { t * rows + row };
            let token = |t: usize| Token { masked: t >= length, ..Token::new(input.row(position(t))) };
            let trace = run(&case, &(0..steps).map(token).collect::<Vec<_>>(), ["h_0", "c_0"], row, rows);
            for (t, output) in trace.outputs.iter().enumerate() {
                check(&case, "output", position(t), output, F64_TOLERANCE);
            }
            check_final_states(&case, &trace, ["h_n", "c_n"], row, rows, F64_TOLERANCE);

            let Some(batch_sizes) = case.get("batch_sizes") else { continue };
            let sorted = case.tensor("sorted_indices").to_indices();
            let mut position = sorted.iter().position(|&index| index == row).unwrap();
            for (output, live_rows) in trace.outputs[..length].iter().zip(batch_sizes.to_indices()) {
                check(&case, "packed_output", position, output, F64_TOLERANCE);
                position += live_rows;
            }
        }
    }
}

#[test]
fn paddle() {
    for case in cases(System::Paddle, 12) {
        let offsets = case.tensor("lod").to_indices();
        let batch_rows = case.tensor("batch_rows").to_indices();
        let cell_activation = case.spec().cell.cell_activation;
        for (row, bounds) in offsets.windows(2).enumerate() {
            let positions = bounds[0]..bounds[1];
            let tokens: Vec<_> = positions.clone().map(|at| Token::new(case.tensor("input").row(at))).collect();
            let trace = run(&case, &tokens, ["h0", "c0"], row, offsets.len() - 1);
            for (t, position) in positions.enumerate() {
                let step = trace.steps[0][t].as_ref().unwrap();
                check(&case, "hidden", position, &trace.outputs[t], F64_TOLERANCE);
                check(&case, "cell", position, &step.state.cell, F64_TOLERANCE);

                // These two are in batch order, and hold the activated g i f o and, despite the name, C(c').
                let batched = batch_rows.iter().position(|&source| source == position).unwrap();
                let gates = [2, 0, 1, 3].map(|gate| &step.gates[gate][..]).concat();
                let activated: Vec<_> = step.state.cell.iter().map(|&c| cell_activation.apply(c)).collect();
                check(&case, "batch_gate", batched, &gates, F64_TOLERANCE);
                check(&case, "batch_cell_pre_act", batched, &activated, F64_TOLERANCE);
            }
        }
    }
}

#[test]
fn megengine() {
    for case in cases(System::MegEngine, 5) {
        let input = case.tensor("input");
        let rows = input.shape[0];
        let mut arguments = vec![Vec::new(); 4];
        for row in 0..rows {
            let trace = run(&case, &[Token::new(input.row(row))], ["hx", "cx"], row, rows);
            check_final_states(&case, &trace, ["h_new", "c_new"], row, rows, F32_TOLERANCE);
            for (all_rows, gate) in arguments.iter_mut().zip(&trace.steps[0][0].as_ref().unwrap().arguments) {
                all_rows.extend_from_slice(gate);
            }
        }
        // Only the operator returns `gates`, which is declared [N, 4H] but stored [4, N, H].
        if case.attribute("entry") == "operator" {
            for (index, found) in arguments.concat().chunks(4 * case.spec().hidden_size).enumerate() {
                check(&case, "gates", index, found, F32_TOLERANCE);
            }
        }
    }
}

fn cases(system: System, count: usize) -> Vec<Case> {
    let cases = system.full_precision_cases();
    assert_eq!(cases.len(), count, "full-precision cases of {system:?}");
    cases
}

/// Runs one row, starting from the `[L·D, N, ..]` tensors of the given names, or from zero where they are absent.
fn run(case: &Case, tokens: &[Token], [hidden, cell]: [&str; 2], row: usize, rows: usize) -> Trace {
    let spec = case.spec();
    let state = |slot: usize| {
        let read = |name: &str| case.get(name).map(|tensor| tensor.row(slot * rows + row).to_vec());
        let zero = spec.zero_state();
        State { hidden: read(hidden).unwrap_or(zero.hidden), cell: read(cell).unwrap_or(zero.cell) }
    };
    case.network(row).run(tokens, &(0..spec.slots()).map(state).collect::<Vec<_>>(), Padding::Zero)
}

fn check_final_states(case: &Case, trace: &Trace, [hidden, cell]: [&str; 2], row: usize, rows: usize, tolerance: f64) {
    for (slot, state) in trace.final_states.iter().enumerate() {
        check(case, hidden, slot * rows + row, &state.hidden, tolerance);
        if !state.cell.is_empty() {
            check(case, cell, slot * rows + row, &state.cell, tolerance);
        }
    }
}

/// Compares `found` with one innermost vector of a recorded tensor.
fn check(case: &Case, tensor: &str, index: usize, found: &[f64], tolerance: f64) {
    let expected = case.tensor(tensor).row(index);
    assert_eq!(found.len(), expected.len(), "{}: width of {tensor}", case.name);
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() <= tolerance, "{}: {tensor}[{index}] has {expected}, not {found}", case.name);
    }
}
