//! The device that was asked for, and the file that its tuning is kept in.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context as _, Result};
use clap::builder::PossibleValuesParser;
use recurra::{Accelerator, Precision, Spec, Weights};
use recurra_gpu::{Context, Gpu, Kernel, Offload, Options, Tuning};

use super::{Args, Choice};
use crate::output_file::OutputFile;
use crate::terminal;

pub fn kernel_parser() -> PossibleValuesParser {
    PossibleValuesParser::new(Kernel::ALL.iter().map(|kernel| kernel.name()))
}

pub struct Device {
    choice: Choice,
    offload: Option<Offload>,
    kernel: Option<Kernel>,
    /// The file, and what it held.
    tuning: Option<(PathBuf, Tuning)>,
    /// Set by [`Device::pack`], with the winners if it tuned.
    packed: OnceLock<Option<Tuning>>,
}

impl Device {
    pub fn open(args: &Args) -> Result<Self> {
        args.check()?;
        let kernel = args.gpu_kernel.as_deref().map(str::parse).transpose()?;
        let tuning = args.gpu_tuning.as_deref().map(read_tuning).transpose()?;
        args.gpu_tuning.as_deref().map(OutputFile::create).transpose()?;
        let offload = match args.device {
            Choice::Cpu => None,
            Choice::Gpu => Some(Offload::new(&Gpu::new()?)),
            Choice::Auto => Some(Offload::auto()),
        };
        let offload = offload.map(|offload| kernel.into_iter().fold(offload, Offload::with_kernel));
        let offload = offload.map(|offload| tuning.iter().cloned().fold(offload, Offload::with_tuning));
        let tuning = args.gpu_tuning.clone().zip(tuning);
        Ok(Self { choice: args.device, offload, kernel, tuning, packed: OnceLock::new() })
    }

    pub fn is_forced(&self) -> bool {
        self.choice == Choice::Gpu
    }

    pub fn accelerator(&self) -> Option<Accelerator> {
        self.offload.as_ref().map(Offload::accelerator)
    }

    /// The adapter, and the kernels that the accelerator has run on it, if any.
    pub fn kernels(&self) -> Option<String> {
        let offload = self.offload.as_ref()?;
        let kernels = offload.kernels();
        (!kernels.is_empty()).then_some(describe(&offload.gpu()?, &kernels))
    }

    /// A stack on the GPU that is forced, for calls of `steps` and `rows`, and a description of its kernel.
    pub fn pack(
        &self,
        (spec, weights): &(Spec, Weights),
        precision: Precision,
        [steps, rows]: [usize; 2],
    ) -> Result<(Context, String)> {
        let gpu = self.offload.as_ref().and_then(Offload::gpu).context("no GPU is open")?;
        let options = self.kernel.into_iter().fold(Options::new().with_precision(precision), Options::with_kernel);
        let mut context = Context::new(&gpu, spec, weights, options)?;
        let mut tuning = self.tuning.as_ref().map(|(_, tuning)| tuning.clone());
        if let Some(tuning) = &mut tuning {
            context = context.tune(steps, rows, tuning)?;
        }
        self.packed.get_or_init(|| tuning);
        let description = describe(&gpu, &[context.kernel(rows)]);
        Ok((context, description))
    }

    /// Warns if a GPU that was forced had no work, and stores any new winners.
    pub fn finish(self) -> Result<()> {
        if self.is_forced() && self.packed.get().is_none() && self.kernels().is_none() {
            terminal::warn("no recurrent layer was run, so all the work was done on the CPU");
        }
        let now = self.packed.into_inner().flatten().or_else(|| self.offload?.tuning());
        let Some(((path, _), now)) = self.tuning.zip(now).filter(|((_, before), now)| before != now) else {
            return Ok(());
        };
        // The run may have written its output there.
        read_tuning(&path)?;
        let mut file = OutputFile::create(&path)?;
        file.write_all(now.to_string().as_bytes())?;
        file.commit()
    }
}

fn describe(gpu: &Gpu, kernels: &[Kernel]) -> String {
    format!("{gpu}: {}", Vec::from_iter(kernels.iter().map(|kernel| kernel.name())).join(" + "))
}

/// A file that does not exist knows no winner.
fn read_tuning(path: &Path) -> Result<Tuning> {
    let read = || match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Tuning::new()),
        text => anyhow::Ok(text?.parse()?),
    };
    read().with_context(|| format!("cannot read the tuning in {}", path.display()))
}
