//! Making a stream of a model that is causal along time.
//!
//! A whole run is planned, and time is followed through its ops. So an operator needs no rule of its own here.
//!
//! | Module | What it does |
//! |---|---|
//! | [`choice`] | Chooses the axis of time |
//! | [`signal`], [`framed`] | Plan a whole run of some length |
//! | [`rows`] | Leaves one row, if the file fixes several |
//! | [`time`], [`state`] | Leave one step: windows become taps, and recurrences become carries |
//! | [`probe`] | Checks that other lengths leave the same step |
//! | [`timetable`] | Works out the delay, and what each tap keeps |

mod axis;
mod choice;
mod clock;
mod framed;
mod probe;
mod rows;
mod signal;
mod state;
mod time;
mod timetable;

use std::sync::Arc;

use recurra_kernels::PackedDense;

use self::choice::along_time;
pub(crate) use self::clock::Count;
use self::framed::Framed;
use self::probe::{Failure, agreed_step};
use self::time::OneStep;
pub(crate) use self::timetable::Timetable;
use super::op::Flow;
use super::plan::Planned;
use super::trace::Planner;
use crate::limits::Allowance;
use crate::{Error, Framing, Result};

/// The number of the variable that is a step of the stream's input. No planner reaches it.
pub(crate) const INPUT: usize = usize::MAX / 4;

/// One step of one row of a model.
pub(crate) struct Pulse {
    /// Its output is the model's, unless that is a last step.
    pub(crate) flow: Flow,
    /// In that case, this gives it from the last states of the flow's carries.
    pub(crate) closing: Flow,
    pub(crate) timetable: Timetable,
    pub(crate) input_size: usize,
    pub(crate) output_size: usize,
    /// Whether a value of its input may be at fault, as an index may.
    pub(crate) takes_integers: bool,
    /// The shape of the output of a whole run of one row, and the axis that has its steps.
    pub(crate) layout: (Vec<usize>, Option<usize>),
    pub(crate) timed_taps: TimedTaps,
}

/// Each convolution whose window spans several steps, by its first layer, with the spatial axis along which it does.
pub(crate) type TimedTaps = Vec<(Arc<PackedDense>, usize)>;

fn refusal(label: &str, reason: &str) -> Error {
    let subject = if label.is_empty() { "its recurrent stack" } else { label };
    Error::unsupported("streaming this model", format_args!("{subject} {reason}"))
}

fn planner(planned: &Planned) -> Planner {
    let mut planner = planned.planner();
    // A long probe may ask for a mask of its length squared.
    (planner.is_for_stream, planner.allowance) = (true, Allowance::for_file(1 << 20));
    planner
}

impl Pulse {
    pub(crate) fn new(planned: &Planned, framing: Option<&Framing>) -> Result<Self> {
        let mut graph = planned.graph.clone();
        planned.check_operators()?;
        let step = match framing {
            Some(framing) => {
                let framed = Framed::new(&graph, framing)?;
                // However long a frame is, each probe has two.
                let least = (framing.window() + framing.hop() + framing.delay()).next_multiple_of(framing.hop());
                agreed_step(&|steps| framed.probe(planned, least + steps), None)
            }
            None => {
                graph.body.outputs.truncate(1);
                graph.prune();
                along_time(planned, &graph)
            }
        };
        let mut step = step.map_err(|failure| match failure {
            Failure::Refused(error) => error,
            Failure::Length(error) if framing.is_some() => error,
            Failure::Length(error) => {
                Error::unsupported("streaming this model", format_args!("it takes no other length: {error}"))
            }
        })?;
        let mut planner = planner(planned);
        planner.variables = INPUT + 1;
        let timetable = Timetable::new(&mut planner, &mut step)?;
        let OneStep { flow, closing, input_size, takes_integers, layout, timed_taps, .. } = step;
        let output_size = flow.outputs.iter().chain(&closing.outputs).map(|output| output.len()).sum();
        Ok(Self { flow, closing, timetable, input_size, output_size, takes_integers, layout, timed_taps })
    }
}
