//! A small fork-join thread team, cheap enough to use at every time step.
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
use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::float_mode::FlushSubnormals;

const IDLE: u8 = 0;
const POSTED: u8 = 1;
const RUNNING: u8 = 2;
const STOPPED: u8 = 3;

/// Polls before a waiting thread starts to offer its core to others: some tens of microseconds.
const SPINS: u32 = 1 << 10;
/// How much longer an idle worker stays awake.
const LINGER: Duration = Duration::from_micros(200);

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// Worker threads, started when first needed and stopped on drop.
#[derive(Default)]
pub struct Team {
    workers: Vec<Worker>,
}

/// A worker's place in a team, for a thread of another pool to take.
pub struct Seat(Arc<Mailbox>);

impl Seat {
    /// Works for the team until that is dropped. It never sleeps.
    pub fn serve(self) {
        self.0.serve(Duration::MAX);
    }
}

impl Team {
    /// A team whose workers are borrowed from another pool, which would otherwise spin on the cores that they need. A
    /// seat that is never served only costs time.
    pub fn of_guests(threads: usize) -> (Self, Vec<Seat>) {
        let workers = Vec::from_iter((1..threads).map(|_| Worker { mailbox: Mailbox::new(), thread: None }));
        let seats = workers.iter().map(|worker| Seat(Arc::clone(&worker.mailbox))).collect();
        (Self { workers }, seats)
    }

    /// The calling thread and up to `threads - 1` workers: fewer, if the system will not start more.
    pub fn crew(&mut self, threads: usize) -> Crew<'_> {
        let wanted = if cfg!(target_family = "wasm") { 0 } else { threads.saturating_sub(1) };
        while self.workers.len() < wanted {
            let Some(worker) = Worker::spawn() else { break };
            self.workers.push(worker);
        }
        Crew { workers: &self.workers[..wanted.min(self.workers.len())] }
    }
}

/// The current thread, and the workers that it alone leads.
pub struct Crew<'t> {
    workers: &'t [Worker],
}

impl Crew<'_> {
    /// Its threads, the current one included.
    pub fn size(&self) -> usize {
        self.workers.len() + 1
    }

    /// Runs `first` with a crew of `threads` and `second` with the rest, in parallel if a worker is awake in time.
    ///
    /// # Panics
    /// If either crew would be empty, or either closure panics.
    pub fn join(&mut self, threads: usize, first: impl FnOnce(Crew) + Send, second: impl FnOnce(Crew) + Send) {
        let (first_workers, rest) = self.workers.split_at(threads - 1);
        let (second_leader, second_workers) = rest.split_at(1);
        let (first, second) = (Mutex::new(Some(first)), Mutex::new(Some(second)));
        run(second_leader, &|part| match part {
            0 => take(&first).expect("each part runs once")(Crew { workers: first_workers }),
            _ => take(&second).expect("each part runs once")(Crew { workers: second_workers }),
        });
    }

    /// Calls `job` once with each of `0..parts`, which is at most the crew's size. While the workers keep up, a part
    /// goes to the same thread every time, and finds its data in that core's cache.
    fn spread(&mut self, parts: usize, job: Job) {
        run(&self.workers[..parts - 1], job);
    }

    /// [`Crew::spread`] for a thread that is already in the kernels' floating-point mode: every part runs in it.
    #[inline(always)]
    pub(crate) fn spread_flushing(&mut self, parts: usize, job: impl Fn(usize) + Sync) {
        if parts == 1 {
            return job(0);
        }
        self.spread(parts, &|part| {
            let _mode = FlushSubnormals::new();
            job(part);
        });
    }
}

fn take<T>(slot: &Mutex<Option<T>>) -> Option<T> {
    slot.lock().ok()?.take()
}

/// Runs part 0 here, and one further part for each worker.
fn run(workers: &[Worker], job: Job) {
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
        // SAFETY: a crew's workers have no other leader, the last `Recall` left them idle, and this one outlives the
        // job.
        unsafe { worker.post(job, part) };
    }
    job(0);
    for (worker, part) in workers.iter().zip(1..) {
        if worker.mailbox.take_back() {
            job(part);
        }
    }
    drop(recall);
    // SAFETY: every worker is idle, so the leader owns the letters.
    let panics = workers.iter().filter_map(|worker| unsafe { (*worker.mailbox.letter.get()).panic.take() });
    if let Some(panic) = panics.reduce(|first, _| first) {
        resume_unwind(panic);
    }
}

/// Whether `ready` became true within a bounded spin.
fn spin_until(ready: impl Fn() -> bool) -> bool {
    (0..SPINS).any(|_| {
        ready() || {
            std::hint::spin_loop();
            false
        }
    })
}

/// Two cache lines to itself, as neighbouring lines are fetched in pairs.
#[repr(align(128))]
struct Mailbox {
    state: AtomicU8,
    /// Belongs to the worker while the state is `RUNNING`, and to the leader while it is `IDLE`.
    letter: UnsafeCell<Letter>,
}

