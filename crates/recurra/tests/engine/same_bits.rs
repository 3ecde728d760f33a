//! A row's results depend on nothing but the row: not on its batch, its layout, its calls or the threads.

use fastrand::Rng;
use recurra::{Rnn, Workspace};
use recurra_reference::{Cell, CellKind, Direction, Padding, Spec, Stacking};

use crate::support::random::Sizes;
use crate::support::translate::named_cells;
use crate::support::{
    Call, Grid, Irregular, Layout, Model, Outcome, Output, Sequences, States, assert_same_outcomes, isas, random,
};

/// Calls `check` on every instruction set, with small stacks of any options and then wider ones of each named cell.
fn for_each_case(adjust: impl Fn(Spec) -> Spec, check: impl Fn(&mut Rng, &Rnn, &Sequences)) {
    let rng = &mut Rng::with_seed(1);
    let mut cases: Vec<_> = (0..150).map(|_| (random::spec(rng), Irregular::arbitrary(rng))).collect();
    for cell in named_cells() {
        cases.extend([(1, 16), (70, 40), (260, 130)].map(|(i, h)| (Spec::new(cell, i, h), Irregular::NONE)));
    }
    for (spec, irregular) in cases {
        let model = Model::arbitrary(rng, adjust(spec));
        let (steps, rows) = (rng.size(2..=9), rng.size(2..=14));
        let sequences = Sequences::random(rng, model.spec, steps, rows, irregular);
        for isa in isas() {
            check(rng, &model.rnn(isa), &sequences);
        }
    }
}

/// The same stack, running one way only, so that it can be cut in time.
fn one_direction(spec: Spec) -> Spec {
    let direction = if spec.direction.count() == 2 { Direction::Forward } else { spec.direction };
    Spec { direction, reverse_cell: None, ..spec }
}

/// Runs `rows` as a batch of their own, and compares them with their share of `whole`.
#[track_caller]
fn check_rows(rnn: &Rnn, sequences: &Sequences, whole: &[Outcome<f32>], rows: &[usize]) {
    let expected: Vec<_> = rows.iter().map(|&row| whole[row].clone()).collect();
    let found = Call::PLAIN.run(rnn, &sequences.select(rows));
    assert_same_outcomes(&found, &expected, format_args!("rows {rows:?} on {} of {sequences}", rnn.isa()));
}

/// Runs `chunk` steps at a time in the stack's direction, carrying the state, and compares with one call.
#[track_caller]
fn check_chunks(rnn: &Rnn, sequences: &Sequences, call: Call, chunk: usize) {
    let mut starts: Vec<_> = (0..sequences.steps).step_by(chunk).collect();
    let mut sequences = sequences.clone();
    if sequences.spec.direction == Direction::Reverse {
        starts.reverse();
        // Backwards, a reset at the start of a chunk concerns the next call, which cannot see it.
        sequences.rows.iter_mut().flat_map(|row| &mut row.tokens).for_each(|token| token.reset = false);
    }
    let width = sequences.spec.output_size();
    let mut outputs = vec![vec![f32::NAN; sequences.steps * width]; sequences.rows.len()];
    let mut latest: Option<Vec<Outcome<f32>>> = None;
    for start in starts {
        let window = sequences.window(start..sequences.steps.min(start + chunk), latest.as_deref());
        for (output, part) in outputs.iter_mut().zip(latest.insert(call.run(rnn, &window))) {
            output[start * width..][..part.output.len()].copy_from_slice(&part.output);
        }
    }
    let found: Vec<_> =
        latest.unwrap().into_iter().zip(outputs).map(|(last, output)| Outcome { output, ..last }).collect();
    let context = format_args!("chunks of {chunk} on {}, {call:?}, {sequences}", rnn.isa());
    assert_same_outcomes(&found, &call.run(rnn, &sequences), context);
}

#[test]
fn batch_size_and_row_order() {
    for_each_case(
        |spec| spec,
        |rng, rnn, sequences| {
            let whole = Call::PLAIN.run(rnn, sequences);
            let mut rows: Vec<_> = (0..whole.len()).collect();
            for size in [1, 2, 3, 5, rows.len()] {
                rng.shuffle(&mut rows);
                check_rows(rnn, sequences, &whole, &rows[..size.min(rows.len())]);
            }
        },
    );
}

#[test]
fn batches_of_many_bands() {
    let rng = &mut Rng::with_seed(2);
    for cell in named_cells() {
        let model = Model::random(rng, Spec::new(cell, 270, 20));
        let sequences = Sequences::random(rng, model.spec, 2, 300, Irregular::NONE);
        for isa in isas() {
            let rnn = model.rnn(isa);
            let whole = Call::PLAIN.run(&rnn, &sequences);
            for rows in [0..1, 299..300, 250..260, 100..140] {
                check_rows(&rnn, &sequences, &whole, &rows.collect::<Vec<_>>());
            }
        }
    }
}

#[test]
fn poisoned_neighbours() {
    for_each_case(
        |spec| spec,
        |rng, rnn, sequences| {
            let kept = rng.size(..sequences.rows.len());
            let mut poisoned = sequences.clone();
            for (index, row) in poisoned.rows.iter_mut().enumerate().filter(|&(index, _)| index != kept) {
                let poison = [f64::NAN, f64::INFINITY, -1e30][index % 3];
                row.tokens.iter_mut().for_each(|token| token.input.fill(poison));
            }
            check_rows(rnn, sequences, &Call::PLAIN.run(rnn, &poisoned), &[kept]);
        },
    );
}

