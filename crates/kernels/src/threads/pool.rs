//! A small fork-join thread pool, cheap enough to use at every time step.

use std::sync::Mutex;

use crate::threads::worker::{GuestWorker, Task, Worker, run};

/// Worker threads, started when first needed and stopped on drop.
#[derive(Default)]
pub struct ThreadPool {
    workers: Vec<Worker>,
}

impl ThreadPool {
    /// A pool whose workers are borrowed from another pool, which would otherwise spin on the cores that they need. A
    /// guest that is never served only costs time.
    pub fn of_guests(threads: usize) -> (Self, Vec<GuestWorker>) {
        let (workers, guests) = (1..threads).map(|_| Worker::guest()).unzip();
        (Self { workers }, guests)
    }

    /// The calling thread and up to `threads - 1` workers: fewer, if the system will not start more.
    #[inline]
    pub fn team(&mut self, threads: usize) -> Team<'_> {
        let wanted = if cfg!(target_family = "wasm") { 0 } else { threads.saturating_sub(1) };
        while self.workers.len() < wanted {
            let Some(worker) = Worker::spawn() else { break };
            self.workers.push(worker);
        }
        Team { workers: &self.workers[..wanted.min(self.workers.len())] }
    }
}

/// The current thread, and the workers that it alone leads.
pub struct Team<'t> {
    workers: &'t [Worker],
}

impl Team<'_> {
    /// The current thread, with no workers.
    pub const ALONE: Self = Self { workers: &[] };

    /// Its threads, the current one included.
    pub fn size(&self) -> usize {
        self.workers.len() + 1
    }

    /// Runs `first` with a team of `threads` and `second` with the rest, in parallel if a worker is awake in time.
    ///
    /// # Panics
    /// If either team would be empty, or either closure panics.
    pub fn join(&mut self, threads: usize, first: impl FnOnce(Team) + Send, second: impl FnOnce(Team) + Send) {
        let (first_workers, rest) = self.workers.split_at(threads - 1);
        let (second_leader, second_workers) = rest.split_at(1);
        let (first, second) = (Mutex::new(Some(first)), Mutex::new(Some(second)));
        let job = |part| match part {
            0 => take(&first).expect("each part runs once")(Team { workers: first_workers }),
            _ => take(&second).expect("each part runs once")(Team { workers: second_workers }),
        };
        // SAFETY: this team is borrowed exclusively, and neither of the new ones has that worker.
        unsafe { run(second_leader, &job) };
    }

    /// Calls `job` once with each of `0..parts`, which is at most the team's size. While the workers keep up, a part
    /// goes to the same thread every time, and finds its data in that core's cache.
    pub(crate) fn spread(&mut self, parts: usize, job: Task) {
        // SAFETY: this team is borrowed exclusively.
        unsafe { run(&self.workers[..parts - 1], job) };
    }
}

fn take<T>(slot: &Mutex<Option<T>>) -> Option<T> {
    slot.lock().ok()?.take()
}

#[cfg(all(test, not(target_family = "wasm")))]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
    use std::sync::Barrier;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;
    use std::thread;

    use super::*;
    use crate::threads::sync::LINGER;

    #[test]
    fn every_part_runs_once_with_more_threads_than_cores() {
        let (mut pool, threads) =
            (ThreadPool::default(), 4 * thread::available_parallelism().unwrap().get().min(16) + 1);
        let counts = Vec::from_iter((0..threads).map(|_| AtomicUsize::new(0)));
        for round in 1..=2000 {
            pool.team(threads).spread(threads, &|part| _ = counts[part].fetch_add(1, Relaxed));
            assert!(counts.iter().all(|count| count.load(Relaxed) == round));
        }
    }

    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    #[test]
    fn a_forked_child_does_the_work_of_the_threads_that_it_lost() {
        // The workers are awake at the first fork, and parked at the second.
        for pause in [0, 20] {
            let (mut pool, barrier, visits) = (ThreadPool::default(), Barrier::new(3), AtomicUsize::new(0));
            pool.team(3).spread(3, &|_| _ = barrier.wait());
            thread::sleep(pause * LINGER);
            // SAFETY: the child takes no lock but the allocator's, which the C library hands over.
            let (child, mut status) = (unsafe { libc::fork() }, -1);
            if child == 0 {
                // SAFETY: it only sets a timer, which ends a child that hangs.
                unsafe { libc::alarm(60) };
                pool.team(3).spread(3, &|part| _ = visits.fetch_add(1 << part, Relaxed));
                drop(pool);
                // SAFETY: it ends the process.
                unsafe { libc::_exit(visits.into_inner() as i32) };
            }
            // SAFETY: `status` is writable.
            assert_eq!(unsafe { libc::waitpid(child, &raw mut status, 0) }, child);
            assert!(libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == 0b111, "{status:#x}");
            pool.team(3).spread(3, &|_| _ = barrier.wait());
        }
    }

    #[test]
    fn joined_teams_divide_the_threads_and_run_at_once() {
        let (barrier, mut sizes) = (Barrier::new(5), [0; 2]);
        let [first, second] = &mut sizes;
        let meet = |mut team: Team, size: &mut usize| {
            *size = team.size();
            team.spread(*size, &|_| _ = barrier.wait());
        };
        ThreadPool::default().team(5).join(2, |team| meet(team, first), |team| meet(team, second));
        assert_eq!(sizes, [2, 3]);
    }

    #[test]
    fn a_panic_on_either_side_reaches_the_caller_and_spares_the_team() {
        let (mut pool, barrier) = (ThreadPool::default(), Barrier::new(2));
        for culprit in [0, 1] {
            let job = |part| {
                barrier.wait();
                if part == culprit {
                    resume_unwind(Box::new(part));
                }
            };
            let panic = catch_unwind(AssertUnwindSafe(|| pool.team(2).spread(2, &job))).unwrap_err();
            assert_eq!(panic.downcast_ref(), Some(&culprit));
        }
        pool.team(2).spread(2, &|_| _ = barrier.wait());
    }

    #[test]
    fn guests_work_until_the_team_is_dropped_and_an_empty_guest_is_covered() {
        let ((mut pool, mut guests), barrier, visits) =
            (ThreadPool::of_guests(3), Barrier::new(2), AtomicUsize::new(0));
        thread::scope(|scope| {
            let guest = guests.remove(0);
            scope.spawn(|| guest.serve());
            pool.team(2).spread(2, &|_| _ = barrier.wait());
            pool.team(3).spread(3, &|_| _ = visits.fetch_add(1, Relaxed));
            drop(pool);
        });
        // One that comes late leaves at once.
        guests.remove(0).serve();
        assert_eq!(visits.into_inner(), 3);
    }

    #[test]
    fn a_parked_worker_wakes() {
        let (mut pool, barrier) = (ThreadPool::default(), Barrier::new(2));
        let visits = AtomicUsize::new(0);
        for _ in 0..3 {
            pool.team(2).spread(2, &|_| _ = (barrier.wait(), visits.fetch_add(1, Relaxed)));
            thread::sleep(20 * LINGER);
        }
        assert_eq!(visits.into_inner(), 6);
    }
}
