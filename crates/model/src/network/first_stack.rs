//! A recurrent node that takes a graph's main input as it is. Such a node can be calibrated.

use recurra::State;

use super::Network;
use crate::Result;
use crate::graph::PackedNode;
use crate::graph::ir::Node;
use crate::graph::operators::recurrent::is_standard;
use crate::recurrent::Recurrent;

impl Network {
    /// That node's layer, with any initial state that the file stores for it.
    pub(crate) fn first_stack(&self) -> Result<Option<Recurrent>> {
        let Some((node, layer)) = self.first_node() else { return Ok(None) };
        let (graph, spec) = (self.graph(), layer.rnn().spec());
        let stored = |index| {
            let id = Some(node.input(index)).filter(|_| is_standard(&node.operator))?;
            graph.constants.get(&id).or_else(|| graph.inputs.iter().find(|input| input.id == id)?.default.as_ref())
        };
        let Some(first) = stored(5).or(stored(6)) else { return Ok(Some(layer.clone())) };

        let (rows, batch_first) = ((first.len() / spec.output_size()).max(1), node.flag("layout", false)?);
        let (mut state, mut planner) = (State::new(spec, rows)?, self.prepared.planner());
        let parts: [_; 2] = state.parts_mut().into();
        for (to, from) in parts.into_iter().zip([stored(5), stored(6)]).filter(|(to, _)| !to.is_empty()) {
            let Some(from) = from else { continue };
            let from = if batch_first && from.rank() == 3 { from.move_axis(1, 0) } else { from.clone() };
            let from = from.expect_shape("its initial state", &[spec.direction().count(), rows, spec.hidden_size()]);
            to.copy_from_slice(&from.and_then(|from| planner.floats(from)).map_err(|error| error.within(node))?);
        }
        Ok(Some(layer.clone().with_initial_state(state)))
    }

    fn first_node(&self) -> Option<(&Node, &Recurrent)> {
        let graph = self.graph();
        let main = graph.sequence.as_ref()?.input_name();
        let main = graph.inputs.iter().find(|input| input.port.name() == main)?.id;
        let transposes = graph.body.nodes.iter().filter(|node| node.swaps_first_axes() && node.input(0) == main);
        let values: Vec<_> = transposes.map(|node| node.output(0)).chain([main]).collect();
        graph.body.nodes.iter().find_map(|node| match graph.layer_of(node)? {
            PackedNode::Recurrent(layer) if values.contains(&node.input(0)) => Some((node, layer)),
            _ => None,
        })
    }
}
