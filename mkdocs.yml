# `make site` gathers the pages, with the example files that they link to, and builds the site.
site_name: scalehsic
docs_dir: build/pages
site_dir: build/site
strict: true
use_directory_urls: false
theme: readthedocs
validation: {anchors: warn, omitted_files: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            filters: ["!^_", "!^(of|read|write|describe)$"]
            docstring_options: {warn_missing_types: false}
nav:
  - Start: README.md
  - Guides:
      - docs/genes.md
      - docs/climate.md
      - docs/nightly.md
      - docs/sensitivity.md
  - Tasks:
      - docs/data.md
      - docs/screen.md
      - docs/given.md
      - docs/explain.md
      - docs/independence.md
      - docs/cca.md
      - docs/selection.md
      - docs/spca.md
      - docs/ica.md
      - docs/mvu.md
      - docs/estimators.md
      - docs/reports.md
  - Running:
      - docs/cli.md
      - docs/workflows.md
      - docs/clusters.md
      - docs/gpu.md
  - Methods and measurements:
      - docs/methods.md
      - docs/pvalues.md
      - docs/calibration.md
      - docs/performance.md
  - Reference:
      - docs/python.md
      - docs/reference.md
      - docs/architecture.md
      - CHANGELOG.md
