site_name: lasc_torch
theme: material
nav:
  - Getting started: index.md
  - The method: method.md
  - Choosing an encoder: choosing.md
  - As a layer, on deep features: deep.md
  - Dimensionality reduction: reduction.md
  - Coming from VLFeat or NetVLAD: migrating.md
  - Reproducing the paper: reproducing.md
  - Performance: performance.md
  - Files and limits: files.md
  - API: api.md
  - Architecture: architecture.md
markdown_extensions: [tables, pymdownx.superfences]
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
            heading_level: 3
            docstring_options: { warnings: false }
