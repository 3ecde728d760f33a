//! State as a plain value.

use recurra::{Cell, Spec, State};

use crate::support::assert_refused;

const SPEC: Spec = Spec::new(Cell::lstm(), 1, 2).with_layers(2).with_projection(1);

fn numbered() -> State {
    State::from_parts(&SPEC, 2, vec![1.0, 2.0, 3.0, 4.0], (5..13).map(|value| value as f32).collect()).unwrap()
}

#[test]
fn a_row_is_reset_in_every_layer_and_alone() {
    let mut state = numbered();
    state.reset_row(1).unwrap();
    assert_eq!(state.hidden(), [1.0, 0.0, 3.0, 0.0]);
    assert_eq!(state.cell(), [5.0, 6.0, 0.0, 0.0, 9.0, 10.0, 0.0, 0.0]);
    state.reset();
    assert_eq!(state, State::new(&SPEC, 2).unwrap());
}

#[test]
fn a_row_moves_between_batches_of_different_sizes() {
    let mut single = State::new(&SPEC, 1).unwrap();
    single.copy_row(0, &numbered(), 1).unwrap();
    assert_eq!((single.hidden(), single.cell()), (&[2.0, 4.0][..], &[7.0, 8.0, 11.0, 12.0][..]));
}

#[test]
fn wrong_rows_and_shapes_are_errors() {
    let mut state = numbered();
    assert_refused(state.reset_row(2), &["row", "less than 2"]);
    assert_refused(state.copy_row(0, &numbered(), 2), &["row", "found 2"]);
    assert_refused(state.copy_row(0, &State::new(&SPEC.with_layers(1), 4).unwrap(), 0), &["state", "[1, N, 1]"]);
    assert_refused(State::from_parts(&SPEC, 1, vec![0.0; 2], vec![]), &["cell state", "[2, 1, 2]", "found 0"]);
    assert_eq!(state, numbered());
}
