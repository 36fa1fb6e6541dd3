//! Streams that ask the core for one page at a time, so that a slow client holds up only itself.

use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::BoxStream;
use gangway_common::JobId;
use gangway_lifecycle::Job;
use tonic::Status;

use crate::core::{Core, Subscription};
use crate::driver::{Handle, stopping};

/// A job that changes all the time is looked at this often. Its end is passed on at once.
const PACE: Duration = Duration::from_millis(50);
/// A page that takes the core long, as a job of many stages does, is followed by a pause this many times as long.
const REST: u32 = 20;

pub type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub enum Page<T> {
    More(T),
    /// There may be more once the job has changed.
    Until(T, JobId),
    Last(T),
}

impl<T> Page<T> {
    pub fn map<U>(self, fill: impl FnOnce(T) -> U) -> Page<U> {
        match self {
            Page::More(page) => Page::More(fill(page)),
            Page::Until(page, job) => Page::Until(fill(page), job),
            Page::Last(page) => Page::Last(fill(page)),
        }
    }

    /// All that there is for now, of something that ends with `job`.
    pub fn following(page: T, job: &Job) -> Page<T> {
        if job.is_finished() { Page::Last(page) } else { Page::Until(page, job.id()) }
    }
}

/// For a stream that changes nothing.
pub fn read_pages<T, F>(handle: &Handle, mut next: F) -> Answers<T>
where
    T: Send + 'static,
    F: FnMut(&Core) -> Result<Page<T>, Status> + Send + 'static,
{
    pages(handle, move |core| core.look(&mut next))
}

pub fn pages<T, F>(handle: &Handle, next: F) -> Answers<T>
where
    T: Send + 'static,
    F: FnMut(&mut Core) -> Result<Page<T>, Status> + Send + 'static,
{
    let handle = handle.clone();
    let step = move |state: Option<(F, Option<(Subscription, Duration)>)>| {
        let handle = handle.clone();
        async move {
            let Some((mut next, subscription)) = state else { return Ok(None) };
            if let Some((Subscription { mut changed, mut finished }, took)) = subscription {
                changed.changed().await.map_err(|_| stopping())?;
                _ = tokio::time::timeout(PACE.max(took * REST), finished.changed()).await;
            }
            let call = move |core: &mut Core| {
                let began = Instant::now();
                Ok(Some(match next(core)? {
                    Page::More(page) => (page, Some((next, None))),
                    Page::Until(page, job) => {
                        (page, Some((next, Some((core.subscribe(job), began.elapsed())))))
                    }
                    Page::Last(page) => (page, None),
                }))
            };
            handle.ask(call).await
        }
    };
    futures::stream::try_unfold(Some((next, None)), step).boxed()
}
