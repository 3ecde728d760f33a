//! Bringing loops into one form, in which they carry only what really changes.

use std::collections::HashSet;
use std::mem::take;

use crate::graph::Graph;
use crate::graph::builder::Builder;
use crate::graph::ir::{ABSENT, Block, Id, Node, Setting, ints};
use crate::graph::operators::control::{SCAN_LENGTH, SEQUENCES, VERBATIM};
use crate::graph::operators::obstacle;
use crate::graph::operators::sequence::JOIN;
use crate::graph::tensor::Tensor;

const SCAN_INPUT_ATTRIBUTES: [&str; 3] = ["num_scan_inputs", "scan_input_axes", "scan_input_directions"];

impl Graph {
    /// Makes each `Scan` a `Loop` that gathers its steps. One that is not well formed stays, and cannot run.
    pub(crate) fn rewrite_scans(&mut self) {
        // Before version 9, it had an axis of rows of its own.
        if self.opset >= 9 {
            self.rewrite("Scan", |builder, node| scan_as_loop(builder, &node).unwrap_or_else(|| vec![node]));
        }
    }

    /// Takes constants, counters and lists of results out of what loops carry, and what never changes out of their
    /// bodies.
    pub(crate) fn simplify_loops(&mut self) {
        self.rewrite("Loop", |builder, mut node| {
            let is_sound = matches!(&node.branches[..], [body] if body.inputs.len() == node.inputs.len().max(2) && body.outputs.len() + 1 >= body.inputs.len());
            if !is_sound || obstacle(&node).is_some() {
                return vec![node];
            }
            let after = if matches!(node.flag(VERBATIM, false), Ok(false)) { unburden(builder, &mut node) } else { Vec::new() };
            hoist(&mut node.branches[0]).into_iter().chain([node]).chain(after).collect()
        });
    }

    /// Replaces each node of this `operator`, from the innermost.
    pub(crate) fn rewrite(&mut self, operator: &str, replace: fn(&mut Builder, Node) -> Vec<Node>) {
        self.rewrite_all(&|builder, node| if node.operator == operator { replace(builder, node) } else { vec![node] });
    }

    /// Replaces every node, from the innermost.
    pub(crate) fn rewrite_all(&mut self, replace: &dyn Fn(&mut Builder, Node) -> Vec<Node>) {
        fn within(builder: &mut Builder, block: &mut Block, replace: &dyn Fn(&mut Builder, Node) -> Vec<Node>) {
            for mut node in take(&mut block.nodes) {
                node.branches.iter_mut().for_each(|branch| within(builder, branch, replace));
                builder.name.clone_from(&node.name);
                block.nodes.extend(replace(builder, node));
            }
        }
        let mut builder = Builder::extending(std::mem::replace(self, Self::new(0)));
        let mut body = take(&mut builder.graph.body);
        within(&mut builder, &mut body, replace);
        *self = Self { body, ..builder.graph };
    }
}

fn scan_as_loop(builder: &mut Builder, scan: &Node) -> Option<Vec<Node>> {
    let ([body], count) = (&scan.branches[..], usize::try_from(scan.int("num_scan_inputs").ok()??).ok()?) else {
        return None;
    };
    let states =
        scan.inputs.len().checked_sub(count).filter(|_| count > 0 && body.inputs.len() == scan.inputs.len())?;
    let list =
        |name| Some(scan.ints(name).ok()?.map_or(vec![0; count], <[i64]>::to_vec)).filter(|list| list.len() == count);
    let (axes, directions) = (list("scan_input_axes")?, list("scan_input_directions")?);

    let (length, one) = (
        builder.loose(SCAN_LENGTH, &scan.inputs[states..], &[("axes", ints(&axes))]),
        builder.constant(Tensor::scalar(1_i64)),
    );
    let (last, turn, goes_on) = (builder.loose("Sub", &[length.output(0), one], &[]), builder.fresh(), builder.fresh());
    let mut nodes = vec![builder.loose("Sub", &[last.output(0), turn], &[])];
    for (index, (&whole, &step)) in scan.inputs.iter().zip(&body.inputs).skip(states).enumerate() {
        let place = if directions[index] == 0 { turn } else { nodes[0].output(0) };
        nodes.push(Node::new(&scan.name, "Gather", &[whole, place], &[step]).with("axis", Setting::Int(axes[index])));
    }
    let body = Block {
        nodes: [&nodes[..], &body.nodes].concat(),
        inputs: [&[turn, goes_on], &body.inputs[..states]].concat(),
        outputs: [&[goes_on], &body.outputs[..]].concat(),
    };
    let mut node =
        Node::new(&scan.name, "Loop", &[&[length.output(0), ABSENT], &scan.inputs[..states]].concat(), &scan.outputs);
    node.attributes
        .extend(scan.attributes.iter().filter(|own| !SCAN_INPUT_ATTRIBUTES.contains(&&own.name[..])).cloned());
    Some(vec![length, last, Node { branches: vec![body], ..node }])
}

