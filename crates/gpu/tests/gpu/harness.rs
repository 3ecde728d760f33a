//! Devices, and calls on them.

use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;

use pollster::block_on;
use recurra::State;
use recurra_gpu::{Context, Error, Gpu, Kernel, Options, Workspace, wgpu};

use crate::support::layout::{Arranged, poisoned_array};
use crate::support::{Call, Model, Output, Sequences, TOLERANCE, assert_close, translate};

/// The default device. Without one, the test says that it was skipped.
pub fn gpu() -> Option<Gpu> {
    static GPU: OnceLock<Result<Gpu, Error>> = OnceLock::new();
    let gpu = GPU.get_or_init(Gpu::new).clone();
    if let Err(error) = &gpu {
        assert!(std::env::var_os("RECURRA_TEST_GPU").is_none(), "{error}");
        skip(error);
    }
    gpu.ok()
}

pub fn skip(reason: impl Display) {
    // The test harness would swallow `eprintln!`.
    writeln!(std::io::stderr().lock(), "skipped {}: {reason}", std::thread::current().name().unwrap()).unwrap();
}

/// A caller's own device, with WebGPU's least limits, no subgroups, and bindings of at most `bytes`.
pub fn modest_gpu(bytes: u64) -> Option<Gpu> {
    gpu()?;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = block_on(instance.request_adapter(&Default::default())).unwrap();
    let required_limits = wgpu::Limits { max_storage_buffer_binding_size: bytes, ..Default::default() };
    let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    let (device, queue) = block_on(adapter.request_device(&descriptor)).unwrap();
    Some(Gpu::from_device(device, queue).unwrap())
}

pub fn pack(gpu: &Gpu, model: &Model, options: Options) -> Result<Context, Error> {
    Context::new(gpu, &translate::spec(&model.spec), &model.weights(), options)
}

/// A context for each kernel that supports the model on this device.
pub fn forced(gpu: &Gpu, model: &Model, options: &Options) -> Vec<Context> {
    let contexts =
        Kernel::ALL.iter().filter_map(|&kernel| match pack(gpu, model, options.clone().with_kernel(kernel)) {
            Err(error) if kernel != Kernel::Step && error.to_string().contains("kernel is not supported") => None,
            context => Some(context.unwrap()),
        });
    contexts.collect()
}

#[track_caller]
pub fn assert_matches(context: &Context, model: &Model, sequences: &Sequences, call: Call, workspace: &mut Workspace) {
    let (steps, rows, width) = (sequences.steps, sequences.rows.len(), model.spec.output_size());
    let label = format!("{} kernel, {call:?}, {sequences}", context.kernel(rows));
    let (arranged, (h0, c0)) = (Arranged::new(sequences, call.layout), sequences.initial_states());
    let (batch, mut state) = (arranged.batch(), State::from_parts(context.spec(), rows, h0, c0).unwrap());
    let strides = if let Output::Strided(grid) = call.output { Some(grid.strides(steps, rows, width)) } else { None };
    let (starts, mut output) = poisoned_array(&arranged.order, width, strides);

    let mut forward = context.forward(&batch).padding(translate::padding(call.padding)).state(&mut state);
    if call.output != Output::Omitted {
        forward = forward.output(&mut output[..]);
    }
    if let Some((step, row)) = strides {
        forward = forward.output_strides(step, row);
    }
    forward.run(workspace).unwrap_or_else(|error| panic!("{error}: {label}"));

    let expected = call.expected(&model.network(), sequences);
    for (&(t, row), start) in arranged.order.iter().zip(starts).filter(|_| call.output != Output::Omitted) {
        let (found, expected) = (&mut output[start..][..width], &expected[row].output[t * width..][..width]);
        assert_close(found, expected, TOLERANCE, format_args!("step {t} of row {row}, {label}"));
        found.fill(f32::NAN);
    }
    assert!(output.iter().all(|value| value.is_nan()), "wrote between tokens: {label}");
    for (row, expected) in expected.iter().enumerate() {
        let parts = [
            (state.hidden(), &expected.hidden, model.spec.state_size()),
            (state.cell(), &expected.cell, model.spec.cell_size()),
        ];
        for (found, expected, width) in parts {
            let slots = (0..model.spec.slots()).flat_map(|slot| &found[(slot * rows + row) * width..][..width]);
            assert_close(
                &Vec::from_iter(slots.copied()),
                expected,
                TOLERANCE,
                format_args!("row {row}'s state, {label}"),
            );
        }
    }
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, Error>, words: &[&str]) {
    let message = result.err().unwrap_or_else(|| panic!("accepted, where {words:?} was expected")).to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}
