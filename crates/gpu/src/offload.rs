//! Taking the engine's own calls, and so the recurrent layers of whole models.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use recurra::backend::{self, Backend, Load, Request, WeakRnn};
use recurra::{Accelerator, Rnn};

use crate::context::Context;
use crate::device::Gpu;
use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::options::Options;
use crate::tuning::Tuning;
use crate::workspace::Workspace;

// The multiply-adds that a core does, at 50 a nanosecond, in about the time that a GPU is expected to lose on:
/// the dispatches of a step (40 us),
const STEP_WORK: f64 = (1u64 << 21) as f64;
/// the transfers and the wait of a call (3 ms),
const CALL_WORK: f64 = (1u64 << 27) as f64;
/// and being opened, and compiling its kernels (0.7 s).
const START_WORK: f64 = (1u64 << 35) as f64;

/// Runs the inference calls of a [`recurra::Workspace`], a stream or a model on a GPU, with their arrays on the host.
///
/// Each stack is packed on the device at its first call, and freed at the first packing after it is dropped. Clones
/// share all of this, and their calls take turns.
///
/// ```no_run
/// use recurra_gpu::{Gpu, Offload};
///
/// let offload = Offload::new(&Gpu::new()?);
/// let workspace = recurra::Workspace::new().with_accelerator(offload.accelerator());
/// # Ok::<(), recurra_gpu::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Offload(Arc<OffloadBackend>);

#[derive(Debug)]
struct OffloadBackend {
    is_forced: bool,
    inner: Mutex<OffloadState>,
}

#[derive(Debug, Default)]
struct OffloadState {
    /// Once it has been looked for, the device if there is one.
    gpu: Option<Option<Gpu>>,
    /// For each thread, the multiply-adds that a GPU could have taken before that.
    passed_up: f64,
    workspace: Option<Workspace>,
    /// `None` for a stack that the device cannot run.
    contexts: Vec<(WeakRnn, Option<Context>)>,
    kernel: Option<Kernel>,
    tuning: Option<Tuning>,
    used: Vec<Kernel>,
}

impl Offload {
    /// Takes every call. One that `gpu` cannot run is an error.
    pub fn new(gpu: &Gpu) -> Self {
        let inner = OffloadState { gpu: Some(Some(gpu.clone())), ..OffloadState::default() };
        Self(Arc::new(OffloadBackend { is_forced: true, inner: Mutex::new(inner) }))
    }

    /// Takes only calls that are large enough to gain, and only for a GPU that is not a software adapter. It looks for
    /// one when there has been enough such work to pay for that. A failure of the device is still an error.
    pub fn auto() -> Self {
        Self(Arc::new(OffloadBackend { is_forced: false, inner: Mutex::default() }))
    }

    /// Forces a kernel, for the stacks that it has not yet packed.
    #[must_use]
    pub fn with_kernel(self, kernel: Kernel) -> Self {
        self.0.lock().kernel = Some(kernel);
        self
    }

    /// [Tunes](Context::tune) each call, starting from the winners in `tuning`, unless a kernel is forced.
    #[must_use]
    pub fn with_tuning(self, tuning: Tuning) -> Self {
        self.0.lock().tuning = Some(tuning);
        self
    }

    /// What to give a workspace, a stream or a model.
    pub fn accelerator(&self) -> Accelerator {
        backend::accelerator(self.0.clone())
    }

    /// Its device, if it has opened one.
    pub fn gpu(&self) -> Option<Gpu> {
        self.0.lock().gpu.clone().flatten()
    }

    /// The kernels that have run so far. There are none if all work stayed on the CPU.
    pub fn kernels(&self) -> Vec<Kernel> {
        self.0.lock().used.clone()
    }

    /// The winners so far, if it tunes.
    pub fn tuning(&self) -> Option<Tuning> {
        self.0.lock().tuning.clone()
    }
}

impl OffloadBackend {
    fn lock(&self) -> MutexGuard<'_, OffloadState> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Backend for OffloadBackend {
    fn is_forced(&self) -> bool {
        self.is_forced
    }

    fn takes(&self, rnn: &Rnn, load: Load) -> Result<bool, recurra::Error> {
        if self.is_forced {
            return Ok(true);
        }
        let Some(work) = gainful_work(rnn, load) else { return Ok(false) };
        let mut inner = self.lock();
        inner.passed_up += work;
        if inner.passed_up < START_WORK {
            return Ok(false);
        }
        inner.gpu.get_or_insert_with(|| Gpu::new().ok().filter(|gpu| !gpu.is_software()));
        Ok(inner.context(rnn, false)?.is_some())
    }