/// Returns the nodes that then give the results which the loop no longer does.
fn unburden(builder: &mut Builder, node: &mut Node) -> Vec<Node> {
    let (mut body, mut after) = (node.branches.remove(0), Vec::new());
    while let Some(index) = body.nodes.iter().position(|node| node.operator == "Identity" && node.inputs.len() == 1) {
        let identity = body.nodes.remove(index);
        body.redirect(identity.output(0), identity.input(0));
    }
    node.outputs.resize(node.outputs.len().max(body.outputs.len() - 1), ABSENT);
    let mut are_sequences = node.ints(SEQUENCES).ok().flatten().unwrap_or_default().to_vec();
    are_sequences.resize(body.outputs.len() + 1 - body.inputs.len(), 0);

    for index in (0..body.inputs.len() - 2).rev() {
        let (initial, own, next, last) =
            (node.inputs[2 + index], body.inputs[2 + index], body.outputs[1 + index], node.outputs[index]);
        let maker = body.nodes.iter().find(|node| node.output(0) == next).cloned().unwrap_or_default();
        let is_read_once = |id: Id| body.uses().filter(|&used| used == id).count() == 1;
        match (maker.operator.as_str(), &maker.inputs[..]) {
            _ if next == own => {
                body.redirect(own, initial);
                after.push(Node::new(&node.name, "Identity", &[initial], &[last]));
            }
            ("SequenceInsert", &[list, item] | &[list, item, ABSENT])
                if list == own && is_read_once(own) && is_read_once(next) =>
            {
                body.nodes.retain(|node| node.output(0) != next);
                body.outputs.push(item);
                node.outputs.push(builder.fresh());
                are_sequences.push(1);
                after.push(Node::new(&node.name, JOIN, &[initial, node.outputs[node.outputs.len() - 1]], &[last]));
            }
            ("Add" | "Sub", &[a, b]) if a == own || b == own && maker.operator == "Add" => {
                let step = if a == own { b } else { a };
                let counter = builder.graph.constants.get(&step).filter(|step| step.as_linear().is_some());
                let Some(ty) = counter.map(|step| step.ty) else { continue };
                let turn = builder.loose("Cast", &[body.inputs[0]], &[("to", Setting::Int(ty as i64))]);
                let distance = builder.loose("Mul", &[turn.output(0), step], &[]);
                let value = builder.loose(&maker.operator, &[initial, distance.output(0)], &[]);
                body.redirect(own, value.output(0));
                body.nodes.splice(..0, [turn, distance, value]);
                if last != ABSENT {
                    continue;
                }
            }
            _ => continue,
        }
        node.inputs.remove(2 + index);
        node.outputs.remove(index);
        body.inputs.remove(2 + index);
        body.outputs.remove(1 + index);
    }
    *node = Node { branches: vec![body], ..take(node).with(SEQUENCES, ints(&are_sequences)) };
    after
}

/// Takes the nodes that are the same in every turn out of a body.
fn hoist(body: &mut Block) -> Vec<Node> {
    let mut changing = HashSet::<Id>::from_iter(body.inputs.iter().copied());
    let is_fixed = |node: &mut Node| {
        let changes = node.uses().any(|id| changing.contains(&id));
        changing.extend(node.outputs.iter().filter(|_| changes));
        !changes
    };
    body.nodes.extract_if(.., is_fixed).collect()
}