struct Letter {
    job: Option<*const (dyn Fn(usize) + Sync)>,
    part: usize,
    panic: Option<Box<dyn Any + Send>>,
}

// SAFETY: `state` hands the letter from thread to thread, and the job that it points to is `Sync`.
unsafe impl Sync for Mailbox {}
// SAFETY: likewise.
unsafe impl Send for Mailbox {}

impl Mailbox {
    fn new() -> Arc<Self> {
        let letter = UnsafeCell::new(Letter { job: None, part: 0, panic: None });
        Arc::new(Self { state: AtomicU8::new(IDLE), letter })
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
                    // SAFETY: the state is `RUNNING`, so the letter is ours, and the leader keeps the job alive.
                    let (letter, job) = unsafe {
                        let letter = &mut *self.letter.get();
                        let job = &*letter.job.expect("a posted letter holds a job");
                        (letter, job)
                    };
                    letter.panic = catch_unwind(AssertUnwindSafe(|| job(letter.part))).err();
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
            if start.elapsed() > linger {
                return thread::park();
            }
            thread::yield_now();
        }
    }
}

struct Worker {
    mailbox: Arc<Mailbox>,
    /// The thread and the process that it lives in, unless it is a guest.
    thread: Option<(JoinHandle<()>, u32)>,
}

impl Worker {
    fn spawn() -> Option<Self> {
        let mailbox = Mailbox::new();
        let theirs = Arc::clone(&mailbox);
        let thread = thread::Builder::new().name("recurra".into()).spawn(move || theirs.serve(LINGER)).ok()?;
        Some(Self { mailbox, thread: Some((thread, std::process::id())) })
    }

    /// # Safety
    /// The caller must be this worker's only leader, the state must be `IDLE`, and `job` must live until it is again.
    unsafe fn post(&self, job: Job, part: usize) {
        // SAFETY: an idle worker does not touch the letter, and the caller answers for the erased lifetime.
        unsafe {
            let job = std::mem::transmute::<Job, Job<'static>>(job);
            *self.mailbox.letter.get() = Letter { job: Some(job), part, panic: None };
        }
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

#[cfg(all(test, not(target_family = "wasm")))]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::AtomicUsize;

    use super::*;

    #[test]
    fn every_part_runs_once() {
        let mut team = Team::default();
        let counts = [const { AtomicUsize::new(0) }; 5];
        for round in 1..=2000 {
            team.crew(5).spread(5, &|part| _ = counts[part].fetch_add(1, Relaxed));
            assert!(counts.iter().all(|count| count.load(Relaxed) == round));
        }
    }

    #[test]
    fn joined_crews_divide_the_threads_and_run_at_once() {
        let (barrier, mut sizes) = (Barrier::new(5), [0; 2]);
        let [first, second] = &mut sizes;
        let meet = |mut crew: Crew, size: &mut usize| {
            *size = crew.size();
            crew.spread(*size, &|_| _ = barrier.wait());
        };
        Team::default().crew(5).join(2, |crew| meet(crew, first), |crew| meet(crew, second));
        assert_eq!(sizes, [2, 3]);
    }

    #[test]
    fn a_panic_on_either_side_reaches_the_caller_and_spares_the_team() {
        let (mut team, barrier) = (Team::default(), Barrier::new(2));
        for culprit in [0, 1] {
            let job = |part| {
                barrier.wait();
                if part == culprit {
                    resume_unwind(Box::new(part));
                }
            };
            let panic = catch_unwind(AssertUnwindSafe(|| team.crew(2).spread(2, &job))).unwrap_err();
            assert_eq!(panic.downcast_ref(), Some(&culprit));
        }
        team.crew(2).spread(2, &|_| _ = barrier.wait());
    }

    #[test]
    fn guests_work_until_the_team_is_dropped_and_an_empty_seat_is_covered() {
        let ((mut team, mut seats), barrier, visits) = (Team::of_guests(3), Barrier::new(2), AtomicUsize::new(0));
        thread::scope(|scope| {
            let seat = seats.remove(0);
            scope.spawn(|| seat.serve());
            team.crew(2).spread(2, &|_| _ = barrier.wait());
            team.crew(3).spread(3, &|_| _ = visits.fetch_add(1, Relaxed));
            drop(team);
        });
        // One that comes late leaves at once.
        seats.remove(0).serve();
        assert_eq!(visits.into_inner(), 3);
    }

    #[test]
    fn a_parked_worker_wakes() {
        let (mut team, barrier) = (Team::default(), Barrier::new(2));
        let visits = AtomicUsize::new(0);
        for _ in 0..3 {
            team.crew(2).spread(2, &|_| _ = (barrier.wait(), visits.fetch_add(1, Relaxed)));
            thread::sleep(20 * LINGER);
        }
        assert_eq!(visits.into_inner(), 6);
    }
}
