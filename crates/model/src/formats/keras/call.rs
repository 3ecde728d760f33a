//! One call of a layer: what it is given, and what the calls of a model share.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::literal::{self, LayerOutput};
use super::recurrent::PackedCells;
use super::store::Store;
use super::topology::{LayerCall, LayerConfig};
use super::value::{Emitter, Mask, Value};
use super::version::{Dialect, Version};
use super::weights::Weights;
use crate::formats::json::Field;
use crate::graph::Input;
use crate::graph::element::Type;
use crate::graph::ir::Id;
use crate::graph::tensor::Tensor;
use crate::{Dim, ElementType, Error, Port, Question, Result};

pub(crate) struct Translator<'a> {
    pub(crate) graph: Emitter,
    pub(crate) store: &'a Store,
    pub(crate) dialect: Dialect,
    pub(crate) questions: RefCell<Vec<Question>>,
    /// A flag that is set in a run in which some layer's output depends on the back end, if that is not known.
    pub(crate) doubt: RefCell<Option<Value>>,
    /// The first layer that cannot run.
    pub(crate) obstacle: RefCell<Option<String>>,
    /// The weights that have been read, by path, so that a layer which is called again shares them.
    tensors: RefCell<HashMap<String, Value>>,
    pub(crate) cells: PackedCells,
    /// The states that stateful loops start from, each with its name and its zeros, and those that they leave.
    pub(crate) first_states: RefCell<Vec<(String, Tensor)>>,
    pub(crate) last_states: RefCell<Vec<Value>>,
    /// The masks that calls have put on their inputs, or taken off them. All that read those later see that.
    pub(crate) changed_masks: RefCell<HashMap<Id, Option<Mask>>>,
    /// The calls of layers so far.
    pub(crate) calls: Cell<usize>,
}

impl<'a> Translator<'a> {
    pub(crate) fn new(store: &'a Store, dialect: Dialect) -> Self {
        let (questions, doubt, obstacle, tensors, cells, first_states, last_states, changed_masks, calls) =
            Default::default();
        Self {
            graph: Emitter::new(),
            store,
            dialect,
            questions,
            doubt,
            obstacle,
            tensors,
            cells,
            first_states,
            last_states,
            changed_masks,
            calls,
        }
    }

    /// Adds a question, unless one for the same option is there.
    pub(crate) fn ask(&self, question: Question) {
        let mut questions = self.questions.borrow_mut();
        if questions.iter().all(|other| other.option != question.option) {
            questions.push(question);
        }
    }

    /// A state of a stateful loop, in the shape of `like`. It is an input of the graph until that has been prepared.
    pub(crate) fn kept_state(&self, like: &Value) -> Result<Value> {
        let sizes = (0..like.rank()? as i64).map(|axis| if axis == 0 { Ok(1) } else { like.size(axis) });
        let zeros = Tensor::scalar(0.0).broadcast(&sizes.collect::<Result<Vec<_>>>()?)?;
        let (mut states, mut builder) = (self.first_states.borrow_mut(), self.graph.builder());
        let (name, id) = (format!("{}.{}", builder.name, states.len()), builder.fresh());
        let port = Port::declared(&name, ElementType::F32, Some([&[Dim::rows()], &like.dims()?[1..]].concat()));
        builder.graph.inputs.push(Input { id, port, ty: Type::Float, default: None });
        states.push((name, zeros));
        drop(builder);
        Ok(self.graph.value(id, Type::Float, None).broadcast_like(like).with_shape(like.shape.clone()))
    }

    pub(crate) fn tensor(&self, path: &str) -> Result<Value> {
        if let Some(known) = self.tensors.borrow().get(path) {
            return Ok(known.clone());
        }
        let tensor = self.graph.constant(Tensor::constant(Type::Float, self.store.read(path)?)?);
        self.tensors.borrow_mut().insert(path.to_owned(), tensor.clone());
        Ok(tensor)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) model: &'a Translator<'a>,
    pub(crate) layer: &'a LayerConfig<'a>,
    pub(crate) weights: &'a Weights,
    /// The input, and then any initial states.
    pub(crate) inputs: &'a [Value],
    /// One that was passed by name.
    pub(crate) mask: Option<&'a Value>,
    pub(crate) arguments: &'a LayerCall<'a>,
    /// The tensors among those.
    pub(crate) values: &'a HashMap<LayerOutput<'a>, Value>,
}

