//! Handing calls to another device.

use std::sync::Arc;

use crate::backend::Device;

/// A device that takes inference calls off the CPU. The `recurra-gpu` crate makes one, and
/// [`Workspace::with_accelerator`](crate::Workspace::with_accelerator) uses it. Clones share it.
///
/// A call that it takes is not real-time safe, has other last bits than the CPU's, and may have written some of its
/// results if the device fails.
#[derive(Clone, Debug)]
pub struct Accelerator(pub(crate) Arc<dyn Device>);
