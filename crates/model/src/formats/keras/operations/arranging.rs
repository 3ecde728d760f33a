//! Operations that shape, join, cut and fill tensors.

use super::Form::{General, Several};
use super::numeric::{axes, axis};
use super::{Operation, Table};
use crate::formats::keras::call::refusal;
use crate::formats::keras::literal::{integers, items};
use crate::formats::keras::value::{Size, Value};
use crate::graph::element::Type;
use crate::graph::ir::Setting;
use crate::{Dim, Result};

/// The most results of one operation.
const MOST_PARTS: usize = 4096;

pub(super) const OPERATIONS: Table = &[
    ("shape", General(|op, x| Ok(x.extents(0..x.rank()?).cast(op.element_type()?.unwrap_or(Type::I64))))),
    ("reshape", General(|op, x| x.reshape(0, &op.sizes(&op.require(1, &["newshape", "shape"])?, -1)?))),
    ("ravel", General(|_, x| x.reshape(0, &[Size::Known(-1)]))),
    ("expand_dims", General(expand_dims)),
    ("squeeze", General(squeeze)),
    ("transpose", General(transpose)),
    ("matrix_transpose", General(|_, x| x.move_axis(-1, -2))),
    ("moveaxis", General(|op, x| x.move_axis(required(op, "source")?, required(op, "destination")?))),
    ("swapaxes", General(swap_axes)),
    ("flip reverse reverse_v2", General(|op, x| axes(op, x)?.into_iter().try_fold(x.clone(), |x, axis| x.flip(axis)))),
    ("broadcast_to", General(|op, x| x.expand(&op.sizes(&op.require(1, &["shape"])?, 1)?))),
    ("tile", General(tile)),
    ("repeat", General(repeat)),
    ("pad pad_v2", General(pad)),
    ("zeros_like", General(|op, x| filled(op, x.ty, 0).map(|value| value.broadcast_like(x)))),
    ("ones_like", General(|op, x| filled(op, x.ty, 1).map(|value| value.broadcast_like(x)))),
    ("zeros", Several(|op| Ok(vec![filled(op, Type::Float, 0)?.expand(&op.sizes(&op.require(0, &["shape"])?, 1)?)?]))),
    ("ones", Several(|op| Ok(vec![filled(op, Type::Float, 1)?.expand(&op.sizes(&op.require(0, &["shape"])?, 1)?)?]))),
    ("fill", Several(|op| Ok(vec![op.operand(1, &["value"])?.expand(&op.sizes(&op.require(0, &["dims"])?, 1)?)?]))),
    ("concatenate concat concat_v2", Several(concatenate)),
    (
        "stack pack",
        Several(|op| Ok(vec![Value::stack(&op.parts(0)?, op.integer(usize::MAX, &["axis"])?.unwrap_or(0))?])),
    ),
    ("split split_v", Several(split)),
    (
        "hstack",
        Several(|op| {
            op.parts(0).and_then(|parts| {
                Ok(vec![Value::concat(&parts, (parts.first().map_or(Ok(1), Value::rank)? > 1).into())?])
            })
        }),
    ),
    ("append", General(append)),
    ("roll", General(roll)),
    ("tril", General(|op, x| triangle(x, op.integer(1, &["k"])?.unwrap_or(0), false))),
    ("triu", General(|op, x| triangle(x, op.integer(1, &["k"])?.unwrap_or(0), true))),
    ("band_part matrix_band_part", General(band)),
    ("range", Several(range)),
    ("sequence_mask", General(sequence_mask)),
    ("unstack unpack", Several(unstack)),
];

fn required(op: &Operation, name: &str) -> Result<i64> {
    op.integer(usize::MAX, &[name])?.ok_or_else(|| refusal(format_args!("no {name} in the file")))
}

fn filled(op: &Operation, ty: Type, value: i64) -> Result<Value> {
    op.named(&["optimize"]);
    Ok(op.call.graph().integer(value).cast(op.element_type()?.unwrap_or(ty)))
}

fn expand_dims(op: &Operation, x: &Value) -> Result<Value> {
    let mut axes = integers(&op.require(1, &["axis", "dim"])?)?;
    if axes.len() > 1 {
        let rank = (x.rank()? + axes.len()) as i64;
        axes.iter_mut().filter(|axis| **axis < 0).for_each(|axis| *axis += rank);
        axes.sort_unstable();
    }
    axes.into_iter().try_fold(x.clone(), |x, axis| x.expand_dims(axis))
}

