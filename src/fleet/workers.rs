//! Runs one job per series on scoped threads.
//!
//! There is no thread pool, because a forked process would deadlock on the missing pool threads.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use crate::error::Error;

/// The error of a call on many series.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FleetError {
    /// The first series that failed.
    #[error("series {index}: {error}")]
    Series {
        /// The index of the series.
        index: usize,
        /// The underlying error.
        error: Error,
    },
    /// An error that is not specific to one series.
    #[error(transparent)]
    Call(#[from] Error),
    /// [`Workers::should_stop`] returned true.
    #[error("the call was interrupted")]
    Interrupted,
}

/// Threading and cancellation options for a call on many series.
pub struct Workers<'a> {
    /// The maximum thread count, including the calling thread; 0 means one per core. Results do
    /// not depend on it.
    pub threads: usize,
    /// A cancellation callback, polled periodically on the calling thread.
    pub should_stop: Option<&'a mut dyn FnMut() -> bool>,
}

impl Default for Workers<'_> {
    fn default() -> Self {
        Self {
            threads: 1,
            should_stop: None,
        }
    }
}

/// Returns the CPU core count, cached because the query reads files. The cache is an atomic,
/// since a forked process could inherit a held lock.
fn get_core_count() -> usize {
    static CORE_COUNT: AtomicUsize = AtomicUsize::new(0);
    if CORE_COUNT.load(Relaxed) == 0 {
        CORE_COUNT.store(
            thread::available_parallelism().map_or(1, usize::from),
            Relaxed,
        );
    }
    CORE_COUNT.load(Relaxed)
}

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A conservative estimate of the time to spawn and join a thread.
const THREAD_OVERHEAD_NANOS: usize = 75_000;
/// The target duration of one chunk of jobs.
const CHUNK_NANOS: usize = 20_000;

/// A cancellation flag shared by the threads of one call.
pub struct Cancellation<'a, 'b> {
    is_cancelled: &'a AtomicBool,
    poll: Option<(&'b mut dyn FnMut() -> bool, Instant)>,
}

impl Cancellation<'_, '_> {
    pub fn is_cancelled(&mut self) -> bool {
        if let Some((should_stop, last_poll)) = &mut self.poll
            && last_poll.elapsed() >= POLL_INTERVAL
            && !self.is_cancelled.load(Relaxed)
        {
            self.is_cancelled.store(should_stop(), Relaxed);
            *last_poll = Instant::now();
        }
        self.is_cancelled.load(Relaxed)
    }
}

impl Workers<'_> {
    /// Calls `work` with the index of each job and the job. `estimated_nanos` covers all jobs.
    pub(crate) fn for_each<J: Send>(
        self,
        jobs: &mut [J],
        estimated_nanos: usize,
        work: impl Fn(usize, &mut J, &mut Cancellation) -> Result<(), Error> + Sync,
    ) -> Result<(), FleetError> {
        // Threads are spawned sequentially, so the optimal count is the square root of
        // the cost ratio.
        let max_useful_threads = jobs
            .len()
            .min((estimated_nanos / THREAD_OVERHEAD_NANOS).isqrt());
        let threads = match self.threads {
            0 if max_useful_threads > 1 => get_core_count(),
            threads => threads,
        };
        let spawn_count = threads.min(max_useful_threads).saturating_sub(1);
        let chunk_len = (jobs.len() / (estimated_nanos / CHUNK_NANOS).max(1)).max(1);
        // After a failure, no new chunk starts and all earlier chunks complete. The reported
        // failure is therefore always the one with the lowest index.
        let queue = Mutex::new((
            jobs.chunks_mut(chunk_len).enumerate(),
            None::<(usize, Error)>,
        ));
        let lock_queue = || queue.lock().expect("no job runs under the lock");
        let take_chunk = || match &mut *lock_queue() {
            (chunks, None) => chunks.next(),
            _ => None,
        };
        let process_queue = |cancellation: &mut Cancellation| {
            while let Some((chunk_index, jobs)) = take_chunk() {
                for (job_index, job) in (chunk_index * chunk_len..).zip(jobs) {
                    if let Err(error) = work(job_index, job, cancellation) {
                        let failure = &mut lock_queue().1;
                        if failure
                            .as_ref()
                            .is_none_or(|(failed_index, _)| job_index < *failed_index)
                        {
                            *failure = Some((job_index, error));
                        }
                        return;
                    }
                }
                if cancellation.is_cancelled() {
                    return;
                }
            }
        };

        let is_cancelled = &AtomicBool::new(false);
        let poll = self
            .should_stop
            .map(|should_stop| (should_stop, Instant::now()));
        let mut caller_cancellation = Cancellation { is_cancelled, poll };
        if spawn_count == 0 {
            process_queue(&mut caller_cancellation);
        } else {
            thread::scope(|scope| {
                let (sender, receiver) = channel::<()>();
                for sender in std::iter::repeat_n(sender, spawn_count) {
                    // If spawning fails, the remaining threads process the queue.
                    let _ = thread::Builder::new().spawn_scoped(scope, || {
                        process_queue(&mut Cancellation {
                            is_cancelled,
                            poll: None,
                        });
                        drop(sender);
                    });
                }
                process_queue(&mut caller_cancellation);
                while receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    caller_cancellation.is_cancelled();
                }
            });
        }
        match lock_queue().1.take() {
            _ if is_cancelled.load(Relaxed) => Err(FleetError::Interrupted),
            Some((job_index, error)) => Err(FleetError::Series {
                index: job_index,
                error,
            }),
            None => Ok(()),
        }
    }

    /// Like `for_each`, but collects the results in job order.
    pub(crate) fn map<J: Send, R: Send>(
        self,
        jobs: impl IntoIterator<Item = J>,
        estimated_nanos: usize,
        work: impl Fn(usize, &mut J, &mut Cancellation) -> Result<R, Error> + Sync,
    ) -> Result<Vec<R>, FleetError> {
        let mut jobs: Vec<_> = jobs.into_iter().map(|job| (job, None)).collect();
        self.for_each(
            &mut jobs,
            estimated_nanos,
            |job_index, (job, result), cancellation| {
                *result = Some(work(job_index, job, cancellation)?);
                Ok(())
            },
        )?;
        Ok(jobs.into_iter().filter_map(|(_, result)| result).collect())
    }
}
