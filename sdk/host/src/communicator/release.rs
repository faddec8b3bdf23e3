//! Releasing the adaptor's side of a communicator that has failed.

use std::convert::Infallible;
use std::mem::ManuallyDrop;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use cclkit_rendezvous::health::Health;

use crate::routes::Routes;
use crate::{Device, Feature, Stream, deferred};

/// How long the adaptor gets to abort, and then to end the work, before that is left for later.
pub(super) const FAILED_DROP_TIME: Duration = Duration::from_secs(2);
/// How long work that nothing can abort gets to notice the cancel flag.
const CANCEL_TIME: Duration = Duration::from_millis(500);

/// `streams` hold what is left of its work.
#[cold]
pub(super) fn failed(
    device: &Device,
    health: &Arc<Health>,
    routes: Routes,
    mut streams: Vec<Stream>,
) {
    let has = |feature| device.capabilities().has(feature);
    if health.wait_for_abort(FAILED_DROP_TIME).is_ok() && !health.has_stuck_call() {
        let deadline = Instant::now() + FAILED_DROP_TIME;
        streams.retain(|stream| !stream.ends_by(deadline));
    }
    // An adopted stream's owner may destroy it after this.
    let can_ask_later = !streams.iter().any(Stream::is_adopted);
    if can_ask_later && has(Feature::Abort) {
        after_abort(device.clone(), Arc::clone(health), routes, streams);
    // On host memory, a library such as MPI may go on with a call that no stream knows of.
    } else if can_ask_later && !has(Feature::HostMemory) && !health.has_stuck_call() {
        without_abort(Arc::clone(health), routes, streams);
    } else {
        leak(health, routes);
    }
}

#[cold]
pub(super) fn leak(health: &Health, routes: Routes) {
    tracing::debug!(
        rank = health.record.rank,
        "leaking the adaptor's resources for the communicator {:?}",
        health.name
    );
    std::mem::forget(routes);
}

fn after_abort(device: Device, health: Arc<Health>, routes: Routes, streams: Vec<Stream>) {
    deferred::release_when(routes, move |_| {
        let has_ended = !device.handle().is_inherited()
            && health.is_aborted()
            && streams.iter().all(|stream| stream.ends_by(Instant::now()));
        if has_ended {
            health.release();
        }
        has_ended
    });
}

/// On a thread that can be left behind, since each step may wait for the dead for ever.
fn without_abort(health: Arc<Health>, routes: Routes, streams: Vec<Stream>) {
    let (routes, (running, ended)) = (ManuallyDrop::new(routes), mpsc::channel::<Infallible>());
    let release = move || {
        let deadline = Instant::now() + CANCEL_TIME;
        if streams.iter().all(|stream| stream.ends_by(deadline)) {
            health.release();
            drop(ManuallyDrop::into_inner(routes));
        }
        drop((streams, running));
    };
    if crate::thread_builder("cclkit-release").spawn(release).is_ok() {
        let _ = ended.recv_timeout(2 * CANCEL_TIME);
    }
}
