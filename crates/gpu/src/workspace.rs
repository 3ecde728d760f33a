//! The scratch of a call, and the dispatches that it has not yet submitted.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use wgpu::{BindGroup, Buffer, BufferBinding, BufferUsages, ComputePipeline};

use crate::array::Mirror;
use crate::device::{Gpu, Group, STAGING_BYTES};
use crate::error::{Result, invalid, unsupported};
use crate::kernel::TRANSFER_SOURCE;

/// The most dispatches in one submission.
const DISPATCHES: usize = 512;
/// The words from one dispatch's parameters to the next's: the most alignment that a device may ask for.
const PARAMETER_WORDS: usize = 64;
/// The most entries in the table.
pub(crate) const ENTRIES: usize = 1 << 14;

/// The `Token` of `shaders/workspace.wgsl`.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct TokenEntry {
    pub(crate) source: u32,
    pub(crate) destination: u32,
    pub(crate) flags: u32,
    pub(crate) attention: u32,
}

impl TokenEntry {
    pub(crate) const NOWHERE: u32 = u32::MAX;
    pub(crate) const REAL: u32 = 1;
    pub(crate) const RESET: u32 = 2;
    pub(crate) const SHOWN: u32 = 4;

    /// A row that is read and written in its own place.
    pub(crate) fn row(row: usize) -> Self {
        Self { source: row as u32, destination: row as u32, flags: Self::SHOWN, attention: 0 }
    }
}

/// Scratch on a [`Gpu`], for one call at a time of any of its contexts. It grows to fit, so a call that is no larger
/// than an earlier one creates no buffers.
pub struct Workspace {
    pub(crate) queue: Dispatches,
    /// For the input, the output, and the initial and final `h` and `c`, if they are on the host.
    pub(crate) mirrors: [Mirror; 6],
    /// Whole sequences between layers whose directions merge.
    pub(crate) between: [Mirror; 2],
    pub(crate) staging: Buffer,
    /// Holds the schedule.
    pub(crate) host: recurra::Workspace<'static>,
}

impl Workspace {
    /// An empty workspace.
    ///
    /// # Errors
    /// If the device is lost, or out of memory.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let staging = gpu.buffer((STAGING_BYTES / size_of::<f32>()).min(gpu.window()), BufferUsages::MAP_READ)?;
        let (mirrors, between) = Default::default();
        Ok(Self {
            queue: gpu.scoped(|| Dispatches::new(gpu))?,
            mirrors,
            between,
            staging,
            host: recurra::Workspace::new(),
        })
    }

    pub(crate) fn check(&self, gpu: &Gpu) -> Result<()> {
        if self.queue.gpu.is(gpu) { Ok(()) } else { invalid("the workspace", "one of the same `Gpu`", "another's") }
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace").field("gpu", &self.queue.gpu).finish_non_exhaustive()
    }
}

pub(crate) struct Dispatches {
    pub(crate) gpu: Gpu,
    pub(crate) transfer: ComputePipeline,
    /// A window for a transfer that has none.
    pub(crate) no_window: BindGroup,
    /// The parameters, the table and the arena.
    buffers: [Buffer; 3],
    bindings: BindGroup,
    pending: Vec<(ComputePipeline, BindGroup, [u32; 2])>,
    parameters: Vec<u32>,
}

impl Dispatches {
    fn new(gpu: &Gpu) -> Result<Self> {
        let parameters = gpu.buffer(DISPATCHES * PARAMETER_WORDS, BufferUsages::UNIFORM)?;
        let buffers = [parameters, gpu.storage(ENTRIES * size_of::<TokenEntry>() / 4)?, gpu.storage(0)?];
        Ok(Self {
            gpu: gpu.clone(),
            transfer: gpu.pipeline(TRANSFER_SOURCE, "main", Group::Window)?,
            no_window: gpu.bind(Group::Window, [gpu.storage(0)?.as_entire_buffer_binding()]),
            bindings: bind(gpu, &buffers),
            buffers,
            pending: Vec::new(),
            parameters: Vec::new(),
        })
    }

    /// Starts a call whose arena has `len` values, and drops whatever a failed one left.
    pub(crate) fn begin(&mut self, len: usize) -> Result<()> {
        if len > self.gpu.window() {
            return unsupported(format_args!("a step of {len} values"), "this GPU cannot bind so many; use the CPU");
        }
        self.pending.clear();
        self.parameters.clear();
        if self.buffers[2].size() < 4 * len as u64 {
            self.buffers[2] = self.gpu.storage(len)?;
            self.bindings = bind(&self.gpu, &self.buffers);
        }
        Ok(())
    }

    /// Sets the table of the dispatches that follow.
    pub(crate) fn set_table(&mut self, entries: &[TokenEntry]) {
        self.submit();
        self.gpu.queue().write_buffer(&self.buffers[1], 0, bytemuck::cast_slice(entries));
    }

    /// Parameters are taken modulo 2³².
    pub(crate) fn push(
        &mut self,
        pipeline: &ComputePipeline,
        group: &BindGroup,
        parameters: &[usize],
        grid: [usize; 2],
    ) {
        if self.pending.len() == DISPATCHES {
            self.submit();
        }
        self.parameters.resize(self.pending.len() * PARAMETER_WORDS, 0);
        self.parameters.extend(parameters.iter().map(|&value| value as u32));
        self.pending.push((pipeline.clone(), group.clone(), grid.map(|size| size as u32)));
    }

    pub(crate) fn submit(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        self.gpu.queue().write_buffer(&self.buffers[0], 0, bytemuck::cast_slice(&self.parameters));
        self.parameters.clear();
        let mut encoder = self.gpu.device().create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (index, (pipeline, group, [x, y])) in self.pending.drain(..).enumerate() {
            pass.set_pipeline(&pipeline);
            pass.set_bind_group(0, &self.bindings, &[(4 * index * PARAMETER_WORDS) as u32]);
            pass.set_bind_group(1, &group, &[]);
            pass.dispatch_workgroups(x, y, 1);
        }
        drop(pass);
        self.gpu.queue().submit([encoder.finish()]);
    }
}

fn bind(gpu: &Gpu, [parameters, table, arena]: &[Buffer; 3]) -> BindGroup {
    let parameters =
        BufferBinding { buffer: parameters, offset: 0, size: wgpu::BufferSize::new(4 * PARAMETER_WORDS as u64) };
    gpu.bind(Group::Workspace, [parameters, table.as_entire_buffer_binding(), arena.as_entire_buffer_binding()])
}
