//! Each kernel, forced in turn.

use fastrand::Rng;
use recurra::{Batch, Precision, Role};
use recurra_gpu::{Gpu, Options, Workspace};
use recurra_reference::{Cell, CellKind, Direction, Spec};

use crate::harness::{assert_matches, forced, gpu, modest_gpu, pack};
use crate::support::random::{self, Sizes};
use crate::support::{Call, Irregular, Layout, Model, Sequences, cells, translate};

fn check(gpu: &Gpu, model: &Model, sequences: &Sequences, call: Call) {
    let workspace = &mut Workspace::new(gpu).unwrap();
    for context in forced(gpu, model, &Options::new()) {
        assert_matches(&context, model, sequences, call, workspace);
    }
}

fn check_shape(gpu: &Gpu, spec: Spec, [steps, rows]: [usize; 2], irregular: Irregular, call: Call) {
    let rng = &mut Rng::with_seed(1);
    check(gpu, &Model::random(rng, spec), &Sequences::random(rng, spec, steps, rows, irregular), call);
}

#[test]
fn any_mix_of_options_matches_the_reference() {
    let (Some(gpu), rng, mut compared) = (gpu(), &mut Rng::with_seed(2), 0) else { return };
    while compared < 16 {
        let (spec, steps, rows, irregular) =
            (random::spec(rng), rng.size(1..7), rng.size(1..20), Irregular::arbitrary(rng));
        let (model, sequences) = (Model::arbitrary(rng, spec), Sequences::random(rng, spec, steps, rows, irregular));
        if model.stays_bounded(&sequences) {
            check(&gpu, &model, &sequences, Call::arbitrary(rng));
            compared += 1;
        }
    }
}

#[test]
fn every_activation_and_clip_matches_the_reference() {
    let (Some(gpu), rng) = (gpu(), &mut Rng::with_seed(3)) else { return };
    let workspace = &mut Workspace::new(&gpu).unwrap();
    for (cell, projection) in cells::activated().filter(|(cell, _)| cell.kind == CellKind::Rnn).chain(cells::clipped())
    {
        let spec = Spec { projection, ..Spec::new(cell, 3, 5) };
        let (model, sequences) = (Model::random(rng, spec), Sequences::random(rng, spec, 2, 3, Irregular::NONE));
        assert_matches(&pack(&gpu, &model, Options::new()).unwrap(), &model, &sequences, Call::PLAIN, workspace);
    }
}

#[test]
fn sizes_around_each_tile_match_the_reference() {
    let Some(gpu) = gpu() else { return };
    let shapes = [
        (CellKind::Lstm, 17, 128, 1),
        (CellKind::Gru, 16, 65, 17),
        (CellKind::GruLbr, 70, 31, 33),
        (CellKind::Rnn, 15, 257, 16),
    ];
    for (kind, inputs, hidden, rows) in shapes {
        check_shape(&gpu, Spec::new(Cell::new(kind), inputs, hidden), [4, rows], Irregular::NONE, Call::PLAIN);
    }
}

#[test]
fn state_passes_between_chunks_and_stays_apart_between_bands() {
    let Some(gpu) = gpu() else { return };
    let spec = Spec {
        layers: 3,
        direction: Direction::Concat,
        projection: Some(3),
        ..Spec::new(Cell::new(CellKind::Lstm), 2, 5)
    };
    for shape in [[300, 2], [17, 1030], [2, 131]] {
        check_shape(&gpu, spec, shape, Irregular::ALL, Call::PLAIN);
    }
}

#[test]
fn a_sequence_may_be_longer_than_a_driver_lets_a_loop_run() {
    let (Some(gpu), rng) = (gpu(), &mut Rng::with_seed(4)) else { return };
    let spec = Spec::new(Cell::new(CellKind::GruLbr), 1, 2);
    let (model, sequences) = (Model::random(rng, spec), Sequences::random(rng, spec, 70_000, 1, Irregular::NONE));
    let context = pack(&gpu, &model, Options::new()).unwrap();
    assert_matches(&context, &model, &sequences, Call::PLAIN, &mut Workspace::new(&gpu).unwrap());
}

#[test]
fn arrays_may_be_larger_than_a_binding() {
    let Some(gpu) = modest_gpu(1 << 18) else { return };
    let spec = Spec { layers: 2, direction: Direction::Sum, ..Spec::new(Cell::new(CellKind::GruLbr), 51, 37) };
    check_shape(&gpu, spec, [50, 40], Irregular::ALL, Call { layout: Layout::BATCH_FIRST, ..Call::PLAIN });
}

#[test]
fn batches_without_a_real_step_keep_their_states() {
    let (Some(gpu), rng) = (gpu(), &mut Rng::with_seed(5)) else { return };
    let spec = Spec { layers: 2, direction: Direction::Concat, ..Spec::new(Cell::new(CellKind::Lstm), 2, 3) };
    let model = Model::random(rng, spec);
    for sequences in Sequences::random(rng, spec, 3, 2, Irregular::NONE).without_real_steps() {
        check(&gpu, &model, &sequences, Call::PLAIN);
    }
}

#[test]
fn f16_is_f32_on_the_rounded_weights() {
    let (Some(gpu), rng) = (gpu(), &mut Rng::with_seed(6)) else { return };
    let spec = Spec { projection: Some(9), ..Spec::new(Cell::new(CellKind::Lstm), 7, 21) };
    let (mut model, sequences) = (Model::random(rng, spec), Sequences::random(rng, spec, 3, 5, Irregular::NONE));
    let contexts = forced(&gpu, &model, &Options::new().with_precision(Precision::F16));
    let on_cpu = recurra::Rnn::with_options(&translate::spec(&spec), &model.weights(), Precision::F16).unwrap();
    let rounded = on_cpu.weights(model.convention).unwrap();
    let tensor = |role| Vec::from_iter(rounded.stacked(role).unwrap().into_iter().map(f64::from));
    let own = &mut model.tensors[0];
    (own.input, own.recurrent, own.projection) =
        (Some(tensor(Role::Input)), tensor(Role::Recurrent), Some(tensor(Role::Projection)));
    for context in contexts {
        assert_matches(&context, &model, &sequences, Call::PLAIN, &mut Workspace::new(&gpu).unwrap());
    }
}

#[test]
fn a_nan_reaches_its_own_row_and_no_other() {
    let Some(gpu) = gpu() else { return };
    let model = Model::random(&mut Rng::with_seed(7), Spec::new(Cell::new(CellKind::Lstm), 1, 3));
    for context in forced(&gpu, &model, &Options::new()) {
        let (batch, mut output) = (Batch::batch_first(&[0.5, 0.5, f32::NAN, 0.5], 2, 2), [0.0; 12]);
        context.forward(&batch).output(&mut output[..]).run(&mut Workspace::new(&gpu).unwrap()).unwrap();
        assert!(
            output[..6].iter().all(|value| value.is_finite()) && output[6..].iter().all(|value| value.is_nan()),
            "{output:?}"
        );
    }
}
