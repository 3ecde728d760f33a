//! Once sized, a single-threaded call allocates nothing.

use allocation_counter::measure;
use recurra::{Activation, Batch, Cell, Dense, Direction, Packing, Padding, Spec, State, Stream, Workspace};

use crate::support::{noise, seeded};

#[track_caller]
fn assert_no_allocation(work: impl FnOnce()) {
    assert_eq!(measure(work).count_total, 0);
}

#[test]
fn the_counter_counts() {
    assert_eq!(measure(|| drop(std::hint::black_box(noise(4)))).count_current, 0);
    assert!(measure(|| drop(std::hint::black_box(noise(4)))).count_total > 0);
}

#[test]
fn first_call_in_a_borrowed_workspace() {
    let (steps, rows) = (9, 120);
    let (tokens, packing) = (steps * rows, Packing::new(&[rows; 9]).unwrap());
    let (input, attention) = (noise(tokens * 5), noise(tokens));
    let flags: Vec<_> = attention.iter().map(|&x| x > 0.0).collect();
    let lengths: Vec<_> = (0..rows).map(|row| row % steps).collect();
    let (offsets, order): (Vec<_>, Vec<_>) = ((0..=rows).map(|row| row * steps).collect(), (0..rows).rev().collect());

    for &(_, cell) in Cell::NAMED {
        for direction in [Direction::Forward, Direction::Reverse, Direction::Concat, Direction::Sum] {
            let rnn = seeded(Spec::new(cell, 5, 20).with_layers(3).with_direction(direction));
            let mut memory = vec![0; rnn.workspace_size(steps, rows, 1).unwrap()];
            let mut output = vec![0.0; tokens * rnn.spec().output_size()];
            let mut state = State::new(rnn.spec(), rows).unwrap();
            assert_no_allocation(|| {
                let mut workspace = Workspace::borrowed(&mut memory);
                for batch in [
                    Batch::time_major(&input, steps, rows),
                    Batch::batch_first(&input, rows, steps).with_lengths(&lengths).with_mask(&flags),
                    Batch::packed(&input, &packing).with_state_rows(&order),
                    Batch::concatenated(&input, &offsets).with_resets(&flags),
                ] {
                    let batch = if cell.kind().has_attention() { batch.with_attention(&attention) } else { batch };
                    let forward = rnn.forward(&batch).output(&mut output).padding(Padding::Hold);
                    forward.state(&mut state).run(&mut workspace).unwrap();
                }
            });
        }
    }
}

#[test]
fn small_work_starts_no_thread() {
    let rnn = seeded(Spec::new(Cell::lstm(), 1, 16));
    let (mut stream, input) = (Stream::new(&rnn, 1).unwrap().with_threads(8).unwrap(), noise(10_000));
    let mut output = vec![0.0; 10_000 * 16];
    // Starting a thread would allocate.
    assert_no_allocation(|| stream.process(&input, &mut output).unwrap());
}

#[test]
fn streams_of_any_block_size() {
    let rnn = seeded(Spec::new(Cell::lstm().with_peepholes(), 2, 24).with_layers(2).with_projection(8));
    let head = Dense::new(8, 1, &noise(8), None, Activation::Softsign).unwrap();
    let (input, mut hidden, mut output) = (noise(3000 * 3 * 2), vec![0.0; 3000 * 3 * 8], vec![0.0; 3000 * 3]);
    let mut stream = Stream::new(&rnn, 3).unwrap();
    let saved = stream.state().clone();
    assert_no_allocation(|| {
        for tokens in [1, 0, 64, 3000].map(|steps| steps * 3) {
            stream.process(&input[..tokens * 2], &mut hidden[..tokens * 8]).unwrap();
            head.apply(&hidden[..tokens * 8], &mut output[..tokens]).unwrap();
            stream.state_mut().reset_row(1).unwrap();
            stream.set_state(&saved).unwrap();
        }
    });
}

#[test]
fn a_thousand_streams_share_one_copy_of_the_weights() {
    let rnn = seeded(Spec::new(Cell::lstm(), 128, 128));
    let stream = || Stream::new(&rnn, 1).unwrap().with_max_steps(1).unwrap();
    let peak = measure(|| drop((0..1000).map(|_| stream()).collect::<Vec<_>>())).bytes_max as usize;
    assert!(peak / 1000 < rnn.packed_bytes() / 50, "{peak} bytes beside {} of weights", rnn.packed_bytes());
}
