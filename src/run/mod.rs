//! How a run ends: the one table that says what becomes of its key.
//!
//! JavaScript reports what it saw, and carries the settlement out. It takes these enums from the
//! addon, so that their numbers are written once.

use napi_derive::napi;

/// What the handler asked for last.
#[napi]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    None,
    Keep,
    Release,
    Abandon,
}

/// How far the handler has got.
#[napi]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handler {
    NeverStarted,
    Running,
    /// It may be running, and nothing will tell when it stops, as with one that uses callbacks.
    Unseen,
    /// It gave a value or a successful response, whatever the client was sent in the end.
    Succeeded,
    /// It ended without a throw. Its answer says whether it failed.
    Returned,
    Threw,
    /// It failed after its request was aborted, so its call to a provider may still take effect.
    Aborted,
}

/// Who answered the caller.
#[napi]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answerer {
    /// The handler, or the code that makes a response of its result or its error.
    Handler,
    /// Something else, such as a timeout, while the handler ran.
    Other,
    /// Nobody has, and the lease is about to end for good.
    Nobody,
}

/// The answer that there is to store. It is never the one that `Answerer::Other` gave.
#[napi]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    None,
    /// A value, or a 2xx.
    Success,
    /// A 302 or 303, or a redirect that was thrown.
    Redirect,
    /// Any other status, which `storeResponse` accepts.
    StoredFailure,
    /// Any other status.
    Failure,
    /// A success or a redirect that `storeResponse` calls a failure.
    Declined,
}

/// What became of the save that the handler made in a transaction.
#[napi]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transaction {
    None,
    Committed,
    RolledBack,
    /// There was no transaction, so the handler's writes stand, with no record.
    Autocommitted,
    /// The run had lost its key, so the transaction was rolled back.
    Fenced,
    Unknown,
}

#[napi]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Settlement {
    /// Keep the key in flight, and ask again when there is more to tell.
    Wait,
    /// The same, but renew the lease no more.
    WaitForLapse,
    Save,
    SaveUnavailable,
    Free,
    /// Keep the steps, and let the same request go on from them at once.
    Interrupt,
    /// Let the lease run out, since the work may still be going on somewhere.
    Abandon,
    /// End the lease at once. The next run is told of this one.
    AbandonNow,
    /// The record is in the store already.
    Committed,
    /// The key is another run's.
    Fenced,
}

#[derive(Debug, Clone, Copy)]
pub struct Ending {
    pub choice: Choice,
    pub handler: Handler,
    pub answerer: Answerer,
    pub answer: Answer,
    pub transaction: Transaction,
}

impl Ending {
    pub fn settle(self) -> Settlement {
        match (self.handler, self.transaction) {
            (Handler::NeverStarted, _) => Settlement::Free,
            (Handler::Running | Handler::Unseen, _) => self.before_the_end(),
            (_, Transaction::Committed) => Settlement::Committed,
            (_, Transaction::Autocommitted) => Settlement::SaveUnavailable,
            (_, Transaction::Fenced) => Settlement::Fenced,
            (_, Transaction::Unknown) => self.in_doubt(),
            (_, Transaction::RolledBack) if self.claims_success() => self.in_doubt(),
            // The COMMIT was refused after the handler had returned, and its work went with it.
            (Handler::Succeeded, Transaction::RolledBack) => {
                Self { handler: Handler::Returned, answer: Answer::Failure, ..self }.at_the_end()
            }
            _ => self.at_the_end(),
        }
    }

    /// The same for a run that has begun a step. A retry can make its answer anew, so that one which
    /// a timeout has cost is not given up as lost.
    pub fn settle_with_steps(self, is_answer_lost: bool) -> Settlement {
        let is_lost_to_timeout = is_answer_lost
            && self.answerer != Answerer::Handler
            && self.choice != Choice::Keep
            && self.transaction != Transaction::Autocommitted;
        match self.settle() {
            Settlement::Free if self.handler != Handler::NeverStarted => Settlement::Interrupt,
            Settlement::Save | Settlement::SaveUnavailable if is_lost_to_timeout => {
                Settlement::Interrupt
            }
            settlement => settlement,
        }
    }

    fn before_the_end(self) -> Settlement {
        match (self.answerer, self.handler, self.choice) {
            (Answerer::Nobody, _, Choice::Keep) => Settlement::SaveUnavailable,
            (Answerer::Other, Handler::Unseen, _) => Settlement::WaitForLapse,
            _ => Settlement::Wait,
        }
    }

    fn at_the_end(self) -> Settlement {
        let save = match self.answer {
            Answer::None => Settlement::SaveUnavailable,
            _ => Settlement::Save,
        };
        let is_on_time = self.answerer == Answerer::Handler;
        match (self.choice, self.handler, self.answer) {
            (Choice::Keep, ..) => save,
            (Choice::Release, ..) => Settlement::Free,
            // A redirect after `abandon()` leads to a page about the doubt.
            (Choice::Abandon, _, Answer::Redirect) if is_on_time => Settlement::Abandon,
            _ if !self.has_failed() => save,
            (Choice::Abandon, ..) | (_, Handler::Aborted, _) => Settlement::Abandon,
            // The timeout may be what made it throw.
            (_, Handler::Threw, _) if self.answerer == Answerer::Other => Settlement::Abandon,
            (.., Answer::StoredFailure) => Settlement::Save,
            _ => Settlement::Free,
        }
    }

    fn in_doubt(self) -> Settlement {
        match self.choice {
            Choice::Keep => Settlement::SaveUnavailable,
            Choice::Abandon => Settlement::Abandon,
            Choice::None | Choice::Release => Settlement::AbandonNow,
        }
    }

    fn has_failed(self) -> bool {
        match self.handler {
            Handler::Succeeded => self.answer == Answer::Declined,
            Handler::Returned => {
                matches!(self.answer, Answer::StoredFailure | Answer::Failure | Answer::Declined)
            }
            _ => true,
        }
    }

    fn claims_success(self) -> bool {
        !self.has_failed() && !matches!(self.answer, Answer::StoredFailure | Answer::Failure)
    }
}

#[cfg(test)]
mod tests;
