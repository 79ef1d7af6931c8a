name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    # .ci/run needs Debian and root. Its podman needs the privileges, and storage
    # that is not itself an overlay.
    container:
      image: golang:1.26-bookworm
      options: --privileged --init
      volumes: [containers:/var/lib/containers]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Trust the checkout, which another user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Run the tests and the linters
        run: .ci/run
