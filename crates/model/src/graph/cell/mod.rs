//! Finding the stock cells that a loop's body spells out, by what it computes and not by how it is written.
//!
//! Each guess at a cell's states gives [polynomials](algebra) for their next values, which are held against the
//! [equations]. A mask is found by reading the body twice, once with its flag set and once with it clear.

mod algebra;
mod equations;
mod weights;

use recurra::Padding;
use recurra_kernels::Function;

use self::algebra::{Polynomial, Reader};
pub(crate) use self::weights::Cells;
use self::weights::Recipe;
use super::element::Type;
use super::op::{Carry, Flow, Kind, Op, Recurrence, Substitution};
use super::tensor::Tensor;
use super::trace::Planner;
use crate::Result;
use crate::recurrent::Recurrent;

/// Each pair of states is tried as an LSTM's.
const MOST_STATES: usize = 32;

/// A cell in a body.
struct Found {
    recipe: Recipe,
    /// The carries of `h` and of any `c`, and the rows and the units of each.
    carries: Vec<usize>,
    size: [usize; 2],
    /// The matrices that make up its input.
    inputs: Vec<Tensor>,
    /// With the value that it has at a real step.
    mask: Option<(Tensor, bool)>,
    /// The ops that give its output, each with whether that is zeros at a masked step, and not the state.
    outputs: Vec<(usize, bool)>,
}

/// Puts one step of a recurrent layer in the place of each cell's arithmetic. `name` is that of the loop.
pub(super) fn recognise(planner: &mut Planner, body: &mut Flow, cells: &Cells, name: &str) -> Result<()> {
    let count = body.carries.len().min(MOST_STATES);
    for h in 0..count {
        let guesses = [vec![h]].into_iter().chain((0..count).filter(|&c| c != h).map(|c| vec![h, c]));
        let Some(found) = guesses.into_iter().find_map(|carries| find(body, carries)) else { continue };
        // The engine may refuse the weights, as it does infinite ones in int8.
        let Ok(layer) = cells.find_or_pack(&found.recipe, name, &planner.precision) else { continue };
        let replaced = replace(planner, body.clone(), &found, layer)?;

        // If anything else reads the states, the old arithmetic may still be needed.
        let mut needed = replaced.clone();
        needed.prune();
        let readers =
            |carry: &Carry| needed.reads().filter(|view| view.as_variable() == carry.state.as_variable()).count();
        if found.carries.iter().all(|&index| readers(&body.carries[index]) <= 1) {
            *body = replaced;
        }
    }
    Ok(())
}

fn find(body: &Flow, carries: Vec<usize>) -> Option<Found> {
    let (own, h) = (Vec::from_iter(carries.iter().map(|&index| &body.carries[index])), &body.carries[carries[0]]);
    let is_alike = |carry: &&Carry| carry.state.ty.is_float() && carry.state.shape == h.state.shape;
    let states =
        own.iter().map(|carry| carry.state.as_variable().filter(|_| is_alike(carry))).collect::<Option<Vec<_>>>()?;
    let hidden = *h.state.shape.last()?;
    let mut reader = Reader::new(body, &states, [h.state.len() / hidden, hidden]);

    let next = own.iter().map(|carry| reader.both_ways(&carry.next)).collect::<Option<Vec<_>>>()?;
    let kept = own.iter().map(|carry| reader.both_ways(&carry.state)).collect::<Option<Vec<_>>>()?;
    let keeps_state = |way: usize| next.iter().zip(&kept).all(|(next, kept)| next[way] == kept[way]);
    let (real, mask) = match [keeps_state(0), keeps_state(1)] {
        _ if next.iter().all(|[clear, set]| clear == set) => (1, None),
        [true, false] => (1, Some((reader.mask.clone()?, true))),
        [false, true] => (0, Some((reader.mask.clone()?, false))),
        _ => return None,
    };
    let equations = reader.equations(&Vec::from_iter(next.iter().map(|both| both[real].clone())))?;
    let (recipe, inputs) = Recipe::new(equations, hidden, |view| reader.views[view].shape[1])?;

    // Keras carries the last output beside `h`. If the two start alike, they stay so.
    let mut held = vec![next[0][1 - real].clone()];
    for twin in
        body.carries.iter().filter(|twin| mask.is_some() && is_alike(twin) && start_alike(&twin.initial, &h.initial))
    {
        let (Some([before, _]), Some(after)) = (reader.both_ways(&twin.state), reader.both_ways(&twin.next)) else {
            continue;
        };
        held.extend((after[1 - real] == before && after[real] == next[0][real]).then_some(before));
    }
    let mut outputs = Vec::new();
    for (index, op) in
        body.ops.iter().enumerate().filter(|(_, op)| matches!(op.kind, Kind::Function(_) | Kind::Product(_)))
    {
        let Some(value) = reader.both_ways(&op.writes[0]).filter(|value| value[real] == next[0][real]) else {
            continue;
        };
        let is_zero = mask.is_some() && value[1 - real] == Polynomial::default();
        outputs.extend((is_zero || held.contains(&value[1 - real])).then_some((index, is_zero)));
    }
    let (inputs, size) = (inputs.into_iter().map(|view| reader.views[view].clone()).collect(), [reader.rows, hidden]);
    (!outputs.is_empty()).then_some(Found { recipe, carries, size, inputs, mask, outputs })
}

