//! A stack with its weights packed.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use recurra_kernels::{BrokenRule, Isa, PackedLayer};

use crate::error::{Error, Result, zeros};
use crate::spec::isa::{default_isa, target};
use crate::spec::pack_options::PackOptions;
use crate::spec::precision::Precision;
use crate::spec::stack::Spec;
use crate::weights::by_role::TensorContents;
use crate::weights::convention::Convention;
use crate::weights::values::Weights;

/// A stack of recurrent layers, packed for one instruction set. Clones share its weights, which no call changes.
#[derive(Clone)]
pub struct Rnn(Arc<PackedStack>);

struct PackedStack {
    spec: Spec,
    isa: Isa,
    precision: Precision,
    slots: Vec<PackedLayer>,
    /// Multiply-adds for one token.
    work: usize,
    convention: Convention,
    version: usize,
}

/// Recognises a stack and its clones, without keeping their weights. One that is repacked becomes another.
#[derive(Debug)]
pub struct WeakRnn(Weak<PackedStack>);

impl WeakRnn {
    /// That of `rnn`.
    pub fn of(rnn: &Rnn) -> Self {
        Self(Arc::downgrade(&rnn.0))
    }

    /// Whether it is that of `rnn`.
    pub fn is(&self, rnn: &Rnn) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&rnn.0)
    }

    /// Whether the stack still exists.
    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// A number that no other weights in this process have.
fn new_version() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    NEXT.fetch_add(1, Relaxed)
}

impl Rnn {
    /// Packs `weights` in `f32`, for the [`default_isa`].
    ///
    /// # Errors
    /// If the spec is invalid, the convention cannot hold it, or a tensor is missing, unused or of the wrong size.
    pub fn new(spec: &Spec, weights: &Weights) -> Result<Self> {
        Self::with_options(spec, weights, PackOptions::new())
    }

    /// Packs `weights` in another precision, or for another instruction set.
    ///
    /// # Errors
    /// As for [`Rnn::new`], or if this CPU lacks the instruction set, the precision does not fit the stack, or its
    /// type cannot hold a weight.
    pub fn with_options(spec: &Spec, weights: &Weights, options: impl Into<PackOptions>) -> Result<Self> {
        let options = options.into();
        weights.0.check(spec, TensorContents::Weights)?;
        options.precision.check(spec)?;
        weights.check_range(&options.precision)?;
        Self::build(spec, weights.convention(), &options, |slot, layer| {
            weights.pack(spec, &options.precision, slot, layer);
            Ok(())
        })
    }

    /// Takes the [stored weights](Rnn::stored_weights) of a stack that had this spec, convention and precision. Nothing
    /// is rounded or scaled again.
    ///
    /// # Errors
    /// As for [`Rnn::with_options`], or if the bytes cannot be such weights.
    #[doc(hidden)]
    pub fn from_stored(
        spec: &Spec,
        convention: Convention,
        bytes: &[u8],
        options: impl Into<PackOptions>,
    ) -> Result<Self> {
        let (options, what) = (options.into(), "the stored weights");
        convention.check(spec)?;
        options.precision.check(spec)?;
        let len = |slot| convention.layer_shape(spec, slot, options.precision.arithmetic()).stored_len();
        let (expected, mut rest) = ((0..spec.slots()).map(len).sum::<usize>(), bytes);
        if bytes.len() != expected {
            return Err(Error::invalid(what, format_args!("{expected} bytes"), bytes.len()));
        }
        Self::build(spec, convention, &options, |slot, layer| {
            let bytes = rest.split_off(..len(slot)).expect("the length was checked");
            layer.restore(bytes).map_err(|BrokenRule(rule)| Error::invalid(what, rule, "others"))
        })
    }

    /// A checked stack, whose slots start as zeros and are given to `fill`.
    fn build(
        spec: &Spec,
        convention: Convention,
        options: &PackOptions,
        mut fill: impl FnMut(usize, &mut PackedLayer) -> Result<()>,
    ) -> Result<Self> {
        let (isa, precision) = (options.isa.map_or_else(default_isa, Ok)?, options.precision.clone());
        let slots = (0..spec.slots()).map(|slot| {
            let shape = convention.layer_shape(spec, slot, precision.arithmetic());
            let mut layer = PackedLayer::new(target(isa)?, shape).map_err(Error::out_of_memory)?;
            fill(slot, &mut layer).map(|()| layer)
        });
        let slots = slots.collect::<Result<Vec<_>>>()?;
        let work = slots.iter().map(|slot| slot.shape().work()).sum();
        Ok(Self(Arc::new(PackedStack { spec: *spec, isa, precision, slots, work, convention, version: new_version() })))
    }

    /// The same stack, able to [record](crate::Forward::record) calls and take them [backward](Rnn::backward). It also
    /// holds the transposes of its weights, and so takes twice the memory.
    ///
    /// # Errors
    /// If its precision is an int8, the `training` feature is off, or memory runs out.
    pub fn trainable(mut self) -> Result<Self> {
        if !cfg!(feature = "training") {
            return Err(Error::left_out("training", "training"));
        }
        if self.precision().arithmetic().is_integer() {
            let what = format_args!("training in {}", self.precision());
            return Err(Error::unsupported(what, "train in f32 or bf16, and then pack the weights again"));
        }
        if !self.is_trainable() {
            self.unshared()?
                .slots
                .iter_mut()
                .try_for_each(PackedLayer::enable_training)
                .map_err(Error::out_of_memory)?;
        }
        Ok(self)
    }

