site_name: groundtrace
site_description: Synthetic training data for 6D pose and detection, with labels that match the pixels.
site_dir: dist/manual
use_directory_urls: false  # so that the pages open straight from the disk

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the network
extra_css: [manual.css]

hooks: [scripts/manual_pages.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [addon]
          options:
            extensions: [scripts/manual_pages.py:OptionDefaults]
            docstring_style: google
            docstring_options: {warnings: false}  # tests/docs/test_names.py checks the docstrings
            show_root_heading: true
            show_source: false
            show_bases: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - installing.md
  - Guides:
      - guides/detector.md
      - guides/pose-estimator.md
      - guides/bin-picking.md
      - guides/real-test-set.md
      - guides/check-and-repair.md
      - troubleshooting.md
  - Rendering:
      - default-recipe.md
      - recipes.md
      - models.md
      - cameras.md
      - engines.md
      - large-runs.md
      - hooks.md
      - clips.md
      - own-scripts.md
      - extension.md
  - Datasets:
      - exports.md
      - depth-sensors.md
      - scoring.md
      - findings.md
      - annotate.md
      - report.md
  - Reference:
      - reference/commands.md
      - reference/recipe-keys.md
      - reference/python-api.md
      - dump-format.md
      - glossary.md
  - Project:
      - benchmarks.md
      - changelog.md
      - contributing.md
      - code-map.md
