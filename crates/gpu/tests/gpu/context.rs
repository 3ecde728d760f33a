//! Packing, unpacking, the selector, and what is refused.

use fastrand::Rng;
use recurra::{Batch, Cell, Convention, Precision, Role, Spec, State, Weights};
use recurra_gpu::{Context, Error, Gpu, Kernel, Options, Tuning, Workspace};

use crate::harness::{assert_refused, gpu, modest_gpu, pack};
use crate::support::{Model, random};

pub fn plain(gpu: &Gpu, cell: Cell, hidden: usize, options: Options) -> Result<Context, Error> {
    let (spec, mut rng) = (Spec::new(cell, 2, hidden), Rng::with_seed(1));
    Context::new(gpu, &spec, &Weights::from_fn(&spec, Convention::OneDnn, || rng.f32() - 0.5)?, options)
}

#[test]
fn it_unpacks_to_its_weights_and_options_and_packs_again() {
    let (Some(gpu), rng) = (gpu(), &mut Rng::with_seed(1)) else { return };
    let options = Options::new().with_dropout(0.5).with_batch_first(true);
    for _ in 0..40 {
        let spec = random::spec(rng);
        let model = Model::arbitrary(rng, spec);
        let first = pack(&gpu, &model, options.clone()).unwrap();
        let second = Context::new(&gpu, first.spec(), &first.weights().unwrap(), first.options().clone()).unwrap();
        let (given, found) = (model.weights(), second.weights().unwrap());
        assert_eq!((second.options(), found.convention()), (&options, model.convention));
        assert!(Role::ALL.iter().all(|&role| found.stacked(role) == given.stacked(role)), "{spec:?}");
    }
}

#[test]
fn batch_first_sets_the_layout_and_dropout_changes_nothing() {
    let Some(gpu) = gpu() else { return };
    let run = |options, input: &[f32], shape| {
        let (context, mut hidden) = (plain(&gpu, Cell::gru_lbr(), 3, options).unwrap(), [0.0; 6]);
        let batch = context.batch(input, shape);
        context.forward(&batch).final_hidden(&mut hidden[..]).run(&mut Workspace::new(&gpu).unwrap()).unwrap();
        hidden
    };
    let time_major = run(Options::new(), &[1.0, 2.0, 5.0, 6.0, 3.0, 4.0, 7.0, 8.0], [2, 2]);
    let options = Options::new().with_batch_first(true).with_dropout(0.9);
    assert_eq!(run(options, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], [2, 2]), time_major);
}

#[test]
fn the_selector_follows_the_layer_the_rows_and_the_device() {
    let (Some(gpu), Some(modest)) = (gpu(), modest_gpu(1 << 27)) else { return };
    let kernel = |gpu, hidden, rows| plain(gpu, Cell::lstm(), hidden, Options::new()).unwrap().kernel(rows);
    let has_subgroups = gpu.device().features().contains(recurra_gpu::wgpu::Features::SUBGROUP);
    assert_eq!([kernel(&gpu, 64, 500), kernel(&gpu, 200, 32)], [Kernel::Persistent, Kernel::Step]);
    assert_eq!(kernel(&gpu, 200, 1) == Kernel::Subgroup, has_subgroups);
    assert_eq!([kernel(&modest, 64, 1), kernel(&modest, 65, 1)], [Kernel::Persistent, Kernel::Step]);

    let force = |gpu, hidden, name: &str| plain(gpu, Cell::lstm(), hidden, Options::new().with_kernel(name.parse()?));
    assert_refused(force(&gpu, 200, "persistent"), &["persistent", "65,536 weights"]);
    assert_refused(force(&modest, 8, "subgroup"), &["no subgroups"]);
    assert_refused(force(&gpu, 8, "fast"), &["\"fast\"", "step"]);
}

#[test]
fn what_it_cannot_do_is_refused_by_name() {
    let (Some(gpu), Some(modest)) = (gpu(), modest_gpu(1 << 18)) else { return };
    assert_refused(plain(&gpu, Cell::gru(), 3, Options::new().with_train(true)), &["`train`"]);
    assert_refused(plain(&gpu, Cell::gru(), 3, Options::new().with_precision(Precision::Int8)), &["int8", "f16"]);
    assert_refused(plain(&gpu, Cell::gru(), 3, Options::new().with_dropout(f64::NAN)), &["dropout"]);
    assert_refused(plain(&modest, Cell::gru(), 200, Options::new()), &["binds at most 262144"]);

    let (context, workspace) =
        (plain(&gpu, Cell::gru(), 3, Options::new()).unwrap(), &mut Workspace::new(&gpu).unwrap());
    let (batch, mut state) = (Batch::time_major(&[0.0; 8], 2, 2), State::new(context.spec(), 3).unwrap());
    assert_refused(context.forward(&batch).run(&mut Workspace::new(&modest).unwrap()), &["workspace"]);
    assert_refused(context.forward(&Batch::time_major(&[0.0; 7], 2, 2)).run(workspace), &["input", "7"]);
    assert_refused(context.forward(&batch).output(&mut [0.0; 11][..]).run(workspace), &["output", "11"]);
    assert_refused(context.forward(&batch).initial_hidden(&[0.0; 5][..]).run(workspace), &["initial hidden", "5"]);
    assert_refused(context.forward(&batch).initial_cell(&[0.0; 6][..]).run(workspace), &["not an LSTM"]);
    assert_refused(context.forward(&batch).state(&mut state).run(workspace), &["rows of the state", "3"]);
    assert_refused(
        context.forward(&batch.with_state_rows(&[1, 1])).state(&mut state).run(workspace),
        &["at most once"],
    );
}

#[test]
fn a_lost_device_is_an_error() {
    let Some(callers) = modest_gpu(1 << 27) else { return };
    for gpu in [Gpu::new().unwrap(), callers] {
        let (context, mut workspace) =
            (plain(&gpu, Cell::lstm(), 3, Options::new()).unwrap(), Workspace::new(&gpu).unwrap());
        gpu.device().destroy();
        let batch = Batch::time_major(&[0.0; 2], 1, 1);
        assert_refused(
            context.forward(&batch).output(&mut [0.0; 3][..]).run(&mut workspace),
            &["lost", "open it again"],
        );
        assert_refused(context.weights(), &["lost"]);
    }
}

#[test]
fn tuning_picks_a_kernel_and_remembers_it() {
    let Some(gpu) = gpu() else { return };
    let (context, mut tuning) = (plain(&gpu, Cell::augru(), 5, Options::new()).unwrap(), Tuning::new());
    let winner = context.tune(4, 2, &mut tuning).unwrap().options().kernel().unwrap();
    let text = tuning.to_string();
    assert!(text.starts_with(winner.name()) && text.contains(&gpu.device().adapter_info().name), "{text}");

    for kernel in [Kernel::Persistent, Kernel::Step] {
        let mut stored = text.replacen(winner.name(), kernel.name(), 1).replace('\n', "\r\n").parse().unwrap();
        assert_eq!(context.tune(7, 3, &mut stored).unwrap().kernel(3), kernel);
    }
    context.tune(0, 0, &mut tuning).unwrap();
    assert_eq!(tuning.to_string().lines().count(), 2);
    assert_eq!("step\ta\r\r\nstep\tb\r".parse::<Tuning>().unwrap().to_string(), "step\ta\nstep\tb\n");
    assert_refused("step".parse::<Tuning>(), &["a line of a tuning"]);
}
