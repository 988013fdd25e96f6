title: epgnet
author: The epgnet authors
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [".*", _build]

# Change these with `make repository URL=...`, which also updates the chapters and CITATION.cff.
repository:
  url: https://github.com/your-name.invalid/epgnet
  branch: "main"

launch_buttons:
  colab_url: https://colab.research.google.com

html:
  favicon: book/_static/icon.svg
  use_repository_button: true

# tools/markup.py runs the chapters, with their solutions.
execute:
  execute_notebooks: "off"
  timeout: 900
  stderr_output: remove

parse:
  myst_enable_extensions: [colon_fence, dollarmath]

sphinx:
  local_extensions:
    markup: tools
    website: tools
  config:
    # Jupyter Book's own list includes sphinx_thebe, whose script fails on every page.
    extensions:
      - jupyter_book
      - markup
      - myst_nb
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_exercise
      - sphinx_external_toc
      - sphinx_multitoc_numbering
      - website
    autodoc_member_order: bysource
    autodoc_typehints: description
    autodoc_typehints_description_target: documented_params
    python_use_unqualified_type_names: true
    autodoc_preserve_defaults: true
    default_role: code
    html_context: { default_mode: auto }
    html_css_files: [book.css]
    html_js_files: [book.js]
    html_static_path: [book/_static]
    myst_heading_anchors: 3
    napoleon_attr_annotations: false
    napoleon_numpy_docstring: false
    napoleon_use_ivar: true
    nb_code_prompt_hide: Hide the code
    nb_code_prompt_show: Show the code
    nb_merge_streams: true
    # The book brings its own MathJax, so that it needs no network. The menu would load more files.
    mathjax_path: mathjax.js
    mathjax3_config: { options: { enableMenu: false }, svg: { fontCache: global } }
    # A page has no kernel, so it shows a slider's plain HTML, and not its live widget.
    nb_ipywidgets_js: {}
    nb_mime_priority_overrides: [[html, application/vnd.jupyter.widget-view+json, null]]
