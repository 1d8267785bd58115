name: Newest releases

on:
  schedule:
    - cron: "0 5 * * 1"
  workflow_dispatch:

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: scripts/test --slow
        env:
          CONSTRAINTS: /dev/null
          UV_TORCH_BACKEND: cpu
