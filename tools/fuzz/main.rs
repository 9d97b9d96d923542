//! Gives one parser's properties to libFuzzer. `npm run fuzz` builds and runs it.
//!
//! The library is a `cdylib`, which no program can link, so its modules are compiled in again.

#![no_main]
#![allow(dead_code, unused_imports, reason = "only the parsers are called")]

#[path = "../../src"]
mod library {
    pub mod error;
    pub mod fingerprint;
    pub mod headers;
    pub mod key;
    pub mod properties;
    pub mod record;
    pub mod replay;
    pub mod seal;
    pub mod steps;
}

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use library::properties::{EDIT_BYTES, PARSERS, Parser};
use library::{error, fingerprint, headers, key, record, replay, seal, steps};

static PARSER: LazyLock<Parser> = LazyLock::new(|| {
    let name = env::var("FUZZ_PARSER").expect("FUZZ_PARSER names the parser");
    PARSERS.into_iter().find(|parser| parser.name == name).expect("there is such a parser")
});

static STRETCHED_SIZE: LazyLock<Option<usize>> =
    LazyLock::new(|| env::var("FUZZ_STRETCH").ok()?.parse().ok());

fn write_samples() {
    let corpus = env::var("FUZZ_CORPUS").expect("FUZZ_CORPUS names a directory");
    for (at, sample) in (PARSER.samples)().into_iter().enumerate() {
        let input = [&[1; EDIT_BYTES], &sample[..]].concat();
        fs::write(Path::new(&corpus).join(format!("sample-{at}")), input).expect("it is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: write_samples(), |input: &[u8]| match *STRETCHED_SIZE {
    Some(size) => PARSER.run_stretched(input, size),
    None => PARSER.run(input),
});
