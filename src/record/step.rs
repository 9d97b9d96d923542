//! One step of a run, as a record holds it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepState {
    /// It began, and may or may not have taken effect.
    Started,
    Done,
    /// It finished, and its result is lost.
    Unavailable,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub name: String,
    pub state: StepState,
    /// When it first began, in milliseconds since 1970.
    pub started_at: u64,
    /// JSON. Only a reservation keeps it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub result: String,
}

impl Step {
    pub fn without_result(&self) -> Self {
        Self { name: self.name.clone(), result: String::new(), ..*self }
    }
}
