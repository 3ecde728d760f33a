//! A worker thread, and how its leader hands it a job. `tests/loom.rs` checks this file under every interleaving.
//!
//! Each worker has a mailbox that one leader posts to. A leader that finishes its own share takes back any job that has
//! not been started and runs it itself, so it never waits for a thread that is asleep, has no core, or was lost in a
//! `fork`. Idle workers spin briefly, to catch the next step, and then park.
//!
//! ```text
//!        leader posts           worker starts            worker finishes
//! IDLE ---------------> POSTED ---------------> RUNNING -----------------> IDLE
//!   ^--------------------'  leader takes it back
//! ```

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::sync::{Arc, AtomicU8, LINGER, SPINS, UnsafeCell, spin_loop, thread};

const IDLE: u8 = 0;
const POSTED: u8 = 1;
const RUNNING: u8 = 2;
const STOPPED: u8 = 3;

pub(crate) type Task<'a> = &'a (dyn Fn(usize) + Sync);

/// A worker's place in a pool, for a thread of another pool to take.
pub struct GuestWorker(Arc<Mailbox>);

impl GuestWorker {
    /// Works for the pool until that is dropped. It never sleeps.
    pub fn serve(self) {
        self.0.serve(Duration::MAX);
    }
}

/// Runs part 0 here, and one further part for each worker.
///
/// # Safety
/// The workers must have no other leader meanwhile.
pub(crate) unsafe fn run(workers: &[Worker], job: Task) {
    /// Keeps workers from using the job after its borrow ends, even when the leader unwinds.
    struct Recall<'a>(&'a [Worker]);

    impl Drop for Recall<'_> {
        fn drop(&mut self) {
            for Worker { mailbox, .. } in self.0 {
                mailbox.take_back();
                while !spin_until(|| mailbox.state.load(Acquire) == IDLE) {
                    thread::yield_now();
                }
            }
        }
    }

    let recall = Recall(workers);
    for (worker, part) in workers.iter().zip(1..) {
        // SAFETY: the caller's promise. The last `Recall` left the workers idle, and the job outlives this one.
        unsafe { worker.post(job, part) };
    }
    job(0);
    for (worker, part) in workers.iter().zip(1..) {
        if worker.mailbox.take_back() {
            job(part);
        }
    }
    drop(recall);
    // SAFETY: every worker is idle, so the leader owns the assignments.
    let panics = workers
        .iter()
        .filter_map(|worker| worker.mailbox.assignment.with_mut(|assignment| unsafe { (*assignment).panic.take() }));
    if let Some(panic) = panics.reduce(|first, _| first) {
        resume_unwind(panic);
    }
}

/// Whether `ready` became true within a bounded spin.
fn spin_until(ready: impl Fn() -> bool) -> bool {
    (0..SPINS).any(|_| {
        ready() || {
            spin_loop();
            false
        }
    })
}

/// Two cache lines to itself, as neighbouring lines are fetched in pairs.
#[repr(align(128))]
struct Mailbox {
    state: AtomicU8,
    /// Belongs to the worker while the state is `RUNNING`, and to the leader while it is `IDLE`.
    assignment: UnsafeCell<Assignment>,
}

struct Assignment {
    job: Option<*const (dyn Fn(usize) + Sync)>,
    part: usize,
    panic: Option<Box<dyn Any + Send>>,
}

// SAFETY: `state` hands the assignment from thread to thread, and the job that it points to is `Sync`.
unsafe impl Sync for Mailbox {}
// SAFETY: likewise.
unsafe impl Send for Mailbox {}

impl Mailbox {
    fn new() -> Arc<Self> {
        let assignment = UnsafeCell::new(Assignment { job: None, part: 0, panic: None });
        Arc::new(Self { state: AtomicU8::new(IDLE), assignment })
    }

    /// Withdraws a job that has not been started, and says whether there was one.
    fn take_back(&self) -> bool {
        self.state.load(Relaxed) == POSTED && self.state.compare_exchange(POSTED, IDLE, Relaxed, Relaxed).is_ok()
    }

    /// The life of a worker that stays awake for `linger` after a job.
    fn serve(&self, linger: Duration) {
        loop {
            self.wait_for_post(linger);
            match self.state.compare_exchange(POSTED, RUNNING, Acquire, Relaxed) {
                Ok(_) => {
                    self.assignment.with_mut(|assignment| {
                        // SAFETY: the state is `RUNNING`, so the assignment is ours, and the leader keeps the job
                        // alive.
                        let (job, assignment) =
                            unsafe { (&*(*assignment).job.expect("a job was posted"), &mut *assignment) };
                        assignment.panic = catch_unwind(AssertUnwindSafe(|| job(assignment.part))).err();
                    });
                    self.state.store(IDLE, Release);
                }
                Err(STOPPED) => return,
                Err(_) => {}
            }
        }
    }

    /// Returns when there may be a job. After being woken too late for one, the worker lingers for the next.
    fn wait_for_post(&self, linger: Duration) {
        let posted = || self.state.load(Relaxed) != IDLE;
        if spin_until(posted) {
            return;
        }
        let start = Instant::now();
        while !posted() {
            if start.elapsed() >= linger {
                return thread::park();
            }
            thread::yield_now();
        }
    }
}

pub(crate) struct Worker {
    mailbox: Arc<Mailbox>,
    /// The thread and the process that it lives in, unless it is a guest.
    thread: Option<(thread::JoinHandle<()>, u32)>,
}

impl Worker {
    /// One whose thread belongs to another pool.
    pub(crate) fn guest() -> (Self, GuestWorker) {
        let mailbox = Mailbox::new();
        (Self { mailbox: Arc::clone(&mailbox), thread: None }, GuestWorker(mailbox))
    }

    /// `None` if the system will not start another thread.
    pub(crate) fn spawn() -> Option<Self> {
        let mailbox = Mailbox::new();
        let theirs = Arc::clone(&mailbox);
        let thread = thread::Builder::new().name("recurra".into()).spawn(move || theirs.serve(LINGER)).ok()?;
        Some(Self { mailbox, thread: Some((thread, std::process::id())) })
    }

    /// # Safety
    /// The caller must be this worker's only leader, the state must be `IDLE`, and `job` must live until it is again.
    unsafe fn post(&self, job: Task, part: usize) {
        // SAFETY: an idle worker does not touch the assignment, and the caller answers for the erased lifetime.
        self.mailbox.assignment.with_mut(|assignment| unsafe {
            let job = std::mem::transmute::<Task, Task<'static>>(job);
            *assignment = Assignment { job: Some(job), part, panic: None };
        });
        self.mailbox.state.store(POSTED, Release);
        if let Some((thread, _)) = &self.thread {
            thread.thread().unpark(); // no system call unless it is parked
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.mailbox.state.store(STOPPED, Release);
        let Some((thread, process)) = self.thread.take() else { return };
        if process == std::process::id() {
            thread.thread().unpark();
            // A worker catches its jobs' panics, so there is nothing to report.
            let _ = thread.join();
        } else {
            // After a fork the handle names a thread that does not exist here.
            std::mem::forget(thread);
        }
    }
}
