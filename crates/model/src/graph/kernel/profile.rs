//! Where the time of a run goes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::graph::ir::Node;
use crate::graph::op::{Kind, Meaning, Op};

/// One kind of work that a node of a model does, as [`Session::take_profile`](crate::Session::take_profile) reports it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepProfile {
    /// The node's operator and its name in the file. Both are empty in a format that names no nodes. A step that does
    /// the work of several nodes has its product's, or else the last one's.
    pub operator: String,
    /// See `operator`.
    pub node: String,
    /// `product`, `recurrent`, `pointwise`, `reduction`, `copy`, `loop` or `other`; or `threads`, which is handing out
    /// the pieces of some steps, and waiting for them.
    pub work: &'static str,
    /// The values that all its calls gave.
    pub values: u64,
    /// That of all its calls. A loop's does not include that of the steps in its body.
    pub time: Duration,
    /// The operations in the products of all its calls, two to a multiply-add.
    pub flops: u64,
}

/// What errors and profiles say of a step.
pub(crate) struct Origin {
    /// That of the node that it came from.
    pub(crate) label: Arc<str>,
    work: &'static str,
    /// The operations in the products of one token.
    pub(crate) flops: u64,
}

impl Origin {
    pub(crate) fn of(op: &Op) -> Self {
        let work = match op.kind {
            Kind::Copy | Kind::Tap(_) => "copy",
            Kind::Function(_) => "reduction",
            Kind::Fused(..) => "pointwise",
            Kind::Product(_) | Kind::Other(Meaning::Product { .. }, _) => "product",
            Kind::Recur(_) => "recurrent",
            Kind::Loop(_) => "loop",
            Kind::Other(Meaning::Bands, _) => "threads",
            Kind::Other(..) => "other",
        };
        Self { label: op.label.clone(), work, flops: 0 }
    }
}

/// The steps so far, in the order in which they first ran.
#[derive(Default)]
pub(crate) struct Profile {
    pub(crate) steps: Vec<StepProfile>,
    places: HashMap<(Arc<str>, &'static str), usize>,
    /// While it times one thread of several, how many times that one's work all of them do.
    pub(crate) scale: Option<f64>,
    /// The time that has been accounted for.
    counted: Duration,
}

/// When a step began, and the time that was accounted for by then.
pub(crate) struct Lap(Instant, Duration);

impl Profile {
    #[cold]
    pub(crate) fn start(&self) -> Lap {
        Lap(Instant::now(), self.counted)
    }

    /// The step has taken so many `tokens`, and given so many `values`.
    #[cold]
    pub(crate) fn finish(&mut self, Lap(start, counted): Lap, origin: &Origin, tokens: usize, values: usize) {
        let (time, work) = (start.elapsed().saturating_sub(self.counted - counted), origin.work);
        let place = *self.places.entry((origin.label.clone(), work)).or_insert_with(|| {
            let [operator, node] = Node::operator_and_name(&origin.label).map(str::to_owned);
            self.steps.push(StepProfile { operator, node, work, values: 0, time: Duration::ZERO, flops: 0 });
            self.steps.len() - 1
        });
        let step = &mut self.steps[place];
        step.time += time;
        let scale = self.scale.unwrap_or(1.0);
        step.values += (values as f64 * scale).round() as u64;
        step.flops += (origin.flops as f64 * tokens as f64 * scale).round() as u64;
        // This bookkeeping is no part of a loop around the step.
        self.counted = counted + start.elapsed();
    }
}