impl<'a> Call<'a> {
    pub(crate) fn graph(&self) -> &'a Emitter {
        &self.model.graph
    }

    pub(crate) fn config(&self) -> &'a Field<'a> {
        &self.layer.config
    }

    pub(crate) fn input(&self) -> Result<&'a Value> {
        self.inputs.first().ok_or_else(|| Error::missing("its input"))
    }

    /// The mask that is passed by name, or else the input's.
    pub(crate) fn input_mask(&self) -> Option<Mask> {
        self.mask.map(Mask::new).or_else(|| self.inputs.first()?.mask.clone())
    }

    /// The tensor that an argument is, if it is one.
    pub(crate) fn tensor(&self, argument: &Field<'a>) -> Option<&'a Value> {
        self.values.get(&literal::source(argument)?)
    }

    pub(crate) fn flag(&self, keyword: &str) -> Result<bool> {
        self.arguments.keyword(keyword).map_or(Ok(false), |flag| Ok(literal::integer(&flag)? != 0))
    }

    /// A number of its configuration, under the first of the `names` that versions have given it.
    pub(crate) fn number(&self, names: &[&str], default: f32) -> Result<f32> {
        names.iter().find_map(|name| self.config().get(name)).map_or(Ok(default), |field| literal::number(&field))
    }

    pub(crate) fn is_channels_first(&self) -> bool {
        self.config().get("data_format").is_some_and(|format| matches!(format.text(), Ok("channels_first")))
    }

    pub(crate) fn version(&self) -> Version {
        self.model.dialect.version
    }

    /// The version, for a use of a mask on which those of Keras 3 differ.
    pub(crate) fn version_for_mask(&self) -> Version {
        if !self.model.dialect.is_version_known {
            let text = format_args!(
                "what `{}` does with the mask of an earlier layer depends on the version of Keras 3, which `to_json` \
                 does not record; set the `keras_version` option, as in 3.10",
                self.layer.name
            );
            self.model.ask(Question::new("keras_version", text));
        }
        self.version()
    }

    /// Its tensors, in Keras's order.
    pub(crate) fn tensors<const N: usize>(&self) -> Result<[Value; N]> {
        Ok(self.optional_tensors(&self.weights.paths, [true; N])?.map(|tensor| tensor.expect("it has all")))
    }

    /// The tensors at some `paths`, which are those whose flags are set.
    pub(crate) fn optional_tensors<const N: usize>(
        &self,
        paths: &[String],
        has: [bool; N],
    ) -> Result<[Option<Value>; N]> {
        expect_count(paths, has.iter().filter(|&&has| has).count())?;
        let (mut tensors, mut paths) = ([const { None }; N], paths.iter());
        for (tensor, _) in tensors.iter_mut().zip(has).filter(|&(_, has)| has) {
            *tensor = paths.next().map(|path| self.model.tensor(path)).transpose()?;
        }
        Ok(tensors)
    }

    /// `N` kernels, and then a bias if the layer uses one.
    pub(crate) fn kernels<const N: usize>(&self, paths: &[String]) -> Result<([Value; N], Option<Value>)> {
        expect_count(paths, N + usize::from(self.config().flag("use_bias", true)?))?;
        let mut tensors = paths.iter().map(|path| self.model.tensor(path)).collect::<Result<Vec<_>>>()?;
        let bias = tensors.drain(N..).next();
        Ok((std::array::from_fn(|index| tensors[index].clone()), bias))
    }
}

pub(crate) fn expect_count(weights: &[String], count: usize) -> Result<()> {
    if weights.len() == count {
        Ok(())
    } else {
        Err(Error::invalid("its weights", format_args!("{count} tensors"), weights.len()))
    }
}

/// Checks that some weights have the sizes that the configuration gives, where it gives any.
pub(crate) fn expect_shape(name: &str, weights: &Value, expected: &[Option<usize>]) -> Result<()> {
    let found = Vec::from_iter(weights.dims()?.iter().map(|dim| if let Dim::Fixed(size) = dim { *size } else { 0 }));
    let size = |(axis, size): (usize, &Option<usize>)| size.or(found.get(axis).copied()).unwrap_or(1);
    let expected = Vec::from_iter(expected.iter().enumerate().map(size));
    if found == expected { Ok(()) } else { Err(Error::shape(name, format_args!("{expected:?}"), &found)) }
}

/// The refusal of an option of a layer.
pub(crate) fn refusal(what: impl ToString) -> Error {
    Error::unsupported(what, "it is not among the layers that run")
}
