# Tests on Linux, Windows and macOS, and builds the programs, libraries, wheels and npm package. A tag such as v0.1.0 also
# gathers them in a draft release.
name: Test and release

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  native:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-22.04, name: linux-x86_64 }
          - { runner: ubuntu-22.04-arm, name: linux-aarch64 }
          - { runner: windows-2022, name: windows-x86_64 }
          - { runner: macos-14, name: macos-aarch64 }
    runs-on: ${{ matrix.runner }}
    env:
      NAME: recurra-${{ matrix.name }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - run: rustup update stable --no-self-update && rustup default stable
      - run: cargo test --locked

      - name: Build the program
        run: cargo install --locked --path crates/cli --root "$NAME" --no-track --target-dir target
      - name: Build the C libraries, whole and for amp models
        run: |
          cmake -S crates/c -B target/whole
          cmake -S crates/c -B target/amp -DRECURRA_PROFILE=small -DRECURRA_FEATURES=amp,resample
          cmake --build target/whole --config Release && cmake --install target/whole --prefix "$NAME"
          cmake --build target/amp --config Release && cmake --install target/amp --prefix "$NAME-amp"
      - name: Play a model with each
        run: |
          "$NAME/bin/recurra" run examples/amp.json --input examples/guitar.wav --output target/amp.wav
          for prefix in "$NAME" "$NAME-amp"; do
            cmake -S examples/c -B "target/$prefix" -DCMAKE_PREFIX_PATH="$PWD/$prefix"
            cmake --build "target/$prefix" --config Release
            "$(find "target/$prefix" -type f \( -name plugin -o -name plugin.exe \))" examples/amp.json
          done

      - uses: PyO3/maturin-action@v1
        with: { args: --release --locked --out dist --target-dir target/wheel, manylinux: "2_28" }
      - name: Test the wheel
        run: |
          python -m pip install dist/*.whl pytest torch onnx onnxscript
          python -m pytest

      - name: Pack the folders
        run: |
          mkdir archives && cp dist/*.whl archives
          for prefix in "$NAME" "$NAME-amp"; do tar -czf "archives/$prefix.tar.gz" "$prefix"; done
      - uses: actions/upload-artifact@v4
        with: { name: "${{ matrix.name }}", path: archives }

  javascript:
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 22 }
      - run: rustup update stable --no-self-update && rustup default stable && rustup target add wasm32-unknown-unknown
      - run: npm install --ignore-scripts && npm pack
      - run: CHROMIUM=$(command -v google-chrome) npm test
      - uses: actions/upload-artifact@v4
        with: { name: npm, path: recurra-*.tgz }

  release:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [native, javascript]
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: { path: files, merge-multiple: true }
      - run: gh release create "$GITHUB_REF_NAME" --draft --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md." files/*
        env:
          GH_TOKEN: ${{ github.token }}
