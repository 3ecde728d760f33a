//! Joining chains of pointwise functions and row reductions into tile programs.
//!
//! The members of a group share their rows, and each has a width of its own. One may read any columns of another, or
//! one of them for all. So an LSTM's gates, with the norms between them, are one group.

use std::mem::take;

use foldhash::HashMap;
use recurra_kernels::{Function, Instruction, Operand, Origin, TileProgram};

use crate::graph::dims::Dims;
use crate::graph::op::{Kind, Op};
use crate::graph::tensor::{Tensor, Variable};

/// The most ops in a group. Each that joins has all of them checked again.
const MOST_MEMBERS: usize = 96;

/// How often each variable is read.
pub(super) type Uses = HashMap<Variable, usize>;

/// Ops that may still be joined by others. No op outside it has read them yet.
struct Group {
    members: Vec<Op>,
    fused: Op,
}

pub(super) fn fuse(ops: Vec<Op>, uses: &Uses) -> Vec<Op> {
    let (mut done, mut open) = (Vec::new(), Vec::<Group>::new());
    for op in ops {
        let is_read =
            |group: &mut Group| group.fused.results().any(|result| op.operands().any(|operand| operand == result));
        let mut sources = Vec::from_iter(open.extract_if(.., is_read));
        if !matches!(op.kind, Kind::Function(_)) {
            done.extend(sources.into_iter().map(|group| group.fused).chain([op]));
            continue;
        }
        // With all that it reads, or else with one of those, or else alone.
        let count = sources.len();
        let singles = (0..count).filter(|_| count > 1).map(|one| one..one + 1);
        let mut choices = std::iter::once(0..count).chain(singles).chain(std::iter::once(0..0));
        let joined = choices.find_map(|chosen| {
            let members = sources[chosen.clone()].iter().flat_map(|group| &group.members).chain([&op]);
            let rows = sources[chosen.clone()].iter().map(|group| group.fused.outer_shape().iter().product()).max();
            Some((join(&Vec::from_iter(members), rows.unwrap_or(1), uses)?, chosen))
        });
        match joined {
            Some((fused, chosen)) => {
                let members =
                    sources.drain(chosen).flat_map(|mut group| take(&mut group.members)).chain([op]).collect();
                done.extend(sources.into_iter().map(|group| group.fused));
                open.push(Group { members, fused });
            }
            None => done.extend(sources.into_iter().map(|group| group.fused).chain([op])),
        }
    }
    done.extend(open.into_iter().map(|group| group.fused));
    done
}

/// The op that does the work of all `members`, with the widest rows that suit them. Some of them are known to need
/// at least so many `rows`.
fn join(members: &[&Op], rows: usize, uses: &Uses) -> Option<Op> {
    let (first, last) = (members[0], members[members.len() - 1]);
    if members.len() > MOST_MEMBERS || members.iter().any(|member| member.clock != last.clock) {
        return None;
    }
    // Rows of one value suit anything, but are no gain to a chain unless its values have no other shape.
    let is_worthwhile = |fused: &Op| {
        let Kind::Fused(instructions, _) = &fused.kind else { return false };
        let is_scalar = |op: &Op| op.reads[0].len() == 1;
        members.len() == 1 || instructions.iter().any(|line| line.width > 1) || members.iter().all(|op| is_scalar(op))
    };
    [last, first].into_iter().take(members.len()).find_map(|op| {
        // An axis of size 1 makes the same rows again.
        let (shape, mut tried) = (op.outer_shape(), rows - 1);
        let is_new = |prefix: &&[usize]| {
            let (count, least) = (prefix.iter().product(), tried);
            tried = tried.max(count);
            count > least
        };
        (0..=op.outer)
            .map(|axes| &shape[..axes])
            .filter(is_new)
            .find_map(|rows| in_rows(members, rows, uses).filter(is_worthwhile))
    })
}

/// The group as a program whose rows have this `shape`, if it is one.
fn in_rows(members: &[&Op], shape: &[usize], uses: &Uses) -> Option<Op> {
    let rows = shape.iter().product::<usize>();
    let matrix = |view: &Tensor, shape: &[usize]| {
        let width = Some(view.len() / rows).filter(|width| width * rows == view.len())?;
        let mut matrix = view.try_reshape(&Dims::joined([shape, &[width]]))?;
        if width == 1 {
            matrix.strides[shape.len()] = usize::from(view.compact().len() > 1 || !view.is_constant());
        }
        (matrix.strides[shape.len()] <= 1).then_some(matrix)
    };
    let (mut instructions, mut reads) = (Vec::<Instruction>::new(), Vec::<Tensor>::new());
    let mut inner_uses = vec![0; members.len()];
    for member in members {
        let (Kind::Function(function), width) = (&member.kind, member.reads[0].len() / rows) else { return None };
        let is_fold = matches!(function, Function::Fold(_));
        if member.writes[0].len() != if is_fold { rows } else { rows * width } {
            return None;
        }
        let mut operands = Vec::new();
        for view in &member.reads {
            let maker = members.iter().position(|other| other.results().next() == view.as_variable());
            operands.push(if let Some(line) = maker {
                let (view, own) = (matrix(view, &[rows])?, instructions[line].result_width());
                let repeats = view.strides[1] == 0;
                if rows > 1 && view.strides[0] != own || view.offset + if repeats { 1 } else { width } > own {
                    return None;
                }
                inner_uses[line] += 1;
                Operand { origin: Origin::Instruction(line), column: view.offset, repeats }
            } else {
                let view = matrix(view, shape)?;
                let source = reads.iter().position(|other| other.is_same(&view)).unwrap_or(reads.len());
                let repeats = view.strides[shape.len()] == 0;
                reads.extend((source == reads.len()).then_some(view));
                Operand { origin: Origin::Source(source), column: 0, repeats }
            });
        }
        if operands.iter().all(|operand| operand.repeats) {
            operands[0].repeats = Some(false).filter(|_| width == 1)?;
        }
        instructions.push(Instruction { function: *function, width, operands });
    }

    let leaves = |&line: &usize| members[line].results().any(|result| uses.get(&result) != Some(&inner_uses[line]));
    let results = Vec::from_iter((0..members.len()).filter(leaves));
    let writes = results.iter().map(|&line| matrix(&members[line].writes[0], shape)).collect::<Option<Vec<_>>>()?;
    let last = members[members.len() - 1];
    (reads.len() + writes.len() <= TileProgram::MAX_ARRAYS).then(|| Op {
        label: last.label.clone(),
        clock: last.clock,
        ..Op::new(Kind::Fused(instructions.into(), results), shape.len(), reads, writes)
    })
}
