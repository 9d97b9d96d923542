#!/usr/bin/env bash
# Builds one Linux binary with cargo-zigbuild, which can target an old glibc.
# Usage: tools/scripts/cross-build.sh aarch64-unknown-linux-gnu linux-arm64-gnu
set -euo pipefail
cd "$(dirname "$0")/../.."
target=$1 name=$2

case $target in
  *-gnu) cargo zigbuild --release --locked --target "$target.2.17" ;;
  # A shared library cannot link musl statically.
  *) RUSTFLAGS='-C target-feature=-crt-static --cfg poly1305_backend="soft"' cargo zigbuild --release --locked --target "$target" ;;
esac
mkdir -p native
cp "${CARGO_TARGET_DIR:-target}/$target/release/liboncekey.so" "native/oncekey.$name.node"
