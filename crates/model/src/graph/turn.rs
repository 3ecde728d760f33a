//! Numbers and conditions that follow from the turn of a loop alone.
//!
//! Exporters count their steps with ordinary arithmetic. Following it while the body is planned shows how many turns
//! a loop takes, and which place of an outer tensor each turn reads.

use std::cmp::Ordering;

use recurra_kernels::Binary;

use super::element::Type;
use super::tensor::{Storage, Tensor};
use crate::limits::MAX_VALUES;

#[derive(Clone, Copy)]
pub(crate) struct Turn {
    /// That of the loop's body.
    pub(crate) depth: usize,
    pub(crate) formula: Formula,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Formula {
    /// `start + step * turn`. As a float, it is that number rounded.
    Linear { start: i64, step: i64 },
    /// A flag that is `first` before the turn `end`, and the opposite from there on.
    Until { end: i64, first: bool },
}

impl Turn {
    /// A tensor of one value.
    pub(crate) fn tensor(self, ty: Type, rank: usize) -> Tensor {
        Tensor {
            ty,
            storage: Storage::Turn(self),
            offset: 0,
            shape: vec![1; rank].into(),
            strides: vec![0; rank].into(),
        }
    }
}

impl Tensor {
    /// What its one value follows from, if that is a turn.
    pub(crate) fn as_turn(&self) -> Option<Turn> {
        if let (Storage::Turn(turn), 1) = (&self.storage, self.len()) { Some(*turn) } else { None }
    }

    /// The start and the step of its one integer, if that is constant or counts turns.
    pub(crate) fn as_linear(&self) -> Option<[i64; 2]> {
        match &self.storage {
            _ if self.len() != 1 || !matches!(self.ty, Type::I32 | Type::I64) => None,
            Storage::Constant(array) => Some([array.as_i64()?[self.offset], 0]),
            Storage::Turn(Turn { formula: Formula::Linear { start, step }, .. }) => Some([*start, *step]),
            _ => None,
        }
    }
}

/// The one value that has this `formula`, if the operands are constants or follow the turns of one loop.
fn result(ty: Type, [a, b]: [&Tensor; 2], formula: Formula) -> Option<Tensor> {
    let depth = a.depth().max(b.depth());
    let is_one_loop = depth > 0 && [a, b].iter().all(|operand| operand.depth() == 0 || operand.depth() == depth);
    is_one_loop.then(|| Turn { depth, formula }.tensor(ty, a.rank().max(b.rank())))
}

pub(crate) fn arithmetic(binary: Binary, a: &Tensor, b: &Tensor) -> Option<Tensor> {
    let ([a0, a1], [b0, b1]) = (a.as_linear()?, b.as_linear()?);
    let (start, step) = match binary {
        Binary::Add => (a0.checked_add(b0)?, a1.checked_add(b1)?),
        Binary::Sub => (a0.checked_sub(b0)?, a1.checked_sub(b1)?),
        Binary::Mul if a1 == 0 || b1 == 0 => {
            (a0.checked_mul(b0)?, a0.checked_mul(b1)?.checked_add(a1.checked_mul(b0)?)?)
        }
        _ => return None,
    };
    // Within these bounds, no turn overflows 64 bits.
    let is_small = [start, step].iter().all(|&term| i32::try_from(term).is_ok());
    result(a.ty, [a, b], Formula::Linear { start, step }).filter(|_| is_small)
}

pub(crate) fn convert(x: &Tensor, ty: Type) -> Option<Tensor> {
    let is_kept = matches!(ty, Type::I32 | Type::I64 | Type::Float) && x.as_turn().is_some() && x.as_linear().is_some();
    is_kept.then(|| x.clone().retyped(ty))
}

/// A comparison by order of a counter and a constant. `holds` says which orders pass it.
pub(crate) fn compare(a: &Tensor, b: &Tensor, holds: fn(Ordering) -> bool) -> Option<Tensor> {
    let at = |x: &Tensor, turn: i64| match &x.storage {
        Storage::Constant(array) if x.len() == 1 => match array.as_f32() {
            Some(values) => Some(f64::from(values[x.offset])),
            None => Some(array.as_i64()?[x.offset] as f64),
        },
        _ => {
            let Formula::Linear { start, step } = x.as_turn()?.formula else { return None };
            let value = start + step * turn;
            Some(if x.ty.is_float() { f64::from(value as f32) } else { value as f64 })
        }
    };
    let test = |turn| Some(holds(at(a, turn)?.partial_cmp(&at(b, turn)?)?));
    let first = test(0).filter(|_| a.is_constant() != b.is_constant())?;
    // The counter only grows or only falls, so the answer changes at most once.
    let (mut kept, mut end) = (0, MAX_VALUES as i64 + 1);
    while end - kept > 1 {
        let middle = kept.midpoint(end);
        if test(middle)? == first { kept = middle } else { end = middle }
    }
    result(Type::Bool, [a, b], Formula::Until { end, first })
}

pub(crate) fn not(x: &Tensor) -> Option<Tensor> {
    let Formula::Until { end, first } = x.as_turn()?.formula else { return None };
    result(Type::Bool, [x, x], Formula::Until { end, first: !first })
}

pub(crate) fn and(a: &Tensor, b: &Tensor) -> Option<Tensor> {
    result(Type::Bool, [a, b], Formula::Until { end: true_turns(a)?.min(true_turns(b)?), first: true })
}

/// The number of turns for which a flag is true, if it is false ever after.
pub(crate) fn true_turns(flag: &Tensor) -> Option<i64> {
    match (&flag.storage, flag.as_turn().map(|turn| turn.formula)) {
        (Storage::Constant(array), _) if flag.len() == 1 => {
            Some(if array.as_i64()?[flag.offset] != 0 { i64::MAX } else { 0 })
        }
        (_, Some(Formula::Until { end, first: true })) => Some(end),
        _ => None,
    }
}
