name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ github.ref_name }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache: false
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}

      - name: Build the archives
        run: make dist
      # An image's name must be in lower case. The label links it to the repository.
      - name: Publish the image for amd64 and arm64
        run: >-
          make image-push ENGINE=docker
          IMAGE="ghcr.io/${GITHUB_REPOSITORY,,}:$VERSION"
          IMAGE_FLAGS="--label org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      # A tag such as v1.2.0-rc.1 makes a pre-release.
      - name: Publish the archives
        run: >-
          gh release create "$VERSION" dist/* --verify-tag --generate-notes
          --prerelease=${{ contains(github.ref_name, '-') }}
        env:
          GH_TOKEN: ${{ github.token }}
