//! Operators that call subgraphs, and those of resource variables.

use super::{Builtin, list, one, several};
use crate::formats::tflite::call::Call;
use crate::formats::tflite::schema::Subgraph;
use crate::graph::element::Type;
use crate::graph::ir::{ABSENT, Block, Id, Node};
use crate::graph::tensor::Tensor;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Builtin] = &[
    several("WHILE", repeat).options(93, 2),
    several("IF", branch).options(92, 2),
    several("CALL_ONCE", |call| call.importer.initialize(call.options.int(0)?).map(|()| Vec::new())).options(103, 1),
    one("VAR_HANDLE", |call| {
        let handle = call.node("a handle that is used as a tensor", &[]);
        call.importer.bind_handle(handle, [call.options.bytes(0)?, call.options.bytes(1)?]).map(|()| handle)
    })
    .options(111, 2),
    one("READ_VARIABLE", |call| call.importer.read_variable(call.input(0)?)),
    several("ASSIGN_VARIABLE", |call| {
        call.importer.assign_variable(call.input(0)?, call.input(1)?).map(|()| Vec::new())
    }),
];

fn branch(call: &Call) -> Result<Vec<Id>> {
    let (condition, inputs, count) = (call.input(0)?, call.all()?, call.operator.outputs.len());
    let block = |field| match call.importer.apart(|| call.importer.call(call.options.int(field)?, &inputs[1..]))? {
        (nodes, outputs) if outputs.len() == count => Ok(Block { nodes, outputs, inputs: Vec::new() }),
        (_, outputs) => Err(Error::invalid("the outputs of its branch", count, outputs.len())),
    };
    let branches = vec![block(0)?, block(1)?];
    Ok(call.several("If", &[condition], count, |node| Node { branches, ..node }))
}

/// What becomes of a value that a loop is given.
#[derive(Clone, Copy)]
enum Role {
    /// The body gives it back as it is, and so can read it from outside.
    Fixed,
    Carried,
    /// It is a list, and this tensor of the body is its item for the turn.
    Stacked(usize),
}

/// `WHILE` tests before each turn and `Loop` after it. So unless the test only counts, it is made once outside and
/// again at the body's end.
fn repeat(call: &Call) -> Result<Vec<Id>> {
    let (importer, initial, [test, index]) = (call.importer, call.all()?, [call.options.int(0)?, call.options.int(1)?]);
    let roles = roles(call, &initial, [test, index])?;
    let turns = turns(call, &initial, [importer.subgraph(test)?, importer.subgraph(index)?]);
    let goes_on = |values: &[Id]| Ok::<_, Error>(call.reshape(importer.call(test, values)?[0], &[call.vector(&[])]));
    let carried = Vec::from_iter((0..roles.len()).filter(|&place| matches!(roles[place], Role::Carried)));
    let stacked = roles.iter().enumerate().filter_map(|(place, role)| match role {
        Role::Stacked(item) => Some((place, *item)),
        _ => None,
    });
    let stacked = Vec::from_iter(stacked);

    let (parameters, mut values) = (call.fresh(2 + carried.len()), initial.clone());
    carried.iter().zip(&parameters[2..]).for_each(|(&place, &id)| values[place] = id);
    let (nodes, outputs) = importer.apart(|| {
        let scope = importer.inline(index, &values)?;
        for &place in &carried {
            values[place] = importer.value(&scope, scope.subgraph.outputs[place], false)?;
        }
        let items = stacked.iter().map(|&(_, item)| Ok(call.squeeze(importer.value(&scope, item, false)?, 0)));
        let states = carried.iter().map(|&place| Ok(values[place]));
        [turns.map_or_else(|| goes_on(&values), |_| Ok(parameters[1]))]
            .into_iter()
            .chain(states)
            .chain(items)
            .collect::<Result<Vec<_>>>()
    })?;
    let mut inputs = if let Some(turns) = turns { vec![turns, ABSENT] } else { vec![ABSENT, goes_on(&initial)?] };
    inputs.extend(carried.iter().map(|&place| initial[place]));
    let (count, branches) = (outputs.len() - 1, vec![Block { nodes, outputs, inputs: parameters }]);
    let results = call.several("Loop", &inputs, count, |node| Node { branches, ..node });

    let mut last = initial.clone();
    carried.iter().zip(&results).for_each(|(&place, &id)| last[place] = id);
    if !takes_one_turn(importer.subgraph(test)?) {
        importer.variables.borrow_mut().recurrences.extend(carried.iter().map(|&place| [initial[place], last[place]]));
    }
    for (&(place, _), &items) in stacked.iter().zip(&results[carried.len()..]) {
        // An older file's list has one row, even if the batch is open.
        let item = call.concat(&[call.vector(&[1]), call.slice(call.node("Shape", &[items]), 0, [1, i64::MAX])], 0);
        let list = call.node("Expand", &[initial[place], item]);
        // A loop that stops early leaves the rest of its list as it was. One that overfills it fails.
        let rest = call.node("Slice", &[list, call.size(items, 0), call.vector(&[i64::MAX])]);
        last[place] = call.reshape(call.concat(&[items, rest], 0), &[call.node("Shape", &[list])]);
    }
    Ok(last)
}

