//! A stack with its weights packed.

use std::fmt;
use std::sync::Arc;

use recurra_kernels::{Isa, PackedLayer};

use crate::batch::Batch;
use crate::convention::Convention;
use crate::driver::{Extent, Plan};
use crate::error::{Error, Result, volume, zeros};
use crate::forward::Forward;
use crate::isa::{default_isa, target};
use crate::spec::Spec;
use crate::state::State;
use crate::weights::Weights;
use crate::workspace::{Limits, Workspace};

/// A stack of recurrent layers, packed for one instruction set. It is immutable, and clones share its weights.
#[derive(Clone)]
pub struct Rnn(Arc<Packed>);

struct Packed {
    spec: Spec,
    isa: Isa,
    slots: Vec<PackedLayer>,
    /// Multiply-adds for one token.
    work: usize,
}

impl Rnn {
    /// Packs `weights` for the [`default_isa`].
    ///
    /// # Errors
    /// If the spec is invalid, the convention cannot hold it, or a tensor is missing, unused or of the wrong size.
    pub fn new(spec: &Spec, weights: &Weights) -> Result<Self> {
        Self::with_isa(spec, weights, default_isa()?)
    }

    /// Packs `weights` for `isa`.
    ///
    /// # Errors
    /// As for [`Rnn::new`], or if this CPU lacks `isa`.
    pub fn with_isa(spec: &Spec, weights: &Weights, isa: Isa) -> Result<Self> {
        let target = target(isa)?;
        let slots = weights.canonical(spec)?.enumerate().map(|(slot, layer)| {
            PackedLayer::new(target, spec.shape(slot, weights.convention()), &layer?).map_err(Error::out_of_memory)
        });
        let slots = slots.collect::<Result<Vec<_>>>()?;
        let work = slots.iter().map(|slot| slot.shape().work()).sum();
        Ok(Self(Arc::new(Packed { spec: *spec, isa, slots, work })))
    }

    /// Its description.
    pub fn spec(&self) -> &Spec {
        &self.0.spec
    }

    /// The instruction set that it runs on.
    pub fn isa(&self) -> Isa {
        self.0.isa
    }

    /// Names the kernel that `layer` got, for people to read, or `None` if there is no such layer.
    pub fn kernel(&self, layer: usize) -> Option<String> {
        (layer < self.spec().layers()).then(|| self.slot(layer, 0).kernel())
    }

    /// The memory that its weights take.
    pub fn packed_bytes(&self) -> usize {
        self.0.slots.iter().map(PackedLayer::bytes).sum()
    }

    /// Its weights, one piece for each slot. In the convention that they came in, they have the same bits. Biases that
    /// were left out come back as zeros.
    ///
    /// # Errors
    /// If the convention has no place for some of them.
    pub fn weights(&self, convention: Convention) -> Result<Weights<'static>> {
        convention.check(self.spec())?;
        self.0.slots.iter().enumerate().try_fold(Weights::new(convention), |weights, (slot, layer)| {
            weights.with_slot(self.spec(), slot, layer.unpack().map_err(Error::out_of_memory)?)
        })
    }

    /// The bytes of [`Workspace`] that serve any batch of up to `steps` steps and `rows` rows on up to `threads`
    /// threads. It has a bound that is independent of `steps`, unless two directions merge between layers.
    ///
    /// # Errors
    /// If that is more than memory can hold.
    pub fn workspace_size(&self, steps: usize, rows: usize, threads: usize) -> Result<usize> {
        let plan = Plan::new(self, Extent::padded(steps, rows), Limits { threads, ..Limits::DEFAULT });
        Workspace::bytes_for(plan.len())
    }

    /// Starts to describe a call on `batch`.
    pub fn forward<'a>(&'a self, batch: &'a Batch<'a>) -> Forward<'a> {
        Forward::new(self, batch)
    }

    /// Runs `batch` from a zero state on this thread. Allocates and returns the output, which is laid out like the
    /// input, and the final state.
    ///
    /// # Errors
    /// As for [`Forward::run`].
    pub fn run(&self, batch: &Batch) -> Result<(Vec<f32>, State)> {
        let Extent { rows, tokens, .. } = batch.check(self.spec())?;
        let mut output = zeros(volume(&[tokens, self.spec().output_size()]))?;
        let mut state = State::new(self.spec(), rows)?;
        self.forward(batch).output(&mut output).state(&mut state).run(&mut Workspace::new())?;
        Ok((output, state))
    }

    pub(crate) fn slot(&self, layer: usize, direction: usize) -> &PackedLayer {
        &self.0.slots[layer * self.spec().direction().count() + direction]
    }

    /// Multiply-adds for one token.
    pub(crate) fn work(&self) -> usize {
        self.0.work
    }
}

impl fmt::Debug for Rnn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rnn").field("spec", self.spec()).field("isa", &self.isa()).finish_non_exhaustive()
    }
}
