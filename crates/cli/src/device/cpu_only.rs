//! The device of a program that is built without the `gpu` feature.

use anyhow::{Result, ensure};
use clap::builder::StringValueParser;
use recurra::Accelerator;

use super::{Args, Choice};

pub fn kernel_parser() -> StringValueParser {
    StringValueParser::new()
}

pub struct Device;

impl Device {
    pub fn open(args: &Args) -> Result<Self> {
        args.check()?;
        let needs_gpu = args.device == Choice::Gpu || args.gpu_tuning.is_some();
        ensure!(!needs_gpu, "this program was built without its `gpu` feature; use --device cpu");
        Ok(Self)
    }

    pub fn accelerator(&self) -> Option<Accelerator> {
        None
    }

    pub fn kernels(&self) -> Option<String> {
        None
    }

    pub fn finish(self) -> Result<()> {
        Ok(())
    }
}
