//! Ranks as threads. One that drops its session is dead to a shrink, and one that keeps it and does
//! not call is silent, as if it were stopped or cut off.

use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Error, ErrorKind, Result, Session, Settings, UniqueId};

const PATIENT: Duration = Duration::from_secs(100);
const HASTY: Duration = Duration::from_secs(3);

fn settings() -> Settings {
    Settings::new("world", PATIENT)
}

fn in_parallel<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    body: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| body(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn world(size: usize) -> Vec<Session> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let id = UniqueId::new().unwrap();
    in_parallel(0..size, |rank| {
        let session = Session::join(&id, rank, size, &settings()).unwrap();
        session.share_addresses().unwrap();
        session
    })
}

fn rank(session: &Session) -> usize {
    session.health().record.rank
}

fn init(session: Session, lost: Vec<usize>) -> Result<(Session, Vec<usize>)> {
    session.share_addresses().map(|()| (session, lost))
}

fn shrink(session: &Session, limit: Duration) -> Result<(Session, Vec<usize>)> {
    *session.health().timeout.lock() = limit;
    session.shrink(&settings(), init)
}

/// Shrinks all of `sessions`, and checks that just `lost` are missing, and the order.
fn survive(sessions: Vec<Session>, limit: Duration, lost: &[usize]) -> Vec<Session> {
    let size = sessions.len();
    in_parallel(sessions.into_iter().enumerate(), |(place, old)| {
        let (new, found) = shrink(&old, limit).unwrap();
        assert_eq!((rank(&new), new.health().record.world_size, &found[..]), (place, size, lost));
        new
    })
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("it must fail");
    assert!(error.message().contains(words), "{error}");
}

#[test]
fn any_ranks_may_die_down_to_the_last() {
    let mut sessions = world(6);
    for dead in [&[][..], &[0], &[0, 2, 4], &[1]] {
        sessions.retain(|session| !dead.contains(&rank(session)));
        sessions = survive(sessions, PATIENT, dead);
    }
    assert_eq!(sessions.len(), 1);
}

#[test]
fn many_ranks_go_on_without_more_than_are_called_at_once() {
    let mut sessions = world(200);
    let dead: Vec<usize> = (0..70).chain([123, 199]).collect();
    sessions.retain(|session| !dead.contains(&rank(session)));
    survive(sessions, PATIENT, &dead);
}

#[test]
fn the_lowest_live_rank_is_found_behind_many_silent_ones() {
    let mut silent = world(150);
    let live = silent.split_off(70);
    survive(live, Duration::from_secs(15), &Vec::from_iter(0..70));
}

#[test]
fn a_late_rank_is_waited_for() {
    in_parallel(world(3), |old| {
        std::thread::sleep(Duration::from_millis([600, 0, 300][rank(&old)]));
        assert_eq!(shrink(&old, PATIENT).unwrap().1, []);
    });
}

#[test]
fn a_silent_rank_is_told_that_it_is_out_even_after_the_others_have_ended() {
    let mut sessions = world(3);
    let stopped = sessions.remove(0);
    let mut sessions = survive(sessions, HASTY, &[0]);
    // It has no vote in the next shrink.
    sessions.pop();
    drop(survive(sessions, PATIENT, &[1]));
    assert_fails(shrink(&stopped, PATIENT), "this rank is excluded");
    assert_fails(shrink(&stopped, PATIENT), "has been called on this communicator before");
}

#[test]
fn half_of_the_ranks_do_not_go_on_while_the_rest_are_silent() {
    let sessions = world(4);
    for outcome in in_parallel(&sessions[2..], |session| shrink(session, HASTY)) {
        assert_fails(
            outcome,
            "only ranks 2 and 3 had called shrink, and ranks 0 and 1 may be continuing",
        );
    }
}

