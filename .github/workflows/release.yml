# Builds and smoke-tests everything that a release consists of. For a tag, it attaches the files to a draft release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  binary:
    name: Wheel and archive for ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install Rust and maturin
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component llvm-tools
          pip install maturin==1.17.3 ziglang==0.17.1
      - name: Build the wheel
        run: |
          if [[ $RUNNER_OS == Linux ]]; then
            benches/pgo.py maturin build --out dist --zig --compatibility manylinux2014
          else
            benches/pgo.py maturin build --out dist
          fi
      - name: Smoke-test the wheel
        run: |
          python -m venv installed
          installed/bin/pip install --no-index dist/*.whl
          .github/smoke-test installed/bin/callsign
      - name: Make and smoke-test the archive
        run: |
          version=$(installed/bin/callsign --version | cut -d ' ' -f 2)
          [[ $GITHUB_REF_TYPE != tag || $GITHUB_REF_NAME == "v$version" ]]
          name=callsign-$version-$TARGET
          mkdir "$name" unpacked
          cp installed/bin/callsign LICENSE README.md "$name"
          tar -czf "dist/$name.tar.gz" "$name"
          tar -xzf "dist/$name.tar.gz" -C unpacked
          .github/smoke-test "unpacked/$name/callsign"
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.target }}
          path: dist

  # Containers on macOS run these too.
  image:
    name: Container image for linux/${{ matrix.architecture }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, architecture: amd64 }
          - { runner: ubuntu-24.04-arm, architecture: arm64 }
    runs-on: ${{ matrix.runner }}
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image
        run: docker build --build-arg PROFILE=dist --tag callsign .
      - name: Smoke-test the image
        run: >-
          .github/smoke-test docker run --rm --interactive --network host --env CALLSIGN_LISTEN --env CALLSIGN_DNS_LISTEN
          --env CALLSIGN_ADMIN_TOKEN --env CALLSIGN_EGRESS --env CALLSIGN_MODEL callsign
      - name: Save it for `docker load`
        run: |
          version=$(docker run --rm callsign --version | cut -d ' ' -f 2)
          docker tag callsign "callsign:$version"
          mkdir dist
          docker save "callsign:$version" | gzip >"dist/callsign-$version-image-linux-$ARCHITECTURE.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.architecture }}
          path: dist

  clients:
    name: Python and TypeScript clients
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"
      - uses: actions/setup-node@v5
        with:
          node-version: "20"
          package-manager-cache: false
      - name: Build them
        run: |
          pip wheel --no-deps --wheel-dir dist ./clients/python
          cd clients/typescript
          npm install
          npm pack --pack-destination ../../dist
      - name: Smoke-test them outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          pip install "$GITHUB_WORKSPACE"/dist/*.whl
          python -c 'from callsign_client import Callsign; print(Callsign().peer(skill="smoke").url)'
          npm install "$GITHUB_WORKSPACE"/dist/*.tgz
          node --input-type=module -e 'import { Callsign } from "callsign-client"; console.log(new Callsign().peer({ skill: "smoke" }).url)'
      - uses: actions/upload-artifact@v4
        with:
          name: clients
          path: dist

  release:
    name: Checksums and the draft release
    needs: [binary, image, clients]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - name: Write the checksums
        working-directory: dist
        run: sha256sum -- * | tee ../SHA256SUMS
      - uses: actions/upload-artifact@v4
        with:
          name: checksums
          path: SHA256SUMS
      - name: Draft the release
        if: github.ref_type == 'tag'
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." dist/* SHA256SUMS
