//! A device, with the pipelines that have been compiled for it.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};

use pollster::block_on;
use wgpu::{BindGroup, BindGroupLayout, Buffer, BufferBinding, BufferBindingType, BufferUsages, ComputePipeline};

use crate::error::{Error, Result, unsupported};

/// The most bytes that cross to or from the device at once.
pub(crate) const STAGING_BYTES: usize = 4 << 20;

/// A wgpu device and its queue. Clones share them, and one cache of pipelines.
#[derive(Clone)]
pub struct Gpu(Arc<OpenDevice>);

struct OpenDevice {
    device: wgpu::Device,
    queue: wgpu::Queue,
    limits: wgpu::Limits,
    /// One for each [`Group`].
    layouts: [BindGroupLayout; 3],
    /// By their source and entry point.
    pipelines: Mutex<HashMap<(String, &'static str), ComputePipeline>>,
    /// How many buffers it has created.
    buffers: AtomicUsize,
    lost: Arc<OnceLock<String>>,
}

/// A set of bindings. Every kernel has the workspace's first, and then one of the others.
#[derive(Clone, Copy)]
pub(crate) enum Group {
    /// A dispatch's parameters, the table of tokens, and the arena.
    Workspace,
    /// A layer's matrices and vectors.
    Weights,
    /// A window on an array.
    Window,
}

impl Gpu {
    /// Opens the fastest adapter, with all that its limits allow. It is a software one if there is no other.
    ///
    /// # Errors
    /// If there is no adapter.
    pub fn new() -> Result<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let power_preference = wgpu::PowerPreference::HighPerformance;
        let adapter =
            block_on(instance.request_adapter(&wgpu::RequestAdapterOptions { power_preference, ..Default::default() }))
                .map_err(|error| Error::NoAdapter(error.to_string()))?;
        let (required_features, required_limits) = (adapter.features() & wgpu::Features::SUBGROUP, adapter.limits());
        let (device, queue) = block_on(adapter.request_device(&wgpu::DeviceDescriptor {
            required_features,
            required_limits,
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        }))
        .map_err(|error| Error::NoAdapter(error.to_string()))?;
        let gpu = Self::from_device(device, queue)?;
        let lost = Arc::clone(&gpu.0.lost);
        gpu.device().set_device_lost_callback(move |reason, message| drop(lost.set(format!("{reason:?}: {message}"))));
        Ok(gpu)
    }

