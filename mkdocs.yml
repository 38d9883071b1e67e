site_name: lasc_torch
theme: material
nav:
  - Getting started: index.md
  - Tasks:
      - Classify images: classify.md
      - Classify bags of features: bags.md
      - Find defects: defects.md
      - "Defects: results": defects-results.md
      - Search images: search.md
      - Find duplicates: duplicates.md
      - Give a network a better head: heads.md
      - Use an encoder as a layer: deep.md
      - Export a model: export.md
      - Reduce dimensions: reduction.md
      - Reproduce the paper: reproducing.md
  - Choices:
      - Choose a preset or an encoder: choosing.md
      - Use a network's features: backbones.md
      - Come from another library: migrating.md
      - Add an encoder or features: extending.md
  - Speed:
      - On a CPU: performance.md
      - On a GPU: gpu.md
      - 8 bits and bfloat16: precision.md
  - Reference:
      - Commands: commands.md
      - API: api.md
      - Images: images.md
      - Folders, tables and limits: files.md
      - Saved models: saving.md
      - The method: method.md
      - Glossary: glossary.md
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
