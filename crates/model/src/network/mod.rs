//! What a file becomes once loaded, whichever format it came in: a stack, a chain of causal layers, or a graph.
//!
//! It uses `graph` and what that does, and knows no format.

pub(crate) mod conv;
pub(crate) mod graph;
pub(crate) mod sequential;
pub(crate) mod stack;
pub(crate) mod stateless;
pub(crate) mod stream;

use std::sync::Arc;

use recurra::{Accelerator, Precision, Rnn, Workspace};

use self::sequential::Sequential;
use crate::inputs::Inputs;
use crate::{Array, LayerInfo, Port, Result, SequencePort};

/// The immutable part of a model. The methods stand behind those of [`Model`](crate::Model).
pub(crate) trait Network: Send + Sync {
    fn inputs(&self) -> Vec<Port>;

    fn outputs(&self) -> Vec<Port>;

    fn sequence(&self) -> Option<SequencePort>;

    fn layers(&self) -> Vec<LayerInfo>;

    fn rnns(&self) -> Vec<Rnn>;

    fn runner(self: Arc<Self>, resources: Resources) -> Box<dyn Runner>;

    /// The network as a chain of causal layers, or the reason why it cannot stream.
    fn sequential(&self) -> Result<Sequential>;

    /// It is in `f32`.
    fn with_precision(&self, precision: &Precision) -> Result<Arc<dyn Network>>;

    fn view(&self) -> View<'_>;
}

/// What a session's recurrent layers may use.
pub(crate) struct Resources {
    pub(crate) threads: usize,
    pub(crate) accelerator: Option<Accelerator>,
}

impl Resources {
    pub(crate) fn workspace(self) -> Workspace<'static> {
        Workspace::new().with_threads(self.threads).with_accelerator(self.accelerator)
    }
}

/// A network as its own type.
pub(crate) enum View<'a> {
    Stack(&'a stack::Stack),
    Sequential(&'a Sequential),
    Graph(&'a graph::GraphNetwork),
}

/// The mutable part of a [`Session`](crate::Session): scratch and caches.
pub(crate) trait Runner: Send {
    /// Fills one array for each of the network's outputs, and returns the floating-point operations done.
    /// The names of the inputs have been checked; their shapes and types have not.
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [(String, Array)]) -> Result<u64>;
}
