site_name: FedPS
site_description: Private federated preprocessing with scikit-learn's own estimators
strict: true
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/repository_links.py]

theme:
  name: material
  # The default fonts come from the network.
  font: false
  features: [content.code.copy, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            # Keywords that a function takes as **options are documented by name.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            filters: ["!^_"]
            show_root_heading: true
            show_source: false
            show_bases: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Fit:
      - Fit in Python: python.md
      - Your own files: files.md
      - Train and score a model: models.md
      - Run across real sites: deployment.md
  - Protect:
      - Choose a mechanism: mechanisms.md
      - See what a fit exposes: exposure.md
      - Use differential privacy: differential-privacy.md
      - Threat model: threat-model.md
  - Measure:
      - Run experiments: experiments.md
      - Change how a model trains: algorithms.md
      - What privacy costs: paper_figures/README.md
      - Benchmarks: benchmarks.md
  - Extend:
      - Extend FedPS: extending.md
      - How it works: protocol.md
      - Contribute: CONTRIBUTING.md
  - Reference:
      - Preprocessors: preprocessors.md
      - API: api.md
      - Changelog: CHANGELOG.md
