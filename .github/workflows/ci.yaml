name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: actions/cache@v4
        with:
          path: ~/.cache/stowage
          key: binaries-${{ runner.arch }}-${{ hashFiles('src/stowage/sandbox/binaries.py') }}
      - run: .ci/run

  # Attaches the wheel, the chart and the image to a release. With the variable IMAGE, and the secrets
  # REGISTRY_USER and REGISTRY_PASSWORD, it also pushes the image there and makes that the chart's default.
  release:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write
    env:
      IMAGE: ${{ vars.IMAGE }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Build the wheel, whose version the tag must name
        run: |
          python -m pip wheel --no-deps --wheel-dir dist .
          test -f "dist/kube_stowage-${GITHUB_REF_NAME#v}-py3-none-any.whl"
          echo "VERSION=${GITHUB_REF_NAME#v}" >> "$GITHUB_ENV"
      - name: Build the image, and plan with it as the chart would run it
        run: |
          docker build --tag "${IMAGE:-stowage}:$VERSION" .
          docker run --rm --read-only --tmpfs /tmp --network none --volume "$PWD/examples:/examples:ro" \
            "${IMAGE:-stowage}:$VERSION" plan -f /examples/embedder.yaml --config /examples/stowage.yaml 2> notes
          if grep compiling notes; then exit 1; fi
          docker save "${IMAGE:-stowage}:$VERSION" | gzip > "dist/stowage-image-$VERSION.tar.gz"
      - name: Push the image
        if: env.IMAGE != ''
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<< "$REGISTRY_PASSWORD"
          docker push "$IMAGE:$VERSION"
      - name: Package the chart
        run: |
          sed -i "s|^  repository: \"\"|  repository: \"$IMAGE\"|" charts/stowage/values.yaml
          helm package charts/stowage --version "$VERSION" --app-version "$VERSION" --destination dist
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
