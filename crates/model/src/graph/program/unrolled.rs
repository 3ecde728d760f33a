//! Batching the products of an unrolled loop. Those that take the steps of one sequence read the weights once.

use std::sync::Arc;

use foldhash::HashMap;

use crate::graph::op::{Flow, Kind, Op, Substitution};
use crate::graph::tensor::Tensor;

/// The number of the variable that replaces the first op's result. No planner reaches it.
const FIRST_RESULT: usize = usize::MAX / 16;

/// Replaces the products that have one layer and evenly spaced views of one variable by one product.
pub(super) fn batch_products(flow: &mut Flow) {
    let mut kinds = HashMap::<_, Vec<usize>>::default();
    for (index, op) in flow.ops.iter().enumerate() {
        if let (Kind::Product(layers), [x]) = (&op.kind, &op.reads[..]) {
            kinds.entry((Arc::as_ptr(&layers[0]), x.as_variable(), &x.shape, &x.strides)).or_default().push(index);
        }
    }
    let kinds =
        Vec::from_iter(kinds.into_iter().filter(|(key, all)| key.1.is_some() && all.len() > 1).map(|(_, all)| all));
    if kinds.is_empty() {
        return;
    }
    let (mut ops, mut substitution) = (Vec::from_iter(flow.ops.drain(..).map(Some)), Substitution::default());
    for mut members in kinds {
        let (first, start) = (members[0], |member: &usize| ops[*member].as_ref().map_or(0, |op| op.reads[0].offset));
        members.sort_by_key(start);
        let step = start(&members[1]) - start(&members[0]);
        let is_even = members.windows(2).all(|pair| start(&pair[1]) - start(&pair[0]) == step);
        let Some(op) = ops[members[0]].clone().filter(|_| is_even) else { continue };
        let (each, count) = (&op.writes[0], members.len());
        let Ok(all) = Tensor::variable(each.ty, FIRST_RESULT + first, 0, &[&[count], &each.shape[..]].concat()) else {
            continue;
        };
        for (index, member) in members.into_iter().filter_map(|member| ops[member].take()).enumerate() {
            substitution.insert(member.writes[0].as_variable(), all.entry(index));
        }
        ops[first] =
            Some(Op { outer: op.outer + 1, reads: vec![op.reads[0].led_by(count, step)], writes: vec![all], ..op });
    }
    flow.ops.extend(ops.into_iter().flatten());
    flow.substitute(&substitution);
}
