//! Where the recurrent layers run.

#[cfg_attr(not(feature = "gpu"), path = "cpu_only.rs")]
mod gpu;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;

pub use self::gpu::Device;

#[derive(clap::Args)]
#[group(id = "placement")]
#[command(next_help_heading = "Back end")]
pub struct Args {
    /// Where the recurrent layers run; auto times a real GPU once there is enough work, and keeps the faster
    #[arg(long, default_value = "cpu")]
    device: Choice,

    /// Force a GPU kernel
    #[arg(long, value_name = "NAME", requires = "device", value_parser = gpu::kernel_parser())]
    gpu_kernel: Option<String>,

    /// Time the GPU kernels, and remember the winners in FILE
    #[arg(long, value_name = "FILE", requires = "device", conflicts_with = "gpu_kernel")]
    gpu_tuning: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Choice {
    Cpu,
    Gpu,
    Auto,
}

impl Args {
    fn check(&self) -> Result<()> {
        ensure!(self.gpu_kernel.is_none() || self.device == Choice::Gpu, "--gpu-kernel needs --device gpu");
        ensure!(self.gpu_tuning.is_none() || self.device != Choice::Cpu, "--gpu-tuning needs --device gpu or auto");
        Ok(())
    }
}
