# docs/internals/releasing.md describes this workflow.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  # A run that is started by hand builds and tests everything, and publishes nothing.
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  archive:
    name: Archive for ${{ matrix.platform }}
    strategy:
      fail-fast: false
      matrix:
        include:
          # A binary needs the glibc that it was built on, and these containers have 2.28.
          - platform: linux-x86_64
            runner: ubuntu-24.04
            container: quay.io/pypa/manylinux_2_28_x86_64
          - platform: linux-arm64
            runner: ubuntu-24.04-arm
            container: quay.io/pypa/manylinux_2_28_aarch64
          - platform: macos-x86_64
            runner: macos-15-intel
          - platform: macos-arm64
            runner: macos-15
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 120
    env:
      MAX_GLIBC: "2.28"
      MACOSX_DEPLOYMENT_TARGET: "11.0"
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - name: Install the Rust that Cargo.toml names
        run: |
          if ! command -v rustup; then
            curl --proto '=https' --fail --silent --show-error https://sh.rustup.rs | sh -s -- -y --default-toolchain none
            export PATH="$HOME/.cargo/bin:$PATH"
            echo "$HOME/.cargo/bin" >>"$GITHUB_PATH"
          fi
          toolchain=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$toolchain" --profile minimal --no-self-update
          rustup default "$toolchain"

      - name: Check that the tag is the package's version
        if: github.event_name == 'push'
        run: |
          expected=v$(cargo pkgid inferscope | sed 's/.*[#@]//')
          if [ "$GITHUB_REF_NAME" != "$expected" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml asks for $expected."
            exit 1
          fi

      - run: cargo build --release --locked

      - run: deploy/package target/release/inferscope target/dist

      - name: Import and export a recording with the archive's binary
        run: |
          trial=$(mktemp -d)
          tar -xzf target/dist/*.tar.gz -C "$trial" --strip-components 1
          "$trial/inferscope" import trial tests/recordings/llamacpp/scrapes.jsonl.gz --data "$trial/data"
          "$trial/inferscope" export trial --step 1m --tz Europe/Paris --data "$trial/data"

      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.platform }}
          path: target/dist/
          if-no-files-found: error

      - run: cargo test --locked

  image:
    name: Image for ${{ matrix.platform }}
    needs: archive
    strategy:
      matrix:
        include:
          - { platform: linux-x86_64, runner: ubuntu-24.04 }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - uses: actions/download-artifact@v8
        with:
          name: ${{ matrix.platform }}
          path: dist

      - name: Build the image around the archive's binary
        run: |
          mkdir files
          tar -xzf dist/*.tar.gz -C files --strip-components 1
          docker buildx build --load --build-context files=files --tag inferscope \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .

      - name: Run it with a read-only root and no capabilities
        run: |
          docker run --detach --name trial --read-only --cap-drop ALL --health-interval 1s inferscope
          trap 'docker logs trial' EXIT
          health() { docker inspect --format '{{.State.Health.Status}}' trial; }
          while [ "$(health)" = starting ]; do sleep 1; done
          [ "$(health)" = healthy ]
          docker stop trial
          [ "$(docker wait trial)" = 0 ]

      - name: Push it
        if: github.event_name == 'push'
        env:
          PLATFORM: ${{ matrix.platform }}
          GH_TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$PLATFORM
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker tag inferscope "$image"
          docker push "$image"

  publish:
    name: Publish
    if: github.event_name == 'push'
    needs: [archive, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
      IS_PRERELEASE: ${{ contains(github.ref_name, '-') }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true

      - name: Check the checksums
        working-directory: dist
        run: sha256sum --check ./*.sha256

      - name: Give both images one name
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,} version=${GITHUB_REF_NAME#v}
          tags=(--tag "$image:$version")
          [ "$IS_PRERELEASE" = true ] || tags+=(--tag "$image:latest")
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create "${tags[@]}" "$image:$version"-linux-{x86_64,arm64}

      - name: Draft the release
        run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --prerelease="$IS_PRERELEASE" --title "inferscope ${GITHUB_REF_NAME#v}" --notes ""
