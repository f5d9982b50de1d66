name: kind
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  kind:
    runs-on: ubuntu-24.04  # It comes with docker, kind and kubectl.
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: make kind
