name: Test and publish

on:
  push:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          # The tests run on 3.14, and `make test-install` on the others. The last is the default.
          python-version: |
            3.12
            3.14
            3.15
          cache: pip
      - run: make .venv/installed
      - name: Point the book at this repository
        run: .venv/bin/python tools/repository.py "https://github.com/$GITHUB_REPOSITORY" --branch colab-chapters
      - run: .ci/run
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html
      - uses: actions/upload-artifact@v7
        with:
          name: chapters
          path: book/*.ipynb

  publish:
    if: github.event_name != 'pull_request' && github.ref == format('refs/heads/{0}', github.event.repository.default_branch)
    needs: test
    runs-on: ubuntu-latest
    permissions:
      contents: write
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v8
        with:
          name: chapters
          path: book
      # Colab reads notebooks from GitHub, so the ones that install from this repository need a branch.
      - name: Publish the chapters that the Colab buttons open
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          git commit --all --allow-empty --message "Point the chapters at $GITHUB_REPOSITORY"
          git push --force origin HEAD:refs/heads/colab-chapters
      - id: pages
        uses: actions/deploy-pages@v5