    /// Uses your own device. Its callback for being lost stays yours, so a loss may show here only when results are
    /// read.
    ///
    /// # Errors
    /// If its limits do not allow compute shaders with four storage buffers.
    pub fn from_device(device: wgpu::Device, queue: wgpu::Queue) -> Result<Self> {
        let [read, write] = [true, false].map(|read_only| BufferBindingType::Storage { read_only });
        let layout = |types: &[BufferBindingType]| {
            let entries = Vec::from_iter(types.iter().zip(0..).map(|(&ty, binding)| {
                let has_dynamic_offset = ty == BufferBindingType::Uniform;
                let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None };
                wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
            }));
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
        };
        let layouts = scoped(&device, || {
            Ok([&[BufferBindingType::Uniform, read, write][..], &[read, read], &[write]].map(layout))
        })?;
        let (limits, (pipelines, buffers, lost)) = (device.limits(), Default::default());
        Ok(Self(Arc::new(OpenDevice { device, queue, limits, layouts, pipelines, buffers, lost })))
    }

    /// Its device.
    pub fn device(&self) -> &wgpu::Device {
        &self.0.device
    }

    /// The queue that its calls are submitted to.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.0.queue
    }

    /// Whether the adapter is a program on the CPU, such as lavapipe.
    pub fn is_software(&self) -> bool {
        self.device().adapter_info().device_type == wgpu::DeviceType::Cpu
    }

    /// A buffer that calls can read and write, and that starts with `values`. It has room for at least four.
    ///
    /// # Errors
    /// If the device cannot hold it.
    pub fn to_device(&self, values: &[f32]) -> Result<Buffer> {
        self.filled(bytemuck::cast_slice(values))
    }

    /// Waits for all calls so far.
    ///
    /// # Errors
    /// If the device was lost.
    pub fn wait(&self) -> Result<()> {
        self.device().poll(wgpu::PollType::wait_indefinitely()).map_err(|error| Error::Lost(error.to_string()))?;
        self.check()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn limits(&self) -> &wgpu::Limits {
        &self.0.limits
    }

    /// The most values in one binding. It keeps offsets aligned, and sizes in bytes within 31 bits.
    pub(crate) fn window(&self) -> usize {
        let bytes = self.limits().max_storage_buffer_binding_size.min(self.limits().max_buffer_size).min(1 << 30);
        (bytes - bytes % u64::from(self.limits().min_storage_buffer_offset_alignment)) as usize / size_of::<f32>()
    }

    fn check(&self) -> Result<()> {
        self.0.lost.get().map_or(Ok(()), |reason| Err(Error::Lost(reason.clone())))
    }

    /// Does `work`, and returns as an error whatever wgpu would otherwise panic with.
    pub(crate) fn scoped<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        let outcome = match scoped(self.device(), work) {
            Err(Error::Refused(_)) if self.refuses_all() => Err(Error::Lost("it refuses all work".to_owned())),
            outcome => outcome,
        };
        self.check().and(outcome)
    }

    /// wgpu reports a loss only to the device's callback, which may be the caller's. What a lost device creates is
    /// invalid, though.
    fn refuses_all(&self) -> bool {
        let descriptor =
            wgpu::BufferDescriptor { label: None, size: 4, usage: BufferUsages::COPY_DST, mapped_at_creation: false };
        let probe = || {
            self.queue().write_buffer(&self.device().create_buffer(&descriptor), 0, &[0; 4]);
            Ok(())
        };
        matches!(scoped(self.device(), probe), Err(Error::Refused(_)))
    }

    /// A buffer of `len` zeros of 32 bits, and of at least 16 bytes.
    pub(crate) fn buffer(&self, len: usize, usage: BufferUsages) -> Result<Buffer> {
        let (size, usage) = (4 * len.max(4) as u64, usage | BufferUsages::COPY_DST);
        let descriptor = wgpu::BufferDescriptor { label: Some("recurra"), size, usage, mapped_at_creation: false };
        self.0.buffers.fetch_add(1, Relaxed);
        self.scoped(|| Ok(self.device().create_buffer(&descriptor)))
    }

    pub(crate) fn storage(&self, len: usize) -> Result<Buffer> {
        self.buffer(len, BufferUsages::STORAGE | BufferUsages::COPY_SRC)
    }

    /// A buffer of weights.
    pub(crate) fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let most = self.window() * size_of::<f32>();
        if bytes.len() > most {
            let reason =
                format_args!("this GPU binds at most {most} bytes; use the CPU, or f16 weights in place of f32");
            return unsupported(format_args!("a layer of {} bytes", bytes.len()), reason);
        }
        self.filled(bytes)
    }

    fn filled(&self, bytes: &[u8]) -> Result<Buffer> {
        self.scoped(|| {
            let buffer = self.storage(bytes.len() / size_of::<f32>())?;
            self.write(&buffer, bytes)?;
            // This frees the copy that the last bytes go through.
            self.queue().submit([]);
            Ok(buffer)
        })
    }

    /// wgpu copies the bytes, and keeps the copy until it has been used. So many go a piece at a time.
    pub(crate) fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        for (index, piece) in bytes.chunks(STAGING_BYTES).enumerate() {
            if index > 0 {
                self.queue().submit([]);
                self.wait()?;
            }
            self.scoped(|| {
                self.queue().write_buffer(buffer, (index * STAGING_BYTES) as u64, piece);
                Ok(())
            })?;
        }
        Ok(())
    }

    pub(crate) fn bind<const N: usize>(&self, group: Group, buffers: [BufferBinding; N]) -> BindGroup {
        let entries = Vec::from_iter(buffers.into_iter().zip(0..).map(|(buffer, binding)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(buffer),
        }));
        let layout = &self.0.layouts[group as usize];
        self.device().create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
    }

    /// Compiles a kernel whose second group is `group`, unless that has been done.
    pub(crate) fn pipeline(&self, source: &str, entry: &'static str, group: Group) -> Result<ComputePipeline> {
        let mut pipelines = self.0.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (source.to_owned(), entry);
        if let Some(pipeline) = pipelines.get(&key) {
            return Ok(pipeline.clone());
        }
        let (device, label) = (self.device(), Some(entry));
        let bind_group_layouts = &[Group::Workspace, group].map(|group| Some(&self.0.layouts[group as usize]));
        let pipeline = self.scoped(|| {
            let source = wgpu::ShaderSource::Wgsl(source.into());
            let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts,
                immediate_size: 0,
            });
            Ok(device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&layout),
                module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
                entry_point: Some(entry),
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            }))
        })?;
        Ok(pipelines.entry(key).or_insert(pipeline).clone())
    }

    /// Fills `to` from the start of `from`, through a `staging` buffer that can be mapped.
    pub(crate) fn read(&self, from: &Buffer, staging: &Buffer, to: &mut [u8]) -> Result<()> {
        let lost = |error: &dyn fmt::Display| Error::Lost(error.to_string());
        for (index, piece) in to.chunks_mut(staging.size() as usize).enumerate() {
            let (size, (sender, receiver)) = (piece.len() as u64, mpsc::channel());
            self.scoped(|| {
                let mut encoder = self.device().create_command_encoder(&Default::default());
                encoder.copy_buffer_to_buffer(from, index as u64 * staging.size(), staging, 0, size);
                self.queue().submit([encoder.finish()]);
                staging.map_async(wgpu::MapMode::Read, ..size, move |mapped| drop(sender.send(mapped)));
                self.wait()
            })?;
            receiver.recv().map_err(|error| lost(&error))?.map_err(|error| lost(&error))?;
            piece.copy_from_slice(&staging.get_mapped_range(..size).map_err(|error| lost(&error))?);
            staging.unmap();
        }
        Ok(())
    }
}

