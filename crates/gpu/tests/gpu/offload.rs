//! The engine's own calls on the device, and what the device spends on calls.

use pollster::block_on;
use recurra::{Batch, Cell, Convention, Direction, Rnn, Spec, Stream, Tape, Weights};
use recurra_gpu::{Context, Error, Gpu, Kernel, Offload, Options, Workspace, wgpu};

use crate::context::plain;
use crate::harness::{assert_refused, gpu, modest_gpu, skip};
use crate::support::{TOLERANCE, assert_close, noise};

fn weights(spec: &Spec, scale: f32) -> Weights<'static> {
    let mut values = noise(1000).into_iter().cycle();
    Weights::from_fn(spec, Convention::PyTorch, || scale * values.next().unwrap()).unwrap()
}

fn assert_near(found: &[f32], expected: &[f32]) {
    assert_close(found, &Vec::from_iter(expected.iter().copied().map(f64::from)), TOLERANCE, "an offloaded call");
}

#[test]
fn a_workspace_hands_over_every_part_of_a_call_and_never_uses_stale_weights() {
    let Some(gpu) = gpu() else { return };
    let (offload, spec) = (Offload::new(&gpu), Spec::new(Cell::lstm(), 3, 5).with_direction(Direction::Concat));
    let mut workspaces = [Some(offload.accelerator()), None].map(|to| recurra::Workspace::new().with_accelerator(to));
    let (mut rnn, input, state) = (Rnn::new(&spec, &weights(&spec, 0.0)).unwrap(), noise(24), noise(40));
    let batch = Batch::batch_first(&input, 2, 4).with_lengths(&[2, 4]);
    for scale in [0.5, -0.3] {
        rnn.repack(&weights(&spec, scale)).unwrap();
        let [found, expected] = workspaces.each_mut().map(|workspace| {
            let (mut output, mut h, mut c) = (vec![7.0; 87], vec![0.0; 20], vec![0.0; 20]);
            let call = rnn.forward(&batch).initial_hidden(&state[..20]).initial_cell(&state[20..]);
            let call = call.padding(recurra::Padding::Hold).output(&mut output).output_strides(11, 44);
            call.final_hidden(&mut h).final_cell(&mut c).run(workspace).unwrap();
            [output, h, c].concat()
        });
        assert_near(&found, &expected);
    }
    assert_eq!(offload.kernels(), [Kernel::Persistent]);

    let refused = rnn.trainable().unwrap().forward(&batch).record(&mut Tape::new()).run(&mut workspaces[0]);
    assert_refused(refused.map_err(Error::from), &["training on a GPU"]);
}

#[test]
fn a_stream_carries_its_state_through_the_device() {
    let Some(gpu) = gpu() else { return };
    let (offload, spec) = (Offload::new(&gpu).with_kernel(Kernel::Step), Spec::new(Cell::gru_lbr(), 3, 5));
    let (rnn, input, mut output) = (Rnn::new(&spec, &weights(&spec, 0.5)).unwrap(), noise(36), [0.0; 60]);
    let mut stream = Stream::new(&rnn, 2).unwrap().with_accelerator(offload.accelerator()).with_threads(2).unwrap();
    input.chunks(12).zip(output.chunks_mut(20)).for_each(|(input, output)| stream.process(input, output).unwrap());
    assert_near(&output, &rnn.run(&Batch::time_major(&input, 6, 2)).unwrap().0);
    assert_eq!(offload.kernels(), [Kernel::Step]);
}

#[test]
fn repeated_and_smaller_calls_create_no_buffers_or_pipelines() {
    let Some(gpu) = modest_gpu(1 << 27) else { return };
    let (context, mut workspace) =
        (plain(&gpu, Cell::lstm(), 9, Options::new()).unwrap(), Workspace::new(&gpu).unwrap());
    let mut created_after = |steps: usize| {
        let (input, mut output) = (noise(steps * 6), vec![0.0; steps * 27]);
        context.forward(&context.batch(&input, [steps, 3])).output(&mut output[..]).run(&mut workspace).unwrap();
        format!("{gpu:?}")
    };
    let first = created_after(300);
    assert_eq!([300, 7, 300].map(&mut created_after), [&first[..]; 3]);
    assert_ne!(created_after(301), first);
}

#[test]
fn exhausted_memory_is_an_error_that_says_what_to_do() {
    let Some(_) = gpu() else { return };
    // The least share of its memory, in percent, that the device opens with. Less than another is then free.
    let (device, queue) = (1..=100)
        .find_map(|budget| {
            let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
            descriptor.memory_budget_thresholds.for_resource_creation = Some(budget);
            let adapter = block_on(wgpu::Instance::new(descriptor).request_adapter(&Default::default())).unwrap();
            let descriptor = wgpu::DeviceDescriptor { required_limits: adapter.limits(), ..Default::default() };
            block_on(adapter.request_device(&descriptor)).ok()
        })
        .unwrap();
    let len = device.limits().max_buffer_size.min(1 << 30) as usize / 4;
    match Gpu::from_device(device, queue).unwrap().to_device(&vec![0.0; len]) {
        Ok(_) => skip("the adapter keeps to no budget, or has too much memory"),
        refused => assert_refused(refused, &["out of memory", "f16"]),
    }
}

#[test]
fn a_sum_that_a_driver_might_cut_short_is_refused() {
    let (Some(gpu), spec) = (gpu(), Spec::new(Cell::gru_lbr(), 200_000, 1)) else { return };
    assert_refused(Context::new(&gpu, &spec, &weights(&spec, 0.1), Options::new()), &["200000 terms", "CPU"]);
}
