//! A run's journal. Its calls are few beside the writes that go with them, so it can be a class.

use napi::bindgen_prelude::{External, Object};
use napi_derive::napi;

use super::arguments::{Body, names, whole};
use super::codec::encode_checked;
use super::{Result, Text};
use crate::record::{Format, Record};
use crate::steps::{self, MAX_RESULT_BYTES, Policy, Start};

#[napi]
pub struct Journal(pub(super) steps::Journal);

/// What the function of a step that is to run is told.
#[napi(object, object_from_js = false)]
pub struct StepStart {
    pub key: String,
    pub recovered: bool,
}

/// `stored` is a reservation.
#[napi(catch_unwind)]
pub fn open_journal(
    format: &External<Format>,
    row_key: Text,
    request: Option<Object>,
    stored: Text,
    max_result_bytes: Option<u32>,
) -> Result<Journal> {
    let limit = max_result_bytes.map_or(MAX_RESULT_BYTES, |bytes| bytes as usize);
    let open = |it: &Record| steps::Journal::open(format.naming.key_hash(&row_key), it, limit);
    Ok(Journal(format.open(&row_key, || names(request.as_ref()), &stored, open)?))
}

#[napi]
impl Journal {
    #[napi(catch_unwind)]
    pub fn is_empty(&self) -> bool {
        self.0.steps().is_empty()
    }

    /// Gives nothing for a step that has finished.
    #[napi(catch_unwind)]
    pub fn begin(
        &mut self,
        name: Text,
        at_most_once: bool,
        retry_within_ms: f64,
        now: f64,
    ) -> Result<Option<StepStart>> {
        let policy = Policy { at_most_once, retry_within_ms: whole(retry_within_ms) };
        Ok(match self.0.begin(&name, policy, whole(now))? {
            Start::Run { key, recovered } => Some(StepStart { key, recovered }),
            Start::Replay => None,
        })
    }

    #[napi(catch_unwind)]
    pub fn retract(&mut self, name: Text) {
        self.0.retract(&name);
    }

    #[napi(catch_unwind)]
    pub fn give_up(&mut self, name: Text) {
        self.0.give_up(&name);
    }

    #[napi(catch_unwind)]
    pub fn finish(&mut self, name: Text, result: Option<String>) {
        self.0.finish(&name, result);
    }

    #[napi(catch_unwind)]
    pub fn result(&self, name: Text) -> Result<Option<String>> {
        Ok(self.0.result(&name)?.map(str::to_owned))
    }

    #[napi(catch_unwind)]
    pub fn resolve(&mut self, name: Text, result: String) -> Result<bool> {
        Ok(self.0.resolve(&name, result)?)
    }

    #[napi(catch_unwind)]
    pub fn draft(&self) -> Self {
        Self(self.0.clone())
    }

    #[napi(catch_unwind)]
    pub fn merge(&mut self, draft: &Journal) {
        self.0.merge(&draft.0);
    }

    #[napi(catch_unwind)]
    pub fn encode(&self, format: &External<Format>, row_key: Text, status: u16) -> Result<Text> {
        Ok(Text(format.codec.encode(&row_key, &self.0.reservation(status))?))
    }

    /// An answer with the facts of the reservation, as `encode_resolved` makes one.
    #[napi(catch_unwind)]
    pub fn encode_answer(
        &self,
        format: &External<Format>,
        row_key: Text,
        #[napi(ts_arg_type = "string | Uint8Array | undefined")] body: Body,
        head: Option<String>,
        status: u16,
    ) -> Result<String> {
        let reservation = self.0.reservation(0);
        let answer = reservation.answered_by(body.record(None, head.as_deref(), status));
        encode_checked(format, &row_key, &answer)
    }
}