fn squeeze(op: &Operation, x: &Value) -> Result<Value> {
    let Some(axes) = op.integers(1, &["axis", "squeeze_dims"])?.filter(|axes| !axes.is_empty()) else {
        // Which axes go may depend on the run, as the rows do if there is one.
        let is_fixed = x.shape.as_ref().is_some_and(|shape| shape.iter().all(|dim| matches!(dim, Dim::Fixed(_))));
        let shape = x
            .shape
            .clone()
            .filter(|_| is_fixed)
            .map(|shape| Vec::from_iter(shape.into_iter().filter(|dim| *dim != Dim::Fixed(1))));
        return Ok(x.node("Squeeze", &[], &[]).with_shape(shape));
    };
    let mut axes = axes.into_iter().map(|axis| x.axis(axis)).collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    axes.into_iter().rev().try_fold(x.clone(), |x, axis| x.squeeze(axis as i64))
}

fn transpose(op: &Operation, x: &Value) -> Result<Value> {
    match op.integers(1, &["axes", "perm"])? {
        Some(order) => {
            let x = x.of_rank(order.len())?;
            x.transpose(&order.into_iter().map(|axis| x.axis(axis)).collect::<Result<Vec<_>>>()?)
        }
        None => x.transpose(&Vec::from_iter((0..x.rank()?).rev())),
    }
}

fn swap_axes(op: &Operation, x: &Value) -> Result<Value> {
    let mut order = Vec::from_iter(0..x.rank()?);
    order.swap(x.axis(required(op, "axis1")?)?, x.axis(required(op, "axis2")?)?);
    x.transpose(&order)
}

fn tile(op: &Operation, x: &Value) -> Result<Value> {
    let mut times = op.sizes(&op.require(1, &["repeats", "multiples"])?, 1)?;
    let x = x.widened(0, times.len())?;
    times.splice(..0, vec![Size::Known(1); x.rank()? - times.len()]);
    let dim = |(dim, times): (&Dim, &Size)| match times {
        Size::Known(1) => dim.clone(),
        Size::Known(times) => dim.changed(|size| size * times),
        Size::Computed(_) => Dim::Free,
    };
    let shape = Vec::from_iter(x.dims()?.iter().zip(&times).map(dim));
    Ok(x.node("Tile", &[&x.vector(&times)?], &[]).with_shape(shape))
}

fn repeat(op: &Operation, x: &Value) -> Result<Value> {
    let (Some(&[times @ (0..)]), (x, axis)) = (op.integers(1, &["repeats"])?.as_deref(), flat_unless_given(op, x)?)
    else {
        return Err(refusal("a count for each entry"));
    };
    x.repeat(axis, times as usize)
}

fn pad(op: &Operation, x: &Value) -> Result<Value> {
    let widths = op.integers(1, &["pad_width", "paddings"])?.unwrap_or_default();
    let margins = match widths[..] {
        [before @ after] | [before, after] => vec![[before, after]; x.rank()?],
        _ => widths.as_chunks().0.to_vec(),
    };
    let mode = op.named(&["mode"]).map_or(Ok("constant"), |mode| mode.text())?.to_ascii_lowercase();
    if mode != "constant" && mode != "reflect" {
        return Err(refusal(format_args!("the mode {mode}")));
    }
    let fill = op.get(2, &["constant_values"]).map_or_else(|| Ok(x.graph.scalar(0.0)), |fill| op.value(&fill))?;
    x.pad(&margins, &mode, &fill)
}

fn concatenate(op: &Operation) -> Result<Vec<Value>> {
    let last = op.positional.len().saturating_sub(1).max(1);
    Ok(vec![Value::concat(&op.parts(1)?, op.integer(last, &["axis"])?.unwrap_or(0))?])
}

/// An operand with the axis that is given, or else as one axis.
fn flat_unless_given(op: &Operation, x: &Value) -> Result<(Value, i64)> {
    op.integer(2, &["axis"])?.map_or_else(|| Ok((x.reshape(0, &[Size::Known(-1)])?, 0)), |axis| Ok((x.clone(), axis)))
}

fn append(op: &Operation, x: &Value) -> Result<Value> {
    let (y, is_flat) = (op.operand(1, &["x2"])?, op.peek("axis").is_none());
    let (x, axis) = flat_unless_given(op, x)?;
    Value::concat(&[x, if is_flat { y.reshape(0, &[Size::Known(-1)])? } else { y }], axis)
}

fn roll(op: &Operation, x: &Value) -> Result<Value> {
    let (shifts, axes) =
        (op.integers(1, &["shift"])?.unwrap_or_default(), op.integers(2, &["axis"])?.unwrap_or_default());
    if shifts.len() != axes.len() {
        return Err(refusal("no axis for each shift"));
    }
    shifts.into_iter().zip(axes).try_fold(x.clone(), |x, (shift, axis)| {
        let own = x.axis(axis)?;
        let cut = Some(Size::Computed(x.graph.integers(&[-shift]).zip("Mod", x.extents(own..own + 1))));
        let parts = [x.slice(axis, [cut.clone(), None], 1)?, x.slice(axis, [None, cut], 1)?];
        Ok(Value::concat(&parts, axis)?.with_shape(x.shape))
    })
}

