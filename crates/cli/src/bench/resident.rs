//! Timing a stack on a GPU, with its arrays on the device.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use recurra::{Batch, Precision};
use recurra_gpu::wgpu::{Buffer, BufferSlice};
use recurra_gpu::{Gpu, ON_DEVICE, Workspace};

use super::cell::{Args, Arrays};
use super::{Measurement, timer};
use crate::device::Device;

/// A buffer, and the bytes of it that are in use.
struct Resident(Buffer, u64);

impl Resident {
    fn new(gpu: &Gpu, values: &[f32]) -> Result<Self> {
        Ok(Self(gpu.to_device(values)?, size_of_val(values) as u64))
    }

    fn slice(&self) -> BufferSlice<'_> {
        self.0.slice(..self.1)
    }
}

/// Each call is waited for.
pub fn measure(args: &Args, precision: Precision, device: &Device, duration: Duration) -> Result<Measurement> {
    let (mut rng, [steps, rows]) = (Rng::with_seed(0), args.extent());
    let (context, kernel) = device.pack(&args.random_stack(&mut rng)?, precision, [steps, rows])?;
    let (gpu, arrays) = (context.gpu(), Arrays::<f32, f32>::random(args, &mut rng)?);
    let pair = |first: &[f32], second: &[f32]| anyhow::Ok([Resident::new(gpu, first)?, Resident::new(gpu, second)?]);
    let [input, output] = pair(&arrays.input, &arrays.output)?;
    let [h_0, h_n] = pair(&arrays.hidden[0], &arrays.hidden[1])?;
    let cell = arrays.cell.as_ref().map(|[c_0, c_n]| pair(c_0, c_n)).transpose()?;

    let batch = Batch::time_major(ON_DEVICE, steps, rows);
    let batch = arrays.attention.as_ref().map_or(batch, |attention| batch.with_attention(attention));
    let mut workspace = Workspace::new(gpu)?;
    let timing = timer::measure(duration, || {
        let call = context.forward(&batch).input(input.slice()).output(output.slice());
        let mut call = call.initial_hidden(h_0.slice()).final_hidden(h_n.slice());
        if let Some([c_0, c_n]) = &cell {
            call = call.initial_cell(c_0.slice()).final_cell(c_n.slice());
        }
        call.run(&mut workspace).and_then(|()| gpu.wait())
    })?;
    Ok(Measurement { timing, flops: args.flops(), kernels: vec![kernel], profile: None })
}
