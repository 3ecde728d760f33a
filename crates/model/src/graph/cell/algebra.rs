//! What a loop's body computes, as polynomials. Two spellings of one formula have the same polynomial.
//!
//! Every quantity is a matrix of the state's size, and all arithmetic between them is pointwise. Whatever is not a sum
//! or a product of others is an *atom*.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use recurra::Activation;
use recurra_kernels::{Binary, Function, PackedDense, Unary};

use crate::graph::element::Type;
use crate::graph::op::{Flow, Kind, Meaning, Op};
use crate::graph::tensor::{Storage, Tensor, Variable};

/// No stock cell has more terms in any sum, or a longer chain of ops.
const MOST_TERMS: usize = 64;
const DEEPEST: usize = 64;

/// The coefficient of each product of atoms, which are listed by number and in order.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Polynomial(pub(super) BTreeMap<Vec<usize>, f32>);

impl Polynomial {
    pub(super) fn term(atoms: &[usize], coefficient: f32) -> Self {
        let mut atoms = atoms.to_vec();
        crate::graph::tensor::sort_axes(&mut atoms, &|atom| atom);
        Self((coefficient != 0.0).then_some((atoms, coefficient)).into_iter().collect())
    }

    /// `self + factor * other`.
    pub(super) fn plus(mut self, factor: f32, other: &Self) -> Self {
        other
            .0
            .iter()
            .for_each(|(atoms, coefficient)| *self.0.entry(atoms.clone()).or_default() += factor * coefficient);
        self.0.retain(|_, coefficient| *coefficient != 0.0);
        self
    }

    fn times(&self, other: &Self) -> Self {
        let pairs =
            self.0.iter().flat_map(|a| other.0.iter().map(move |b| Self::term(&[&a.0[..], b.0].concat(), a.1 * b.1)));
        pairs.fold(Self::default(), |sum, term| sum.plus(1.0, &term))
    }

    fn as_number(&self) -> Option<f32> {
        self.0.keys().all(Vec::is_empty).then(|| self.0.values().sum())
    }
}

/// The columns of a dense layer from one on.
#[derive(Clone)]
pub(super) struct Columns(pub(super) Arc<PackedDense>, pub(super) usize);

impl PartialEq for Columns {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) && self.1 == other.1
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum Atom {
    /// `h` or `c`.
    State(usize),
    /// The same for every row.
    Constant(Vec<f32>),
    /// The view of this number, which does not depend on the state.
    Given(usize),
    Bias(Columns),
    /// The product of such a view and a layer's weights for its inputs from this one on.
    FromInput(Columns, usize, usize),
    /// Likewise of what does depend on the state.
    FromState(Columns, usize, Polynomial),
    Function(Activation, Polynomial),
}

