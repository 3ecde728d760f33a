//! What a pickled or a TorchScript module says of itself, beyond its tensors.

use std::collections::BTreeMap;

use super::pickle::{Object, Pickle, Ref};
use super::script;
use crate::error::CONVERT;
use crate::formats::state_dict::Recorded;
use crate::options::Question;
use crate::{Error, Result};

/// TorchScript puts this before the path of each class.
const SCRIPT: &str = "__torch__";
const RECURRENT: [&str; 6] = ["LSTM", "GRU", "RNN", "LSTMCell", "GRUCell", "RNNCell"];
/// Where those are defined.
const LIBRARIES: [&str; 5] = [
    "recurra.torch",
    "torch.ao.nn.quantized.dynamic.modules.rnn",
    "torch.nn.modules.rnn",
    "torch.nn.quantized.dynamic.modules.rnn",
    "torch.nn.utils.parametrize",
];
/// The classes that only hold other modules or weights, or that hand their input to the one that they hold.
const CONTAINERS: [&str; 8] = [
    "DataParallel",
    "DistributedDataParallel",
    "ModuleDict",
    "ModuleList",
    "OptimizedModule",
    "PackedParameter",
    "ParametrizationList",
    "Sequential",
];

/// Gives the source of a TorchScript module, by its path.
pub(super) type Sources<'a> = &'a dyn Fn(&str) -> Result<Option<Vec<u8>>>;

/// An instance of `torch.nn.Module`.
#[derive(Clone, Copy)]
pub(super) struct Module<'a> {
    /// The Python module that defines its class.
    path: &'a str,
    class: &'a str,
    attributes: Ref,
}

impl<'a> Module<'a> {
    pub(super) fn parse(pickle: &Pickle<'a>, object: Ref) -> Option<Self> {
        let Object::Call(call) = &pickle.objects[object] else { return None };
        // The legacy form names a class as `("module", class, file, source)`.
        let (path, class) = match pickle.objects[call.function] {
            Object::Persistent(identifier) => pickle.global(*pickle.list(identifier).get(1)?)?,
            _ => pickle.global(call.function)?,
        };
        let attributes = call.state?;
        let is_module = path.starts_with(SCRIPT) || pickle.get(attributes, "_parameters").is_some();
        is_module.then_some(Self { path, class, attributes })
    }

    fn is_from(&self, package: &str) -> bool {
        self.path.trim_start_matches(SCRIPT).trim_start_matches('.').starts_with(package)
    }

    fn is_augru(&self) -> bool {
        self.is_from("recurra.torch") && self.class == "AUGRU"
    }

    /// Whether its `forward` is that of the stack alone.
    fn is_stock(&self) -> bool {
        LIBRARIES.iter().any(|at| self.is_from(at))
            && RECURRENT.contains(&self.class.trim_start_matches("Parametrized"))
            || self.is_augru()
    }

    fn is_container(&self) -> bool {
        self.is_from("torch.") && CONTAINERS.contains(&self.class)
    }

    /// Whether it has code of the user's attached. PyTorch's own hooks compute the weights that are stored in parts.
    fn is_hooked(&self, pickle: &Pickle) -> bool {
        let is_foreign = |&[_, hook]: &[Ref; 2]| match &pickle.objects[hook] {
            Object::Call(call) => {
                pickle.global(call.function).is_none_or(|(path, _)| !path.starts_with("torch.nn.utils"))
            }
            _ => true,
        };
        let lists = ["_forward_hooks", "_forward_pre_hooks"].map(|key| pickle.get(self.attributes, key));
        pickle.get(self.attributes, "forward").is_some()
            || lists.into_iter().flatten().any(|hooks| pickle.entries(hooks).iter().any(is_foreign))
    }

    /// The source of its class, which only TorchScript stores.
    fn source(&self, sources: Sources) -> Result<Vec<String>> {
        if !self.path.starts_with(SCRIPT) {
            return Ok(Vec::new());
        }
        let file = sources(&format!("code/{}.py", self.path.replace('.', "/")))?.unwrap_or_default();
        Ok(script::class_body(&String::from_utf8_lossy(&file), self.class))
    }

