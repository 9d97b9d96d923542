use super::{
    Answer as A, Answerer, Choice, Ending, Handler as H, Settlement as S, Transaction as T,
};

/// Lists an enum's variants, and stops compiling when it gains one.
macro_rules! each {
    ($kind:ident: $($variant:ident),+) => {{
        let _ = |it: $kind| match it { $($kind::$variant)|+ => () };
        [$($kind::$variant),+]
    }};
}

fn every_ending() -> Vec<Ending> {
    let mut all = Vec::new();
    for choice in each!(Choice: None, Keep, Release, Abandon) {
        for handler in each!(H: NeverStarted, Running, Unseen, Succeeded, Returned, Threw, Aborted)
        {
            for answerer in each!(Answerer: Handler, Other, Nobody) {
                for answer in each!(A: None, Success, Redirect, StoredFailure, Failure, Declined) {
                    let each =
                        each!(T: None, Committed, RolledBack, Autocommitted, Fenced, Unknown);
                    let ending =
                        |transaction| Ending { choice, handler, answerer, answer, transaction };
                    all.extend(each.map(ending));
                }
            }
        }
    }
    all
}

fn assert_all(applies: impl Fn(Ending) -> bool, holds: impl Fn(Ending, S) -> bool) {
    let endings: Vec<_> = every_ending().into_iter().filter(|it| applies(*it)).collect();
    assert!(!endings.is_empty());
    for ending in endings {
        assert!(holds(ending, ending.settle()), "{ending:?} gives {:?}", ending.settle());
    }
}

fn has_ended(it: Ending) -> bool {
    matches!(it.handler, H::Succeeded | H::Returned | H::Threw | H::Aborted)
}

/// It threw, answered with a failure, said that nothing happened, or had its writes rolled back.
fn own_handler_failed(it: Ending) -> bool {
    let gave_a_failure = matches!(it.answer, A::Failure | A::StoredFailure);
    has_ended(it)
        && (it.handler == H::Threw
            || it.choice == Choice::Release
            || it.answer == A::Declined
            || (gave_a_failure && (it.handler == H::Returned || it.transaction == T::RolledBack)))
}

#[test]
fn no_key_is_freed_unless_its_own_handler_failed_or_never_started() {
    assert_all(
        |it| it.settle() == S::Free,
        |it, _| it.handler == H::NeverStarted || own_handler_failed(it),
    );
}

#[test]
fn no_key_is_freed_after_keep_or_abandon_or_writes_that_may_stand() {
    assert_all(
        |it| {
            it.handler != H::NeverStarted
                && (matches!(it.choice, Choice::Keep | Choice::Abandon)
                    || !matches!(it.transaction, T::None | T::RolledBack))
        },
        |_, settlement| settlement != S::Free,
    );
}

#[test]
fn once_a_step_has_begun_nothing_frees_the_key_and_kept_work_stays_kept() {
    for is_lost in [false, true] {
        assert_all(
            |it| it.handler != H::NeverStarted,
            |it, without| match it.settle_with_steps(is_lost) {
                S::Free => false,
                S::Interrupt => has_ended(it) && it.choice != Choice::Keep,
                with => with == without,
            },
        );
    }
}

#[test]
fn a_handler_that_has_ended_settles_its_key() {
    assert_all(has_ended, |_, settlement| !matches!(settlement, S::Wait | S::WaitForLapse));
}

#[test]
fn a_handler_that_may_be_running_keeps_its_key() {
    assert_all(
        |it| matches!(it.handler, H::Running | H::Unseen),
        |it, settlement| match (it.answerer, it.choice) {
            (Answerer::Nobody, Choice::Keep) => settlement == S::SaveUnavailable,
            _ => matches!(settlement, S::Wait | S::WaitForLapse),
        },
    );
}

#[test]
fn kept_work_never_runs_again() {
    assert_all(
        |it| has_ended(it) && it.choice == Choice::Keep && it.transaction != T::Fenced,
        |_, settlement| matches!(settlement, S::Save | S::SaveUnavailable | S::Committed),
    );
}

#[test]
fn a_success_is_stored_only_if_its_transaction_committed() {
    assert_all(
        |it| {
            matches!(it.handler, H::Succeeded | H::Returned)
                && matches!(it.answer, A::Success | A::Redirect)
                && it.transaction != T::None
        },
        |_, settlement| settlement != S::Save,
    );
}

#[test]
fn the_documented_rows_hold() {
    use Answerer::{Handler as Own, Nobody, Other};
    use Choice::{Abandon, None as Silent};
    for (choice, handler, answerer, answer, transaction, expected) in [
        (Silent, H::Succeeded, Own, A::Redirect, T::None, S::Save),
        (Silent, H::Succeeded, Own, A::None, T::None, S::SaveUnavailable),
        (Silent, H::Threw, Own, A::Success, T::None, S::Free),
        (Silent, H::Threw, Own, A::StoredFailure, T::None, S::Save),
        (Silent, H::Returned, Own, A::Failure, T::None, S::Free),
        (Silent, H::Succeeded, Own, A::Failure, T::None, S::Save),
        (Silent, H::Succeeded, Own, A::Failure, T::Committed, S::Committed),
        (Silent, H::Succeeded, Own, A::StoredFailure, T::RolledBack, S::Free),
        (Silent, H::Succeeded, Own, A::Success, T::RolledBack, S::AbandonNow),
        (Silent, H::Running, Other, A::None, T::None, S::Wait),
        (Silent, H::Unseen, Other, A::None, T::None, S::WaitForLapse),
        (Silent, H::Returned, Other, A::None, T::None, S::SaveUnavailable),
        (Silent, H::Returned, Other, A::Failure, T::None, S::Free),
        (Silent, H::Threw, Other, A::None, T::None, S::Abandon),
        (Silent, H::Aborted, Own, A::Failure, T::None, S::Abandon),
        (Silent, H::Succeeded, Nobody, A::None, T::None, S::SaveUnavailable),
        (Abandon, H::Succeeded, Other, A::Redirect, T::None, S::Save),
        (Abandon, H::Succeeded, Own, A::Redirect, T::None, S::Abandon),
        (Abandon, H::Returned, Own, A::StoredFailure, T::None, S::Abandon),
    ] {
        let ending = Ending { choice, handler, answerer, answer, transaction };
        assert_eq!(ending.settle(), expected, "{ending:?}");
    }
}
