//! New weights for a packed stack.

use fastrand::Rng;
use recurra::{Batch, Cell, Convention, Rnn, Role, Spec, Stream, Weights};

use super::step::{Step, assert_same_gradients, trainable};
use crate::support::{Irregular, Model, Sequences, assert_refused, isas, noise, random, seeded};

#[test]
fn leaves_nothing_of_the_old_weights() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..150 {
        let spec = random::spec(rng);
        let new = Model::arbitrary(rng, spec);
        // Premultiplied input has its gates in the order of the convention.
        let old = if spec.input_size.is_some() {
            Model::arbitrary(rng, spec)
        } else {
            Model::random_in(rng, spec, new.convention)
        };
        let (sequences, weights) = (Sequences::random(rng, spec, 3, 2, Irregular::NONE), new.weights());
        for isa in isas() {
            let (mut rnn, fresh) = (trainable(&old, isa), trainable(&new, isa));
            let clone = rng.bool().then(|| rnn.clone());
            rnn.repack(&weights).unwrap();
            drop(clone);
            let [found, expected] = [rnn, fresh].map(|rnn| Step::PLAIN.run(&rnn, &weights, &sequences));
            assert_same_gradients(
                &found,
                &expected,
                format_args!("{:?} to {:?} on {isa}, {spec:?}", old.convention, new.convention),
            );
        }
    }
}

#[test]
fn streams_keep_the_weights_that_they_started_with() {
    let (mut rnn, input, mut output) = (seeded(Spec::new(Cell::lstm(), 2, 5)), noise(6), [0.0; 15]);
    let (mut stream, batch) = (Stream::new(&rnn, 1).unwrap(), Batch::time_major(&input, 3, 1));
    let before = rnn.run(&batch).unwrap().0;
    rnn.repack(&Weights::from_fn(rnn.spec(), Convention::Keras, || 0.0).unwrap()).unwrap();
    stream.process(&input, &mut output).unwrap();
    assert_eq!((&output[..], rnn.run(&batch).unwrap().0), (&before[..], vec![0.0; 15]));
}

#[test]
fn a_refusal_changes_nothing() {
    let mut rnn = seeded(Spec::premultiplied(Cell::lstm(), 2));
    let before = rnn.weights(Convention::OneDnn).unwrap();
    let short_bias = Weights::new(Convention::OneDnn).with(Role::Recurrent, &[0.0; 16]).with(Role::Bias, &[0.0; 7]);
    assert_refused(rnn.repack(&short_bias), &["bias", "[4, 2]"]);
    assert_refused(rnn.repack(&rnn.weights(Convention::Onnx).unwrap()), &["ONNX", "premultiplied", "oneDNN's order"]);
    assert_eq!(rnn.weights(Convention::OneDnn).unwrap(), before);
}

#[test]
fn only_a_trainable_stack_holds_transposes() {
    let rnn: Rnn = seeded(Spec::new(Cell::lstm(), 128, 128));
    let twin = rnn.clone().trainable().unwrap();
    assert!(!rnn.is_trainable() && twin.is_trainable());
    let weights = 4 * 128 * 256 * size_of::<f32>();
    assert_eq!([&rnn, &twin].map(|rnn| rnn.packed_bytes() / (weights / 10)), [10, 20]);
}