/// Reads a body, for one guess at which of its states are a cell's.
pub(super) struct Reader<'a> {
    pub(super) rows: usize,
    pub(super) hidden: usize,
    states: &'a [Variable],
    makers: HashMap<Variable, &'a Op>,
    pub(super) dependent: HashSet<Variable>,
    pub(super) atoms: Vec<Atom>,
    /// Each is a matrix.
    pub(super) views: Vec<Tensor>,
    /// The one flag for each row that the body may choose by, and the value that it is taken to have.
    pub(super) mask: Option<Tensor>,
    mask_is_set: bool,
    known: HashMap<(Variable, usize, bool), Option<Polynomial>>,
    depth: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(body: &'a Flow, states: &'a [Variable], [rows, hidden]: [usize; 2]) -> Self {
        let (mut makers, mut dependent) = (HashMap::new(), HashSet::from_iter(states.iter().copied()));
        for op in &body.ops {
            makers.extend(op.results().map(|result| (result, op)));
            if op.operands().any(|operand| dependent.contains(&operand)) {
                dependent.extend(op.results());
            }
        }
        let (atoms, views, known) = Default::default();
        Self { rows, hidden, states, makers, dependent, atoms, views, mask: None, mask_is_set: true, known, depth: 0 }
    }

    /// What a view of the state's size is where the mask is clear, and where it is set.
    pub(super) fn both_ways(&mut self, view: &Tensor) -> Option<[Polynomial; 2]> {
        let [clear, set] = [false, true].map(|is_set| {
            self.mask_is_set = is_set;
            self.read(view, 0).filter(|_| view.len() == self.rows * self.hidden)
        });
        Some([clear?, set?])
    }

    pub(super) fn atom(&mut self, atom: Atom) -> Polynomial {
        let number = self.atoms.iter().position(|other| *other == atom).unwrap_or(self.atoms.len());
        self.atoms.extend((number == self.atoms.len()).then_some(atom));
        Polynomial::term(&[number], 1.0)
    }

    fn view(&mut self, matrix: Tensor) -> usize {
        let number = self.views.iter().position(|other| other.is_same(&matrix)).unwrap_or(self.views.len());
        self.views.extend((number == self.views.len()).then_some(matrix));
        number
    }

    fn matrix(&self, view: &Tensor) -> Option<Tensor> {
        view.len().is_multiple_of(self.rows).then(|| view.try_reshape(&[self.rows, view.len() / self.rows]))?
    }

    /// The columns of `view` from `column` on. One column stands for all.
    fn read(&mut self, view: &Tensor, column: usize) -> Option<Polynomial> {
        let (matrix, hidden) = (self.matrix(view)?, self.hidden);
        let step = if matrix.shape[1] == 1 { 0 } else { matrix.strides[1] };
        let (start, is_one_row) = (matrix.offset + column * step, self.rows == 1);
        if step > 0 && column + hidden > matrix.shape[1] {
            return None;
        }
        if let Storage::Constant(array) = &matrix.storage {
            let values = array.as_f32().filter(|_| is_one_row || matrix.strides[0] == 0)?;
            let values = Vec::from_iter((0..hidden).map(|unit| values[start + unit * step]));
            let is_number = values.iter().all(|&value| value == values[0]);
            return Some(if is_number { Polynomial::term(&[], values[0]) } else { self.atom(Atom::Constant(values)) });
        }
        let variable = matrix.as_variable()?;
        let width = variable.len / self.rows;
        let is_aligned = (is_one_row || matrix.strides[0] == width)
            && if width == 1 { start == 0 } else { step == 1 && start + hidden <= width };
        let found = if is_aligned { self.columns(variable, start, view.ty) } else { None };
        let is_affine = |sum: &Polynomial| {
            sum.0.keys().all(|atoms| {
                atoms.len() < 2 && atoms.iter().all(|&atom| !matches!(self.atoms[atom], Atom::Function(..)))
            })
        };
        match found {
            _ if self.dependent.contains(&variable) => found,
            Some(sum) if is_affine(&sum) => Some(sum),
            _ if step == 0 && hidden > 1 || !view.ty.is_float() => None,
            _ => {
                let given = Atom::Given(self.view(matrix.slice(1, column, hidden, 1)));
                Some(self.atom(given))
            }
        }
    }

    fn columns(&mut self, variable: Variable, column: usize, ty: Type) -> Option<Polynomial> {
        if let Some(state) = self.states.iter().position(|&state| state == variable) {
            return Some(self.atom(Atom::State(state)));
        }
        let key = (variable, column, self.mask_is_set);
        if !self.known.contains_key(&key) && self.depth < DEEPEST {
            self.depth += 1;
            let sum = self.makers.get(&variable).copied().and_then(|op| self.result(op, column));
            let sum = sum.filter(|sum| sum.0.len() <= MOST_TERMS).or_else(|| self.flag(variable, ty));
            self.known.insert(key, sum);
            self.depth -= 1;
        }
        self.known.get(&key)?.clone()
    }

    fn flag(&mut self, variable: Variable, ty: Type) -> Option<Polynomial> {
        if ty != Type::Bool || variable.len != self.rows || self.dependent.contains(&variable) {
            return None;
        }
        let mask = self.mask.get_or_insert_with(|| variable.whole().retyped(ty));
        (mask.as_variable() == Some(variable)).then(|| Polynomial::term(&[], self.mask_is_set.into()))
    }

    fn result(&mut self, op: &Op, column: usize) -> Option<Polynomial> {
        let mut operand = |index: usize| self.read(&op.reads[index], column);
        Some(match &op.kind {
            Kind::Function(Function::Zip(Binary::Add)) => operand(0)?.plus(1.0, &operand(1)?),
            Kind::Function(Function::Zip(Binary::Sub)) => operand(0)?.plus(-1.0, &operand(1)?),
            Kind::Function(Function::Zip(Binary::Mul)) => operand(0)?.times(&operand(1)?),
            Kind::Function(Function::Zip(Binary::Div)) => {
                let factor = Some(operand(1)?.as_number()?.recip()).filter(|factor| factor.is_normal())?;
                Polynomial::default().plus(factor, &operand(0)?)
            }
            Kind::Function(Function::Select) => {
                let is_set = operand(0)?.as_number()? != 0.0;
                operand(if is_set { 1 } else { 2 })?
            }
            &Kind::Function(Function::Map(Unary::Activation(function))) => {
                let argument = operand(0)?;
                self.activate(function, argument)
            }
            &Kind::Function(Function::Map(Unary::Clip(0.0, bound))) => {
                let argument = operand(0)?;
                self.clamp(argument, bound)?
            }
            // TensorFlow spells a clamp as `max(min(x, b), 0)`.
            Kind::Function(Function::Zip(Binary::Max)) if operand(1)? == Polynomial::default() => {
                let argument = operand(0)?;
                self.activate(Activation::Relu, argument)
            }
            // `min(x, b) = b - relu(b - x)`.
            Kind::Function(Function::Zip(Binary::Min)) => {
                let (argument, bound) = (operand(0)?, operand(1).filter(|bound| bound.as_number().is_some())?);
                let room = self.activate(Activation::Relu, bound.clone().plus(-1.0, &argument));
                bound.plus(-1.0, &room)
            }
            Kind::Other(Meaning::Indicator, _) => operand(0)?,
            Kind::Other(Meaning::Not, _) => Polynomial::term(&[], 1.0).plus(-1.0, &operand(0)?),
            Kind::Copy => {
                let holds = |(first, piece): &(usize, Tensor)| (*first..first + piece.shape[1]).contains(&column);
                let (first, piece) = self.pieces(op)?.into_iter().find(holds)?;
                self.read(&piece, column - first)
                    .filter(|_| column + self.hidden <= first + piece.shape[1] || op.reads.len() == 1)?
            }
            Kind::Product(layers) if layers.len() == 1 => self.product(op, Columns(layers[0].clone(), column))?,
            _ => return None,
        })
    }

    fn activate(&mut self, function: Activation, argument: Polynomial) -> Polynomial {
        let minimum = if function == Activation::Relu { self.as_minimum(&argument) } else { None };
        match minimum.and_then(|(x, bound)| self.clamp(x, bound)) {
            Some(clamp) => clamp,
            None if function == Activation::Identity => argument,
            None => self.atom(Atom::Function(function, argument)),
        }
    }

    /// The `x` and the `b` of `b - relu(b - x)`.
    fn as_minimum(&self, sum: &Polynomial) -> Option<(Polynomial, f32)> {
        let [(constant, &bound), (atoms, -1.0)] = Vec::from_iter(&sum.0)[..] else { return None };
        let ([], &[atom]) = (&constant[..], &atoms[..]) else { return None };
        let Atom::Function(Activation::Relu, room) = &self.atoms[atom] else { return None };
        Some((Polynomial::term(&[], bound).plus(-1.0, room), bound))
    }

    /// A clamp between 0 and a bound is a multiple of a hard sigmoid.
    fn clamp(&mut self, argument: Polynomial, bound: f32) -> Option<Polynomial> {
        let function = Activation::HardSigmoid { alpha: bound.recip(), beta: 0.0 };
        (bound.is_normal() && bound > 0.0)
            .then(|| Polynomial::default().plus(bound, &self.activate(function, argument)))
    }

    /// The matrices that a copy puts side by side, each with its first column.
    fn pieces(&self, op: &Op) -> Option<Vec<(usize, Tensor)>> {
        let (width, mut pieces, mut next) = (op.results().next()?.len / self.rows, Vec::new(), 0);
        for (from, to) in op.reads.iter().zip(&op.writes) {
            let (from, to) = (self.matrix(from)?, self.matrix(to)?);
            if to.offset != next || self.rows > 1 && to.strides[0] != width || to.shape[1] > 1 && to.strides[1] != 1 {
                return None;
            }
            next += to.shape[1];
            pieces.push((to.offset, from));
        }
        Some(pieces)
    }

    fn product(&mut self, op: &Op, columns: Columns) -> Option<Polynomial> {
        let x = self
            .matrix(&op.reads[0])
            .filter(|x| x.shape[1] == columns.0.inputs() && columns.0.outputs() >= self.hidden)?;
        let is_whole =
            |op: &&&Op| matches!(op.kind, Kind::Copy) && x.is_dense() && op.results().all(|own| own.len == x.len());
        let joined =
            x.as_variable().and_then(|own| self.makers.get(&own)).filter(is_whole).and_then(|op| self.pieces(op));
        let mut sum = self.atom(Atom::Bias(columns.clone()));
        for (first, piece) in joined.unwrap_or_else(|| vec![(0, x.clone())]) {
            let atom = match piece.as_variable().filter(|own| self.dependent.contains(own)) {
                Some(_) if piece.shape[1] != self.hidden => return None,
                Some(_) => Atom::FromState(columns.clone(), first, self.read(&piece, 0)?),
                None => Atom::FromInput(columns.clone(), first, self.view(piece)),
            };
            sum = sum.plus(1.0, &self.atom(atom));
        }
        Some(self.activate(columns.0.activation(), sum))
    }
}