#[test]
fn cutting_into_calls() {
    for_each_case(one_direction, |rng, rnn, sequences| {
        let call = Call { padding: random::pick(rng, &[Padding::Zero, Padding::Hold]), ..Call::PLAIN };
        check_chunks(rnn, sequences, call, 1);
        check_chunks(rnn, &sequences.select(&[0]), call, rng.size(1..=4));
    });
}

#[test]
fn cutting_long_sequences_into_calls() {
    let rng = &mut Rng::with_seed(3);
    for cell in named_cells() {
        for (input, hidden, rows) in [(1, 8, 1), (20, 33, 3)] {
            let model = Model::random(rng, Spec { layers: 2, ..Spec::new(cell, input, hidden) });
            let sequences = Sequences::random(rng, model.spec, 600, rows, Irregular::NONE);
            for isa in isas() {
                check_chunks(&model.rnn(isa), &sequences, Call::PLAIN, 7);
                check_chunks(&model.rnn(isa), &sequences, Call::PLAIN, 257);
            }
        }
    }
}

#[test]
fn layouts_and_ways_of_calling() {
    for_each_case(
        |spec| spec,
        |rng, rnn, sequences| {
            let mut expected = Call::PLAIN.run(rnn, sequences);
            let (layout, output) = (Layout::Padded(Grid::arbitrary(rng)), Output::Strided(Grid::arbitrary(rng)));
            let dense = Layout::DENSE.map(|layout| Call { layout, states: States::InPlace, ..Call::PLAIN });
            for call in dense.into_iter().chain([Call { layout, output, ..Call::PLAIN }]) {
                let context = format_args!("{call:?} on {}, {sequences}", rnn.isa());
                assert_same_outcomes(&call.run(rnn, sequences), &expected, context);
            }

            expected.iter_mut().for_each(|outcome| outcome.output.clear());
            let found = Call { output: Output::Omitted, ..Call::PLAIN }.run(rnn, sequences);
            assert_same_outcomes(&found, &expected, format_args!("final states only on {}, {sequences}", rnn.isa()));
        },
    );
}

/// Runs twice on each thread count, since the second call finds the team already started.
fn check_threads(spec: Spec, steps: usize, rows: usize, irregular: Irregular) {
    let rng = &mut Rng::with_seed(4);
    let (model, sequences) = (Model::random(rng, spec), Sequences::random(rng, spec, steps, rows, irregular));
    for isa in isas() {
        let rnn = model.rnn(isa);
        let call = Call { padding: Padding::Hold, ..Call::PLAIN };
        let expected = call.run(&rnn, &sequences);
        for threads in [2, 3, 8] {
            let context = format!("{threads} threads on {isa}, {sequences}");
            assert_same_outcomes(&Call { threads, ..call }.run(&rnn, &sequences), &expected, &context);
        }
        let mut workspace = Workspace::new().with_threads(2);
        for _ in 0..2 {
            let found = call.run_in(&rnn, &sequences, &mut workspace);
            assert_same_outcomes(&found, &expected, format_args!("a reused workspace on {isa}, {sequences}"));
        }
    }
}

#[test]
fn threads_sharing_directions() {
    for (kind, direction, stacking) in [
        (CellKind::Lstm, Direction::Concat, Stacking::Merged),
        (CellKind::Gru, Direction::Sum, Stacking::Merged),
        (CellKind::AugruLbr, Direction::Sum, Stacking::Independent),
        (CellKind::Rnn, Direction::Concat, Stacking::Independent),
    ] {
        let spec = Spec { layers: 2, direction, stacking, ..Spec::new(Cell::new(kind), 40, 99) };
        check_threads(spec, 70, 1, Irregular::NONE);
        check_threads(spec, 12, 21, Irregular::ALL);
    }
}

#[test]
fn threads_sharing_rows() {
    for cell in named_cells() {
        check_threads(Spec::new(cell, 30, 67), 6, 131, Irregular::NONE);
        check_threads(
            Spec { layers: 2, direction: Direction::Reverse, ..Spec::new(cell, 30, 67) },
            8,
            75,
            Irregular::ALL,
        );
    }
}

#[test]
fn threads_sharing_hidden_units() {
    for (kind, hidden, projection) in [
        (CellKind::Lstm, 300, None),
        (CellKind::Lstm, 417, Some(211)),
        (CellKind::Gru, 389, None),
        (CellKind::AugruLbr, 512, None),
        (CellKind::Rnn, 520, None),
    ] {
        let spec = Spec { projection, ..Spec::new(Cell::new(kind), 33, hidden) };
        check_threads(spec, 40, 1, Irregular::NONE);
        check_threads(Spec { direction: Direction::Sum, ..spec }, 12, 3, Irregular::ALL);
    }
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it starts threads")]
fn callers_sharing_one_stack() {
    let rng = &mut Rng::with_seed(5);
    let model = Model::random(rng, Spec::new(Cell::new(CellKind::Lstm), 9, 40));
    let sequences = Sequences::random(rng, model.spec, 50, 3, Irregular::ALL);
    for isa in isas() {
        let rnn = model.rnn(isa);
        let expected = Call::PLAIN.run(&rnn, &sequences);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert_same_outcomes(&Call::PLAIN.run(&rnn, &sequences), &expected, isa));
            }
        });
    }
}