    pub(super) fn flag(&self, pickle: &Pickle, name: &str) -> Option<bool> {
        Some(pickle.size(pickle.get(self.attributes, name)?)? != 0)
    }

    pub(super) fn recorded(&self, pickle: &Pickle, sources: Sources) -> Result<Recorded> {
        let batch_first = self.flag(pickle, "batch_first");
        if self.path.starts_with(SCRIPT) {
            // A quantised stack has its options as attributes, and any other as constants in its source.
            let recorded = script::recorded(&self.source(sources)?);
            return Ok(Recorded { batch_first: batch_first.or(recorded.batch_first), ..recorded });
        }
        let get = |key| pickle.get(self.attributes, key);
        Ok(Recorded {
            relu: match get("mode").or(get("nonlinearity")).and_then(|text| pickle.text(text)) {
                Some("RNN_RELU" | "relu") => Some(true),
                Some("RNN_TANH" | "tanh") => Some(false),
                _ => None,
            },
            batch_first,
            has_attention: self.is_augru(),
        })
    }
}

/// The modules of a checkpoint, by name.
#[derive(Default)]
pub(super) struct Modules<'a>(pub(super) BTreeMap<String, Module<'a>>);

impl Modules<'_> {
    /// Those that are `outer`, or lie inside it.
    fn within<'s>(&'s self, outer: &'s str) -> impl Iterator<Item = (&'s String, &'s Module<'s>)> {
        self.0.iter().filter(move |(name, _)| is_within(name, outer))
    }

    /// A state dict shows a parametrisation only by the names of its tensors, but a module has its class.
    pub(super) fn check_parametrizations(&self, stack: &str) -> Result<()> {
        let list = super::search::join(stack, "parametrizations");
        let is_known = |module: &Module| {
            module.is_container() || module.is_from("torch.") && matches!(module.class, "_WeightNorm" | "_SpectralNorm")
        };
        self.within(&list).find(|(_, module)| !is_known(module)).map_or(Ok(()), |(name, module)| {
            let what = format_args!("the parametrisation {} of `{name}`", module.class);
            Err(Error::unsupported(what, "only weight norm, spectral norm and pruning are computed"))
        })
    }

    /// The name of the module that holds `stack`, if its source shows that it does nothing but call that.
    fn mere_wrapper<'s>(&self, stack: &'s str, sources: Sources) -> Result<Option<&'s str>> {
        let (name, attribute) = stack.rsplit_once('.').unwrap_or(("", stack));
        let (Some(wrapper), Some(stack)) = (self.0.get(name), self.0.get(stack)) else { return Ok(None) };
        Ok(script::only_calls(&wrapper.source(sources)?, attribute, &stack.source(sources)?).then_some(name))
    }

    /// Asks for a prefix if the model that holds `stack` has code that may do more than call it.
    pub(super) fn question(&self, pickle: &Pickle, stack: &str, sources: Sources) -> Result<Option<Question>> {
        let Some(outermost) = self.0.keys().filter(|name| is_within(stack, name)).min_by_key(|name| name.len()) else {
            return Ok(None);
        };
        let (parametrizations, wrapper) =
            (super::search::join(stack, "parametrizations"), self.mere_wrapper(stack, sources)?);
        for (name, module) in self.within(outermost) {
            let is_plain = match name == stack {
                true => module.is_stock(),
                false => module.is_container() || Some(&name[..]) == wrapper || is_within(name, &parametrizations),
            };
            let is_hooked = module.is_hooked(pickle) || is_plain && script::is_hooked(&module.source(sources)?);
            if is_hooked || !is_plain {
                let code = if is_hooked { "hooks" } else { "`forward`" };
                let reason = format_args!(
                    "the model has a module of the class {}, whose {code} would have to run as Python; {CONVERT}",
                    module.class
                );
                return Ok(Some(Question::about_prefix(reason, stack)));
            }
        }
        Ok(None)
    }
}

fn is_within(name: &str, outer: &str) -> bool {
    outer.is_empty() || name.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
