# This workflow has been linted, but not run.
name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  suite:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.13
            3.11
      - run: .ci/run

  # What a user does: install the package, and run the main job outside the checkout.
  main-job:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, windows-2022, macos-14]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: sh scripts/system-libraries.sh
      - name: Install software OpenGL, as the runner's own is version 1.1
        if: runner.os == 'Windows'
        uses: ssciwr/setup-mesa-dist-win@v2
      - run: python -m pip install ".[generate]"
      - run: groundtrace doctor
      - name: Render with each engine, check and export
        working-directory: ${{ runner.temp }}
        run: |
          for engine in cycles raster; do
            groundtrace generate --engine "$engine" --images 8 --resolution 320x240 --device cpu --out "$engine"
            groundtrace check "$engine" --deep
          done
          groundtrace export cycles raster --format coco --out coco
          groundtrace check coco