fn triangle(x: &Value, diagonal: i64, is_upper: bool) -> Result<Value> {
    Ok(x.node("Trilu", &[&x.graph.integer(diagonal)], &[("upper", Setting::Int(is_upper.into()))]))
}

/// So many diagonals below the main one, and so many above. A negative number keeps all.
fn band(op: &Operation, x: &Value) -> Result<Value> {
    let [below, above] = [(1, "num_lower"), (2, "num_upper")].map(|(place, name)| op.integer(place, &[name]));
    let x = below?.filter(|&count| count >= 0).map_or(Ok(x.clone()), |count| triangle(x, -count, true))?;
    above?.filter(|&count| count >= 0).map_or(Ok(x.clone()), |count| triangle(&x, count, false))
}

/// One bound alone is the end.
fn range(op: &Operation) -> Result<Vec<Value>> {
    let [limit, delta] = [(1, "limit"), (2, "delta")]
        .map(|(place, name)| op.get(place, &[name]).map(|field| op.value(&field)).transpose());
    let (first, graph) = (op.first()?, op.call.graph());
    let (start, limit) = limit?.map_or_else(|| (graph.integer(0), first.clone()), |limit| (first.clone(), limit));
    let bounds = Value::stack(&[start, limit, delta?.unwrap_or_else(|| graph.integer(1))], 0)?;
    let bounds = bounds.cast(op.element_type()?.unwrap_or(bounds.ty));
    Ok(vec![
        bounds.pick(0, 0)?.node("Range", &[&bounds.pick(0, 1)?, &bounds.pick(0, 2)?], &[]).with_shape(vec![Dim::Free]),
    ])
}

fn sequence_mask(op: &Operation, lengths: &Value) -> Result<Value> {
    let (lengths, graph) = (lengths.cast(Type::I64), op.call.graph());
    let longest = || lengths.reduce("ReduceMax", &Vec::from_iter(0..lengths.rank()? as i64), false);
    let steps = op.get(1, &["maxlen"]).map_or_else(longest, |steps| op.value(&steps))?.cast(Type::I64);
    let places = graph.integer(0).node("Range", &[&steps, &graph.integer(1)], &[]).with_shape(vec![Dim::Free]);
    Ok(places.compare("Less", lengths.expand_dims(-1)?).cast(op.element_type()?.unwrap_or(Type::Bool)))
}

fn count(parts: i64) -> Result<usize> {
    usize::try_from(parts)
        .ok()
        .filter(|parts| (1..=MOST_PARTS).contains(parts))
        .ok_or_else(|| refusal(format_args!("{parts} parts")))
}

/// Keras 3 lists the places of the cuts, and TensorFlow the sizes of the parts. Its graph's node has the axis first.
fn split(op: &Operation) -> Result<Vec<Value>> {
    let (x, axis, given) = match op.named(&["num_split"]) {
        Some(_) if op.positional.len() == 3 => (op.first()?, op.integer(2, &["axis"])?, op.require(1, &["sizes"])?),
        Some(parts) => (op.operand(1, &["value"])?, op.integer(0, &["axis"])?, parts),
        None => {
            (op.first()?, op.integer(2, &["axis"])?, op.require(1, &["indices_or_sections", "num_or_size_splits"])?)
        }
    };
    let (axis, mut cuts) = (axis.unwrap_or(0), integers(&given)?);
    if let (None, &[parts]) = (items(&given), &cuts[..]) {
        let size = (x.size(axis)? / count(parts)?) as i64;
        cuts = (1..parts).map(|part| part * size).collect();
    } else if op.call.version().is_legacy() {
        // One size may be -1, for the rest. The cuts after that one count from the end.
        let open = cuts.iter().position(|&size| size < 0).unwrap_or(cuts.len());
        let cut =
            |place: usize| if place <= open { cuts[..place].iter().sum() } else { -cuts[place..].iter().sum::<i64>() };
        cuts = (1..count(cuts.len() as i64)?).map(cut).collect();
    }
    let bounds =
        Vec::from_iter([None].into_iter().chain(cuts.into_iter().map(|cut| Some(Size::Known(cut)))).chain([None]));
    bounds.array_windows().map(|ends| x.slice(axis, ends.clone(), 1)).collect()
}

fn unstack(op: &Operation) -> Result<Vec<Value>> {
    let (x, axis) = (op.first()?, axis(op, 0)?);
    let parts = op.integer(usize::MAX, &["num"])?.map_or_else(|| x.size(axis).map(|size| size as i64), Ok)?;
    (0..count(parts)?).map(|place| x.pick(axis, place as i64)).collect()
}
