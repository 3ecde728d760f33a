//! Which axes of a graph's convolutions may be tiled. A stream must give the bits of a whole run, so time may not.

use std::sync::Arc;

use crate::graph::PackedNode;
use crate::graph::filter::Form;
use crate::graph::forms::Forms;
use crate::graph::plan::Planned;
use crate::graph::pulse::Pulse;

/// The graph has no forms yet. A stream of frames runs it whole, so only its own stream matters.
pub(super) fn forms(planned: &Planned) -> Forms {
    let (graph, mut forms) = (&planned.graph, Forms::default());
    let filters = (0..).zip(&graph.layers).filter_map(|(index, layer)| match layer {
        PackedNode::Filter(filter) if filter.suits_tiles() => Some((index, filter)),
        _ => None,
    });
    let filters = Vec::from_iter(filters);
    let stream = (!filters.is_empty() && !graph.takes_calls).then(|| Pulse::new(planned, None).ok()).flatten();
    for (index, filter) in filters {
        let is_its = |layer| matches!(&filter.form, Form::Products(own) if Arc::ptr_eq(&own[0], layer));
        let timed = || stream.iter().flat_map(|stream| &stream.timed_taps).filter(|(layer, _)| is_its(layer));
        // A window of one tap does not show whether its axis is time.
        let is_free = |(axis, &taps): (usize, &usize)| taps > 1 && timed().all(|&(_, own)| own != axis);
        forms.free_axes.insert(index, filter.taps.iter().enumerate().map(is_free).collect());
    }
    forms.may_be_fed = !graph.states.is_empty() || graph.inputs.len() > 1 && graph.outputs.len() > 1;
    forms
}