fn start_alike(a: &Tensor, b: &Tensor) -> bool {
    a.is_same(b) || a.has_values_of(b)
}

fn replace(planner: &mut Planner, mut body: Flow, found: &Found, layer: Recurrent) -> Result<Flow> {
    let ([rows, hidden], width) = (found.size, found.inputs.iter().map(|input| input.shape[1]).sum());
    let (x, mut first) = (planner.variable(Type::Float, &[rows, width])?, 0);
    let places = found.inputs.iter().map(|input| {
        first += input.shape[1];
        x.slice(1, first - input.shape[1], input.shape[1], 1)
    });
    let mut ops = vec![Op::new(Kind::Copy, 0, found.inputs.clone(), places.collect())];

    let one_step = |matrix: &Tensor| matrix.led_by(1, matrix.len()).move_axis(0, 1);
    let y = planner.variable(Type::Float, &[rows, hidden])?;
    let (mut reads, mut writes, mut states) = (vec![one_step(&x)], vec![one_step(&y)], [None; 2]);
    for (kind, &index) in found.carries.iter().enumerate() {
        let carry = &mut body.carries[index];
        carry.next = planner.variable(Type::Float, &carry.state.shape)?;
        states[kind] = Some(reads.len());
        reads.push(one_step(&y.moved_to(&carry.state)));
        writes.push(one_step(&y.moved_to(&carry.next)));
    }
    let (mut mask, mut zeroed) = (None, y.clone());
    if let Some((flags, is_real)) = &found.mask {
        // These go into the body, wherever its flags come from.
        let ((real, indicator), added) = planner.apart(|planner| {
            let real = if *is_real { flags.clone() } else { planner.not(flags)? };
            Ok((real.clone(), planner.convert(&real, Type::Float)?))
        })?;
        ops.extend(added);
        mask = Some(reads.len());
        reads.push(one_step(&real));
        zeroed = planner.variable(Type::Float, &[rows, hidden])?;
        let operands =
            vec![one_step(&indicator).broadcast(&y.shape)?, y.clone(), Tensor::scalar(0.0).broadcast(&y.shape)?];
        ops.push(Op::new(Kind::Function(Function::Select), 2, operands, vec![zeroed.clone()]));
    }
    let recurrence = Recurrence {
        layer,
        padding: Padding::Hold,
        lengths: None,
        clears_empty_rows: false,
        mask,
        attention: None,
        states,
        stored: Box::default(),
    };
    ops.insert(ops.len() - usize::from(mask.is_some()), Op::new(Kind::Recur(recurrence), 1, reads, writes));

    let mut substitution = Substitution::default();
    for &(index, is_zero) in &found.outputs {
        substitution.insert(body.ops[index].results().next(), if is_zero { zeroed.clone() } else { y.clone() });
    }
    let (place, label) = (found.outputs[0].0, planner.label.clone());
    body.ops.splice(place..place, ops.into_iter().map(|op| Op { label: label.clone(), ..op }));
    body.substitute(&substitution);
    Ok(body)
}
