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
  - Guides:
      - Fit in Python: python.md
      - Look at the data: describing.md
      - Fit your own files: files.md
      - Choose a mechanism: mechanisms.md
      - See what a fit exposes: exposure.md
      - Use differential privacy: differential-privacy.md
      - Train and score a model: training.md
      - Fit across rows or columns: layouts.md
      - Fit models: models.md
      - Impute from neighbours: knn-imputer.md
      - Run across real sites: deployment.md
      - The site file: sites.md
      - Run on Flower: flower.md
      - Run experiments: experiments.md
      - Choose a training algorithm: algorithms.md
      - Compress updates: compression.md
      - Protect whole clients: client-dp.md
      - Compare mechanisms: tradeoff.md
      - Results and figures: results.md
      - Audit a privacy claim: audit.md
  - Extend:
      - Add a preprocessor: custom-preprocessor.md
      - Add a mechanism: custom-mechanism.md
      - Contribute: CONTRIBUTING.md
  - Understand:
      - How it works: protocol.md
      - Threat model: threat-model.md
      - What privacy costs: paper_figures/README.md
      - Benchmarks: benchmarks.md
  - Reference:
      - Preprocessors: preprocessors.md
      - API: api.md
      - Glossary: glossary.md
      - Changelog: CHANGELOG.md
