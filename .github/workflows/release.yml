name: Build, test and publish

on:
  push:
    branches: [main]
    tags: ['v*']
  pull_request:

permissions:
  contents: read

# Each of these can change a binary, or fail a build that passed before.
env:
  RUSTUP_TOOLCHAIN: 1.95.0
  ZIG_VERSION: 0.17.1
  CARGO_ZIGBUILD_VERSION: 0.24.1

jobs:
  check:
    name: Tests, with Bun and Deno
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The upgrade tests build the last release from history.
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default
      # It installs each database server that the tests start.
      - run: bash .ci/run

  versions:
    name: The core suite on Node ${{ matrix.node }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        node: [20, 22, 24, 26]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: npm run test:versions -- ${{ matrix.node }}

  build:
    name: Build ${{ matrix.target }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-gnu, name: linux-x64-gnu }
          - { os: ubuntu-24.04, target: aarch64-unknown-linux-gnu, name: linux-arm64-gnu }
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-musl, name: linux-x64-musl }
          - { os: ubuntu-24.04, target: aarch64-unknown-linux-musl, name: linux-arm64-musl }
          - { os: macos-15, target: x86_64-apple-darwin, name: darwin-x64 }
          - { os: macos-15, target: aarch64-apple-darwin, name: darwin-arm64 }
          - { os: windows-2022, target: x86_64-pc-windows-msvc, name: win32-x64-msvc }
    env:
      TARGET: ${{ matrix.target }}
      NAME: ${{ matrix.name }}
      MACOSX_DEPLOYMENT_TARGET: '11.0'
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - if: runner.os == 'Linux'
        run: |
          python3 -m venv "$RUNNER_TEMP/zig"
          "$RUNNER_TEMP/zig/bin/pip" install "ziglang==$ZIG_VERSION" "cargo-zigbuild==$CARGO_ZIGBUILD_VERSION"
          PATH="$RUNNER_TEMP/zig/bin:$PATH" tools/scripts/cross-build.sh "$TARGET" "$NAME"
      - if: runner.os != 'Linux'
        uses: actions/setup-node@v5
        with:
          node-version: 24
      - if: runner.os != 'Linux'
        run: |
          npm ci --ignore-scripts
          npm run build -- --target "$TARGET" -- --locked
      - uses: actions/upload-artifact@v6
        with:
          name: binary-${{ matrix.name }}
          path: native/oncekey.${{ matrix.name }}.node
          if-no-files-found: error

  pack:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - uses: actions/download-artifact@v7
        with:
          pattern: binary-*
          path: native
          merge-multiple: true
      - run: npm ci --ignore-scripts
      - run: node tools/scripts/check-binaries.js
      - run: node tools/scripts/bundle.js
      # Provenance needs the repository named. Users get binaries, so they need no build step.
      - run: |
          npm pkg set repository.type=git "repository.url=git+$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git"
          npm pkg delete scripts.prepare
          mv "$(npm pack --silent)" oncekey.tgz
      - uses: actions/upload-artifact@v6
        with:
          name: tarball
          path: oncekey.tgz

  consume:
    name: Install on ${{ matrix.os }}, Node ${{ matrix.node }}
    needs: pack
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15, windows-2022]
        node: [20, 22, 24, 26]
    defaults:
      run:
        shell: bash
        working-directory: __test__/consumers
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: ${{ matrix.node }}
      - uses: actions/download-artifact@v7
        with:
          name: tarball
          path: __test__/consumers
      - run: |
          echo '{}' > package.json
          npm install --ignore-scripts ./oncekey.tgz
          for file in cjs.cjs esm.mjs worker.cjs command-and-vault.cjs; do node "$file"; done
      - name: The same on musl
        if: runner.os == 'Linux'
        env:
          IMAGE: node:${{ matrix.node }}-alpine
        run: docker run --rm -v "$PWD:/app" -w /app "$IMAGE" sh -c 'node cjs.cjs && node esm.mjs'

  publish:
    if: github.ref_type == 'tag'
    needs: [check, versions, consume]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - uses: actions/download-artifact@v7
        with:
          name: tarball
      # npm trusts this workflow's OIDC token, from version 11.5.1, and adds provenance by itself.
      - run: npm install --global 'npm@^11.5.1'
      - run: |
          name=$(tar -xzOf oncekey.tgz package/package.json | jq -r '.name + "@" + .version')
          [ "$name" = "oncekey@${GITHUB_REF_NAME#v}" ] || { echo "The tag does not name $name"; exit 1; }
          # npm refuses to make a prerelease the latest version.
          case $GITHUB_REF_NAME in *-*) tag=next ;; *) tag=latest ;; esac
          npm publish ./oncekey.tgz --access public --tag "$tag"
