//! A stack with its weights on a device.

use std::fmt;
use std::sync::Arc;

use recurra::{Batch, Convention, Precision, Rnn, Role, Spec, Weights, backend};

use crate::device::Gpu;
use crate::error::{Error, Result};
use crate::geometry::Geometry;
use crate::kernel::{Kernel, Program, Variant};
use crate::layer::DeviceLayer;
use crate::options::Options;

/// A stack of recurrent layers, packed on a [`Gpu`]. Clones share its weights, which no call changes.
#[derive(Clone)]
pub struct Context {
    packed: Arc<DeviceStack>,
    options: Options,
}

struct DeviceStack {
    gpu: Gpu,
    spec: Spec,
    convention: Convention,
    /// The tensors that it was given.
    roles: Vec<Role>,
    /// One for each slot.
    layers: Vec<DeviceLayer>,
}

impl Context {
    /// Packs `weights` on `gpu`. No copy stays on the host.
    ///
    /// # Errors
    /// As for [`Rnn::new`], or if an option cannot be honoured, or the device cannot hold the weights.
    pub fn new(gpu: &Gpu, spec: &Spec, weights: &Weights, options: Options) -> Result<Self> {
        options.check()?;
        let rnn = Rnn::with_options(spec, weights, options.precision().clone())?;
        let roles = Role::ALL.iter().copied().filter(|&role| weights.pieces(role).len() > 0).collect();
        Self::pack(gpu, &rnn, roles, options)
    }

    /// For a stack in the precision of `options`.
    pub(crate) fn from_rnn(gpu: &Gpu, rnn: &Rnn, options: Options) -> Result<Self> {
        options.check()?;
        Self::pack(gpu, rnn, Role::ALL.to_vec(), options)
    }

    fn pack(gpu: &Gpu, rnn: &Rnn, roles: Vec<Role>, options: Options) -> Result<Self> {
        let (spec, convention, stored) = (rnn.spec(), rnn.convention(), rnn.stored_weights()?);
        let mut rest = &stored[..];
        let weight = if *options.precision() == Precision::F16 { 2 } else { 4 };
        let layers = backend::shapes(spec, convention).map(|shape| {
            let geometry = Geometry { shape, weight };
            options.kernel().map_or(Ok(()), |kernel| kernel.check(gpu, &geometry))?;
            DeviceLayer::new(gpu, geometry, &mut rest)
        });
        let layers = gpu.scoped(|| layers.collect())?;
        Ok(Self { packed: Arc::new(DeviceStack { gpu: gpu.clone(), spec: *spec, convention, roles, layers }), options })
    }

    /// Its device.
    pub fn gpu(&self) -> &Gpu {
        &self.packed.gpu
    }

    /// Its description.
    pub fn spec(&self) -> &Spec {
        &self.packed.spec
    }

    /// The options that it was packed with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Reads its weights back, in the convention that they came in and with one piece for each slot. They have the same
    /// bits, unless `f16` rounded them, and biases that were left out are left out again.
    ///
    /// # Errors
    /// If the device is lost.
    pub fn weights(&self) -> Result<Weights<'static>> {
        let (DeviceStack { gpu, spec, convention, roles, layers }, mut stored) = (&*self.packed, Vec::new());
        layers.iter().try_for_each(|layer| layer.unpack(gpu, &mut stored))?;
        let all =
            Rnn::from_stored(spec, *convention, &stored, self.options.precision().clone())?.weights(*convention)?;
        let pieces = roles.iter().flat_map(|&role| all.pieces(role).map(move |piece| (role, piece.to_vec())));
        Ok(pieces.fold(Weights::new(*convention), |weights, (role, piece)| weights.with(role, piece)))
    }

    /// The kernel that takes a batch of `rows` rows through time: the first that suits, and that compiles.
    pub fn kernel(&self, rows: usize) -> Kernel {
        // All layers have one shape of `R`.
        let mut suitable = Kernel::suitable(self.gpu(), &self.packed.layers[0].geometry, rows);
        self.options().kernel().or_else(|| suitable.find(|&kernel| self.compiles(kernel, rows))).unwrap_or(Kernel::Step)
    }

    /// Whether the driver takes the kernel's shaders. Any other failure is left for the call to report.
    pub(crate) fn compiles(&self, kernel: Kernel, rows: usize) -> bool {
        let program = Program::Recurrence(Variant::new(kernel, rows));
        !self.packed.layers.iter().any(|layer| matches!(layer.pipelines(self.gpu(), program), Err(Error::Refused(_))))
    }

    /// A batch whose first two axes have these sizes: `[T, N]`, or `[N, T]` if the options say batch-first.
    pub fn batch<'a>(&self, input: &'a [f32], [outer, inner]: [usize; 2]) -> Batch<'a> {
        if self.options().is_batch_first() {
            Batch::batch_first(input, outer, inner)
        } else {
            Batch::time_major(input, outer, inner)
        }
    }

    /// The same stack on `kernel`, if that supports it.
    pub(crate) fn forced(&self, kernel: Kernel) -> Result<Self> {
        kernel.check(self.gpu(), &self.layer(0, 0).geometry)?;
        Ok(Self { packed: Arc::clone(&self.packed), options: self.options.clone().with_kernel(kernel) })
    }

    pub(crate) fn layer(&self, layer: usize, direction: usize) -> &DeviceLayer {
        &self.packed.layers[layer * self.spec().direction().count() + direction]
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("spec", self.spec()).field("options", self.options()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use recurra::Cell;

    use super::*;
    use crate::{Tuning, Workspace};

    #[test]
    fn a_kernel_that_does_not_compile_gives_way_to_the_next() {
        let Some(gpu) = crate::device::for_test("the fallback") else { return };
        let (spec, input) = (Spec::new(Cell::lstm(), 1, 2), [0.5_f32, -1.0, 0.25]);
        let weights = Weights::from_fn(&spec, Convention::PyTorch, || 0.3).unwrap();
        let context = Context::new(&gpu, &spec, &weights, Options::new()).unwrap();
        let place = &context.layer(0, 0).pipelines[Program::Recurrence(Variant::PersistentAlone).index()];
        assert!(place.set(Err(Error::Refused("error X3511".to_owned()))).is_ok());

        let (batch, mut found, workspace) =
            (Batch::time_major(&input, 3, 1), [0.0; 6], &mut Workspace::new(&gpu).unwrap());
        context.forward(&batch).output(&mut found[..]).run(workspace).unwrap();
        let expected = Rnn::new(&spec, &weights).unwrap().run(&batch).unwrap().0;
        assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-5));
        assert_ne!(context.kernel(1), Kernel::Persistent);
        assert_ne!(context.tune(3, 1, &mut Tuning::new()).unwrap().kernel(1), Kernel::Persistent);
        assert!(context.forced(Kernel::Persistent).unwrap().forward(&batch).run(workspace).is_err());
    }
}
