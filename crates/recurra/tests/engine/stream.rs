//! Streaming.

use recurra::{Batch, Cell, Direction, Spec, State, Stream};

use crate::support::{assert_refused, assert_same_bits, noise, seeded};

const SPEC: Spec = Spec::new(Cell::lstm(), 2, 5).with_layers(2);

fn process(stream: &mut Stream, input: &[f32]) -> Vec<f32> {
    let mut output = vec![f32::NAN; input.len() / 2 * 5];
    stream.process(input, &mut output).unwrap();
    output
}

#[test]
fn any_blocks_give_the_bits_of_one_call() {
    let (rnn, input) = (seeded(SPEC), noise(300 * 3 * 2));
    let (expected, last) = rnn.run(&Batch::time_major(&input, 300, 3)).unwrap();
    for (block, max_steps) in [(1, 1), (7, 3), (92, 0), (300, 1000)] {
        let mut stream = Stream::new(&rnn, 3).unwrap().with_max_steps(max_steps).unwrap();
        let found: Vec<_> = input.chunks(block * 3 * 2).flat_map(|block| process(&mut stream, block)).collect();
        assert_same_bits(&found, &expected, format!("blocks of {block}"));
        assert_eq!(stream.state(), &last);
    }
}

#[test]
fn a_saved_state_resumes_in_another_stream() {
    let (rnn, input) = (seeded(SPEC), noise(20));
    let [mut first, mut second] = [(); 2].map(|()| Stream::new(&rnn, 1).unwrap());
    process(&mut first, &input);
    second.set_state(first.state()).unwrap();
    assert_eq!(process(&mut first, &input), process(&mut second, &input));
}

#[test]
fn only_the_streams_that_have_input_are_stepped() {
    let (rnn, input) = (seeded(SPEC), noise(4 * 2 * 2));
    let (mut pool, mut pair) = (Stream::new(&rnn, 5).unwrap(), Stream::new(&rnn, 2).unwrap());
    for _ in 0..2 {
        let mut output = [0.0; 4 * 2 * 5];
        pool.process_batch(&Batch::time_major(&input, 4, 2).with_state_rows(&[4, 1]), &mut output).unwrap();
        assert_eq!(output[..], process(&mut pair, &input));
    }
    let mut expected = State::new(&SPEC, 5).unwrap();
    expected.copy_row(4, pair.state(), 0).unwrap();
    expected.copy_row(1, pair.state(), 1).unwrap();
    assert_eq!(pool.state(), &expected);
}

#[test]
fn misuse_is_an_error_and_spares_the_state() {
    assert_refused(Stream::new(&seeded(SPEC.with_direction(Direction::Reverse)), 1), &["streaming", "Reverse"]);
    let mut stream = Stream::new(&seeded(SPEC), 2).unwrap();
    process(&mut stream, &noise(8));
    let before = stream.state().clone();
    assert_refused(stream.process(&[0.0; 6], &mut [0.0; 15]), &["input", "[2, 2]", "6 values"]);
    assert_refused(stream.process(&[0.0; 4], &mut [0.0; 5]), &["output", "[1, 2, 5]"]);
    assert_refused(stream.set_state(&State::new(&SPEC, 1).unwrap()), &["rows", "found 1"]);
    assert_eq!(stream.state(), &before);
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it starts threads")]
fn streams_and_stacks_cross_threads() {
    let (rnn, input) = (seeded(SPEC), noise(20));
    let mut moved = Stream::new(&rnn, 1).unwrap();
    let found = std::thread::scope(|scope| scope.spawn(|| process(&mut moved, &input)).join().unwrap());
    assert_eq!(found, rnn.run(&Batch::time_major(&input, 10, 1)).unwrap().0);
    assert!(rnn.kernel(1).unwrap().starts_with(rnn.isa().name()) && rnn.kernel(2).is_none());
}
