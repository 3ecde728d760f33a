//! The lines of a [tile program](crate::TileProgram).

use crate::ops::fold::Reduction;
use crate::ops::pointwise::{Binary, Unary};

/// What is computed from the values at one place, or in one row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// Of one operand.
    Map(Unary),
    /// Of two.
    Zip(Binary),
    /// The second operand where the first is 1, and the third where it is 0.
    Select,
    /// One value for each row of its operand.
    Fold(Reduction),
}

impl Function {
    pub(super) fn arity(self) -> usize {
        match self {
            Self::Map(_) | Self::Fold(_) => 1,
            Self::Zip(_) => 2,
            Self::Select => 3,
        }
    }
}

/// The matrix that an operand is some columns of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// One of the program's sources.
    Source(usize),
    /// The result of an earlier instruction.
    Instruction(usize),
}

/// What an instruction reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    /// The matrix.
    pub origin: Origin,
    /// Its first column there.
    pub column: usize,
    /// Whether that column stands for all. Some operand of each instruction does not.
    pub repeats: bool,
}

/// One line of a program.
#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    /// What it computes.
    pub function: Function,
    /// The columns of its operands.
    pub width: usize,
    /// As many as the function takes.
    pub operands: Vec<Operand>,
}

impl Instruction {
    /// The columns of its result.
    pub fn result_width(&self) -> usize {
        if matches!(self.function, Function::Fold(_)) { 1 } else { self.width }
    }
}
