//! What a model keeps between calls: resource variables, which have names, and the variable tensors of fused layers.
//!
//! Each is followed through one call. If its value from the last call is read, that is an input of the graph, and the
//! value that it ends with is an output.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::import::{Importer, Scope};
use super::schema::TensorInfo;
use crate::graph::ir::Id;
use crate::graph::tensor::Tensor;
use crate::{Dim, Error, Result};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    /// By its place in the first subgraph.
    Tensor(usize),
    /// By its container and its name.
    Resource([Vec<u8>; 2]),
}

#[derive(Default)]
pub(super) struct Variables {
    places: BTreeMap<Key, usize>,
    all: Vec<Variable>,
    handles: HashMap<Id, usize>,
    is_initializing: bool,
    /// The first and the last value of each state of a recurrence that takes several steps in a call.
    pub(super) recurrences: HashSet<[Id; 2]>,
}

#[derive(Default)]
struct Variable {
    name: String,
    initial: Option<Tensor>,
    /// Whether its first axis is the rows, of which a run may have any number.
    has_rows: bool,
    /// What the last call left, once that is read.
    before: Option<Id>,
    /// What this call has written.
    written: Option<Id>,
}

/// A variable whose value from the last call is read.
pub(super) struct State {
    pub(super) name: String,
    pub(super) shape: Vec<Dim>,
    pub(super) initial: Tensor,
    pub(super) before: Id,
    /// Without one, it is a constant.
    pub(super) after: Option<Id>,
}

impl Variables {
    fn place(&mut self, key: Key, new: impl FnOnce() -> Result<Variable>) -> Result<usize> {
        if !self.places.contains_key(&key) {
            self.all.push(new()?);
        }
        Ok(*self.places.entry(key).or_insert(self.all.len() - 1))
    }

    fn behind(&self, handle: Id) -> Result<usize> {
        let place = self.handles.get(&handle).copied();
        place.ok_or_else(|| Error::unsupported("a handle that is computed", "it must come from a VAR_HANDLE"))
    }

    pub(super) fn states(&self) -> impl Iterator<Item = State> {
        self.all.iter().filter_map(|Variable { name, initial, has_rows, before, written }| {
            let initial = initial.clone()?;
            let dim = |(axis, &size)| if axis == 0 && *has_rows { Dim::rows() } else { Dim::Fixed(size) };
            let shape = initial.shape.iter().enumerate().map(dim).collect();
            Some(State { name: name.clone(), shape, initial, before: (*before)?, after: *written })
        })
    }
}

impl Importer<'_> {
    /// Reads the subgraph that gives variables their first values.
    pub(super) fn initialize(&self, subgraph: i64) -> Result<()> {
        if self.depth.get() > 1 || self.variables.borrow().all.iter().any(|own| own.before.or(own.written).is_some()) {
            return Err(Error::unsupported("initialising variables this late", "that must come before they are used"));
        }
        self.allowance.spend_time("its variables", self.variables.borrow().all.len() as u64)?;
        self.variables.borrow_mut().is_initializing = true;
        self.inline(subgraph, &[])?;
        self.variables.borrow_mut().is_initializing = false;
        Ok(())
    }

    pub(super) fn bind_handle(&self, handle: Id, names: [&[u8]; 2]) -> Result<()> {
        self.allowance.spend("the names of variables", 2 * (names[0].len() + names[1].len()) as u64)?;
        let new = || Ok(Variable { name: String::from_utf8_lossy(names[1]).into_owned(), ..Variable::default() });
        let mut variables = self.variables.borrow_mut();
        let place = variables.place(Key::Resource(names.map(<[u8]>::to_vec)), new)?;
        variables.handles.insert(handle, place);
        Ok(())
    }

    pub(super) fn read_variable(&self, handle: Id) -> Result<Id> {
        let place = self.variables.borrow().behind(handle)?;
        self.read(place)
    }

    pub(super) fn assign_variable(&self, handle: Id, value: Id) -> Result<()> {
        let place = self.variables.borrow().behind(handle)?;
        if !self.variables.borrow().is_initializing || self.depth.get() != 2 {
            return self.write(place, value);
        }
        let initial = self.builder.borrow().graph.constants.get(&value).cloned();
        let refusal = || Error::unsupported("computing a variable's first value", "the file must store it");
        self.variables.borrow_mut().all[place].initial = Some(initial.ok_or_else(refusal)?);
        Ok(())
    }

    /// The present value of a variable tensor, which starts as zeros.
    pub(super) fn read_state(&self, tensor: usize, info: &TensorInfo) -> Result<Id> {
        self.read(self.place_of_state(tensor, info)?)
    }

    /// A variable tensor that each call sets, as an input or by an operator, changes only for the rest of that call.
    pub(super) fn write_state(&self, scope: &Scope, tensor: usize, value: Id) -> Result<()> {
        if let Some(own) = scope.values.borrow_mut().get_mut(&tensor) {
            *own = value;
            return Ok(());
        }
        self.write(self.place_of_state(tensor, &scope.subgraph.tensors[tensor])?, value)
    }

    pub(super) fn start_state(&self, tensor: usize, info: &TensorInfo, initial: Tensor) -> Result<()> {
        let place = self.place_of_state(tensor, info)?;
        self.variables.borrow_mut().all[place].initial = Some(initial);
        Ok(())
    }

    fn place_of_state(&self, tensor: usize, info: &TensorInfo) -> Result<usize> {
        if !info.is_variable {
            return Err(Error::invalid(format_args!("the state `{}`", info.name), "a variable tensor", "another"));
        }
        self.check_depth(&info.name)?;
        self.variables.borrow_mut().place(Key::Tensor(tensor), || {
            let initial = Tensor::number(info.ty()?, 0).broadcast(&info.shape)?;
            self.allowance.spend_on::<i64>("the model's state", initial.len())?;
            Ok(Variable { name: info.name.clone(), initial: Some(initial), has_rows: true, ..Variable::default() })
        })
    }

    fn check_depth(&self, name: &str) -> Result<()> {
        if self.depth.get() == 1 {
            return Ok(());
        }
        let what = format_args!("changing the variable `{name}` within WHILE or IF");
        Err(Error::unsupported(what, "only the main subgraph may change one"))
    }

    fn read(&self, place: usize) -> Result<Id> {
        let Variables { all, is_initializing, .. } = &mut *self.variables.borrow_mut();
        let (variable, mut builder) = (&mut all[place], self.builder.borrow_mut());
        match (variable.written, &variable.initial) {
            (Some(value), _) => Ok(value),
            (None, Some(initial)) if *is_initializing => Ok(builder.constant(initial.clone())),
            (None, Some(_)) => Ok(*variable.before.get_or_insert_with(|| builder.fresh())),
            (None, None) => Err(Error::missing(format_args!("a first value of the variable `{}`", variable.name))),
        }
    }

    fn write(&self, place: usize, value: Id) -> Result<()> {
        let variable = &mut self.variables.borrow_mut().all[place];
        self.check_depth(&variable.name)?;
        variable.written = Some(value);
        Ok(())
    }
}
