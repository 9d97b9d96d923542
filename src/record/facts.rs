//! What a record says about its run, apart from the answer.

/// Each is 0 or empty if it is not known, as in a record that release 0.1.0 wrote.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Facts<'a> {
    /// Milliseconds since 1970, on the clock of the process that reserved the key.
    pub started_at: u64,
    /// Likewise, when the key was last taken over.
    pub taken_over_at: u64,
    /// Likewise: until then, the run that saved this record without its answer may still give one.
    pub awaited_until: u64,
    /// An HTTP request's method and path.
    pub route: &'a str,
    /// JSON.
    pub metadata: &'a str,
    /// Only where the row key is a hash, which does not show the scope.
    pub scope_hash: &'a str,
    /// Likewise: the name of a wrapped function, percent-encoded.
    pub name: &'a str,
}

impl<'a> Facts<'a> {
    /// `note` is the route and the metadata, joined by a newline.
    pub fn new(started_at: u64, note: Option<&'a str>) -> Self {
        let (route, metadata) = note.and_then(|it| it.split_once('\n')).unwrap_or_default();
        Self { started_at, route, metadata, ..Self::default() }
    }
}
