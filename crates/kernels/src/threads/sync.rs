//! What [workers](crate::threads::worker) synchronise with. `tests/loom.rs` puts loom's models in the place of this
//! module.

pub(crate) use std::hint::spin_loop;
pub(crate) use std::sync::Arc;
pub(crate) use std::sync::atomic::AtomicU8;
pub(crate) use std::thread;
use std::time::Duration;

/// Polls before a waiting thread starts to offer its core to others: some tens of microseconds.
pub(crate) const SPINS: u32 = 1 << 10;
/// How much longer an idle worker stays awake.
pub(crate) const LINGER: Duration = Duration::from_micros(200);

/// The standard cell, with loom's interface.
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}