/// The turns of a loop whose `test` is that one counter, or each of two, is below a bound.
fn turns(call: &Call, initial: &[Id], [test, body]: [&Subgraph; 2]) -> Option<Id> {
    let place = |tensor| test.inputs.iter().position(|&input| input == tensor);
    let distance = |flag: Option<usize>| {
        let [Some(counter), Some(bound)] = test.maker(flag?, &["LESS"])?.inputs[..] else { return None };
        let bound = match (place(bound), test.tensors[bound].indices().as_deref()) {
            (Some(place), _) if body.inputs[place] == body.outputs[place] => call.cast(initial[place], Type::I64),
            (None, Some(&[bound])) => call.number(Type::I64, bound),
            _ => return None,
        };
        Some(call.node("Sub", &[bound, call.cast(initial[list::counter(body, place(counter)?)?], Type::I64)]))
    };
    match test.maker(test.outputs[0], &["LOGICAL_AND"]) {
        Some(both) => Some(call.node("Min", &[distance(both.input(0))?, distance(both.input(1))?])),
        None => distance(Some(test.outputs[0])),
    }
}

/// Whether a loop's condition counts to 1.
fn takes_one_turn(test: &Subgraph) -> bool {
    let bounds = test.operators.iter().filter(|operator| operator.name == "LESS").filter_map(|less| less.input(1));
    bounds.filter_map(|bound| test.tensors[bound].indices()).any(|bound| bound == [1])
}

fn roles(call: &Call, initial: &[Id], [test, body]: [i64; 2]) -> Result<Vec<Role>> {
    let (count, test, body) = (initial.len(), call.importer.subgraph(test)?, call.importer.subgraph(body)?);
    let sizes = [test.inputs.len(), test.outputs.len(), body.inputs.len(), body.outputs.len()];
    if sizes != [count, 1, count, count] {
        let what = "the inputs and outputs of its condition and its body";
        return Err(Error::invalid(what, format_args!("{:?}", [count, 1, count, count]), format_args!("{sizes:?}")));
    }
    // Each list searches for its counter.
    call.importer.allowance.spend_time("the values that it carries", (count as u64).pow(2))?;
    let zero = Tensor::number(Type::I32, 0);
    let starts_at_zero = |place: usize| call.stored(initial[place]).is_some_and(|start| start.has_values_of(&zero));
    let role = |place: usize| match list::write(body, place) {
        _ if body.inputs[place] == body.outputs[place] => Role::Fixed,
        Some(write) if starts_at_zero(write.counter) && test.tensors[test.inputs[place]].uses == 0 => {
            Role::Stacked(write.item)
        }
        _ => Role::Carried,
    };
    Ok((0..count).map(role).collect())
}