#[test]
fn a_leader_may_die_while_it_waits() {
    let mut sessions = world(4);
    let (leader, late) = (sessions.remove(0), sessions.pop().unwrap());
    let killed = Box::leak(Box::default());
    let config = Settings { ends_with: Some(cclkit_adaptor::Cancel::new(killed)), ..settings() };
    std::thread::scope(|scope| {
        let leading = scope.spawn(|| leader.shrink(&config, init));
        let following = scope.spawn(|| in_parallel(&sessions, |it| shrink(it, PATIENT).unwrap()));
        std::thread::sleep(Duration::from_millis(300));
        killed.store(1, std::sync::atomic::Ordering::SeqCst);
        assert!(leading.join().unwrap().is_err());
        assert_eq!(shrink(&late, PATIENT).unwrap().1, [0]);
        assert!(following.join().unwrap().iter().all(|(_, lost)| lost == &[0]));
    });
}

/// A rank that panics out of a shrink drops its listeners, as one that is killed does.
fn die() -> ! {
    std::panic::resume_unwind(Box::new(()))
}

#[test]
fn ranks_may_die_in_the_new_init_one_after_another() {
    let outcomes = in_parallel(world(20), |old| {
        let mut attempts = 0;
        let mortal = |session, lost| {
            attempts += 1;
            if [(0, 1), (1, 2), (19, 3), (2, 4)].contains(&(rank(&old), attempts)) {
                die();
            }
            init(session, lost)
        };
        let shrunk = std::panic::AssertUnwindSafe(|| old.shrink(&settings(), mortal).unwrap());
        std::panic::catch_unwind(shrunk).ok()
    });
    let lost: Vec<_> = outcomes.iter().flatten().map(|(_, lost)| &lost[..]).collect();
    assert_eq!(lost, [[0, 1, 2, 19]; 16]);
}

#[test]
fn ranks_meet_again_after_an_init_that_succeeded_on_only_some() {
    let mut sessions = world(4);
    sessions.remove(1);
    let sizes = in_parallel(sessions, |old| {
        let mut is_unlucky = rank(&old) == 2;
        let uneven = |session, lost| match (init(session, lost)?, std::mem::take(&mut is_unlucky)) {
            (_, true) => Err(Error::new(ErrorKind::Remote, "the last word was lost")),
            (made, false) => Ok(made),
        };
        let (mut new, _) = old.shrink(&settings(), uneven).unwrap();
        if rank(&old) != 2 {
            new = shrink(&new, PATIENT).unwrap().0;
        }
        new.compare(&rank(&old)).unwrap().into_iter().map(|(old, _)| old).collect::<Vec<_>>()
    });
    assert_eq!(sizes, [[0, 2, 3]; 3]);
}

#[test]
fn an_init_that_always_fails_gives_its_error() {
    in_parallel(world(3), |old| {
        let broken =
            |session, lost| init(session, lost).and(Err::<(), _>(Error::vendor(7, "no link")));
        assert_fails(old.shrink(&settings(), broken), "no link");
    });
}

#[test]
fn a_list_of_ranks_is_kept_to_and_the_old_session_lives_on() {
    in_parallel(world(4), |old| {
        for excluded in [&[3][..], &[0, 1], &[2, 3]] {
            if !excluded.contains(&rank(&old)) {
                let (new, lost) = old.exclude(excluded, &settings()).unwrap();
                assert_eq!(new.exchange(Vec::new()).unwrap().by_rank().len(), 4 - lost.len());
                assert_eq!(lost, excluded);
            }
        }
        old.exchange(Vec::new()).unwrap();
    });
}

#[test]
fn a_wrong_list_is_named_and_can_be_corrected() {
    let mut sessions = world(4);
    sessions.truncate(2);
    in_parallel(&sessions, |old| {
        let outcome = old.exclude(&[2 + rank(old)], &settings());
        assert_fails(outcome, "ranks 0 and 1 disagree on the ranks to exclude");
    });
    in_parallel(&sessions, |old| {
        assert_fails(old.exclude(&[3], &settings()), "rank 2 died or left")
    });
    survive(sessions, PATIENT, &[2, 3]);
}

#[test]
fn a_failure_spreads_between_high_ranks_when_all_the_low_ones_have_finished() {
    let mut sessions = world(100);
    sessions.retain(|session| [70, 99].contains(&rank(session)));
    sessions[0].health().fail(Error::vendor(7, "no link"));
    let started = Instant::now();
    while sessions[1].health().check().is_ok() && started.elapsed() < PATIENT {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_fails(sessions[1].health().check(), "on rank 70: no link");
}