    fn run(&self, request: Request) -> Result<(), recurra::Error> {
        Ok(self.lock().run(request)?)
    }
}

/// A call's multiply-adds for each thread of the CPU, if a GPU can be expected to do them sooner.
fn gainful_work(rnn: &Rnn, Load { steps, rows, threads, token_work }: Load) -> Option<f64> {
    let spec = rnn.spec();
    let work = token_work as f64 * steps as f64 * rows as f64 / threads.max(1) as f64;
    let step_work = work / (steps as f64 * (spec.layers() * spec.direction().count()) as f64);
    let values = steps as f64 * rows as f64 * spec.input_size().max(spec.output_size()) as f64;
    let can_run = Options::new().with_precision(rnn.precision().clone()).check().is_ok() && values < u32::MAX.into();
    (work >= CALL_WORK && step_work >= STEP_WORK && can_run).then_some(work)
}

impl OffloadState {
    /// `rnn` on the device. If that cannot run it, this is an error if `is_needed`, and otherwise `None`.
    fn context(&mut self, rnn: &Rnn, is_needed: bool) -> Result<Option<Context>> {
        let Some(Some(gpu)) = &self.gpu else { return Ok(None) };
        if let Some((_, context)) = self.contexts.iter().find(|(identity, _)| identity.is(rnn)) {
            return Ok(context.clone());
        }
        self.contexts.retain(|(identity, _)| identity.is_alive());
        let options = Options::new().with_precision(rnn.precision().clone());
        let context = match Context::from_rnn(gpu, rnn, self.kernel.into_iter().fold(options, Options::with_kernel)) {
            Err(Error::Engine(recurra::Error::Unsupported { .. })) if !is_needed => None,
            context => Some(context?),
        };
        self.contexts.push((WeakRnn::of(rnn), context.clone()));
        Ok(context)
    }

    fn run(&mut self, request: Request) -> Result<()> {
        let Request { rnn, batch, load: Load { steps, rows, .. }, .. } = request;
        let mut context = self.context(rnn, true)?.expect("the call was taken");
        if let (Some(tuning), None) = (&mut self.tuning, self.kernel) {
            context = context.tune(steps, rows, tuning)?;
        }
        let workspace = match &mut self.workspace {
            Some(workspace) => workspace,
            none => none.insert(Workspace::new(context.gpu())?),
        };
        context.forward(batch).like(request).run(workspace)?;
        if !self.used.contains(&context.kernel(rows)) {
            self.used.push(context.kernel(rows));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use recurra::{Cell, Convention, Precision, Spec, Weights};

    use super::*;

    fn lstm(precision: Precision) -> Rnn {
        let spec = Spec::new(Cell::lstm(), 128, 128);
        Rnn::with_options(&spec, &Weights::from_fn(&spec, Convention::PyTorch, || 0.1).unwrap(), precision).unwrap()
    }

    fn load(steps: usize, rows: usize, threads: usize) -> Load {
        Load { steps, rows, threads, token_work: 4 * 128 * 256 }
    }

    #[test]
    fn only_wide_and_long_calls_in_a_type_of_the_gpu_gain() {
        let rnn = lstm(Precision::F32);
        assert!(gainful_work(&rnn, load(100, 64, 1)).is_some());
        for small in [load(1 << 20, 1, 1), load(1, 64, 1), load(100, 64, 16), load(0, 64, 1), load(1 << 20, 64, 1)] {
            assert_eq!(gainful_work(&rnn, small), None, "{small:?}");
        }
        assert_eq!(gainful_work(&lstm(Precision::Bf16), load(100, 64, 1)), None);
    }

    #[test]
    fn auto_looks_for_a_gpu_only_after_much_work_and_never_takes_a_software_one() {
        let (offload, rnn) = (Offload::auto(), lstm(Precision::F32));
        assert!(!offload.0.takes(&rnn, load(100, 64, 1)).unwrap() && offload.0.lock().gpu.is_none());
        let has_hardware = Gpu::new().is_ok_and(|gpu| !gpu.is_software());
        assert_eq!(offload.0.takes(&rnn, load(10_000, 64, 1)).unwrap(), has_hardware);
        assert!(offload.0.lock().gpu.is_some() && !offload.0.takes(&rnn, load(1, 1, 1)).unwrap());
    }
}
