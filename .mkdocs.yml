site_name: bias-bench
docs_dir: docs
site_dir: build/site
strict: true
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - Contents: index.md
  - Tutorials:
      - tutorial/first-run.md
      - tutorial/paper.md
      - tutorial/checkpoint.md
      - tutorial/audit.md
  - How-to guides:
      - how-to/running.md
      - how-to/data.md
      - how-to/chat.md
      - how-to/audit.md
      - how-to/choosing.md
      - how-to/plugins.md
      - how-to/comparing.md
      - how-to/publishing.md
      - how-to/operations.md
  - Reference:
      - reference/commands.md
      - reference/tables.md
      - reference/metrics.md
      - reference/methods.md
      - reference/catalogue.md
      - reference/api.md
  - Results:
      - results/leaderboard.md
      - results/claims.md
      - results/measured.md
      - results/speed.md
  - changelog.md
  - contributing.md