fn scoped<T>(device: &wgpu::Device, work: impl FnOnce() -> Result<T>) -> Result<T> {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    let [validation, internal, memory] =
        [Validation, Internal, OutOfMemory].map(|filter| device.push_error_scope(filter));
    let outcome = work();
    // They close from the inside. A lack of memory comes first, as it causes errors of the other kinds.
    match [memory, internal, validation].map(|scope| block_on(scope.pop())).into_iter().flatten().next() {
        Some(wgpu::Error::OutOfMemory { .. }) => Err(Error::OutOfMemory),
        Some(error) => outcome.and(Err(Error::Refused(error.to_string()))),
        None => outcome,
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gpu")
            .field("adapter", &self.to_string())
            .field("buffers_created", &self.0.buffers)
            .field("pipelines", &self.0.pipelines.lock().unwrap_or_else(PoisonError::into_inner).len())
            .finish()
    }
}

/// The adapter's name, and the interface that it is used through.
impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let adapter = self.device().adapter_info();
        write!(f, "{} on {}", adapter.name, adapter.backend)
    }
}

/// The default device. Without one, it says that `test` was skipped.
#[cfg(test)]
pub(crate) fn for_test(test: &str) -> Option<Gpu> {
    let report = |error: &Error| {
        assert!(std::env::var_os("RECURRA_TEST_GPU").is_none(), "{error}");
        // The test harness would swallow `eprintln!`.
        std::io::Write::write_all(&mut std::io::stderr(), format!("skipped {test}: {error}\n").as_bytes()).unwrap();
    };
    Gpu::new().inspect_err(report).ok()
}
