//! A traced step: building its graph, compiling it, and the calls forward and back.

use std::cell::RefCell;
use std::mem::take;
use std::sync::Mutex;

use pyo3::prelude::*;
use recurra::Workspace;
use recurra_model::{Attribute, PassPorts, ScanArrays, ScanMemory, Term};

use super::tensor::{Capsule, Loans, TorchTensor};
use super::threads;
use crate::error::Result;

/// The most idle tapes that are kept.
const SPARE_TAPES: usize = 4;

/// Tapes to use again, as faulting the pages of a new one in takes a good part of a step. Nothing waits for the lock,
/// which another thread may have held at a fork.
static TAPES: Mutex<Vec<ScanMemory>> = Mutex::new(Vec::new());

thread_local! {
    static SCRATCH: RefCell<ScanMemory> = RefCell::default();
}

#[derive(FromPyObject)]
enum Setting {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
}

/// The nodes of a step and of its derivative. Each method gives the number of the value that it adds.
#[pyclass(module = "recurra._native")]
#[derive(Default)]
pub(crate) struct StepGraph(recurra_model::StepGraph);

#[pymethods]
impl StepGraph {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn input(&mut self, shape: Vec<usize>) -> u32 {
        self.0.input(shape)
    }

    fn number(&mut self, value: f32) -> u32 {
        self.0.number(value)
    }

    fn integers(&mut self, values: Vec<i64>) -> Result<u32> {
        Ok(self.0.integers(values)?)
    }

    fn node(&mut self, operator: &str, inputs: Vec<u32>, attributes: Vec<(String, Setting)>) -> u32 {
        let (names, settings): (Vec<_>, Vec<_>) = attributes.into_iter().unzip();
        let attributes = settings.into_iter().map(|setting| match setting {
            Setting::Int(value) => Attribute::Int(value),
            Setting::Float(value) => Attribute::Float(value),
            Setting::Text(text) => Attribute::Text(text),
            Setting::Ints(values) => Attribute::Ints(values),
        });
        self.0.node(operator, &inputs, names.iter().map(String::as_str).zip(attributes).collect())
    }
}

/// A pass's scanned inputs, its states with their next values, and its outputs. Each of its totals says whether it is
/// of outer products, and has one factor or two.
#[derive(FromPyObject)]
struct Ports(Vec<u32>, Vec<[u32; 2]>, Vec<u32>, Vec<(bool, u32, Option<u32>)>);

impl From<Ports> for PassPorts {
    fn from(Ports(scanned, carried, outputs, totals): Ports) -> Self {
        let term = |(is_outer, a, b)| match b {
            Some(b) if is_outer => Term::Outer(a, b),
            _ => Term::Rows(a, b),
        };
        Self { scanned, carried, outputs, totals: totals.into_iter().map(term).collect() }
    }
}

/// What a pass reads: the fixed inputs, the scanned ones and the initial states. Or what it writes: the outputs, the
/// last states and the totals.
type Tensors<'py> = [Vec<Capsule<'py>>; 3];

/// A compiled step.
#[pyclass(frozen, module = "recurra._native")]
pub(crate) struct Scan(recurra_model::Scan);

/// What a call leaves for the way back.
#[pyclass(frozen, module = "recurra._native")]
pub(crate) struct ScanTape(ScanMemory);

impl ScanTape {
    /// The smallest idle one that has `len` values, or else the largest.
    fn take(len: usize) -> Self {
        let take = |mut tapes: std::sync::MutexGuard<Vec<ScanMemory>>| {
            tapes.sort_by_key(ScanMemory::capacity);
            let best = tapes.partition_point(|tape| tape.capacity() < len).min(tapes.len().checked_sub(1)?);
            Some(tapes.remove(best))
        };
        Self(TAPES.try_lock().ok().and_then(take).unwrap_or_default())
    }
}

impl Drop for ScanTape {
    fn drop(&mut self) {
        if let Ok(mut tapes) = TAPES.try_lock()
            && tapes.len() < SPARE_TAPES
        {
            tapes.push(take(&mut self.0));
        }
    }
}

#[pymethods]
impl Scan {
    #[new]
    fn new(graph: &StepGraph, forward: Ports, backward: Ports, reverse: bool) -> Result<Self> {
        Ok(Self(recurra_model::Scan::new(&graph.0, &forward.into(), &backward.into(), reverse)?))
    }

    fn forward(&self, py: Python, steps: usize, reads: Tensors, writes: Tensors, threads: usize) -> Result<ScanTape> {
        let mut tape = ScanTape::take(self.0.tape_len(steps));
        self.call(py, (steps, threads), [&reads, &writes], |arrays, scratch, workspace| {
            self.0.forward(arrays, &mut tape.0, scratch, workspace)
        })?;
        Ok(tape)
    }

    fn backward(
        &self,
        py: Python,
        tape: &ScanTape,
        steps: usize,
        reads: Tensors,
        writes: Tensors,
        threads: usize,
    ) -> Result<()> {
        self.call(py, (steps, threads), [&reads, &writes], |arrays, scratch, workspace| {
            self.0.backward(arrays, &tape.0, scratch, workspace)
        })
    }
}

impl Scan {
    fn call(
        &self,
        py: Python,
        (steps, threads): (usize, usize),
        [reads, writes]: [&Tensors; 2],
        pass: impl FnOnce(ScanArrays, &mut ScanMemory, (&mut Workspace<'static>, usize)) -> recurra_model::Result<()> + Send,
    ) -> Result<()> {
        let (loans, what) = (Loans::default(), "a tensor of a scan");
        let read = |list: usize| -> Result<_> {
            reads[list].iter().map(|own| loans.read(&TorchTensor::new(what, own)?)).collect()
        };
        let write = |list: usize| -> Result<_> {
            writes[list].iter().map(|own| loans.write(&TorchTensor::new(what, own)?)).collect()
        };
        let (fixed, scanned, initial) = (read(0)?, read(1)?, read(2)?);
        let arrays =
            ScanArrays { steps, fixed, scanned, initial, outputs: write(0)?, last: write(1)?, totals: write(2)? };
        let useful = self.0.useful_threads(steps);
        Ok(py.detach(|| {
            threads::with_workspace(threads, useful, |workspace| {
                SCRATCH.with_borrow_mut(|scratch| pass(arrays, scratch, (workspace, threads.min(useful))))
            })
        })?)
    }
}
