//! The workers' own source, under the interleavings and reorderings that the memory model allows.

#![cfg(target_arch = "x86_64")]
#![allow(unsafe_code)]

#[path = "../src/threads/worker.rs"]
mod worker;

mod sync {
    pub use loom::cell::UnsafeCell;
    pub use loom::hint::spin_loop;
    pub use loom::sync::Arc;
    pub use loom::sync::atomic::AtomicU8;
    pub use loom::thread;

    pub const SPINS: u32 = 1;
    pub const LINGER: std::time::Duration = std::time::Duration::ZERO;
}

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use loom::cell::UnsafeCell;
use worker::Worker;

/// A count for each part, in plain memory: loom fails any access that is not ordered after the last.
struct Counts([UnsafeCell<usize>; 3]);

// SAFETY: that is what loom checks.
unsafe impl Sync for Counts {}

impl Counts {
    fn new() -> Self {
        Self([0; 3].map(UnsafeCell::new))
    }

    fn add(&self, part: usize, amount: usize) -> usize {
        // SAFETY: as for `Sync`.
        self.0[part].with_mut(|count| unsafe {
            *count += amount;
            *count
        })
    }

    fn get(&self) -> [usize; 3] {
        [0, 1, 2].map(|part| self.add(part, 0))
    }
}

fn run(workers: &[Worker], job: impl Fn(usize) + Sync) {
    // SAFETY: only the main thread leads.
    unsafe { worker::run(workers, &job) }
}

fn model(preemptions: usize, test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(test);
}

#[test]
fn each_part_runs_once_and_is_ordered_with_its_leader() {
    model(4, || {
        let (workers, counts) = ([Worker::spawn().unwrap()], Counts::new());
        for round in 1..=2 {
            run(&workers, |part| _ = counts.add(part, 1));
            assert_eq!(counts.get(), [round, round, 0]);
        }
    });
}

#[test]
fn so_it_is_with_two_workers() {
    model(2, || {
        let (workers, counts) = ([Worker::spawn().unwrap(), Worker::spawn().unwrap()], Counts::new());
        run(&workers, |part| _ = counts.add(part, 1));
        assert_eq!(counts.get(), [1, 1, 1]);
    });
}

#[test]
fn a_panic_in_a_workers_part_reaches_the_leader_and_spares_the_worker() {
    model(3, || {
        let (workers, counts) = ([Worker::spawn().unwrap()], Counts::new());
        let job = |part| {
            if part == 1 {
                resume_unwind(Box::new(part))
            }
        };
        let panic = catch_unwind(AssertUnwindSafe(|| run(&workers, job))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&1_usize));
        run(&workers, |part| _ = counts.add(part, 1));
        assert_eq!(counts.get(), [1, 1, 0]);
    });
}

#[test]
fn a_guest_leaves_when_its_worker_is_dropped() {
    model(3, || {
        let ((worker, guest), counts) = (Worker::guest(), Counts::new());
        let guest = loom::thread::spawn(|| guest.serve());
        run(&[worker], |part| _ = counts.add(part, 1));
        assert_eq!(counts.get(), [1, 1, 0]);
        guest.join().unwrap();
    });
}
