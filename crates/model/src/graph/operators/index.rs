//! Operators that read or write at places which a tensor names.

use recurra_kernels::Binary;

use super::generate::{coordinates, non_zero, tabulate};
use super::{NodeCall, Operator, one};
use crate::graph::element::{Number, Type, with_word};
use crate::graph::tensor::{Tensor, dense_strides, position, size};
use crate::graph::trace::Planner;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("Gather", 2, "axis", |planner, call| planner.take(call.input(0)?, call.axis(0)?, call.input(1)?)),
    one("GatherElements", 2, "axis", |planner, call| {
        take_along(planner, call.input(0)?, call.axis(0)?, call.input(1)?)
    }),
    one("GatherND", 2, "batch_dims", |planner, call| {
        let batch = size("attribute `batch_dims`", call.node.int("batch_dims")?.unwrap_or(0))?;
        let (entries, places) = by_tuples(planner, call.input(0)?, call.input(1)?, batch)?;
        planner.take(&entries, 0, &places)
    }),
    one("Scatter", 3, "axis", scatter_elements),
    one("ScatterElements", 3, "axis reduction", scatter_elements),
    one("ScatterND", 3, "reduction", |planner, call| {
        let (entries, places) = by_tuples(planner, call.input(0)?, call.input(1)?, 0)?;
        scatter(planner, call, &entries, &places)
    }),
    one("Compress", 2, "axis", compress),
    one("OneHot", 3, "axis", one_hot),
    one("ReverseSequence", 2, "batch_axis time_axis", reverse_sequence),
];

/// `places + indices * stride`, for indices into an axis of `size`.
fn advance(planner: &mut Planner, places: &Tensor, indices: &Tensor, [size, stride]: [usize; 2]) -> Result<Tensor> {
    planner.try_each(Type::I64, [places, indices.expect_integers()?, indices], move |place: i64, index: i64, _: i64| {
        Ok(place + (position("an index", index, size)? * stride) as i64)
    })
}

/// `x` as a vector, and the places in it of the values that `indices` name along `axis`.
fn by_elements(planner: &mut Planner, x: &Tensor, axis: usize, indices: &Tensor) -> Result<(Tensor, Tensor)> {
    if indices.rank() != x.rank() {
        return Err(Error::shape("the indices", format_args!("of {} axes, as the data has", x.rank()), &indices.shape));
    }
    let (strides, mut places) = (dense_strides(&x.shape), Tensor::scalar(0_i64));
    // The constant part comes first, so that it is folded.
    for other in (0..x.rank()).filter(|&other| other != axis).chain([axis]) {
        let along = if other == axis { indices } else { &coordinates(planner, &indices.shape, other)? };
        places = advance(planner, &places, along, [x.shape[other], strides[other]])?;
    }
    Ok((planner.reshape(x, &[x.len()])?, places))
}

/// `x` with its leading axes made one, and the places along that of the tuples on the last axis of `indices`. The
/// first `batch` axes of the two go together.
fn by_tuples(planner: &mut Planner, x: &Tensor, indices: &Tensor, batch: usize) -> Result<(Tensor, Tensor)> {
    let (outer, leading) = match indices.shape.split_last() {
        Some((&len, outer)) if batch + len <= x.rank() && outer.get(..batch) == Some(&x.shape[..batch]) => {
            (outer, batch + len)
        }
        _ => return Err(Error::shape("the indices", format_args!("that suits data of {:?}", x.shape), &indices.shape)),
    };
    let (strides, mut places) = (dense_strides(&x.shape[..leading]), Tensor::scalar(0_i64).broadcast(outer)?);
    for (axis, stride) in strides.iter().enumerate() {
        let along = match axis.checked_sub(batch) {
            Some(member) => planner.reshape(&indices.slice(outer.len(), member, 1, 1), outer)?,
            None => coordinates(planner, outer, axis)?,
        };
        places = advance(planner, &places, &along, [x.shape[axis], *stride])?;
    }
    Ok((planner.reshape(x, &[&[x.shape[..leading].iter().product()], &x.shape[leading..]].concat())?, places))
}