    /// Whether it came from [`Rnn::trainable`].
    pub fn is_trainable(&self) -> bool {
        self.slot(0, 0).is_trainable()
    }

    /// Replaces its weights in place, without allocating. Backward refuses a tape of other weights.
    ///
    /// Clones and streams keep the old weights: if there are any, this stack first allocates a copy of its own.
    ///
    /// # Errors
    /// As for [`Rnn::new`], or if the convention would change the order of the gates in premultiplied input. The
    /// weights are unchanged then.
    pub fn repack(&mut self, weights: &Weights) -> Result<()> {
        let (spec, before, now) = (*self.spec(), self.0.convention, weights.convention());
        weights.0.check(&spec, TensorContents::Weights)?;
        if spec.is_premultiplied() && before.gate_places(spec.cell().kind()) != now.gate_places(spec.cell().kind()) {
            let reason = format_args!("the input is premultiplied, and has its gates in {before}'s order");
            return Err(Error::unsupported(format_args!("repacking from {now}'s layout"), reason));
        }
        weights.check_range(self.precision())?;
        let PackedStack { precision, slots, version, .. } = self.unshared()?;
        slots.iter_mut().enumerate().for_each(|(slot, layer)| weights.pack(&spec, precision, slot, layer));
        *version = new_version();
        Ok(())
    }

    fn unshared(&mut self) -> Result<&mut PackedStack> {
        if Arc::get_mut(&mut self.0).is_none() {
            let slots = self.0.slots.iter().map(PackedLayer::duplicate).collect::<Result<_, _>>();
            let (slots, precision) = (slots.map_err(Error::out_of_memory)?, self.precision().clone());
            self.0 = Arc::new(PackedStack { slots, precision, ..*self.0 });
        }
        Ok(Arc::get_mut(&mut self.0).expect("it has no clones"))
    }

    /// Its description.
    pub fn spec(&self) -> &Spec {
        &self.0.spec
    }

    /// The instruction set that it runs on.
    pub fn isa(&self) -> Isa {
        self.0.isa
    }

    /// Its number types.
    pub fn precision(&self) -> &Precision {
        &self.0.precision
    }

    /// The options that it was packed with.
    pub fn options(&self) -> PackOptions {
        PackOptions::from(self.isa()).with_precision(self.precision().clone())
    }

    /// The convention that it was made from, which orders the gates of premultiplied input.
    pub fn convention(&self) -> Convention {
        self.0.convention
    }

    /// Names the kernel that `layer` got, for people to read, or `None` if there is no such layer.
    pub fn kernel(&self, layer: usize) -> Option<String> {
        (layer < self.spec().layers()).then(|| self.slot(layer, 0).kernel())
    }

    /// The memory that its weights take.
    pub fn packed_bytes(&self) -> usize {
        self.0.slots.iter().map(PackedLayer::bytes).sum()
    }

    /// Its weights, one piece for each slot. In the convention that they came in, they have the same bits, unless the
    /// precision rounded them. Either way they pack again to the same results. Biases that were left out are zeros.
    ///
    /// # Errors
    /// If the convention has no place for some of them.
    pub fn weights(&self, convention: Convention) -> Result<Weights<'static>> {
        Weights::unpack(self.spec(), convention, &self.0.slots)
    }

    /// Its weights in their own type, and in the layout of a packed file, which no instruction set affects.
    ///
    /// # Errors
    /// If memory runs out.
    #[doc(hidden)]
    pub fn stored_weights(&self) -> Result<Vec<u8>> {
        let lens = self.0.slots.iter().map(|slot| slot.shape().stored_len());
        let mut bytes = zeros(lens.clone().sum())?;
        let mut rest = &mut bytes[..];
        for (slot, len) in self.0.slots.iter().zip(lens) {
            slot.store(rest.split_off_mut(..len).expect("there is room for each slot"));
        }
        Ok(bytes)
    }

    #[inline]
    pub(crate) fn slot(&self, layer: usize, direction: usize) -> &PackedLayer {
        &self.0.slots[layer * self.spec().direction().count() + direction]
    }

    /// The largest `size` of any layer. All but the first have one shape.
    #[inline]
    pub(crate) fn largest(&self, size: impl Fn(&PackedLayer) -> usize) -> usize {
        let upper = if self.spec().layers() > 1 { size(self.slot(1, 0)) } else { 0 };
        size(self.slot(0, 0)).max(upper)
    }

    /// Tells these weights from all others: a repacked stack has a new version, and a clone the same.
    pub(crate) fn version(&self) -> usize {
        self.0.version
    }

    /// Multiply-adds for one token.
    pub(crate) fn work(&self) -> usize {
        self.0.work
    }
}

impl fmt::Debug for Rnn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rnn")
            .field("spec", self.spec())
            .field("isa", &self.isa())
            .field("precision", self.precision())
            .finish_non_exhaustive()
    }
}
