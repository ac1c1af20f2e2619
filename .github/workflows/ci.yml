name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1" # with the slow tier
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  everything:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    container:
      # .ci/engines needs root on Debian. It starts engines, whose storage cannot lie on the container's own overlay.
      image: python:3.11-bookworm
      options: --privileged --init
      volumes: [/var/tmp, /tmp]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # the tests take each release from its commit
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: git config --global --add safe.directory "$PWD" # the container's user does not own the checkout
      - run: .ci/cpu-torch
      - run: .ci/run ${{ contains(fromJSON('["schedule", "workflow_dispatch"]'), github.event_name) && '--all' || '' }}

  core:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
        versions: [pinned, floors]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: scripts/test-on python${{ matrix.python }} ${{ matrix.versions }} core
        env:
          CI: "" # this job has no engines, so a test that needs one is skipped
