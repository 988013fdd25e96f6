# `.venv/bin/pre-commit install` runs these before each commit. They use the tools in .venv,
# so their versions are those of `make test`.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, import-linter and mypy
        entry: make lint
        language: system
        types_or: [python, jupyter, toml]
        pass_filenames: false
