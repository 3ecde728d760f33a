//! Inputs and outputs recorded from real systems. `golden/README.md` lists the tensors of each.

mod megengine;
mod onednn;
mod paddle;
mod pytorch;
mod tensor;

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use safetensors::SafeTensors;
pub use tensor::Tensor;

use crate::{Convention, Network, Spec, Tensors};

/// A system whose calls were recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    /// oneDNN's RNN primitives.
    OneDnn,
    /// `torch.nn.RNN`, `GRU` and `LSTM`.
    PyTorch,
    /// Paddle's `lstm` operator.
    Paddle,
    /// MegEngine's LSTM cell.
    MegEngine,
}

impl System {
    /// Every recorded call, in order of name.
    pub fn cases(self) -> Vec<Case> {
        let (folder, count) = match self {
            Self::OneDnn => ("onednn", 51),
            Self::PyTorch => ("pytorch", 10),
            Self::Paddle => ("paddle", 12),
            Self::MegEngine => ("megengine", 5),
        };
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("golden").join(folder);
        let entries = fs::read_dir(&folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
        let mut paths: Vec<_> = entries.map(|entry| entry.expect("a readable folder").path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "safetensors"));
        paths.sort();
        assert_eq!(paths.len(), count, "files in {}", folder.display());
        paths.iter().map(|path| Case::load(self, path)).collect()
    }

    /// The calls made in f32 or f64, leaving out those in bf16 and int8.
    pub fn full_precision_cases(self) -> Vec<Case> {
        let mut cases = self.cases();
        cases.retain(|case| case.metadata.get("dtype").is_none_or(|dtype| dtype == "f32"));
        cases
    }

    /// The layout of the system's weights.
    pub fn convention(self) -> Convention {
        match self {
            Self::OneDnn => Convention::OneDnn,
            Self::PyTorch => Convention::PyTorch,
            Self::Paddle => Convention::Paddle,
            Self::MegEngine => Convention::MegEngine,
        }
    }
}

/// One recorded call.
pub struct Case {
    /// The file's name, without its extension.
    pub name: String,
    system: System,
    metadata: HashMap<String, String>,
    tensors: HashMap<String, Tensor>,
}

impl Case {
    fn load(system: System, path: &Path) -> Self {
        let bytes = fs::read(path).expect("a readable file");
        let (_, header) = SafeTensors::read_metadata(&bytes).expect("a safetensors header");
        let file = SafeTensors::deserialize(&bytes).expect("a safetensors file");
        Self {
            name: path.file_stem().expect("a file name").to_string_lossy().into_owned(),
            system,
            metadata: header.metadata().clone().unwrap_or_default(),
            tensors: file.iter().map(|(name, view)| (name.to_owned(), Tensor::decode(&view))).collect(),
        }
    }

    /// A tensor that the case may lack.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// A tensor that the case must have.
    pub fn tensor(&self, name: &str) -> &Tensor {
        self.get(name).unwrap_or_else(|| panic!("{} has no tensor `{name}`", self.name))
    }

    /// A metadata value that the case must have.
    pub fn attribute(&self, key: &str) -> &str {
        self.metadata.get(key).unwrap_or_else(|| panic!("{} has no attribute `{key}`", self.name))
    }

    /// A metadata value that is `true` or `false`.
    pub fn flag(&self, key: &str) -> bool {
        self.attribute(key).parse().expect("true or false")
    }

    /// The stack that was called.
    pub fn spec(&self) -> Spec {
        match self.system {
            System::OneDnn => onednn::spec(self),
            System::PyTorch => pytorch::spec(self),
            System::Paddle => paddle::spec(self),
            System::MegEngine => megengine::spec(self),
        }
    }

    /// The weights of each slot, in the system's convention. Only MegEngine's depend on the batch row.
    pub fn weights(&self, row: usize) -> Vec<Tensors> {
        match self.system {
            System::OneDnn => onednn::weights(self, ""),
            System::PyTorch => pytorch::weights(self, ""),
            System::Paddle => paddle::weights(self, ""),
            System::MegEngine => megengine::weights(self, row),
        }
    }

    /// The recorded gradients of each slot's weights. One that was left out is absent or, if it is R's, empty.
    pub fn weight_gradients(&self) -> Vec<Tensors> {
        match self.system {
            System::OneDnn => onednn::weights(self, "diff_"),
            System::PyTorch => pytorch::weights(self, "grad_"),
            System::Paddle => paddle::weights(self, "_grad"),
            System::MegEngine => panic!("no gradients were recorded"),
        }
    }

    /// The reference's version of the stack that one batch row went through.
    pub fn network(&self, row: usize) -> Network {
        Network::new(self.spec(), self.system.convention(), &self.weights(row))
    }

    fn values(&self, name: &str) -> Option<Vec<f64>> {
        self.get(name).map(|tensor| tensor.values.clone())
    }
}
