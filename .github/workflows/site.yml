# Builds and checks the site for every change, and publishes it from main.
# Once, in the repository's settings: Pages > Source > GitHub Actions.
name: Site

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: site-${{ github.ref }}

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: quarto-dev/quarto-actions/setup@v2
        with:
          version: 1.9.38 # as in .ci/run
      - run: make install
        env:
          PIP_NO_CACHE_DIR: "1" # the runner's disk is small
      - run: make site
      - run: make check-site
      - uses: actions/upload-pages-artifact@v3
        with:
          path: _docs

  publish:
    if: github.event_name != 'pull_request' && github.ref == 'refs/heads/main'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
