//! The journal of a run's steps, and the rules that say whether a step runs, replays or is refused.

#[cfg(test)]
mod tests;

use serde::de::IgnoredAny;
use sha3::{Digest, Sha3_256};

use crate::error::{Error, Result};
use crate::fingerprint::{Fingerprint, push_field};
use crate::record::{About, Facts, Kind, Record, Step, StepState};

const MAX_STEPS: usize = 100;
const MAX_NAME_CHARS: usize = 128;
pub const MAX_RESULT_BYTES: usize = 1 << 20;

/// When a step that began and did not finish may run again.
#[derive(Clone, Copy)]
pub struct Policy {
    pub at_most_once: bool,
    pub retry_within_ms: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Start {
    /// The journal must be stored first.
    Run { key: String, recovered: bool },
    /// `result` has it.
    Replay,
}

/// A reservation, with what one attempt has added to it.
#[derive(Clone)]
pub struct Journal {
    key_hash: String,
    fingerprint: String,
    /// The reservation's facts, but for its steps.
    about: About,
    steps: Vec<Step>,
    /// The names that this attempt is running, or has been given the results of.
    taken: Vec<String>,
    max_result_bytes: usize,
}

impl Journal {
    pub fn open(key_hash: String, reservation: &Record, max_result_bytes: usize) -> Result<Self> {
        let mut about = About::new(reservation);
        let steps = std::mem::take(&mut about.steps);
        let is_sound = |(at, step): (usize, &Step)| {
            let has_result = serde_json::from_str::<IgnoredAny>(&step.result).is_ok();
            has_result == (step.state == StepState::Done)
                && steps[..at].iter().all(|earlier| earlier.name != step.name)
        };
        let are_sound = steps.len() <= MAX_STEPS && steps.iter().enumerate().all(is_sound);
        if reservation.kind != Kind::Pending || !are_sound {
            return Err(Error::Unreadable("its steps are damaged"));
        }
        let fingerprint = reservation.fingerprint.to_owned();
        Ok(Self { key_hash, fingerprint, about, steps, taken: Vec::new(), max_result_bytes })
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// `sent_status` is that of the response which an interrupted run gave, or 0.
    pub fn reservation(&self, sent_status: u16) -> Record<'_> {
        let facts = Facts { steps: &self.steps, sent_status, ..self.about.facts() };
        Record::marker(Kind::Pending, &self.fingerprint).with_facts(facts)
    }

    fn find(&self, name: &str) -> Option<&Step> {
        self.steps.iter().find(|step| step.name == name)
    }

    pub fn begin(&mut self, name: &str, policy: Policy, now: u64) -> Result<Start> {
        if name.is_empty() || name.chars().nth(MAX_NAME_CHARS).is_some() {
            return Err(Error::option("A step's name must be 1 to 128 characters long"));
        }
        if self.taken.iter().any(|taken| taken == name) {
            return Err(Error::option(format!(
                "The step {name:?} is running or has finished. Give each step a name of its own"
            )));
        }
        let start = match self.find(name) {
            Some(Step { state: StepState::Started, started_at, .. }) => {
                if policy.at_most_once || now.saturating_sub(*started_at) >= policy.retry_within_ms
                {
                    return Err(Error::StepUnknown(name.to_owned()));
                }
                Start::Run { key: self.key_of(name), recovered: true }
            }
            Some(_) => Start::Replay,
            None if self.steps.len() >= MAX_STEPS => {
                return Err(Error::option("A run may have 100 steps, over all its attempts"));
            }
            None => {
                let (state, result) = (StepState::Started, String::new());
                self.steps.push(Step { name: name.to_owned(), state, started_at: now, result });
                Start::Run { key: self.key_of(name), recovered: false }
            }
        };
        self.taken.push(name.to_owned());
        Ok(start)
    }

    /// Takes back a step that was new, and whose function was never called.
    pub fn retract(&mut self, name: &str) {
        self.steps.retain(|step| step.name != name || step.state != StepState::Started);
    }

    /// The step gave its caller no result, so this attempt may try it again.
    pub fn give_up(&mut self, name: &str) {
        self.taken.retain(|taken| taken != name);
    }

    /// With no `result`, or one that does not fit, the step is unavailable.
    pub fn finish(&mut self, name: &str, result: Option<String>) {
        let others = self.steps.iter().filter(|step| step.name != name);
        let used: usize = others.map(|step| step.result.len()).sum();
        let result = result.filter(|json| used + json.len() <= self.max_result_bytes);
        if let Some(step) = self.steps.iter_mut().find(|step| step.name == name) {
            step.state = if result.is_some() { StepState::Done } else { StepState::Unavailable };
            step.result = result.unwrap_or_default();
        }
    }

    /// Takes in the steps that `draft` has finished, since a transaction has committed it.
    pub fn merge(&mut self, draft: &Self) {
        for step in self.steps.iter_mut().filter(|step| step.state == StepState::Started) {
            if let Some(committed) = draft.find(&step.name) {
                step.clone_from(committed);
            }
        }
    }

    /// Its JSON, or `None` if it has not finished.
    pub fn result(&self, name: &str) -> Result<Option<&str>> {
        match self.find(name) {
            Some(Step { state: StepState::Done, result, .. }) => Ok(Some(result)),
            Some(Step { state: StepState::Unavailable, .. }) => {
                Err(Error::StepUnavailable(name.to_owned()))
            }
            _ => Ok(None),
        }
    }

    /// Records what an operator has found out. False unless the step's result is missing.
    pub fn resolve(&mut self, name: &str, result: String) -> Result<bool> {
        if self.find(name).is_none_or(|step| step.state == StepState::Done) {
            return Ok(false);
        }
        self.finish(name, Some(result));
        let too_large = |_| Error::option("That value would pass the limit on a run's results");
        self.result(name).map(|_| true).map_err(too_large)
    }

    /// Providers hold these keys, so what is hashed here can never change. It is marked as a UUID
    /// of version 4, which is the one that they all accept.
    fn key_of(&self, name: &str) -> String {
        let Fingerprint { cell, request, .. } = Fingerprint::parse(&self.fingerprint);
        let mut input = b"oncekey2 step ".to_vec();
        for field in [self.key_hash.as_str(), if request.is_empty() { cell } else { request }, name]
        {
            push_field(&mut input, field.as_bytes());
        }
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&Sha3_256::digest(input)[..16]);
        uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
    }
}
