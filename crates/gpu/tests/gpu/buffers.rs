//! Calls on the caller's own device and buffers.

use recurra::{Batch, Cell, Rnn};
use recurra_gpu::wgpu::{self, Buffer, BufferUsages};
use recurra_gpu::{Gpu, ON_DEVICE, Options, Workspace};

use crate::context::plain;
use crate::harness::{assert_refused, gpu, modest_gpu};
use crate::support::{TOLERANCE, assert_close, noise};

fn buffer(gpu: &Gpu, values: &[f32], usage: BufferUsages) -> Buffer {
    let (size, usage) = (size_of_val(values) as u64, usage | BufferUsages::COPY_DST);
    let buffer =
        gpu.device().create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false });
    gpu.queue().write_buffer(&buffer, 0, bytemuck::cast_slice(values));
    buffer
}

fn storage(gpu: &Gpu, values: &[f32]) -> Buffer {
    buffer(gpu, values, BufferUsages::STORAGE | BufferUsages::COPY_SRC)
}

fn read(gpu: &Gpu, from: &Buffer) -> Vec<f32> {
    let staging = buffer(gpu, &vec![0.0; from.size() as usize / 4], BufferUsages::MAP_READ);
    let mut encoder = gpu.device().create_command_encoder(&Default::default());
    encoder.copy_buffer_to_buffer(from, 0, &staging, 0, None);
    gpu.queue().submit([encoder.finish()]);
    staging.map_async(wgpu::MapMode::Read, .., Result::unwrap);
    gpu.wait().unwrap();
    bytemuck::cast_slice(&staging.get_mapped_range(..).unwrap()).to_vec()
}

#[test]
fn a_stream_stays_on_the_device_in_buffers_larger_than_a_binding() {
    const SHAPE: [usize; 2] = [96, 100];
    let (Some(gpu), tokens) = (modest_gpu(1 << 18), SHAPE[0] * SHAPE[1]) else { return };
    let (context, mut workspace) =
        (plain(&gpu, Cell::lstm(), 9, Options::new()).unwrap(), Workspace::new(&gpu).unwrap());
    let values = noise(2 * tokens * 2);
    let [input, output, hidden, cell] =
        [&values[..], &vec![f32::NAN; 2 * tokens * 9], &[0.0; 900], &[0.0; 900]].map(|values| storage(&gpu, values));
    let batch = context.batch(ON_DEVICE, SHAPE);
    for block in 0..2 {
        let [x, y] =
            [&input, &output].map(|buffer| buffer.slice(block * buffer.size() / 2..(block + 1) * buffer.size() / 2));
        let call =
            context.forward(&batch).input(x).output(y).initial_hidden(hidden.slice(..)).final_hidden(hidden.slice(..));
        call.initial_cell(cell.slice(..)).final_cell(cell.slice(..)).run(&mut workspace).unwrap();
    }
    let rnn = Rnn::new(context.spec(), &context.weights().unwrap()).unwrap();
    let (expected, state) = rnn.run(&Batch::time_major(&values, 2 * SHAPE[0], SHAPE[1])).unwrap();
    for (found, expected) in [(&output, &expected[..]), (&hidden, state.hidden()), (&cell, state.cell())] {
        assert_close(
            &read(&gpu, found),
            &Vec::from_iter(expected.iter().copied().map(f64::from)),
            TOLERANCE,
            "a stream",
        );
    }
}

#[test]
fn a_buffer_that_cannot_serve_is_an_error() {
    let Some(gpu) = modest_gpu(1 << 27) else { return };
    let (context, workspace) =
        (plain(&gpu, Cell::gru(), 2, Options::new()).unwrap(), &mut Workspace::new(&gpu).unwrap());
    let (batch, good) = (Batch::time_major(ON_DEVICE, 1, 1), storage(&gpu, &[0.0; 4]));
    let call = || context.forward(&batch);
    assert_refused(call().input(good.slice(4..12)).run(workspace), &["input", "multiple of 256"]);
    assert_refused(call().input(good.slice(..)).run(workspace), &["input", "found 4"]);
    assert_refused(
        call().input(good.slice(..8)).output(good.slice(..8)).run(workspace),
        &["output", "some of the input"],
    );
    assert_refused(call().input(buffer(&gpu, &[0.0; 2], BufferUsages::UNIFORM).slice(..)).run(workspace), &["STORAGE"]);
    assert_refused(
        context.forward(&Batch::time_major(&[0.0; 2], 1, 1)).input(good.slice(..8)).run(workspace),
        &["own input"],
    );
    good.destroy();
    assert_refused(call().input(good.slice(..8)).run(workspace), &["refused", "destroyed"]);
    assert!(context.forward(&Batch::time_major(&[0.0; 2], 1, 1)).output(&mut [0.0; 2][..]).run(workspace).is_ok());
}

#[test]
fn an_upload_of_several_pieces_arrives_whole() {
    let (Some(gpu), values) = (gpu(), Vec::from_iter((0..2_500_000).map(|index| index as f32))) else { return };
    assert!(read(&gpu, &gpu.to_device(&values).unwrap()) == values);
}
