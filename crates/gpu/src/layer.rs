//! One direction of one layer, on the device.

use std::sync::OnceLock;

use wgpu::{BindGroup, Buffer, BufferUsages, ComputePipeline};

use crate::device::{Gpu, Group};
use crate::error::{Error, Result};
use crate::geometry::{DeviceMatrix, Geometry};
use crate::kernel::{Program, Variant};

pub(crate) struct DeviceLayer {
    pub(crate) geometry: Geometry,
    pub(crate) weights: BindGroup,
    buffers: [Buffer; 2],
    /// The pipelines of each [`Program`] that has been used.
    pub(crate) pipelines: [OnceLock<Result<Vec<ComputePipeline>>>; Variant::COUNT + 1],
}

impl DeviceLayer {
    /// Takes its part from the front of a stack's stored weights.
    pub(crate) fn new(gpu: &Gpu, geometry: Geometry, stored: &mut &[u8]) -> Result<Self> {
        geometry.matrices().into_iter().try_for_each(DeviceMatrix::check)?;
        let ([matrices, vectors], size) = (geometry.bytes(), geometry.weight);
        let (mut take, mut packed) = (|len| stored.split_off(..len).expect("they are this stack's"), vec![0; matrices]);
        for matrix in geometry.matrices() {
            matrix.pack(&mut packed, take(matrix.columns * matrix.depth * size), size);
        }
        let buffers = [gpu.upload(&packed)?, gpu.upload(take(vectors))?];
        let weights = gpu.bind(Group::Weights, buffers.each_ref().map(Buffer::as_entire_buffer_binding));
        Ok(Self { geometry, weights, buffers, pipelines: Default::default() })
    }

    /// Reads back what [`DeviceLayer::new`] took, onto the end of `stored`.
    pub(crate) fn unpack(&self, gpu: &Gpu, stored: &mut Vec<u8>) -> Result<()> {
        let ([mut packed, mut vectors], size) = (self.geometry.bytes().map(|len| vec![0; len]), self.geometry.weight);
        let staging = gpu.buffer(packed.len() / size_of::<f32>(), BufferUsages::MAP_READ)?;
        gpu.read(&self.buffers[0], &staging, &mut packed)?;
        gpu.read(&self.buffers[1], &staging, &mut vectors)?;
        for (_, from, terms) in self.geometry.matrices().into_iter().flat_map(DeviceMatrix::quads) {
            stored.extend(&packed[from * size..][..terms * size]);
        }
        stored.extend(vectors);
        Ok(())
    }

    /// A pipeline for each of the program's entry points. A shader that the driver refuses is not compiled again.
    pub(crate) fn pipelines(&self, gpu: &Gpu, program: Program) -> Result<&[ComputePipeline]> {
        let place = &self.pipelines[program.index()];
        let outcome = match place.get() {
            Some(known) => known,
            None => {
                let (source, entries) = (program.source(&self.geometry), program.entries(&self.geometry));
                match entries.iter().map(|entry| gpu.pipeline(&source, entry, Group::Weights)).collect() {
                    lasting @ (Ok(_) | Err(Error::Refused(_))) => place.get_or_init(|| lasting),
                    Err(error) => return Err(error),
                }
            }
        };
        outcome.as_deref().map_err(Error::clone)
    }
}
