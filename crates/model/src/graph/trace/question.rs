//! What the planner cannot know before a run: a size that depends on values, or the results of a loop that decides its
//! own end or shapes. The plan then stops there, and the rest is planned for the answer.

use std::sync::Arc;

use super::{Planner, Value};
use crate::graph::ir::{Id, Node};
use crate::graph::tensor::Tensor;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) enum Question {
    Values(Tensor),
    Loop(OpenLoop),
}

/// A loop whose body is planned for the shapes of each turn.
#[derive(Clone)]
pub(crate) struct OpenLoop {
    pub(crate) node: Arc<Node>,
    pub(crate) most_turns: Option<i64>,
    pub(crate) carried: Vec<Value>,
    /// What its body reads from outside.
    pub(crate) outer: Vec<(Id, Value)>,
}

#[derive(Clone)]
pub(crate) enum Answer {
    /// A constant.
    Values(Tensor),
    /// The carried values, and then each other output as a sequence.
    Loop(Vec<Value>),
}

impl Planner {
    pub(super) fn ask_values(&mut self, tensor: &Tensor) -> Result<Tensor> {
        match self.ask(tensor.depth() == 0, || Question::Values(tensor.clone()))? {
            Answer::Values(constant) => Ok(constant),
            Answer::Loop(_) => unreachable!("a node asks the same questions each time"),
        }
    }

    pub(super) fn ask_loop(&mut self, open: OpenLoop) -> Result<Vec<Value>> {
        match self.ask(self.levels.len() == 1, || Question::Loop(open))? {
            Answer::Loop(results) => Ok(results),
            Answer::Values(_) => unreachable!("a node asks the same questions each time"),
        }
    }

    /// A plan cannot stop within a loop. The error then makes that loop an open one.
    fn ask(&mut self, can_stop: bool, question: impl FnOnce() -> Question) -> Result<Answer> {
        if can_stop {
            if let Some(answer) = self.answers.pop_front() {
                return Ok(answer);
            }
            self.question = Some(question());
        }
        Err(Error::unsupported(
            "a size, a branch or a number of turns that depends on the data",
            "it must be known here",
        ))
    }
}
