//! Scales that are derived from samples.

use recurra::{Activation, Batch, Calibration, Cell, Convention, Direction, Precision, Rnn, Role, Spec, Weights};

use super::{initial_weights, largest_difference};
use crate::support::{assert_refused, noise};

#[test]
fn nothing_saturates_on_the_samples() {
    let lstm = Spec::new(Cell::lstm(), 6, 20);
    for spec in [
        lstm.with_projection(9).with_layers(2),
        lstm.with_direction(Direction::Sum),
        Spec::new(Cell::gru(), 6, 20).with_layers(3).with_direction(Direction::Concat),
        Spec::new(Cell::rnn(Activation::Relu), 6, 20),
    ] {
        let (weights, input) = (initial_weights(&spec), noise(12 * 4 * 6));
        let (rnn, batch) = (Rnn::new(&spec, &weights).unwrap(), Batch::time_major(&input, 12, 4));
        let mut calibration = Calibration::new(&rnn);
        calibration.observe(&batch).unwrap();
        let common = calibration.clone().with_common_scales();
        assert_eq!(common.signed().unwrap().weight_scales().len(), 1);
        for quantization in [calibration.unsigned(), calibration.signed(), common.unsigned(), common.signed()] {
            let fixed = Rnn::with_options(&spec, &weights, Precision::from(quantization.unwrap())).unwrap();
            let error = largest_difference(&fixed.run(&batch).unwrap().0, &rnn.run(&batch).unwrap().0);
            assert!(error < 0.035, "{error} in {fixed:?}");
        }
    }
}

#[test]
fn it_sees_the_values_between_a_cell_and_its_projection_but_no_padding() {
    // With gates of 1 and no squashing, `c` sums the input, and the projection gives a tenth of that.
    let cell = Cell::lstm().with_gate_activation(Activation::Affine { alpha: 0.0, beta: 1.0 });
    let cell = cell.with_candidate_activation(Activation::Identity).with_cell_activation(Activation::Identity);
    let weights = Weights::new(Convention::OneDnn).with(Role::Input, vec![0.5, 0.25, 1.0, 0.0]);
    let weights = weights.with(Role::Recurrent, vec![0.0; 4]).with(Role::Projection, vec![0.1]);
    let mut calibration = Calibration::new(&Rnn::new(&Spec::new(cell, 1, 1).with_projection(1), &weights).unwrap());
    assert_refused(calibration.unsigned(), &["at least one real token"]);
    assert_refused(calibration.observe(&Batch::time_major(&[f32::NAN], 1, 1)), &["NaN"]);

    calibration.observe(&Batch::time_major(&[2.0, 2.0, -1.0, 1e9], 4, 1).with_lengths(&[3])).unwrap();
    let found = calibration.unsigned().unwrap();
    assert_eq!((found.scale(), found.shift()), (51.0, 51.0));
    assert_eq!((found.weight_scales(), found.projection_scales()), (&[254.0, 508.0, 127.0, 127.0][..], &[1270.0][..]));
    assert_eq!(calibration.signed().unwrap().scale(), 31.75);
}
