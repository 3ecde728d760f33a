//! Values that a model keeps from one call to the next, such as a PyTorch module's buffers.
//!
//! A reader gives each an input and an output, prepares the graph, and then calls [`Graph::keep_state`].

use super::Graph;
use super::ir::Id;
use super::tensor::Tensor;
use crate::inputs::find_port;
use crate::{Dim, Error, Port, Result};

/// A plain run reads it as a constant. [`Graph::with_state_slots`] makes it an input and an output again.
#[derive(Clone)]
pub(crate) struct State {
    pub(crate) port: Port,
    /// The constant that holds its first value.
    pub(crate) id: Id,
    /// The value that a call leaves in it.
    pub(crate) next: Id,
}

impl Graph {
    /// Makes `output` the next call's `input`, which starts as the constant `initial`. Neither remains a port.
    ///
    /// The graph must be prepared, or the constant would be folded. It then [takes calls](Self::takes_calls).
    pub(crate) fn keep_state(&mut self, output: &str, input: &str, initial: Tensor) -> Result<()> {
        let ports = Vec::from_iter(self.inputs.iter().map(|input| input.port.clone()));
        let (output, input) = (find_port("output", &self.outputs, output)?, find_port("input", &ports, input)?);
        let (port, ty) = (&ports[input], self.inputs[input].ty);
        let what = format_args!("the state `{port}`");
        let fits = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(own) if own != size);
        if port.shape().is_some_and(|own| own.len() != initial.rank() || !own.iter().zip(&initial.shape).all(fits)) {
            return Err(Error::shape(what, "of its input", &initial.shape));
        }
        if [initial.ty.element_type(), self.outputs[output].element_type()] != [port.element_type(); 2] {
            return Err(Error::invalid(what, "a first value and an output of its type", "another"));
        }
        if self.outputs.len() == 1 {
            return Err(Error::missing(format_args!("an output besides {what}")));
        }
        let (id, next) = (self.inputs.remove(input).id, self.body.outputs.remove(output));
        self.outputs.remove(output);
        self.constants.insert(id, initial.retyped(ty));
        self.states.push(State { port: port.clone().optional(), id, next });
        self.take_calls();
        Ok(())
    }

    /// Says that it has no axis of time, so that each step of a stream is one call.
    pub(crate) fn take_calls(&mut self) {
        (self.takes_calls, self.sequence) = (true, None);
    }
}
