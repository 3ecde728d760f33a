//! Taking the engine's own calls, and so the recurrent layers of whole models.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use recurra::backend::{self, Backend, Load, Request, WeakRnn};
use recurra::{Accelerator, Rnn};

use crate::context::Context;
use crate::device::Gpu;
use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::options::Options;
use crate::race::{self, SizeClass, Standing};
use crate::tuning::Tuning;
use crate::workspace::Workspace;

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
    workspace: Option<Workspace>,
    stacks: Vec<KnownStack>,
    kernel: Option<Kernel>,
    tuning: Option<Tuning>,
    used: Vec<Kernel>,
}

#[derive(Debug)]
struct KnownStack {
    identity: WeakRnn,
    /// It stays packed on the device once it has run there.
    context: Option<Context>,
    standings: HashMap<SizeClass, Standing>,
}

impl Offload {
    /// Takes every call. One that `gpu` cannot run is an error.
    pub fn new(gpu: &Gpu) -> Self {
        let inner = OffloadState { gpu: Some(Some(gpu.clone())), ..OffloadState::default() };
        Self(Arc::new(OffloadBackend { is_forced: true, inner: Mutex::new(inner) }))
    }

    /// Takes only calls that a GPU is faster at. Once a stack's calls of some size add up to enough work to pay for
    /// that, it opens a GPU and times both. It passes over a software adapter. A failure of the device is still an
    /// error.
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
        let Some(work) = race::contestable_work(rnn, load) else { return Ok(false) };
        let mut inner = self.lock();
        if inner.standing(rnn, load).is_due(work) {
            *inner.standing(rnn, load) = inner.race(rnn, load)?;
        }
        Ok(*inner.standing(rnn, load) == Standing::Gpu)
    }

    fn run(&self, request: Request) -> Result<(), recurra::Error> {
        Ok(self.lock().run(request)?)
    }
}

impl OffloadState {
    fn stack(&mut self, rnn: &Rnn) -> &mut KnownStack {
        let place = self.stacks.iter().position(|stack| stack.identity.is(rnn)).unwrap_or_else(|| {
            self.stacks.retain(|stack| stack.identity.is_alive());
            self.stacks.push(KnownStack { identity: WeakRnn::of(rnn), context: None, standings: HashMap::new() });
            self.stacks.len() - 1
        });
        &mut self.stacks[place]
    }

    fn standing(&mut self, rnn: &Rnn, load: Load) -> &mut Standing {
        self.stack(rnn).standings.entry(race::size_class(load)).or_insert(Standing::Untimed(0.0))
    }

    fn race(&mut self, rnn: &Rnn, load: Load) -> Result<Standing> {
        if self.gpu.get_or_insert_with(|| Gpu::new().ok().filter(|gpu| !gpu.is_software())).is_none() {
            return Ok(Standing::Cpu);
        }
        let was_packed = self.stack(rnn).context.is_some();
        let outcome = self.prepare(rnn, load).and_then(|(context, scratch)| race::winner(rnn, load, &context, scratch));
        let winner = match outcome {
            Err(Error::Engine(recurra::Error::Unsupported { .. }) | Error::OutOfMemory) => Standing::Cpu,
            outcome => outcome?,
        };
        if winner == Standing::Cpu && !was_packed {
            self.stack(rnn).context = None;
        }
        Ok(winner)
    }

    /// `rnn` on the open device, for a call of this size, and the scratch for that.
    fn prepare(&mut self, rnn: &Rnn, load: Load) -> Result<(Context, &mut Workspace)> {
        let gpu = self.gpu.clone().flatten().expect("the device is open");
        let options = Options::new().with_precision(rnn.precision().clone());
        let options = self.kernel.into_iter().fold(options, Options::with_kernel);
        let mut context = match &mut self.stack(rnn).context {
            Some(context) => context.clone(),
            none => none.insert(Context::from_rnn(&gpu, rnn, options)?).clone(),
        };
        if let (Some(tuning), None) = (&mut self.tuning, self.kernel) {
            context = context.tune(load.steps, load.rows, tuning)?;
        }
        let workspace = match &mut self.workspace {
            Some(workspace) => workspace,
            none => none.insert(Workspace::new(&gpu)?),
        };
        Ok((context, workspace))
    }

    fn run(&mut self, request: Request) -> Result<()> {
        let Request { rnn, batch, load: load @ Load { rows, .. }, .. } = request;
        let (context, workspace) = self.prepare(rnn, load)?;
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
    fn auto_opens_no_gpu_for_little_work_or_for_other_types() {
        let (offload, rnn) = (Offload::auto(), lstm(Precision::F32));
        for small in [load(100, 64, 1), load(10_000, 64, 16), load(0, 64, 1)] {
            assert!(!offload.0.takes(&rnn, small).unwrap());
        }
        assert!((0..1 << 20).all(|_| !offload.0.takes(&rnn, load(1, 1, 1)).unwrap()));
        assert!(!offload.0.takes(&lstm(Precision::Bf16), load(10_000, 64, 1)).unwrap());
        assert!(offload.0.lock().gpu.is_none());
    }

    #[test]
    fn auto_races_once_the_work_adds_up_and_keeps_the_winner() {
        let Some(gpu) = crate::device::for_test("the race") else { return };
        let (offload, rnn, call) = (Offload::auto(), lstm(Precision::F32), load(4, 16, 1));
        offload.0.lock().gpu = Some(Some(gpu.clone()));
        let calls = (1..).find(|_| {
            offload.0.takes(&rnn, call).unwrap();
            !matches!(offload.0.lock().standing(&rnn, call), Standing::Untimed(_))
        });
        assert_eq!(calls, Some(1 << 13));
        let has_won = *offload.0.lock().standing(&rnn, call) == Standing::Gpu;
        assert_eq!(offload.0.lock().stack(&rnn).context.is_some(), has_won);

        for (winner, is_taken) in [(Standing::Gpu, true), (Standing::Cpu, false)] {
            *offload.0.lock().standing(&rnn, call) = winner;
            assert_eq!(offload.0.takes(&rnn, load(7, 20, 1)).unwrap(), is_taken);
            assert!(!offload.0.takes(&rnn, load(8, 20, 1)).unwrap());
        }
    }
}
