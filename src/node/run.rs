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