pub(super) fn take_along(planner: &mut Planner, x: &Tensor, axis: usize, indices: &Tensor) -> Result<Tensor> {
    let fits = |other: usize| other == axis || indices.shape[other] <= x.shape[other];
    if indices.expect_integers()?.rank() != x.rank() || !(0..x.rank()).all(fits) {
        return Err(Error::shape("the indices", format_args!("that suits data of {:?}", x.shape), &indices.shape));
    }
    let mut strides = [&x.strides[..], &[0]].concat();
    strides.swap(axis, x.rank());
    planner.look_up(x.view(0, [&indices.shape[..], &[x.shape[axis]]].concat(), strides), indices.clone())
}

fn scatter_elements(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (values, places) = by_elements(planner, call.input(0)?, call.axis(0)?, call.input(1)?)?;
    scatter(planner, call, &values, &places)
}

fn scatter(planner: &mut Planner, call: &NodeCall, entries: &Tensor, places: &Tensor) -> Result<Tensor> {
    use Binary::{Add, Max, Min, Mul};
    let reductions = [("none", None), ("add", Some(Add)), ("mul", Some(Mul)), ("min", Some(Min)), ("max", Some(Max))];
    let (ty, updates) = (entries.ty, call.input(2)?);
    let result = match call.node.choice("reduction", &reductions)? {
        None => planner.put(entries, places, updates)?,
        Some(binary) => {
            with_word!(ty, T => planner.merge(entries, places, updates, move |a: T, b| a.apply(binary, b, ty))?)
        }
    };
    planner.reshape(&result, &call.input(0)?.shape)
}

fn compress(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, condition) = (call.input(0)?, call.input(1)?.expect_type(Type::Bool)?);
    let places = non_zero(planner, condition.expect_shape("its condition", &[condition.len()])?)?.entry(0);
    match call.node.int("axis")? {
        Some(axis) => planner.take(x, x.axis(axis)?, &places),
        None => planner.reshape(x, &[x.len()]).and_then(|values| planner.take(&values, 0, &places)),
    }
}

fn one_hot(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let [indices, depth] = [planner.convert(call.input(0)?, Type::I64)?, planner.convert(call.input(1)?, Type::I64)?];
    let (depth, values) = (planner.int(&depth)?, call.input(2)?.expect_shape("its values", &[2])?);
    let axis = position("an axis", call.node.int("axis")?.unwrap_or(-1), indices.rank() + 1)?;
    let column = planner.reshape(&indices, &[&indices.shape[..], &[1]].concat())?;
    let classes = tabulate(planner, size("its depth", depth)?, |class| class as i64)?;
    let is_hot = move |index: i64, class: i64| i64::from(index == class || index == class - depth);
    let hot = planner.each_pair(Type::Bool, [&column, &classes], is_hot)?;
    let result = planner.select(&hot, &values.slice(0, 1, 1, 1), &values.slice(0, 0, 1, 1))?;
    Ok(result.move_axis(indices.rank(), axis))
}

fn reverse_sequence(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let x = call.input(0)?.expect_rank(2)?;
    let (batch, time) = match [call.node.int("batch_axis")?.unwrap_or(1), call.node.int("time_axis")?.unwrap_or(0)] {
        [0, 1] => (0, 1),
        [1, 0] => (1, 0),
        other => return Err(Error::invalid("its axes", "0 and 1", format_args!("{other:?}"))),
    };
    let (lengths, grid) =
        (call.input(1)?.expect_integers()?.expect_shape("its lengths", &[x.shape[batch]])?, &x.shape[..2]);
    let lengths = planner.reshape(lengths, &[1, grid[batch]])?.move_axis(1, batch);
    let (steps, stride) = (grid[time], dense_strides(grid)[time]);
    let source = move |step: i64, length: i64, _: i64| match (0..=steps as i64).contains(&length) {
        true => Ok(if step < length { length - 1 - step } else { step } * stride as i64),
        false => Err(Error::invalid("a length", format_args!("0 to {steps}"), length)),
    };
    let places = planner.try_each(Type::I64, [&coordinates(planner, grid, time)?, &lengths, &lengths], source)?;
    let rows = planner.arithmetic(
        Binary::Mul,
        &coordinates(planner, grid, batch)?,
        &Tensor::scalar(dense_strides(grid)[batch] as i64),
    )?;
    let places = planner.arithmetic(Binary::Add, &places, &rows)?;
    let tokens = planner.reshape(x, &[&[grid[0] * grid[1]], &x.shape[2..]].concat())?;
    planner.take(&tokens, 0, &places)
}
