//! How a run ends.

use napi_derive::napi;

use crate::run::{Answer, Answerer, Choice, Ending, Handler, Settlement, Transaction};

#[napi(catch_unwind)]
pub fn settle(
    choice: Choice,
    handler: Handler,
    answerer: Answerer,
    answer: Answer,
    transaction: Transaction,
) -> Settlement {
    Ending { choice, handler, answerer, answer, transaction }.settle()
}

#[napi(catch_unwind)]
pub fn settle_with_steps(
    choice: Choice,
    handler: Handler,
    answerer: Answerer,
    answer: Answer,
    transaction: Transaction,
    is_answer_lost: bool,
) -> Settlement {
    Ending { choice, handler, answerer, answer, transaction }.settle_with_steps(is_answer_lost)
}
